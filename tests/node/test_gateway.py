"""The gateway, the files that let pods in, and their removal."""

import json
from dataclasses import replace
from ipaddress import ip_network

import pytest

from contrib.lab.kuryr_lab.cni import PluginError
from tests.node.machine import until
from tests.node.rig import POOL, SUBNET, SUBNET6, ip, new_port
from tests.node.test_add import OTHER_SUBNET
from tests.node.traffic import NODE, new_gateway, our_rules, serve, source_seen, translate


def on_the_network(rig):
    """A namespace with a direct link, which stands for a pod of another node. Returns it and the link's port."""
    port = new_port(SUBNET, SUBNET6)
    inside = rig.run_pod(new_port(OTHER_SUBNET), port).namespace
    return inside, port


def test_a_new_gateway_takes_its_addresses_over_in_its_neighbours_caches(rig):
    (inside, _), gateway = on_the_network(rig), new_gateway()
    inside.misremember(gateway.port, "eth1")

    serve(rig, gateway)

    until(lambda: inside.remembers(gateway.port))


def test_the_node_and_its_node_ports_reach_other_nodes_pods_as_the_gateway(rig, host, neighbour):
    gateway, (inside, port) = serve(rig, new_gateway()), on_the_network(rig)
    translate(host, NODE, ip(port), masquerade=False)

    assert source_seen(host, inside, ip(port)) == ip(gateway.port)
    assert source_seen(neighbour, inside, NODE) == ip(gateway.port)
    assert ("10.128.0.0/14", "10.10.0.1", "kuryr-gw") in host.routes()


def test_the_node_is_ready_only_once_the_gateway_is_and_no_pod_depends_on_that(ovs, stopped_rig):
    rig, gateway = stopped_rig, new_gateway(active=False)
    rig.write(services=True)
    rig.start()
    assert rig.run_pod().namespace.routes() == {("default", "10.10.0.1", "eth0")}

    rig.write(gateway=gateway)
    until(lambda: "to become ready" in rig.node.obstacle())
    with pytest.raises(PluginError, match=f"50: waiting for the gateway port {gateway.port.id}"):
        rig.cni("STATUS")
    assert not rig.conf_dir.exists()

    serve(rig, replace(gateway, port=replace(gateway.port, active=True)))
    assert rig.run_pod().namespace.routes() == {("default", "10.10.0.1", "eth0")}
    assert rig.cni("STATUS") is None
    assert json.loads((rig.conf_dir / "10-kuryr.conflist").read_text())["plugins"][0]["type"] == "kuryr-cni"


def test_link_and_routes_are_repaired_and_others_are_left_alone(rig, host):
    gateway = serve(rig, new_gateway())
    before = host.routes()

    host.ip("link delete kuryr-gw")

    until(lambda: host.routes() == before)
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
    until(lambda: "kuryr-gw" not in host.links())


def test_draining_leaves_nothing_once_the_last_pod_is_gone_and_can_be_undone(rig, ovs, host):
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
    assert (files, our_rules(host), ovs.vsctl("list-ports br-int")) == (["kuryr-daemon.sock"], [], "")
    until(lambda: set(host.links()) == {"br-int", "ovs-netdev"})

    rig.write(draining=False)
    until(lambda: rig.node.obstacle() is None)
    assert not rig.status().cleaned
    assert rig.run_pod(idle).namespace.reaches(ip(rig.spec.gateway.port))
    assert (rig.conf_dir / "10-kuryr.conflist").exists()


def test_a_new_node_takes_pods_once_its_pool_has_a_port_and_a_known_one_at_once(ovs, stopped_rig):
    rig = stopped_rig
    rig.write(prefilled=frozenset([POOL]))
    rig.start()
    until(lambda: rig.node.obstacle() == "waiting for the node's pool to fill")
    assert not rig.conf_dir.exists()

    rig.park(port := new_port())
    until(lambda: rig.node.obstacle() is None, timeout=10)

    rig.unlist(port)
    until(lambda: not rig.parked())
    rig.restart()
    until(lambda: rig.node.obstacle() is None, timeout=10)


def test_a_new_node_whose_pool_does_not_fill_takes_pods_all_the_same(ovs, stopped_rig, monkeypatch):
    monkeypatch.setattr("kuryr_pool.daemon.setup.worker._POOL_PATIENCE", 0.5)
    stopped_rig.write(prefilled=frozenset([POOL]))
    stopped_rig.start()

    until(lambda: stopped_rig.node.obstacle() is None)
