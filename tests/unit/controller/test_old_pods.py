"""What pods with the direct link need of the gateways and the router: kept while one can exist, and no longer."""

import pytest

from kuryr_pool.kube import paths
from kuryr_pool.kube.client import JSON_PATCH
from kuryr_pool.model.inventory import ROUTED_LINK
from tests.support.fault_rules import FOREVER, crash_after, refuse
from tests.support.simulation.daemon import NODE_RANGE
from tests.support.simulation.leader import SERVICE_RANGE
from tests.support.simulation.world import OLD_FEATURES

OLD, NEW = OLD_FEATURES, (*OLD_FEATURES, ROUTED_LINK)
PER_NAMESPACE = {"pod_subnets_driver": "namespace", "pod_security_groups_driver": "annotation"}
BOTH = {SERVICE_RANGE, NODE_RANGE}
POD_RANGES = {"10.10.0.0/16", "10.128.0.0/16"}
NOTHING = {"pairs": {}, "listed": {}, "routes": set(), "rules": set()}


def daemons(world, features, *names, direct_ports=()):
    for name in names or world.nodes:
        world.nodes[name].features, world.nodes[name].direct_ports = features, direct_ports


def gateway(world, node):
    return next(port for port in world.ports(gateways=True) if port["name"] == f"gateway:{node}")


def kept(world):
    """All that exists only for old pods."""
    store, ports = world.neutron.store, {node: gateway(world, node) for node in world.nodes}
    hops = {port["fixed_ips"][0]["ip_address"]: node for node, port in ports.items()}
    pairs = {node: {pair["ip_address"] for pair in port["allowed_address_pairs"]} for node, port in ports.items()}
    stored = {name: node.inventory.spec.gateway for name, node in world.nodes.items()}
    listed = {name: set(map(str, one.service_ranges + one.node_ranges)) for name, one in stored.items()}
    routes = store.routers[world.neutron.router]["routes"]
    return {
        "pairs": {node: ranges for node, ranges in pairs.items() if ranges},
        "listed": {node: ranges for node, ranges in listed.items() if ranges},
        "routes": {(route["destination"], hops.get(route["nexthop"], route["nexthop"])) for route in routes},
        "rules": {rule["remote_ip_prefix"] for rule in store.security_group_rules.rows.values()} - {None},
    }


def everything():
    ranges = {"node1": BOTH, "node2": BOTH}
    routes = {(SERVICE_RANGE, "node1"), (SERVICE_RANGE, "node2")}
    return {"pairs": ranges, "listed": ranges, "routes": routes, "rules": POD_RANGES}


@pytest.fixture
def upgraded(world):
    """A subnet per namespace, and new daemons. The one old pod is on node1."""
    daemons(world, OLD)
    world.start(**PER_NAMESPACE)
    pod = world.start_pod()
    daemons(world, NEW)
    daemons(world, NEW, "node1", direct_ports=(pod.port_id,))
    world.run(5)
    return world


@pytest.mark.parametrize("options", [{}, PER_NAMESPACE])
@pytest.mark.parametrize("wired_by_kuryr", [(), ("a-port",)])
def test_a_cluster_that_began_with_new_daemons_gets_nothing_and_asks_for_no_range(world, options, wired_by_kuryr):
    daemons(world, NEW, direct_ports=wired_by_kuryr)
    world.start(**options)
    world.start_pod()
    world.run(70)
    assert kept(world) == NOTHING
    assert not any("allowed_address_pairs" in str(call.body) for call in world.neutron.faults.calls)
    assert world.neutron_calls("PUT .*extraroutes|POST /security-group-rules") == []
    assert world.kube.faults.seen("GET .*servicecidrs") == []


def test_an_old_daemon_never_sees_its_gateway_without_the_ranges(world):
    daemons(world, OLD)
    world.kube.faults.on("GET .*servicecidrs", refuse(503), times=3)
    world.start(**PER_NAMESPACE)
    world.run(30)
    specs = [document["spec"] for _, document in world.kube.history["portinventories"]]
    assert {str(spec["gateway"].get("serviceRanges")) for spec in specs if "gateway" in spec} == {str([SERVICE_RANGE])}
    assert kept(world) == everything()


def test_with_one_pod_subnet_each_node_keeps_its_pairs_just_as_long_as_its_own_old_pods(world):
    daemons(world, OLD)
    world.start()
    before = {node: gateway(world, node)["id"] for node in world.nodes}
    daemons(world, NEW)
    daemons(world, NEW, "node1", direct_ports=("a-port",))
    world.run(5)
    assert kept(world) == NOTHING | {"pairs": {"node1": BOTH}, "listed": {"node1": BOTH}}
    daemons(world, NEW)
    world.run(5)
    assert kept(world) == NOTHING
    assert {node: gateway(world, node)["id"] for node in world.nodes} == before


def test_one_old_pod_keeps_all_through_a_new_leader_and_its_end_takes_all_but_the_group(upgraded):
    world = upgraded
    world.neutron_calls()
    world.start()
    world.run(400)
    assert (kept(world), world.neutron_calls("(PUT|POST|DELETE) /(routers|security).*")) == (everything(), [])
    groups = gateway(world, "node1")["security_groups"]
    daemons(world, NEW)
    world.run(5)
    assert (kept(world), gateway(world, "node1")["security_groups"]) == (NOTHING, groups)
    world.assert_nothing_more_is_written()


@pytest.mark.parametrize(
    "patch",
    [
        [{"op": "add", "path": "/status/version", "value": 2}],
        [{"op": "remove", "path": "/status"}],
        [{"op": "add", "path": "/spec/version", "value": 2}],
    ],
    ids=["unreadable answer", "lost answer", "unreadable inventory"],
)
def test_a_node_whose_answer_is_not_known_may_still_have_old_pods(upgraded, patch):
    world, path = upgraded, paths.named(paths.INVENTORIES, "node1")
    world.kill()
    del world.nodes["node1"]  # the machine is cut off, and its Node stays
    world.kube.admin("PATCH", path + "/status" * patch[0]["path"].startswith("/status"), patch, JSON_PATCH)
    world.start()
    world.run(70)
    left = kept(world)
    assert (left["pairs"], left["rules"]) == ({"node2": BOTH}, POD_RANGES)
    assert (SERVICE_RANGE, "node2") in left["routes"]
    assert len(gateway(world, "node1")["allowed_address_pairs"]) == 2


def test_a_node_that_is_down_holds_everything_until_its_node_is_deleted(upgraded):
    world = upgraded
    world.nodes["node1"].daemon_up = False
    world.delete_namespace("default")
    world.run(400)
    assert kept(world) == everything()
    world.delete_node("node1")
    world.run(30)
    assert kept(world) == NOTHING


@pytest.mark.parametrize("write", ["PUT .*remove_extraroutes", "PUT /ports/.*", "DELETE /security-group-rules/.*"])
def test_the_next_leader_finishes_a_removal_that_a_crash_cut_short(upgraded, write):
    upgraded.neutron.faults.on(write, crash_after)
    daemons(upgraded, NEW)
    upgraded.wait_until(lambda: not upgraded.leader, seconds=5)
    upgraded.start()
    upgraded.run(15)
    assert kept(upgraded) == NOTHING


def test_the_ranges_that_tell_our_routes_stay_until_the_routes_are_gone(upgraded):
    rule = upgraded.neutron.faults.on("PUT .*remove_extraroutes", refuse(503), times=FOREVER)
    daemons(upgraded, NEW)
    upgraded.run(70)
    upgraded.start()
    upgraded.run(70)
    assert kept(upgraded) == everything()
    rule.lift()
    upgraded.run(30)
    assert kept(upgraded) == NOTHING


def test_other_peoples_routes_and_rules_outlast_ours(upgraded):
    neutron = upgraded.neutron
    theirs = {"destination": "192.0.2.0/24", "nexthop": "10.10.9.9"}
    neutron.admin("PUT", f"/routers/{neutron.router}/add_extraroutes", {"router": {"routes": [theirs]}})
    [group] = set(gateway(upgraded, "node1")["security_groups"]) - {neutron.group}
    neutron.create("security_group_rule", security_group_id=group, direction="ingress", remote_ip_prefix="10.0.0.0/8")
    daemons(upgraded, NEW)
    upgraded.run(5)
    assert kept(upgraded) == NOTHING | {"routes": {tuple(theirs.values())}, "rules": {"10.0.0.0/8"}}


def test_the_routes_follow_the_live_gateways_even_to_a_node_that_joins_with_a_new_daemon(upgraded):
    upgraded.kill()
    upgraded.delete_node("node2")
    upgraded.add_node("node3")
    daemons(upgraded, NEW, "node3")
    upgraded.start()
    upgraded.run(5)
    assert kept(upgraded)["routes"] == {(SERVICE_RANGE, "node1"), (SERVICE_RANGE, "node3")}
    assert kept(upgraded)["pairs"] == {"node1": BOTH, "node3": {SERVICE_RANGE}}


def test_turning_the_gateways_off_removes_the_routes_to_them(upgraded):
    upgraded.start(enabled=False)
    upgraded.run(5)
    assert upgraded.neutron.store.routers[upgraded.neutron.router]["routes"] == []


def test_daemons_that_are_rolled_back_get_all_of_it_again(upgraded):
    daemons(upgraded, NEW)
    upgraded.run(5)
    daemons(upgraded, OLD)
    upgraded.run(5)
    assert kept(upgraded) == everything()


def test_ranges_are_added_for_an_old_daemon_and_never_taken_from_it(world):
    daemons(world, OLD)
    world.start()
    world.kill()
    wider = [{"op": "add", "path": "/spec/gateway/nodeRanges/-", "value": "172.31.0.0/16"}]
    world.kube.admin("PATCH", paths.named(paths.INVENTORIES, "node1"), wider, JSON_PATCH)
    world.kube.admin("DELETE", paths.named(paths.SERVICE_RANGES, "one"))
    cidrs = ["10.97.0.0/24", "10.10.0.0/24"]  # the second is the pods'
    world.kube.admin("POST", paths.SERVICE_RANGES, {"metadata": {"name": "two"}, "spec": {"cidrs": cidrs}})
    world.start()
    world.run(5)
    assert kept(world)["pairs"] == {"node1": {*BOTH, cidrs[0], "172.31.0.0/16"}, "node2": {*BOTH, cidrs[0]}}


def test_with_no_servicecidr_api_an_old_daemon_gets_the_stored_ranges_or_the_operator_is_told(world):
    daemons(world, OLD)
    world.start()
    world.kube.absent.add("servicecidrs")
    world.add_node("node3").features = OLD
    world.start()
    assert (kept(world)["pairs"]["node3"], world.cluster_events()) == (BOTH, {})
    daemons(world, NEW)
    world.run(5)
    daemons(world, OLD)
    world.run(5)
    assert "ServiceRangesUnknown" in world.cluster_events()


def test_a_gateway_whose_inventory_was_lost_keeps_the_pairs_that_neutron_shows(upgraded):
    world = upgraded
    world.kill()
    for node in world.nodes:
        world.kube.admin("DELETE", paths.named(paths.INVENTORIES, node))
    world.neutron_calls()
    world.start()
    world.run(70)
    assert (kept(world), world.neutron_calls("(PUT|DELETE) /(routers|security).*")) == (everything(), [])
