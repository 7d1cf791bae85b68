"""A claim keeps one port for one pod at a time, on whichever node."""

import pytest

from kuryr_pool.kube import paths
from kuryr_pool.model.annotation import VIFS_ANNOTATION
from kuryr_pool.model.choices import FIXED_ADDRESS, GROUPS_ANNOTATION, KEEP_FOR, PORT_CLAIM
from kuryr_pool.model.cluster import OUT_OF_SERVICE
from tests.support.breakages import gateway_of
from tests.support.fault_rules import FOREVER, Late, before, crash_after, crash_before, lose_reply, refuse

FIXED = {FIXED_ADDRESS: "true"}


def of_set(uid="set-1", name="db"):
    owner = {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": name, "uid": uid, "controller": True}
    return {"generateName": f"{name}-", "ownerReferences": [owner]}


def add_set(world):
    path = paths.stateful_set("default", "db").removesuffix("/db")
    return world.kube.admin("POST", path, {"metadata": {"name": "db"}})["metadata"]["uid"]


def replica(world, node="node1", annotations=None, namespace="default", uid="set-1"):
    return world.create_pod(node, namespace, "db-0", FIXED | (annotations or {}), more=of_set(uid))


def started(world, *where, **details):
    world.wait_for(pod := replica(world, *where, **details))
    return pod


def user_of(world, claim, node="node1", namespace="default", **more):
    return world.create_pod(node, namespace, annotations={PORT_CLAIM: claim, **more})


def identity(pod):
    return pod.port_id, pod.ip, pod.vifs[0].mac


def edit_claim(world, name, namespace="default", **changes):
    world.kube.admin("PATCH", paths.named(paths.port_claims(namespace), name), changes)


def power_off(world, name):
    node = world.nodes[name]
    node.daemon_up = node.kubelet_up = False
    node.reboot()


def taint(world, name):
    taints = [{"key": OUT_OF_SERVICE, "effect": "NoExecute"}]
    world.kube.admin("PATCH", paths.named(paths.NODES, name), {"spec": {"taints": taints}})


@pytest.fixture
def cluster(world):
    world.add_vm(), world.add_vm("vm2")
    world.start(ports_pool_min=1, ports_pool_batch=2)
    return world


@pytest.fixture
def team(cluster):
    """Its namespace shop may choose addresses and one more group."""
    cluster.group = cluster.neutron.add_group()
    cluster.add_namespace("shop", team="red")
    cluster.put_profile("red", allowed={"addresses": ["10.10.0.0/17", " 10.11.0.9"], "securityGroups": [cluster.group]})
    cluster.run(2)
    return cluster


# Keeping an address


@pytest.mark.parametrize("node", ["node1", "vm1"])
def test_a_claims_first_pod_and_its_next_on_the_node_start_with_neutron_down(cluster, node):
    cluster.start_pod(node)
    cluster.run(5)
    cluster.neutron.faults.on(".*", refuse(503), FOREVER)
    cluster.wait_for(first := replica(cluster, node), seconds=0.1)
    kept = identity(first)
    first.delete()
    cluster.wait_for(second := replica(cluster, node), seconds=1.5)
    assert (identity(second), second.events) == (kept, {})
    cluster.run(3)
    status = cluster.claim("db-0").status
    assert (status.state, status.pod, status.node, status.addresses) == ("InUse", "db-0", node, (second.ip,))


def test_the_port_follows_its_pod_between_metal_and_vms_and_is_never_made_again(cluster):
    pod = started(cluster)
    kept = identity(pod)
    for node in ("node2", "vm1", "vm2", "node1", "vm1", "node2"):
        pod.delete()
        cluster.wait_for(pod := replica(cluster, node), seconds=5)
        assert (identity(pod), pod.events) == (kept, {})
        assert [name for name in cluster.nodes if kept[0] in cluster.port_ids(name)] == [node]
    assert pod.port["name"] == cluster.claim("db-0").port_name
    cluster.settle()
    cluster.assert_nothing_more_is_written()


def test_no_other_pod_gets_an_unused_claims_port_and_no_time_out_deletes_it(cluster):
    pod = started(cluster)
    kept = identity(pod)
    pod.delete()
    cluster.settle()
    cluster.assert_nothing_more_is_written()
    assert cluster.claim("db-0").status.state == "Unused"
    cluster.start()
    assert kept[1] not in [other.ip for other in cluster.start_pods(8)]
    assert identity(started(cluster)) == kept


def test_a_late_end_of_the_last_pod_does_not_free_the_port_of_its_namesake(cluster):
    first = started(cluster)
    kept = identity(first)
    cluster.leader.feeds["pods"].paused = True
    first.delete()
    second = replica(cluster)
    cluster.run(1)
    cluster.leader.feeds["pods"].relist()
    cluster.leader.feeds["pods"].paused = False
    cluster.settle()
    assert identity(second) == kept


@pytest.mark.parametrize("lost", [(), ("inventory",), ("status",), ("inventory", "status")])
def test_a_new_leader_finds_the_port_between_two_pods(cluster, lost):
    pod = started(cluster)
    kept = identity(pod)
    cluster.run(5)
    cluster.kill()
    pod.delete()
    if "inventory" in lost:
        cluster.kube.admin("DELETE", paths.named(paths.INVENTORIES, "node1"))
    if "status" in lost:
        cluster.kube.admin("PATCH", paths.port_claims("default") + "/db-0/status", {"status": None})
    cluster.start()
    cluster.start_pods(4)
    assert identity(started(cluster, "node2")) == kept
    cluster.settle()


def test_a_running_pod_whose_annotation_is_removed_while_nobody_leads_gets_its_claims_port_again(cluster):
    pod = started(cluster)
    kept = identity(pod)
    cluster.kill()
    pod.annotate({VIFS_ANNOTATION: None})
    cluster.start()
    assert identity(pod) == kept


def test_a_claim_keeps_a_floating_ip_that_someone_gave_its_port(cluster):
    pod = started(cluster)
    port_id = pod.port_id
    cluster.run(15)
    cluster.neutron.create("floatingip", port_id=port_id)
    cluster.run(5)
    pod.delete()
    started(cluster, "node2")
    cluster.run(400)
    assert cluster.neutron.leads_to(port_id)


def test_a_running_pod_that_is_given_the_annotation_keeps_its_address_from_then_on(cluster):
    pod = cluster.start_pod(name="db-0")
    kept = identity(pod)
    pod.annotate(FIXED)
    cluster.run(1)
    pod.delete()
    assert identity(started(cluster, "node2")) == kept


def test_a_running_pod_that_is_given_a_claim_with_another_port_is_told_so(cluster):
    started(cluster).delete()
    other = cluster.start_pod()
    other.annotate({PORT_CLAIM: "db-0"})
    cluster.run(1)
    assert "recreate the pod" in other.events["ClaimNotUsed"]


def test_a_port_that_someone_deletes_is_made_again_with_its_addresses_and_mac(cluster):
    pod = started(cluster)
    port_id, *kept = identity(pod)
    pod.delete()
    cluster.run(5)
    cluster.delete_port(port_id)
    cluster.wait_until(lambda: cluster.claim("db-0").status.port_id != port_id)
    assert [*identity(started(cluster, "vm1"))[1:]] == kept
    assert port_id in cluster.events(cluster.claim("db-0").uid)["ClaimPortReplaced"]


def test_a_pod_whose_port_is_made_again_under_it_stays_a_trouble_until_it_is_recreated(cluster):
    pod = started(cluster)
    port_id, *kept = identity(pod)
    cluster.run(5)
    cluster.delete_port(port_id)
    cluster.run(200)
    cluster.start()
    cluster.run(30)
    assert [trouble.reason for trouble in cluster.leader.term.pods.cut_off.values()] == ["PortLost"]
    pod.delete()
    assert [*identity(started(cluster))[1:]] == kept


def test_a_subport_that_someone_takes_off_its_trunk_is_never_deleted(cluster):
    pod = started(cluster, "vm1")
    kept, vlan = identity(pod), pod.sandbox.ports[0].plug.vlan
    pod.delete()
    cluster.run(5)
    cluster.neutron.detach(kept[0])
    cluster.neutron.attach(cluster.nodes["vm1"].trunk, cluster.neutron.add_port()["id"], vlan)
    cluster.run(200)
    assert identity(started(cluster, "vm1")) == kept


# Never on two nodes


@pytest.mark.parametrize(("old", "new"), [("node1", "node2"), ("vm1", "vm2"), ("node1", "node1")])
def test_the_next_pod_waits_while_the_last_ones_sandbox_lingers(cluster, old, new):
    first = started(cluster, old)
    kept = identity(first)
    first.delete(lingers=40)
    second = replica(cluster, new)
    cluster.run(35)
    assert not second.running
    assert kept[0] in cluster.port_ids(old)
    assert f"waits for node {old}" in second.events["ClaimWaitsForNode"]
    assert cluster.claim("db-0").status.state == "Waiting"
    cluster.wait_for(second, seconds=20)
    assert identity(second) == kept


@pytest.mark.parametrize(("old", "new"), [("node1", "node2"), ("vm1", "vm2")])
@pytest.mark.parametrize("ending", ["taint", "delete", "return"])
def test_a_dead_node_holds_the_port_until_an_operator_vouches_for_it_or_it_returns(cluster, old, new, ending):
    first = started(cluster, old)
    kept = identity(first)
    power_off(cluster, old)
    first.delete()
    second = replica(cluster, new)
    cluster.run(300)
    cluster.start()
    cluster.run(60)
    assert not second.running
    assert OUT_OF_SERVICE in second.events["ClaimWaitsForNode"]
    if ending == "return":
        cluster.nodes[old].daemon_up = True
    else:
        (taint if ending == "taint" else type(cluster).delete_node)(cluster, old)
    cluster.wait_for(second, seconds=10)
    assert identity(second) == kept


def test_a_port_that_its_node_had_let_go_of_moves_though_the_node_has_died_since(cluster):
    started(cluster).delete()
    cluster.run(5)
    power_off(cluster, "node1")
    cluster.start()
    cluster.wait_for(replica(cluster, "node2"), seconds=5)


@pytest.mark.parametrize(("old", "new"), [("node1", "node2"), ("node1", "vm1"), ("vm1", "node1"), ("vm1", "vm2")])
def test_after_etcd_is_restored_a_port_that_has_moved_since_comes_back_only_when_it_is_free(cluster, old, new):
    def is_on(node):
        trunk, host = cluster.nodes[node].trunk, store.ports[port_id]["binding:host_id"]
        return store.trunk_of_subport.get(port_id) == trunk and host == ("" if trunk else node)

    store, first = cluster.neutron.store, started(cluster, old)
    port_id, kept = first.port_id, identity(first)
    cluster.settle()
    snapshot = cluster.kube.snapshot()
    first.delete()
    started(cluster, new).sandbox.lingers = 120

    cluster.restore(snapshot)
    cluster.judge.sabotaged.add(port_id)  # The pod that has come back gets a link, which leads nowhere.
    cluster.start()

    for _ in range(11):
        cluster.run(10)
        assert is_on(new)
    cluster.run(60)
    assert is_on(old)
    assert first.running or "PortLost" in first.events
    first.delete()
    assert identity(started(cluster, old)) == kept
    cluster.settle()


def test_an_unused_port_leaves_the_trunk_of_a_deleted_node(cluster):
    pod = started(cluster, "vm1")
    kept = identity(pod)
    pod.delete()
    cluster.delete_node("vm1")
    cluster.run(5)
    assert kept[0] not in cluster.neutron.store.trunk_of_subport
    cluster.settle()
    cluster.assert_nothing_more_is_written()
    assert identity(started(cluster, "vm2")) == kept


def test_a_port_has_an_owner_only_while_it_is_on_a_node(cluster):
    pod = started(cluster, "node1")
    port_id = pod.port_id
    pod.delete()
    cluster.delete_node("node1")
    cluster.settle()
    port = cluster.neutron.store.ports[port_id]
    assert (port["binding:host_id"], port["device_owner"]) == ("", "")
    assert started(cluster, "node2").port["device_owner"] == "compute:kuryr"


def test_a_port_that_stays_active_off_its_trunk_still_goes_with_its_claim(cluster):
    cluster.neutron.store.marks_subports = False
    started(cluster, "vm1").delete()
    cluster.delete_node("vm1")
    cluster.run(5)
    cluster.delete_claim("db-0")
    cluster.wait_until(lambda: not cluster.port_ids())


MOVE_CALLS = [
    ("node1", "node2", "neutron", "PUT /ports/.*"),
    ("vm1", "vm2", "neutron", "PUT .*/remove_subports"),
    ("vm1", "vm2", "neutron", "PUT .*/add_subports"),
    ("node1", "vm1", "kube", "PUT .*/portinventories/node1"),
    ("vm1", "node1", "kube", "PUT .*/portinventories/node1"),
]


@pytest.mark.parametrize(("old", "new", "server", "call"), MOVE_CALLS)
@pytest.mark.parametrize("fault", ["crash before", "crash after", "reply lost", "404", "lands late"])
def test_a_move_survives_a_fault_at_any_call(cluster, old, new, server, call, fault):
    pod = started(cluster, old)
    kept, late = identity(pod), Late(crash_before)
    pod.delete()
    cluster.run(5)
    effects = {"crash before": crash_before, "crash after": crash_after, "reply lost": lose_reply, "404": refuse(404)}
    getattr(cluster, server).faults.on(call, effects.get(fault, late))
    pod = replica(cluster, new)
    cluster.run(2)
    assert (cluster.leader is None) == (fault not in ("reply lost", "404"))
    if not cluster.leader:
        cluster.start()
    cluster.wait_for(pod, seconds=30)
    late.commit()
    cluster.settle()
    assert identity(pod) == kept
    assert kept[0] in cluster.port_ids(new)


def test_of_two_pods_the_second_waits_and_says_for_whom(cluster):
    cluster.add_claim("shared")
    pods = [user_of(cluster, "shared", node) for node in ("node1", "node2")]
    cluster.run(30)
    (first,), (second,) = ([pod for pod in pods if pod.running is state] for state in (True, False))
    assert f"default/{first.name}" in second.events["ClaimInUse"]
    kept = identity(first)
    first.finish()
    cluster.wait_for(second, seconds=5)
    assert identity(second) == kept


def test_the_next_pod_waits_until_the_address_has_lost_the_last_ones_rights(cluster):
    cluster.add_policy({"podSelector": {}, "ingress": [{"from": [{"podSelector": {"matchLabels": {"a": "b"}}}]}]})
    cluster.add_claim("shared")
    first = cluster.start_pod(annotations={PORT_CLAIM: "shared"}, labels={"a": "b"})
    cluster.wait_until(lambda: first.ip in cluster.peers())
    address = first.ip
    first.delete()
    second = user_of(cluster, "shared")
    cluster.wait_until(lambda: second.running)
    assert (second.ip, address in cluster.peers()) == (address, False)


# What is due


def test_a_port_rests_in_its_new_groups_before_a_pod_that_asks_for_them_runs(team):
    pod = started(team, namespace="shop")
    kept = identity(pod)
    pod.delete()
    team.put_profile("red", securityGroups=[team.group])
    team.run(2)
    pod = replica(team, namespace="shop")
    team.wait_until(lambda: team.neutron.store.ports[kept[0]]["security_groups"] == [team.group])
    team.start()
    assert not team.run(team.settings.vif_pool.ports_pool_update_frequency - 2, until=lambda: pod.running)
    team.wait_for(pod, seconds=10)
    assert identity(pod) == kept
    assert "ClaimRegrouped" in pod.events


@pytest.mark.parametrize("node", ["node2", "vm1"])
def test_a_port_with_no_host_is_disabled_since_a_dead_node_may_have_it_plugged(team, node):
    pod = started(team, namespace="shop")
    port_id = pod.port_id
    power_off(team, "node1")
    pod.delete()
    taint(team, "node1")
    pod = replica(team, node, {GROUPS_ANNOTATION: team.group}, "shop")
    team.run(3)
    port = team.neutron.store.ports[port_id]
    assert (port["binding:host_id"], port["admin_state_up"]) == ("", False)
    team.wait_for(pod)
    assert pod.port["admin_state_up"]


def test_a_pod_is_told_that_its_claim_is_older_than_the_second_family(cluster):
    started(cluster).delete()
    cloud = cluster.neutron
    network = cloud.store.subnets[cloud.subnet]["network_id"]
    six = cloud.create("subnet", network_id=network, cidr="fd00:5::/64", ip_version=6, project_id=cloud.project)
    cluster.start(pod_subnet=None, pod_subnets=(cloud.subnet, six["id"]))
    cluster.start_pod()
    cluster.judge.sabotaged.add(cluster.claim("db-0").status.port_id)
    assert "IPv6" in started(cluster, "node2").events["ClaimLacksFamily"]


def test_a_port_on_a_network_that_is_no_longer_due_is_refused_and_kept(team):
    pod = started(team, namespace="shop")
    kept = identity(pod)
    pod.delete()
    other = team.neutron.create(
        "subnet", network_id=team.neutron.create("network")["id"], cidr="10.50.0.0/24", project_id=team.neutron.project
    )["id"]
    team.put_profile("red", subnets=[other])
    team.run(2)
    pod = replica(team, namespace="shop")
    team.run(100)
    assert (pod.running, "delete the claim" in pod.events["ClaimNotDue"]) == (False, True)
    assert kept[0] in team.port_ids()
    team.delete_claim("db-0", "shop")
    team.wait_for(pod)
    assert pod.ip.startswith("10.50.")


# Chosen addresses


@pytest.mark.parametrize("node", ["node1", "vm1"])
def test_a_chosen_address_is_kept_from_the_claims_first_moment(team, node):
    team.add_claim("ledger", "shop", addresses=[" 10.10.7.7 "])
    team.settle()
    team.assert_nothing_more_is_written()
    status = team.claim("ledger", "shop").status
    assert (status.state, status.addresses, status.node) == ("Unused", ("10.10.7.7",), "")
    assert team.neutron.store.ports[status.port_id]["device_owner"] == ""
    team.wait_for(pod := user_of(team, "ledger", node, "shop", **{GROUPS_ANNOTATION: team.group}), seconds=5)
    assert (pod.port_id, pod.ip) == (status.port_id, "10.10.7.7")


@pytest.mark.parametrize("fault", [crash_after, lose_reply])
def test_a_create_whose_answer_is_lost_leaves_one_port(team, fault):
    team.neutron.faults.on("POST /ports", fault)
    team.add_claim("ledger", "shop", addresses=["10.10.7.7"])
    team.run(5)
    team.start()
    team.run(30)
    assert team.port_ids() == {team.claim("ledger", "shop").status.port_id}


def test_an_idle_port_makes_way_for_a_chosen_address_and_a_pods_does_not(team):
    pod = team.start_pod()
    team.run(5)
    idle = team.neutron.store.ports[team.idle_ports()[0]]["fixed_ips"][0]["ip_address"]
    team.add_claim("one", "shop", addresses=[idle])
    team.add_claim("two", "shop", addresses=[pod.ip])
    team.run(60)
    one, two = team.claim("one", "shop"), team.claim("two", "shop")
    assert (one.status.addresses, two.status.state) == ((idle,), "Failed")
    assert pod.ip in team.events(two.uid)["AddressTaken"]
    pod.delete()
    team.wait_until(lambda: team.claim("two", "shop").status.port_id)


@pytest.mark.parametrize(
    ("namespace", "spec", "reason", "named"),
    [
        ("default", {"addresses": ["10.10.7.7"]}, "AddressNotAllowed", "10.10.7.7"),
        ("shop", {"addresses": ["10.10.200.1"]}, "AddressNotAllowed", "10.10.200.1"),
        ("shop", {"addresses": ["10.11.0.9"]}, "AddressNotInSubnet", "10.11.0.9"),
        ("shop", {"addresses": ["10.10.7.777"]}, "InvalidClaim", "10.10.7.777"),
        ("shop", {"addresses": ["10.10.7.7/16"]}, "InvalidClaim", "10.10.7.7/16"),
        ("shop", {"addresses": ["10.10.7.7", "10.10.7.8"]}, "InvalidClaim", "one IPv4"),
        ("shop", {"address": "10.10.7.7"}, "InvalidClaim", "addresses"),
    ],
)
def test_a_wrong_claim_is_an_event_and_takes_no_port(team, namespace, spec, reason, named):
    team.add_claim("wrong", namespace, **spec)
    pod = user_of(team, "wrong", namespace=namespace)
    team.run(20)
    claim = team.claim("wrong", namespace)
    assert named in pod.events[reason]
    assert named in team.events(claim.uid)[reason]
    assert (claim.status.state, team.port_ids()) == ("Failed", set())


def test_a_claim_is_served_once_the_operator_allows_it_and_its_address_never_changes(team):
    team.add_claim("ledger", "shop", addresses=["10.10.200.1"])
    team.run(5)
    team.put_profile("red", allowed={"addresses": ["10.10.0.0/16"]})
    team.wait_until(lambda: team.claim("ledger", "shop").status.port_id, seconds=5)
    edit_claim(team, "ledger", "shop", spec={"addresses": ["10.10.200.2"]})
    team.run(5)
    claim = team.claim("ledger", "shop")
    assert (claim.status.addresses, "cannot change" in claim.status.message) == (("10.10.200.1",), True)


@pytest.mark.parametrize(
    ("annotations", "reason", "named"),
    [
        ({FIXED_ADDRESS: "10.10.0.9"}, "InvalidClaim", "10.10.0.9"),
        ({FIXED_ADDRESS: ""}, "InvalidClaim", FIXED_ADDRESS),
        ({**FIXED, PORT_CLAIM: "one"}, "InvalidClaim", "give one"),
        ({PORT_CLAIM: "kube-system/one"}, "InvalidClaim", "kube-system/one"),
        ({PORT_CLAIM: "absent"}, "ClaimNotFound", "absent"),
        ({**FIXED, KEEP_FOR: "3 weeks"}, "InvalidClaim", "3 weeks"),
        ({PORT_CLAIM: "one", KEEP_FOR: "1s"}, "InvalidClaim", "on the PortClaim itself"),
    ],
)
def test_a_wrong_annotation_is_an_event_and_takes_no_port(cluster, annotations, reason, named):
    pod = cluster.create_pod(annotations=annotations)
    cluster.run(20)
    assert named in pod.events[reason]
    assert (cluster.port_ids(), cluster.claims()) == (set(), [])


def test_annotations_are_read_as_people_type_them(cluster):
    cluster.add_claim("one")
    cluster.start_pod(name="a", annotations={FIXED_ADDRESS: " True\r\n", KEEP_FOR: " 1H 30m"})
    cluster.start_pod(name="b", annotations={PORT_CLAIM: " One\n"})
    cluster.start_pod(name="c", annotations={FIXED_ADDRESS: "False"})
    assert {claim.name: claim.status.pod for claim in cluster.claims()} == {"a": "a", "one": "b"}


def test_a_spent_quota_of_claims_is_an_event_and_is_tried_again(cluster):
    cluster.kube.faults.on("POST .*/portclaims", refuse(403), FOREVER)
    pod = replica(cluster)
    cluster.run(20)
    assert ("ClaimRefused" in pod.events, cluster.port_ids()) == (True, set())
    cluster.kube.faults.lift_all()
    cluster.wait_for(pod, seconds=20)


@pytest.mark.parametrize("change", ["its spec", "its profile"])
def test_a_claim_that_waits_for_an_address_gets_none_that_has_become_forbidden(team, change):
    for name in ("one", "two"):
        team.add_claim(name, "shop", addresses=["10.10.7.7"])
        team.run(3)
    if change == "its spec":
        edit_claim(team, "two", "shop", spec={"addresses": ["10.10.200.1"]})
    else:
        team.put_profile("red")
    team.delete_claim("one", "shop")
    team.run(200)
    assert team.port_ids() == set()


def test_claims_that_no_pod_waits_for_cost_few_calls(team):
    for number in range(20):
        team.add_claim(f"c{number}", "shop", addresses=[f"10.10.7.{number // 2 + 1}"])
    team.run(1200)
    team.neutron_calls()
    team.run(600)
    assert len(team.neutron_calls("POST /ports")) <= 20
    team.start()
    team.run(3)
    assert len(team.neutron_calls("GET /trunks")) < 10


@pytest.mark.parametrize(
    ("annotations", "reason"), [({FIXED_ADDRESS: "ture"}, "InvalidClaim"), (FIXED, "ClaimRefused")]
)
def test_a_running_pod_is_told_when_its_address_is_not_kept(cluster, annotations, reason):
    pod = cluster.start_pod(name="db-0")
    cluster.kube.faults.on("POST .*/portclaims", refuse(403), FOREVER)
    pod.annotate(annotations)
    cluster.run(5)
    assert list(pod.events) == [reason]


@pytest.mark.parametrize(
    ("call", "status", "reason"),
    [("PUT .*/portinventories/node1", 403, "ClaimDelayed"), ("PATCH .*/portclaims/db-0.*", 422, "ClaimRefused")],
)
def test_a_pod_that_waits_for_a_refused_write_is_told(cluster, call, status, reason):
    started(cluster).delete()
    cluster.run(5)
    cluster.kube.faults.on(call, refuse(status), FOREVER)
    pod = replica(cluster, "node2", uid=add_set(cluster))
    cluster.run(60)
    assert reason in pod.events
    cluster.kube.faults.lift_all()
    cluster.wait_for(pod)


def test_news_of_a_first_pod_while_its_claim_is_written_takes_no_second_port(cluster):
    def meanwhile():
        pod.label(news="yes")
        cluster.run(0.01)

    cluster.start_pod()
    cluster.run(5)
    cluster.kube.faults.on("PATCH .*/portclaims/db-0/status", before(meanwhile))
    cluster.wait_for(pod := replica(cluster))
    with cluster.leader.term.ledger.read("node1") as book:
        assert [record.id for record in book.records.values() if record.last_holder] == []


# The end of a claim


@pytest.mark.parametrize("node", ["node1", "vm1"])
def test_deleting_a_claim_waits_for_its_pod_and_leaves_no_port(cluster, node):
    pod = started(cluster, node)
    port_id = pod.port_id
    cluster.delete_claim("db-0")
    cluster.kill()
    cluster.kube.admin("DELETE", paths.named(paths.INVENTORIES, node))
    cluster.start()
    cluster.run(300)
    assert port_id in cluster.nodes[node].inventory.spec.ports
    assert (cluster.claim("db-0").status.state, pod.port_id) == ("Terminating", port_id)
    pod.delete()
    cluster.run(10)
    assert (cluster.claims(), port_id in cluster.port_ids()) == ([], False)


@pytest.mark.parametrize("placed", [True, False])
def test_the_port_of_a_claim_that_went_while_nobody_led_is_deleted(team, placed):
    team.add_claim("ledger", "shop", addresses=["10.10.7.7"])
    if placed:
        team.wait_for(pod := user_of(team, "ledger", namespace="shop"))
    team.run(5)
    team.kill()
    edit_claim(team, "ledger", "shop", metadata={"finalizers": None})
    team.delete_claim("ledger", "shop")
    team.start()
    if placed:
        team.run(100)
        assert pod.port_id in team.port_ids()
        pod.delete()
    team.wait_until(lambda: not team.port_ids(), seconds=100)


def test_a_stale_watch_of_the_claims_deletes_no_port(team):
    team.leader.feeds["portclaims"].paused = True
    pod = started(team)
    kept = identity(pod)
    pod.delete()
    team.run(400)
    assert identity(started(team, "node2")) == kept


def test_a_claim_belongs_to_its_stateful_set_and_passes_to_a_namesake(cluster):
    pod = started(cluster)
    kept = identity(pod)
    assert [(one["kind"], one["uid"]) for one in cluster.claim("db-0").owners] == [("StatefulSet", "set-1")]
    pod.delete()
    assert identity(started(cluster, uid=(uid := add_set(cluster)))) == kept
    assert [one["uid"] for one in cluster.claim("db-0").owners] == [uid]


@pytest.mark.parametrize("waits", [True, False])
def test_an_orphaned_claim_passes_to_the_set_that_adopts_its_pod(cluster, waits):
    pod = started(cluster)
    if waits:
        pod.delete(lingers=30)
        pod = replica(cluster, "node2")
    edit_claim(cluster, "db-0", metadata={"ownerReferences": None})
    cluster.run(5)
    assert cluster.claim("db-0").owners == ()
    owners = of_set(uid := add_set(cluster))["ownerReferences"]
    cluster.kube.admin("PATCH", pod.path, {"metadata": {"ownerReferences": owners}})
    cluster.run(1)
    assert [one["uid"] for one in cluster.claim("db-0").owners] == [uid]


def test_a_pod_that_is_being_deleted_makes_no_claim_and_takes_no_turn(cluster):
    first = started(cluster)
    second = user_of(cluster, "db-0", "node2")
    cluster.add_node("node3").daemon_up = False
    portless = cluster.create_pod("node3", name="db-1", annotations=FIXED)
    cluster.run(5)
    power_off(cluster, "node2")
    for pod in (second, portless):
        cluster.kube.admin("PATCH", pod.path, {"metadata": {"finalizers": ["example.org/for-a-dead-kubelet"]}})
        pod.delete()
    cluster.delete_claim("db-1")
    third = user_of(cluster, "db-0")
    cluster.run(5)
    first.delete()
    cluster.wait_for(third, seconds=10)
    assert cluster.claim("db-1") is None


def test_a_new_sets_pod_gets_a_new_claim_when_the_old_one_is_being_deleted(cluster):
    first = started(cluster)
    old = cluster.claim("db-0").uid
    cluster.delete_claim("db-0")
    first.delete()
    cluster.wait_for(replica(cluster, uid="set-2"), seconds=10)
    assert cluster.claim("db-0").uid != old


def test_a_pod_decides_how_long_a_claim_lasts_only_if_we_made_that(cluster):
    cluster.add_claim("db-0")
    started(cluster, annotations={KEEP_FOR: "1s"})
    assert KEEP_FOR not in cluster.claim("db-0").annotations
    drawn = cluster.start_pod(name="web-x7k2p", annotations=FIXED, more={"generateName": "web-"})
    cluster.start_pod(name="bare", annotations=FIXED)
    owners = {claim.name: [one["kind"] for one in claim.owners] for claim in cluster.claims()}
    assert (owners, "AddressNotKept" in drawn.events) == ({"db-0": [], "web-x7k2p": ["Pod"], "bare": []}, True)


def test_a_claim_is_kept_for_a_time_once_its_set_has_gone_and_not_before(cluster):
    add_set(cluster)
    started(cluster, annotations={KEEP_FOR: "10m"}).delete()
    cluster.run(1200)
    assert cluster.claim("db-0").owners == ()
    cluster.kube.admin("DELETE", paths.stateful_set("default", "db"))
    cluster.run(400)
    cluster.start()
    cluster.run(190)
    assert cluster.claim("db-0")
    cluster.wait_until(lambda: not cluster.claims(), seconds=80)


@pytest.mark.parametrize("written", ["Forever", "soon"])
def test_a_claim_is_kept_for_good_if_it_says_so_or_cannot_be_understood(cluster, written):
    started(cluster).delete()
    edit_claim(cluster, "db-0", metadata={"annotations": {KEEP_FOR: written}})
    cluster.run(2000)
    claim = cluster.claim("db-0")
    assert (claim.owners, "InvalidClaim" in cluster.events(claim.uid)) == ((), written == "soon")


def test_a_pod_that_never_ran_changes_no_claim(cluster):
    pod = started(cluster)
    kept = identity(pod)
    pod.delete()
    cluster.leader.feeds["pods"].paused = True
    replica(cluster, "node2").finish("Failed")
    cluster.leader.feeds["pods"].paused = False
    cluster.settle()
    assert (cluster.claim("db-0").status.port_id, cluster.claim("db-0").status.state) == (kept[0], "Unused")


def test_a_namespaces_own_network_goes_after_its_claims_ports(world):
    world.add_namespace("shop")
    world.start(pod_subnets_driver="namespace")
    network = started(world, namespace="shop").port["network_id"]
    world.delete_namespace("shop")
    world.wait_until(lambda: network not in world.neutron.store.networks.rows)


def test_a_lost_gateway_leaves_its_address_to_a_claim_that_had_it_first(team):
    gateway = gateway_of(team, "node1")
    address = gateway["fixed_ips"][0]["ip_address"]
    team.add_claim("ledger", "shop", addresses=[address])
    team.wait_until(lambda: team.claim("ledger", "shop").status.state == "Failed")
    # As if its port had been deleted, and Neutron had given the address to a new gateway.
    path = paths.named(paths.port_claims("shop"), "ledger")
    team.kube.admin("PATCH", f"{path}/status", {"status": {"addresses": [address], "mac": "fa:16:3e:12:34:56"}})
    team.run(600)

    team.delete_port(gateway["id"])

    team.wait_until(lambda: gateway_of(team, "node1"))
    assert gateway_of(team, "node1")["fixed_ips"] != gateway["fixed_ips"]
    team.wait_until(lambda: team.claim("ledger", "shop").status.port_id)
    assert team.claim("ledger", "shop").status.addresses == (address,)
