"""Each test runs in a network namespace of its own, which stands for the node."""

import os
import tempfile
from pathlib import Path

import pytest

from kuryr_pool.daemon.kernel import netns
from tests.node.machine import Namespace, Namespaces, OpenVswitch, until
from tests.node.rig import Rig
from tests.node.traffic import NODE, OTHER_NODE, OUTSIDER


@pytest.fixture
def folder():
    assert os.geteuid() == 0, "the tests of the node need root"
    # Not tmp_path, which is too long for a socket's name.
    with tempfile.TemporaryDirectory(prefix="kuryr-", dir="/dev/shm") as name:
        yield Path(name)


@pytest.fixture
def namespaces(folder):
    namespaces = Namespaces(folder)
    yield namespaces
    namespaces.delete_all()


@pytest.fixture
def host(namespaces):
    """Threads and processes that the test starts inherit the namespace."""
    with netns.entered(namespaces.new().path):
        host = Namespace()
        host.ip("link set lo up")
        yield host


@pytest.fixture
def neighbour(host, namespaces):
    """Both another node and a host that is none, on the node's own network. It has no route to pods."""
    other = namespaces.new()
    host.ip(f"link add eth0 up type veth peer name eth0 netns {other.path}")
    host.ip(f"address add {NODE}/24 dev eth0")
    other.ip("link set eth0 up")
    for address in (OUTSIDER, OTHER_NODE):
        other.ip(f"address add {address}/24 dev eth0")
    host.ip(f"route add default via {OUTSIDER}")
    return other


@pytest.fixture
def ovs(folder, host):
    switch = OpenVswitch(folder / "ovs")
    try:
        switch.create()
        yield switch
    finally:
        switch.kill()


@pytest.fixture
def stopped_rig(folder, namespaces, host):
    threads = set(os.listdir("/proc/self/task"))
    rig = Rig(folder, namespaces)
    yield rig
    rig.stop()
    rig.background.shutdown()
    until(lambda: set(os.listdir("/proc/self/task")) <= threads)


@pytest.fixture
def rig(ovs, stopped_rig):
    stopped_rig.start()
    yield stopped_rig
    stopped_rig.stop()
