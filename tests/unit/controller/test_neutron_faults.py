"""Neutron fails, runs short, or makes ports that do not work."""

import json

import pytest

from kuryr_pool.model.choices import GROUPS_ANNOTATION
from tests.support.fault_rules import (
    FOREVER,
    Answer,
    Late,
    after,
    before,
    crash_after,
    crash_before,
    lose_reply,
    refuse,
    time_out_at_the_gateway,
    unreachable,
)
from tests.support.simulation.cloud import lists_ours

CREATE = "POST /ports"


def sizes(calls):
    return [len(call.body["ports"]) for call in calls]


def spoil_first(world, **fields):
    """The first port of a batch is stored, and answered, with these fields."""

    def effect(work):
        answer = work()
        answer.body["ports"][0] |= fields
        world.neutron.force(answer.body["ports"][0]["id"], **fields)
        return answer

    return effect


@pytest.mark.parametrize("fault", [time_out_at_the_gateway, lose_reply])
def test_a_bulk_create_whose_answer_is_lost_is_adopted_and_not_sent_again(world, node, fault):
    world.start()
    world.neutron_calls()
    world.neutron.faults.on(CREATE, fault)
    world.wait_for(world.create_pod(node), seconds=5)
    world.run(120)
    assert sizes(world.neutron_calls(CREATE)) == [1, 9]
    assert len(world.ports(node)) == 10
    world.settle()


def test_a_bulk_create_that_commits_after_its_time_out_is_found_by_a_later_sweep(world, node):
    world.start()
    late = Late(time_out_at_the_gateway)
    world.neutron.faults.on(CREATE, late)
    world.start_pod(node)
    world.run(200)
    [answer] = late.commit()
    assert answer.status == 201
    world.settle()


def test_a_burst_runs_three_refills_of_a_pool_at_most_and_counts_what_is_ordered(world):
    world.start()
    under_way, pods = [], []

    def slow(work):
        under_way.append(1)
        assert len(under_way) <= 3
        pods.extend(world.create_pod() for _ in range(min(25, 50 - len(pods))))
        world.run(4)
        under_way.pop()
        return work()

    world.neutron.faults.on(CREATE, slow, times=FOREVER)
    pods.append(world.create_pod())
    world.wait_until(lambda: len(pods) == 50 and all(pod.running for pod in pods))
    world.neutron.faults.lift_all()
    world.run(60)
    assert 5 <= len(world.idle_ports()) < 5 + 10
    world.settle()


def test_creates_for_many_pools_stay_under_the_cap_on_calls(world):
    nodes = [world.add_node(f"node{number}").name for number in range(3, 11)]
    world.start(max_concurrent_requests=4)
    depths = [0]

    def slow(work):
        depths.append(depths[-1] + 1)
        world.run(4)
        depths.append(depths[-1] - 1)
        return work()

    rule = world.neutron.faults.on(CREATE, slow, times=FOREVER)
    world.wait_for(*(world.create_pod(node) for node in nodes))
    assert 1 < max(depths) <= 4
    rule.lift()
    world.settle()


def test_with_the_quota_used_up_pods_are_told_why_pools_still_serve_and_all_resumes_unaided(world, node):
    world.start(ports_pool_min=1, ports_pool_batch=2)
    first = world.start_pod(node)
    world.neutron.leave_quota(0)
    _, second, third = world.start_pod(node), world.create_pod(node), world.create_pod(node)
    world.neutron_calls()
    world.run(60)
    assert "NeutronQuotaExceeded" in second.events
    assert len(world.neutron_calls(CREATE)) < 20
    first.delete()
    world.wait_for(second, seconds=30)
    assert not third.running
    world.neutron.leave_quota(None)
    world.wait_for(third, seconds=20)
    world.settle()


def test_a_full_subnet_holds_up_only_its_own_pods_and_is_named_to_them(world):
    small = world.neutron.add_subnet("10.30.0.0/29")
    for _ in range(5):
        world.foreign(world.neutron.add_port(small)["id"])
    metadata = {"name": "small", "annotations": {"openstack.org/kuryr-config": json.dumps({"subnetId": small})}}
    path = "/apis/k8s.cni.cncf.io/v1/namespaces/default/network-attachment-definitions"
    world.kube.admin("POST", path, {"metadata": metadata})
    world.start(multi_vif_drivers=("npwg_multiple_interfaces",), allowed_networks=("*",))
    stuck = world.create_pod(annotations={"k8s.v1.cni.cncf.io/networks": "small"})
    world.run(30)
    assert small in stuck.events["SubnetExhausted"]
    world.wait_for(*(world.create_pod() for _ in range(15)), seconds=2)
    world.settle(waiting=[stuck])


@pytest.mark.parametrize("fault", [crash_before, refuse(500)], ids=["crash", "error"])
def test_ports_whose_tagging_was_cut_short_are_still_ours_and_get_their_tags(world, node, fault):
    world.start(resource_tags=("prod",))
    world.neutron.faults.on("PUT /ports/.*/tags", fault)
    pod = world.create_pod(node)
    world.run(1)
    made = world.port_ids()
    if fault is crash_before:
        world.start()
    world.wait_for(pod)
    world.run(70)
    assert world.port_ids() >= made != set()
    assert {tuple(port["tags"]) for port in world.ports()} == {("prod",)}
    world.settle()


@pytest.mark.parametrize("flaw", [{"binding:vif_type": "binding_failed"}, {"fixed_ips": []}], ids=["unbound", "no ip"])
def test_a_new_port_that_cannot_work_is_deleted_and_reaches_no_pod(world, flaw):
    world.start()
    world.neutron.faults.on(CREATE, spoil_first(world, **flaw))
    world.start_pods(12)
    world.settle()
    assert [port for port in world.ports() if flaw.items() <= port.items()] == []


def test_a_neutron_that_denies_a_held_port_once_does_not_cost_the_pod_its_port(world):
    world.start()
    pod = world.start_pod()
    world.run(45)
    before = pod.port_id
    world.neutron.faults.on("GET /ports", lambda work: Answer(200, {"ports": []}), when=lists_ours)
    denial = world.neutron.faults.on("GET /ports/.*", refuse(404, "PortNotFound"), times=FOREVER)
    world.neutron_calls()
    while not world.neutron_calls("GET /ports/.*"):
        world.run(1)
    denial.lift()
    world.run(30)
    assert (pod.port_id, "PortLost" in pod.events) == (before, False)
    world.settle()


def test_a_host_that_cannot_bind_is_retried_slowly_and_its_pods_are_told(world):
    world.start()
    world.neutron.store.hosts.remove("node1")
    pod = world.create_pod()
    world.run(60)
    assert "host name node1" in pod.events["PortBindingFailed"]
    world.neutron_calls()
    world.run(300)
    assert sum(sizes(world.neutron_calls(CREATE))) <= 300 / 10
    world.neutron.store.hosts.add("node1")
    world.wait_for(pod, seconds=30)
    world.settle()


def test_a_pod_whose_plugged_port_stays_down_is_told_and_gets_another(world):
    world.start()
    stuck = world.nodes["node1"].stuck

    def all_stay_down(work):
        answer = work()
        stuck.update(port["id"] for port in answer.body["ports"])
        return answer

    world.neutron.faults.on(CREATE, all_stay_down)
    pod = world.create_pod()
    world.wait_for(pod, seconds=90 + 20)
    assert "PortNotReady" in pod.events
    world.settle()
    assert stuck.isdisjoint(world.port_ids())


def test_a_pod_keeps_its_broken_port_for_just_as_long_as_it_is_wired_to_it(world):
    world.start()
    node, (recovering, restarting) = world.nodes["node1"], world.start_pods(2, "node1")
    kept, lost = recovering.port_id, restarting.port_id
    node.stuck.update((kept, lost))
    world.wait_until(lambda: "PortNotReady" in recovering.events and "PortNotReady" in restarting.events, seconds=120)

    node.stuck.remove(kept)
    node.lose_sandbox(restarting.key)
    world.run(30)

    assert (recovering.port_id, restarting.port_id != lost) == (kept, True)


@pytest.mark.parametrize("crash", [None, "PUT .*/remove_subports", "DELETE /ports/.*"])
def test_subports_that_stay_down_are_replaced_even_across_a_crash(world, crash):
    vm = world.add_vm()
    world.start(ports_pool_min=0, ports_pool_batch=1)
    down = set()

    def lose_the_events():
        down.update(world.port_ids())
        for port_id in down:
            world.neutron.force(port_id, status="DOWN")

    world.neutron.faults.on("PUT .*/add_subports", after(lose_the_events))
    pod = world.create_pod(vm.name)
    if crash:
        world.neutron.faults.on(crash, crash_after)
        world.wait_until(lambda: not world.leader)
        world.start()
    world.wait_for(pod, seconds=90 + 30)
    assert "PortNotReady" in pod.events
    world.settle()
    assert down.isdisjoint(world.port_ids())


def test_a_port_that_its_node_has_yet_to_plug_needs_no_repair(world):
    world.nodes["node1"].switch_reports = False
    world.start()
    world.nodes["node1"].daemon_up = False
    pod = world.create_pod()
    world.run(400)
    assert {port["status"] for port in world.ports()} == {"DOWN"}
    assert not world.neutron_calls("DELETE .*")
    world.nodes["node1"].daemon_up = True
    world.wait_for(pod, seconds=15)
    world.settle()


def test_a_deleted_security_group_fails_only_its_pods_with_no_fallback(world):
    group = world.neutron.add_group()
    world.add_namespace("secure", {GROUPS_ANNOTATION: group})
    world.start(pod_security_groups_driver="annotation")
    world.neutron.faults.on(CREATE, before(lambda: world.neutron.admin("DELETE", f"/security-groups/{group}")))
    pod = world.create_pod(namespace="secure")
    world.run(1)
    world.start_pod()
    assert "SecurityGroupNotFound" in pod.events
    world.settle(waiting=[pod])


def test_two_networks_on_one_node_never_serve_each_others_pods(world):
    world.add_namespace("other")
    world.start(pod_subnets_driver="namespace")
    for _ in range(2):
        pods = [world.start_pod(namespace=namespace) for namespace in ("default", "other", "default", "other")]
        assert len({(pod.namespace, pod.port["network_id"]) for pod in pods}) == 2
        assert len({pod.port["network_id"] for pod in pods}) == 2
        world.start()
    world.settle()


@pytest.mark.parametrize("outage", [unreachable, refuse(503), lambda work: Answer(404, b"no back end")])
def test_a_neutron_outage_deletes_nothing_and_warm_pools_serve_through_a_restart(world, node, outage):
    world.start()
    first = world.start_pod(node)
    made = world.port_ids()
    rule = world.neutron.faults.on(".*", outage, times=FOREVER)
    world.wait_for(world.create_pod(node), seconds=0)
    world.start()
    world.wait_for(world.create_pod(node), seconds=0)
    first.delete()
    world.run(300)
    assert rule.hits < 300 / 2, "retries must back off"
    rule.lift()
    world.settle()
    assert made <= world.port_ids()
