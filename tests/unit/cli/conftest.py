import pytest

from tests.support.managed import Managed
from tests.support.simulation import World


@pytest.fixture
def world():
    with World() as world:
        yield world


@pytest.fixture
def cli(world, tmp_path_factory, monkeypatch):
    """Asks over the socket. No controller runs until `cli.start()`."""
    with Managed(world, tmp_path_factory.mktemp("cli"), monkeypatch).serving() as managed:
        yield managed
    world.judge.check()


@pytest.fixture(params=["socket", "kubernetes"])
def either_way(request, cli):
    cli.transport = request.param
    return cli
