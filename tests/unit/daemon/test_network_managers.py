"""When the daemon writes for the node's network managers, and when it has them read that."""

import pytest

from kuryr_pool.daemon.errors import NodeError
from kuryr_pool.daemon.kernel import netns, nftables
from kuryr_pool.daemon.setup.network_managers import NetworkManagers

NETWORKD_FILE = "run/systemd/network/00-kuryr-pool.network"


@pytest.fixture
def root(tmp_path):
    """Of a node on which systemd-networkd runs, and NetworkManager does not."""
    for name in ("system", "units"):
        (tmp_path / "run/systemd" / name).mkdir(parents=True)
    (tmp_path / "run/systemd/units/invocation:systemd-networkd.service").symlink_to("0123")
    return tmp_path


@pytest.fixture
def commands(monkeypatch):
    run = []
    monkeypatch.setattr(nftables, "run", lambda *words: run.append(words))
    return run


def test_the_one_that_runs_is_told_once_for_each_change(root, commands):
    for _ in range(2):
        NetworkManagers(root).ensure()
    assert commands == [("chroot", str(root), "networkctl", "reload")]

    (root / NETWORKD_FILE).unlink()
    NetworkManagers(root).ensure()
    assert (len(commands), "Unmanaged=yes" in (root / NETWORKD_FILE).read_text()) == (2, True)


def test_one_that_cannot_be_told_is_named_until_it_has_been(root, monkeypatch):
    def refuse(*_):
        raise NodeError("no bus")

    managers = NetworkManagers(root)
    monkeypatch.setattr(nftables, "run", refuse)
    for _ in range(2):
        managers.ensure()
        assert managers.complaints == ["systemd-networkd cannot be told to leave our links alone: no bus"]

    monkeypatch.setattr(nftables, "run", lambda *_: "")
    managers.ensure()
    assert managers.complaints == []


def test_anothers_file_of_that_name_is_named_and_stays(root, commands):
    (root / NETWORKD_FILE).parent.mkdir()
    (root / NETWORKD_FILE).write_text("[Match]\n")
    managers = NetworkManagers(root)

    managers.ensure()
    assert ("is not ours" in managers.complaints[0], commands) == (True, [])
    managers.remove()
    assert (root / NETWORKD_FILE).read_text() == "[Match]\n"


@pytest.mark.parametrize("why", ["there is no systemd", "it is in another namespace"])
def test_nothing_is_written_where(root, commands, monkeypatch, why):
    if why == "there is no systemd":
        (root / "run/systemd/system").rmdir()
    else:
        monkeypatch.setattr(netns, "identify", lambda _: 1)

    NetworkManagers(root).ensure()

    assert (list(root.rglob("*kuryr*")), commands) == ([], [])
