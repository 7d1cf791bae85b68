"""Pods whose main interface the first release wired directly."""

import json
from dataclasses import replace
from ipaddress import ip_network

import pytest

from kuryr_pool.daemon.kernel import netns
from tests.node.machine import Namespace, until
from tests.node.rig import SUBNET, SUBNET6, ip, new_port
from tests.node.traffic import (
    NODE,
    OTHER_NODE,
    OUTSIDER,
    SERVICE,
    SERVICE6,
    addresses,
    forbid,
    is_cut_off,
    new_gateway,
    our_rules,
    serve,
    source_seen,
    translate,
)

RANGES = {
    "service_ranges": (ip_network("10.96.0.0/16"), ip_network("fd96::/112")),
    "node_ranges": (ip_network("172.30.0.0/24"),),
}


def record_of(rig, sandbox):
    return rig.run_dir / "attachments" / f"{sandbox.id}:eth0"


def run_as_first_released(rig, port, gateway=None):
    """Start a pod with the link and the record that the first release made. This restarts the daemon."""
    rig.list(port, direct=True)
    parking = Namespace(rig.run_dir / "netns" / port.id)
    until(lambda: rig.node._state.ports.by_id[port.id].lower and netns.identify(parking.path))
    rig.stop()
    rig.list(port)
    sandbox = rig.sandbox(pod := rig.new_pod(port, addresses=(port.addresses[0].ip,)))
    sandbox.pod, sandbox.port, inside = pod, port, sandbox.namespace
    parking.ip("link add link parked name eth0 index 1000000 type macvlan mode passthru nopromisc")
    parking.ip(f"link set eth0 netns {inside.path}")
    inside.ip("link set eth0 up")
    for address in port.addresses:
        inside.ip(f"address add {address.with_prefix} dev eth0" + " nodad" * (address.ip.version == 6))
    routes = {"0.0.0.0/0": "10.10.0.1"}
    for cidr in (*gateway.service_ranges, *gateway.node_ranges) if gateway else ():
        routes[str(cidr)] = addresses(gateway)[cidr.version == 6]
    for destination, via in routes.items():
        inside.ip(f"route add {destination} via {via}")
    link = {
        "name": "eth0",
        "port": port.id,
        "parentNamespace": str(parking.path),
        "parentIndex": parking.links()["parked"]["ifindex"],
        "vlan": None,
        "addresses": [address.with_prefix for address in port.addresses],
        "destinations": list(routes),
    }
    record = {"version": 1, "containerID": sandbox.id, "ifname": "eth0", "network": "kuryr", "podKey": pod.key}
    record |= {"pod": str(pod), "netns": str(inside.path), "inode": inside.path.stat().st_ino, "links": [link]}
    record_of(rig, sandbox).write_text(json.dumps(record))
    sandbox.result = {"interfaces": [], "ips": [], "routes": [{"dst": destination} for destination in routes]}
    rig.start()
    return sandbox


@pytest.fixture
def router(rig):
    """A stand-in's answers leave by the default route."""
    port = new_port(SUBNET, SUBNET6)
    inside = run_as_first_released(rig, port).namespace
    inside.ip("route delete default")
    inside.ip("address add 10.10.0.1/20 dev eth0")
    inside.ip("address add fd10:10::1/64 dev eth0 nodad")
    inside.ip("route add default dev eth0")
    inside.run("sysctl", "net.ipv4.ip_forward=1", "net.ipv6.conf.all.forwarding=1")
    return inside


def test_such_a_pod_is_reported_passes_check_and_leaves_its_port_to_a_routed_one(rig):
    peer, pod = rig.run_pod(), run_as_first_released(rig, new_port())
    assert rig.status().direct_ports == (pod.port.id,)
    assert pod.namespace.reaches(ip(peer.port))
    assert pod.call("CHECK", {"prevResult": pod.result}) is None

    pod.call("DEL", CNI_NETNS="")

    assert (pod.namespace.links(), rig.status().direct_ports) == ({}, ())
    rig.forget(pod.pod)
    rig.recycle(pod.port)
    assert rig.run_pod(pod.port).namespace.links()["eth0"]["linkinfo"]["info_kind"] == "veth"


def test_such_a_pod_is_reported_with_its_record_lost_and_an_extra_interface_is_not(rig):
    rig.run_pod(new_port(), new_port())
    pod = run_as_first_released(rig, new_port())
    rig.stop()
    for record in (rig.run_dir / "attachments").iterdir():
        record.unlink()

    rig.start()

    until(lambda: len(list((rig.run_dir / "used").iterdir())) == 3)
    assert rig.status().direct_ports == (pod.port.id,)


def test_such_a_pod_keeps_its_services_and_nodes_and_passes_a_local_backends_filter(rig, ovs, host, neighbour, router):
    gateway = serve(rig, replace(new_gateway(), **RANGES))
    client, old_backend = (run_as_first_released(rig, new_port(SUBNET, SUBNET6), gateway) for _ in range(2))
    routed = rig.run_pod(new_port(SUBNET, SUBNET6))
    until(lambda: rig.node.obstacle() is None)
    assert rig.status().node_ranges == RANGES["node_ranges"]

    for family, service in enumerate((SERVICE, SERVICE6)):
        translate(host, service, addresses(old_backend)[family], masquerade=False)
        assert source_seen(client.namespace, old_backend.namespace, service) == addresses(gateway)[family]
        assert source_seen(routed.namespace, old_backend.namespace, service) == addresses(routed)[family]
        translate(host, service, addresses(routed)[family], masquerade=False)
        assert source_seen(client.namespace, routed.namespace, service)
    assert source_seen(client.namespace, neighbour, OTHER_NODE) == NODE
    assert source_seen(routed.namespace, neighbour, OTHER_NODE) == NODE
    neighbour.ip(f"route add {SUBNET.cidr} via {NODE}")
    assert is_cut_off(neighbour, client.namespace, ip(client.port))

    forbid(ovs, ip(gateway.port), ip(routed.port))
    assert is_cut_off(client.namespace, routed.namespace, SERVICE)

    rig.write(gateway=replace(gateway, service_ranges=(), node_ranges=()))
    until(lambda: is_cut_off(client.namespace, neighbour, OUTSIDER))
    until(lambda: not [rule for rule in our_rules(host) if isinstance(rule, dict) and rule.get("iif") == "kuryr-gw"])
    assert "direct_pods" not in host.run("nft", "list ruleset").stdout


def test_such_a_pod_that_loses_a_route_is_reported_since_its_record_cannot_give_it_back(rig):
    pod = run_as_first_released(rig, new_port())

    pod.namespace.ip("route delete default")

    assert "the route to 0.0.0.0/0 is missing" in until(lambda: rig.status().broken)[pod.port.id]
