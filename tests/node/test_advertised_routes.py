"""The gateway turns IPv6 forwarding on, which by itself would make the node ignore its routers."""

import socket
import struct

from kuryr_pool.daemon.kernel import netns
from tests.node.machine import until
from tests.node.test_gateway import new_gateway, serve


def advertise(router, lifetime):
    with netns.entered(router.path), socket.socket(socket.AF_INET6, socket.SOCK_RAW, socket.IPPROTO_ICMPV6) as sender:
        sender.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_MULTICAST_HOPS, 255)
        sender.sendto(struct.pack("!BxxxBxH8x", 134, 64, lifetime), ("ff02::1", 0, 0, socket.if_nametoindex("far")))


def test_the_node_keeps_its_advertised_default_route_and_goes_on_hearing_its_router(rig, host, namespaces):
    def has_default():
        return ("default", "fe80::1", "uplink") in host.routes(6)

    router = namespaces.new()
    host.ip(f"link add uplink up type veth peer name far netns {router.path}")
    host.ip("link add deaf type bridge")
    netns.set_sysctl("ipv6/conf/deaf/accept_ra", 0)
    for words in ("link set far addrgenmode none", "link set far up", "address add fe80::1/64 dev far nodad"):
        router.ip(words)
    until(lambda: router.links()["far"]["operstate"] == host.links()["uplink"]["operstate"] == "UP")
    until(lambda: advertise(router, 1800) or has_default())

    serve(rig, new_gateway())

    assert host.sysctl("ipv6/conf/all/forwarding") == 1
    assert has_default()
    assert host.sysctl("ipv6/conf/deaf/accept_ra") == 0
    advertise(router, 0)
    until(lambda: not has_default())
