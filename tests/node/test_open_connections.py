"""Which of a pod's sockets count as connections that would outlast it."""

import socket
from contextlib import ExitStack
from ipaddress import ip_interface

import pytest

from kuryr_pool.daemon.kernel import netns
from kuryr_pool.daemon.kernel.children import Parent
from kuryr_pool.daemon.links.layout import Layout
from kuryr_pool.daemon.links.plan import PodLink
from kuryr_pool.daemon.names import Sandbox
from kuryr_pool.daemon.sandboxes.connections import ConnectionWatch
from kuryr_pool.daemon.state.attachment import Attachment

POD, PEER, SERVICE = "10.10.0.2", "10.10.0.3", "10.96.0.1"
POD6, PEER6 = "fd10::2", "fd10::3"


@pytest.fixture
def watch():
    return ConnectionWatch()


@pytest.fixture
def pod(host, namespaces):
    """The record calls its link a VLAN. The test's own namespace is the peer."""
    inside = namespaces.new()
    host.ip(f"link add far up type veth peer name eth0 netns {inside.path}")
    for where, link, addresses in ((host, "far", (PEER, PEER6)), (inside, "eth0", (POD, POD6))):
        where.ip(f"address add {addresses[0]}/24 dev {link}")
        where.ip(f"address add {addresses[1]}/64 dev {link} nodad")
    for words in ("link set lo up", "link set eth0 up", f"route add default via {PEER}"):
        inside.ip(words)
    addresses = ip_interface(f"{POD}/24"), ip_interface(f"{POD6}/64")
    layout = Layout("eth0", 1, addresses, ())
    link = PodLink("port", Parent(None, 1, 7), layout)
    path = str(inside.path)
    return Attachment(Sandbox("id", "eth0"), "kuryr", "key", "default/pod", path, netns.identify(path), (link,))


@pytest.mark.parametrize(
    ("bound", "connected", "looks", "counts"),
    [
        (None, (PEER, 7000), 1, True),
        (None, (PEER6, 7000), 1, True),
        (None, (f"::ffff:{PEER}", 7000), 1, True),
        (("0.0.0.0", 7000), None, 1, True),
        (("0.0.0.0", 40000), None, 2, True),
        (("0.0.0.0", 40000), None, 1, False),
        (None, (PEER, 53), 1, False),
        (None, (SERVICE, 7000), 1, True),
        (None, ("127.0.0.1", 7000), 2, False),
        (None, (POD, 7000), 2, False),
    ],
)
def test_a_udp_socket_counts_after_it_is_closed_unless_no_peer_can_use_it(watch, pod, bound, connected, looks, counts):
    with ExitStack() as stack:
        with netns.entered(pod.netns):
            family = socket.AF_INET6 if ":" in (bound or connected)[0] else socket.AF_INET
            udp = stack.enter_context(socket.socket(family, socket.SOCK_DGRAM))
        udp.bind(bound) if bound else udp.connect(connected)
        for _ in range(looks):
            watch.look([pod])
    watch.look([pod])

    assert watch.left_open(pod) == ["port"] * counts


@pytest.mark.parametrize(("looks", "counts"), [(1, False), (2, True)])
def test_a_peer_that_keeps_sending_to_a_closed_socket_counts_and_one_late_answer_does_not(watch, pod, looks, counts):
    for _ in range(looks):
        with socket.socket(type=socket.SOCK_DGRAM) as peer:
            peer.connect((POD, 7000))
            peer.send(b"late")
            with pytest.raises(ConnectionRefusedError):
                peer.recv(1)
        watch.look([pod])

    assert watch.left_open(pod) == ["port"] * counts


def test_a_sandbox_that_is_out_of_sight_counts(watch, pod, namespaces):
    namespaces.delete_all()

    assert watch.left_open(pod) == ["port"]
