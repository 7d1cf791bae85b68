import pytest

from tests.support.simulation import World


@pytest.fixture
def world():
    with World() as world:
        yield world


@pytest.fixture(params=["bare metal", "nested"])
def node(request, world):
    """The name of a node of each kind."""
    return "node1" if request.param == "bare metal" else world.add_vm().name
