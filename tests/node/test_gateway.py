"""The gateway, the files that let pods in, and their removal."""

import json
import os
import shutil
import socket
from dataclasses import replace
from ipaddress import ip_address, ip_network

import pytest

from contrib.lab.kuryr_lab.cni import PluginError
from kuryr_pool.daemon.kernel import netns
from kuryr_pool.model.inventory import Gateway
from tests.node.machine import until
from tests.node.rig import SUBNET, SUBNET6, ip, new_port

SERVICES = """
    table ip services {{ chain in {{ type nat hook prerouting priority -100; ip daddr 10.96.0.1 dnat to {0}; }}; }}
    table ip6 services {{ chain in {{ type nat hook prerouting priority -100; ip6 daddr fd96::1 dnat to {1}; }}; }}
"""


def new_gateway(**options):
    port = new_port(SUBNET, SUBNET6, **options)
    return Gateway(
        port,
        (ip_network("10.96.0.0/16"), ip_network("fd96::/112")),
        (ip_network("172.30.0.0/24"),),
        (ip_network("10.128.0.0/14"),),
    )


def serve(rig, gateway):
    rig.write(services=True, gateway=gateway)
    until(lambda: rig.node.obstacle() is None)
    return gateway


def source_seen(client, server, address):
    """Connect over TCP, and return where the server saw the connection come from."""
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    with netns.entered(server.path):
        listener = socket.create_server(("", 0), family=family)
    with listener, netns.entered(client.path), socket.create_connection((address, listener.getsockname()[1]), 10):
        connection, source = listener.accept()
        connection.close()
    return source[0]


def rules(host):
    savers = (["nft", "list", "ruleset"], ["iptables-legacy-save"], ["ip6tables-legacy-save"])
    lines = [line for saver in savers for line in host.run(*saver).stdout.splitlines()]
    return [line for line in lines if "kuryr" in line.lower()]


@pytest.fixture
def neighbour(host, namespaces):
    """Another node, which has no route to pods."""
    other = namespaces.new()
    host.ip(f"link add eth0 up type veth peer name eth0 netns {other.path}")
    host.ip("address add 172.30.0.11/24 dev eth0")
    other.ip("link set eth0 up")
    other.ip("address add 172.30.0.12/24 dev eth0")
    other.ip("address add 192.0.2.1/32 dev eth0")
    host.ip("route add default via 172.30.0.12")
    return other


@pytest.fixture(params=["nft", "iptables-legacy"])
def firewall(request, folder, monkeypatch):
    """The daemon takes the first program that works, so for iptables it is given an nft that does not."""
    nft = shutil.which("nft")
    if request.param != "nft":
        (folder / "nft").write_text(f'#!/bin/sh\n[ "$1 $2" != "-f -" ] && exec {nft} "$@"\n')
        (folder / "nft").chmod(0o755)
        monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
    return request.param


def test_a_new_gateway_takes_its_addresses_over_in_the_pods_caches(rig):
    pod, gateway = rig.run_pod(new_port(SUBNET, SUBNET6)), new_gateway()
    pod.namespace.misremember(gateway.port)

    serve(rig, gateway)

    until(lambda: pod.namespace.remembers(gateway.port))


def test_services_probes_and_nodes_are_reached_through_the_gateway_and_nothing_else(firewall, rig, host, neighbour):
    gateway = serve(rig, new_gateway())
    client, backend = (rig.run_pod(new_port(SUBNET, SUBNET6)) for _ in range(2))
    host.run("nft", SERVICES.format(*(str(address.ip) for address in backend.port.addresses)))
    own4, own6 = (str(address.ip) for address in gateway.port.addresses)

    assert bool(host.run("iptables-legacy-save").stdout.count("KURYR")) == (firewall != "nft")
    assert source_seen(client.namespace, backend.namespace, "10.96.0.1") == own4
    assert source_seen(client.namespace, backend.namespace, "fd96::1") == own6
    assert source_seen(backend.namespace, backend.namespace, "10.96.0.1") == own4
    assert source_seen(host, backend.namespace, ip(backend.port)) == own4
    assert source_seen(client.namespace, neighbour, "172.30.0.12") == "172.30.0.11"
    assert ("10.128.0.0/14", "10.10.0.1", "kuryr-gw") in host.routes()

    for address in (ip(backend.port), "192.0.2.1"):
        assert host.reaches(address)
        client.namespace.ip(f"route add {address} via {own4}")
        assert not client.namespace.reaches(address, wait=1)


def test_pods_get_routes_through_the_gateway_only_on_its_network(rig):
    via = ip(serve(rig, new_gateway()).port)
    same_network = replace(SUBNET, id="other", cidr=ip_network("10.20.0.0/20"), gateway=ip_address("10.20.0.1"))
    default = ("default", "10.20.0.1", "eth0")

    near, far = rig.run_pod(new_port(same_network)), rig.run_pod(new_port(replace(same_network, network_id="other")))

    assert near.namespace.routes() == {default, ("10.96.0.0/16", via, "eth0"), ("172.30.0.0/24", via, "eth0")}
    assert far.namespace.routes() == {default}


def test_pods_are_let_in_only_once_the_gateway_is_ready(ovs, stopped_rig):
    rig, port, gateway = stopped_rig, new_port(), new_gateway(active=False)
    rig.write(services=True)
    rig.start()
    rig.park(port)
    add = rig.sandbox(rig.new_pod(port)).add_in_background()

    rig.write(gateway=gateway)
    until(lambda: "to become ready" in rig.node.obstacle())
    with pytest.raises(PluginError, match=f"50: waiting for the gateway port {gateway.port.id}"):
        rig.cni("STATUS")
    assert not add.done()
    assert not rig.conf_dir.exists()

    serve(rig, replace(gateway, port=replace(gateway.port, active=True)))
    assert {"dst": "10.96.0.0/16", "gw": ip(gateway.port)} in add.result()["routes"]
    assert rig.cni("STATUS") is None
    assert json.loads((rig.conf_dir / "10-kuryr.conflist").read_text())["plugins"][0]["type"] == "kuryr-cni"


def test_link_routes_and_rules_are_repaired_and_others_are_left_alone(firewall, rig, host):
    gateway = serve(rig, new_gateway())
    pod, before = rig.run_pod(), (rules(host), host.routes())

    host.run("nft", "flush ruleset")
    host.run("iptables-legacy", "-F")
    host.ip("link delete kuryr-gw")

    until(lambda: (rules(host), host.routes()) == before)
    assert pod.namespace.reaches(ip(gateway.port))
    host.ip("route add 192.0.2.0/24 dev kuryr-gw")
    rig.write(gateway=replace(gateway, pod_ranges=()))
    until(lambda: host.routes() == {("192.0.2.0/24", None, "kuryr-gw")})


def test_a_route_to_an_ipv6_range_goes_with_the_range(rig, host):
    gateway = serve(rig, replace(new_gateway(), pod_ranges=(ip_network("fd12::/48"),)))
    assert host.routes(6) == {("fd12::/48", "fd10:10::1", "kuryr-gw")}

    rig.write(gateway=replace(gateway, pod_ranges=()))

    until(lambda: not host.routes(6))


def test_a_new_gateway_port_takes_over_the_link_and_turning_services_off_removes_it(rig, host):
    serve(rig, new_gateway())

    port = serve(rig, new_gateway()).port

    assert host.links()["kuryr-gw"]["address"] == port.mac
    assert host.addresses("kuryr-gw") == {address.with_prefix for address in port.addresses}
    rig.write(services=False, gateway=None)
    until(lambda: "kuryr-gw" not in host.links() and not rules(host))


def test_draining_leaves_nothing_once_the_last_pod_is_gone_and_can_be_undone(firewall, rig, ovs, host):
    serve(rig, new_gateway())
    pod, idle = rig.run_pod(), new_port()
    rig.park(idle)

    rig.write(draining=True)
    until(lambda: not ovs.interfaces_of(idle))
    assert not rig.status().cleaned
    assert (rig.conf_dir / "10-kuryr.conflist").exists()
    with pytest.raises(PluginError, match="being removed"):
        rig.run_pod(idle)
    rig.end_pod(pod)
    until(lambda: rig.status().cleaned)

    files = [path.name for folder in (rig.run_dir, rig.bin_dir, rig.conf_dir) for path in folder.iterdir()]
    assert (files, rules(host), ovs.vsctl("list-ports br-int")) == (["kuryr-daemon.sock"], [], "")
    until(lambda: set(host.links()) == {"br-int", "ovs-netdev"})

    rig.write(draining=False)
    until(lambda: rig.node.obstacle() is None)
    assert not rig.status().cleaned
    assert rig.run_pod(idle).namespace.reaches(ip(rig.spec.gateway.port))
    assert (rig.conf_dir / "10-kuryr.conflist").exists()
