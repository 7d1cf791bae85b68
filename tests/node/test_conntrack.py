"""Forgetting an address in the kernel's connection tracker."""

from ipaddress import ip_address

import pytest

from kuryr_pool.daemon.kernel import conntrack, netlink


def track(host, source, destination, backend=None):
    ports = "--sport 1 --dport 2 --reply-port-src 2 --reply-port-dst 1"
    ends = f"-s {source} -d {destination} -r {backend or destination} -q {source}"
    host.run("conntrack", *f"-I -p udp -t 600 {ends} {ports}".split())


@pytest.mark.parametrize(("prefix", "family"), [("10.0.0.", "ipv4"), ("fd00::", "ipv6")])
def test_an_address_is_forgotten_as_client_server_and_backend_and_no_other_is(host, prefix, family):
    leaving, peer, service, other = (f"{prefix}{number}" for number in (7, 8, 9, 10))
    for ends in ((leaving, service, peer), (other, leaving), (peer, service, leaving), (peer, other)):
        track(host, *ends)

    conntrack.forget([ip_address(leaving)])

    [left] = host.run("conntrack", "-L", "-f", family).stdout.splitlines()
    assert f"src={peer} dst={other} " in left


def test_the_kernel_sends_only_that_addresss_connections(host, monkeypatch):
    for number in range(1, 30):
        track(host, f"10.0.0.{number}", "10.0.1.1")
    received, receive = [], netlink.Netlink._receive
    monkeypatch.setattr(netlink.Netlink, "_receive", lambda *call: received.append(receive(*call)) or received[-1])

    conntrack.forget([ip_address("10.0.0.7")])

    assert [ip_address(f"10.0.0.{number}").packed in b"".join(received) for number in (7, 8)] == [True, False]
