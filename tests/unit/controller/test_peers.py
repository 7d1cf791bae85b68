"""The controller's part in NetworkPolicy: whose addresses are in the PeerSets, and when a port may be used again."""

from ipaddress import ip_address

import pytest

from kuryr_pool.kube import paths
from kuryr_pool.model.inventory import ROUTED_LINK
from kuryr_pool.policy import demand, membership
from kuryr_pool.policy.coverage import MODE_ANNOTATION
from tests.support.fault_rules import FOREVER, refuse
from tests.support.policies import allow, block, deny, expression, labelled, pods

WRITES = "(POST|PUT|DELETE) .*/peersets.*"
FROM_CLIENTS = allow("ingress", pods(app="client"), on={"app": "server"})
CLIENT = {"app": "client"}


def test_with_no_policy_nothing_is_written(world):
    world.start()
    world.start_pod(labels=CLIENT).delete()
    world.settle()
    assert world.kube.faults.seen(WRITES) == []


def test_a_pod_is_a_peer_by_its_port_before_it_runs_and_for_as_long_as_it_terminates(world):
    world.add_policy(FROM_CLIENTS)
    world.start()
    world.start_pod()
    world.nodes["node1"].daemon_up = False
    pod = world.create_pod(labels=CLIENT)
    world.create_pod(node=None, labels=CLIENT)
    world.create_pod(labels=CLIENT, hostNetwork=True)
    world.run(1)
    assert (pod.running, world.peers()) == (False, {pod.ip})

    world.kube.admin("PATCH", pod.path, {"metadata": {"finalizers": ["example.com/slow"]}})
    pod.delete()
    world.run(30)
    assert world.peers() == {pod.ip}

    pod.finish()
    world.run(6)
    assert world.kube.objects["peersets"] == {}


def test_a_match_is_gained_and_lost_within_a_second_by_a_pods_label_a_namespaces_or_the_policy(world):
    world.add_namespace("shop", team="red")
    peer = {"namespaceSelector": expression("team", "NotIn", "blue"), "podSelector": labelled(**CLIENT)}
    world.add_policy(allow("ingress", peer))
    world.start()
    pod = world.start_pod("node2", "shop")

    def after(change):
        change()
        world.run(1)
        return world.peers()

    def team(name):
        return lambda: world.kube.admin("PATCH", f"{paths.NAMESPACES}/shop", {"metadata": {"labels": {"team": name}}})

    assert after(lambda: pod.label(**CLIENT)) == {pod.ip}
    assert after(team("blue")) == set()
    assert after(team(None)) == {pod.ip}
    assert after(lambda: pod.label(app="other")) == set()
    assert after(lambda: world.add_policy(allow("egress", {"namespaceSelector": {}}), "all")) == {pod.ip}
    world.delete_policy("all")
    world.run(31)
    assert world.peers() == set()


def test_a_named_egress_port_is_paired_with_each_pods_own_number(world):
    world.add_policy(allow("egress", ports=["web"]))
    world.start()
    first, second, _ = (
        world.start_pod(containers=[{"ports": [{"name": name, "containerPort": number}]}])
        for name, number in (("web", 80), ("web", 8080), ("admin", 80))
    )
    world.run(1)
    assert world.peers() == {f"{first.ip} 80", f"{second.ip} 8080"}


def test_an_ingress_block_that_has_a_nodes_address_admits_its_gateway(world):
    world.add_policy(allow("ingress", block("172.30.0.12/32")))
    world.start()
    world.run(10)
    gateways = {spec.gateway.port.id: str(spec.gateway.port.addresses[0].ip) for spec in world.specs()}
    assert world.peers() == {gateways[port["id"]] for port in world.ports("node2", gateways=True)}


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("pool", ["", "noop"])
def test_a_port_is_neither_reused_nor_deleted_until_its_address_has_left_the_sets(world, pool, restart):
    world.add_policy(FROM_CLIENTS)
    world.start(vif_pool_driver=pool, ports_pool_min=0, ports_pool_batch=1, ports_pool_update_frequency=0)
    pod = world.start_pod(labels=CLIENT)
    world.run(1)
    port_id, address = pod.port_id, pod.ip
    outage = world.kube.faults.on(WRITES, refuse(503), times=FOREVER)

    pod.delete()
    if restart:
        world.start()
    world.run(60)

    assert (world.peers(), port_id in world.port_ids()) == ({address}, True)
    assert port_id not in {one.port_id for one in world.start_pods(3)}
    outage.times = 0
    world.wait_until(lambda: not world.peers(), 20)
    world.run(1.5)
    assert port_id in world.port_ids(), "the nodes get time to hear of it"
    world.run(10)
    assert port_id not in world.port_ids() if pool else port_id in {one.port_id for one in world.start_pods(3)}


def test_a_port_that_was_deleted_under_its_pod_takes_the_pods_rights_along(world):
    world.add_policy(FROM_CLIENTS)
    world.start()
    pod = world.start_pod(labels=CLIENT)
    address = pod.ip
    world.delete_port(pod.port_id)
    world.wait_until(lambda: "PortLost" in pod.events)
    world.run(1)
    assert address not in world.peers()


def test_a_new_leader_removes_what_ended_meanwhile_and_rewrites_nothing_else(world, monkeypatch):
    monkeypatch.setattr(membership, "MOST_MEMBERS", 2)
    world.add_namespace("shop")
    world.add_policy(FROM_CLIENTS)
    world.add_policy(allow("ingress", pods()), namespace="shop")
    world.start()
    clients = [world.start_pod(labels=CLIENT) for _ in range(5)]
    world.start_pod("node1", "shop")
    world.run(1)
    assert len(world.kube.objects["peersets"]) == 4

    world.kill()
    world.delete_policy(namespace="shop")
    clients.pop(0).delete()
    world.kube.faults.calls.clear()
    world.start()

    assert world.peers() == {pod.ip for pod in clients}
    assert sorted(call.method for call in world.kube.faults.seen(WRITES)) == ["DELETE", "PUT"]
    world.settle()
    world.assert_nothing_more_is_written()


@pytest.mark.parametrize(
    "damage",
    [None, {"spec": {"members": None}}, {"spec": {"members": {"x": ["10.9.9.9"]}}}, {"metadata": {"labels": None}}],
)
def test_a_set_that_is_deleted_or_edited_is_restored(world, damage):
    world.add_policy(FROM_CLIENTS)
    world.start()
    pod = world.start_pod(labels=CLIENT)
    world.run(1)
    ((_, name),) = world.kube.objects["peersets"]
    world.kube.admin("PATCH" if damage else "DELETE", paths.named(paths.PEER_SETS, name), damage)
    assert world.peers() != {pod.ip}
    world.run(1)
    assert world.peers() == {pod.ip}


def test_without_the_crd_ports_still_come_back_and_an_event_says_what_is_missing(world):
    world.add_policy(FROM_CLIENTS)
    world.start()
    world.kube.absent.add("peersets")
    _, ending = world.start_pods(2, labels=CLIENT)
    port_id = ending.port_id
    ending.delete()
    world.run(90)
    assert "CRDs" in world.cluster_events()["KubernetesRefused"]
    assert [spec.ports[port_id].release for spec in world.specs() if port_id in spec.ports] == [None]


def test_a_burst_of_pods_in_many_sets_of_one_namespace_takes_one_write(world):
    for number in range(10):
        world.add_policy(allow("ingress", {"podSelector": expression("app", "NotIn", str(number))}), f"p{number}")
    world.start(ports_pool_min=10)
    world.start_pod()
    world.run(10)
    world.kube.faults.calls.clear()
    world.start_pods(8)
    world.run(1)
    assert (len(world.peers()), len(world.kube.faults.seen(WRITES))) == (9, 1)


def test_a_policy_that_is_refused_is_told_so_and_delays_no_other(world):
    bad = world.add_policy(allow("ingress", block("10.0.0.0/33")), "bad")
    heavy = world.add_policy(FROM_CLIENTS)
    world.nodes["node2"].refused_policies = {"default/policy": "nft: out of memory"}
    world.start()
    pod = world.start_pod(labels=CLIENT)
    world.run(3)
    assert world.peers() == {pod.ip}
    assert "allows nothing: '10.0.0.0/33' is not a CIDR" in world.events(bad)["PolicyRefused"]
    assert "node2, which cannot install it: nft: out of memory" in world.events(heavy)["PolicyRefused"]


def test_a_node_that_does_not_filter_gets_no_selected_pod_until_it_does(world):
    world.nodes["node1"].features = (ROUTED_LINK,)
    world.start()
    running = world.start_pod(labels=CLIENT)
    world.add_policy(deny("ingress", **CLIENT))
    world.run(2)
    waiting = world.create_pod(labels=CLIENT)
    world.start_pod()
    world.run(5)

    assert "does not filter" in running.events["PolicyNotEnforced"]
    assert (waiting.running, list(waiting.events)) == (False, ["PolicyNotEnforceable"])
    world.nodes["node1"].features = None
    world.wait_for(waiting, seconds=5)


def test_a_pod_with_the_direct_link_is_told_when_a_policy_comes_to_select_it(world):
    world.add_policy(deny("ingress", **CLIENT))
    world.start()
    old, new = world.start_pods(2)
    world.nodes["node1"].direct_ports = (old.port_id,)
    world.run(5)
    assert old.events == {}
    for pod in (old, new):
        pod.label(**CLIENT)
    world.run(2)
    assert ("recreate it" in old.events["PolicyNotEnforced"], new.events) == (True, {})


@pytest.mark.parametrize(
    ("value", "listed", "complaint"),
    [
        (" Audit", ("shop",), None),
        ("audit", ("*",), None),
        ("audit", ("other",), "audit_namespaces"),
        ("adit", ("*",), "adit"),
    ],
)
def test_only_a_listed_namespace_gets_audit_mode(world, value, listed, complaint):
    world.nodes["node1"].features = (ROUTED_LINK,)
    world.add_namespace("shop", {MODE_ANNOTATION: value})
    world.add_policy(deny("ingress"), namespace="shop")
    world.start(audit_namespaces=listed)
    world.run(3)
    pod = world.create_pod("node1", "shop")
    world.run(20)
    events = world.events(world.kube.objects["namespaces"]["", "shop"]["metadata"]["uid"])
    assert pod.running == (complaint is None)
    assert complaint in events["AuditModeRefused"] if complaint else events == {}


def test_two_holders_of_one_address_keep_it_listed_until_both_have_gone():
    entries = frozenset([membership.Entry("group", membership.Member("query", ip_address("10.0.0.1")))])
    sets = membership.Membership()
    assert [sets.hold(holder, entries) for holder in "ab"] == [({"group-0"}, set()), (set(), set())]
    assert [sets.hold(holder, frozenset()) for holder in "ab"] == [(set(), set()), (set(), {"group-0"})]
    assert sets.lists(ip_address("10.0.0.1"))
    sets.was_stored("group-0", sets.write_began("group-0"))
    assert not sets.lists(ip_address("10.0.0.1"))


def test_a_policy_whose_selectors_stand_for_too_many_addresses_is_refused_alone(world, monkeypatch):
    monkeypatch.setattr(demand, "MOST_ADDRESSES", 0)
    world.start()
    clients = world.start_pods(3, labels=CLIENT)
    everybody = [{"namespaceSelector": {}, "podSelector": expression(f"k{n}", "DoesNotExist")} for n in range(20)]
    heavy, light = world.add_policy(allow("ingress", *everybody), "heavy"), world.add_policy(FROM_CLIENTS)
    world.run(5)
    assert "over 30 addresses" in world.events(heavy)["PolicyRefused"]
    assert (world.events(light), len(world.kube.objects["peersets"])) == ({}, 1)
    assert world.peers() == {pod.ip for pod in clients}


def test_a_pod_that_ends_just_as_the_last_selector_does_leaves_no_address_behind(world):
    world.add_policy(FROM_CLIENTS)
    world.start()
    pod = world.start_pod(labels=CLIENT)
    world.delete_policy()
    world.run(demand.LINGER - 1)
    queue = world.leader.term.pods.queue
    world.leader.term.queues.remove(queue)
    pod.delete()
    world.run(2)
    world.leader.term.queues.append(queue)
    world.settle()
    assert world.peers() == set()


def test_in_steady_churn_pods_share_writes_and_each_is_admitted_within_a_second(world):
    world.add_policy(allow("ingress", pods()))
    world.start(ports_pool_min=25)
    world.start_pod()
    world.run(60)
    world.kube.faults.calls.clear()
    started = []
    for _ in range(20):
        started.append(world.create_pod())
        world.run(0.45)
        assert {pod.ip for pod in started[:-1]} <= world.peers()
    assert len(world.kube.faults.seen(WRITES)) <= 11
