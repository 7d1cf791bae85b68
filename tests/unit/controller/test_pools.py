"""How pools fill, recycle and shrink when nothing fails."""

import logging

import pytest

from tests.support.fault_rules import FOREVER, after, refuse

WRITES = "(POST|PUT|PATCH|DELETE) .*"


def batches(world):
    return [len(call.body["ports"]) for call in world.neutron_calls("POST /ports")]


def test_a_pool_appears_with_its_first_pod_and_the_miss_is_logged(world, node, caplog):
    caplog.set_level(logging.INFO, "kuryr_pool.controller.pods")
    world.start()
    assert world.ports() == []
    world.neutron_calls()
    world.start_pod(node)
    assert batches(world) == [1, 9]
    assert "has no available ports" in caplog.text
    assert {port["device_owner"] for port in world.ports()} == {"compute:kuryr" if node == "node1" else "trunk:subport"}


def test_a_warm_pod_costs_one_write_and_no_neutron_call(world, node):
    world.start()
    world.start_pod(node)
    world.run(5)
    world.neutron_calls()
    world.kube.faults.calls.clear()
    world.wait_for(pod := world.create_pod(node), seconds=0)
    world.run(1)
    assert world.neutron_calls() == []
    assert [str(call) for call in world.kube.faults.calls] == [f"PATCH {pod.path}/status"]


def test_a_pool_is_refilled_by_a_batch_once_it_falls_below_its_minimum(world):
    world.start()
    world.start_pods(5)
    world.run(1)
    world.neutron_calls()
    assert len(world.idle_ports()) == 5
    world.start_pod()
    world.run(1)
    assert (batches(world), len(world.idle_ports())) == ([10], 14)


def test_a_large_pool_lets_a_burst_pass_before_it_refills_in_one_request(world):
    world.start(ports_pool_min=30, ports_pool_batch=5)
    world.start_pod()
    world.run(10)
    world.neutron_calls()
    for _ in range(8):
        world.wait_for(world.create_pod("node1"), seconds=0)
        world.run(0.2)
    assert batches(world) == []
    world.run(1.5)
    assert batches(world) == [8]


def test_a_burst_is_served_in_bounded_requests_with_the_minimum_to_spare(world):
    world.start()
    world.neutron_calls()
    world.start_pods(50)
    world.run(1)
    first, *others = batches(world)
    assert (first, max(others) <= 20) == (1, True)
    assert 5 <= len(world.idle_ports()) < 5 + 10


def test_the_maximum_caps_idle_ports_but_not_pods(world, node):
    world.start(ports_pool_min=2, ports_pool_batch=3, ports_pool_max=4)
    pods = world.start_pods(12, node)
    world.run(1)
    assert 2 <= len(world.idle_ports()) <= 4
    for pod in pods:
        pod.delete()
    world.settle(probe=None)
    assert len(world.ports()) == 4


def test_a_released_port_rests_and_is_then_used_again(world, node):
    world.start(ports_pool_min=0, ports_pool_batch=1)
    first = world.start_pod(node)
    port_id = first.port_id
    first.delete()
    world.run(10)
    assert world.start_pod(node).port_id != port_id
    world.run(12)
    assert world.start_pod(node).port_id == port_id


def test_a_port_comes_back_only_when_its_node_has_confirmed_it_free(world, node):
    world.start(ports_pool_min=0, ports_pool_batch=1, ports_pool_idle_timeout=30)
    pod = world.start_pod(node)
    port_id = pod.port_id
    world.nodes[node].daemon_up = False
    pod.delete()
    world.run(300)
    successor = world.create_pod(node)
    world.wait_until(lambda: successor.vifs)
    assert successor.port_id != port_id
    assert port_id in world.port_ids()
    world.nodes[node].daemon_up = True
    world.settle()


def test_steady_churn_of_short_pods_costs_few_calls_and_writes(world):
    world.start()
    pods = []

    def churn(count):
        for _ in range(count):
            pods.append(world.create_pod())
            if len(pods) > 5:
                pods.pop(0).delete()
            world.run(1)

    churn(60)
    world.neutron_calls()
    world.kube.faults.calls.clear()
    misses = world.leader.metrics.tally["miss"]
    churn(120)
    assert world.leader.metrics.tally["miss"] == misses
    assert len(world.neutron_calls()) <= 0.1 * 120 + 2 * (12 + 1) + 3  # a minute's checks; and names, read once
    assert len(world.kube.faults.seen(WRITES)) / 120 <= 1.25


@pytest.mark.parametrize(
    "change",
    [
        {"security_groups": []},
        {"allowed_address_pairs": [{"ip_address": "0.0.0.0/0"}]},
        {"security_groups": [], "port_security_enabled": False},
        {"admin_state_up": False, "name": "debugging"},
    ],
    ids=["groups", "pairs", "port security", "name and state"],
)
def test_recycling_undoes_what_was_done_to_a_held_port(world, node, change):
    world.start(ports_pool_min=0, ports_pool_batch=1)
    pod = world.start_pod(node)
    fresh = pod.port
    world.neutron.change_port(fresh["id"], **change)
    pod.delete()
    world.run(25)
    port = world.start_pod(node).port
    assert [port[field] for field in ("id", *change)] == [fresh[field] for field in ("id", *change)]


def test_a_port_with_a_floating_ip_is_replaced_and_not_recycled(world, node):
    world.start(ports_pool_min=0, ports_pool_batch=1)
    pod = world.start_pod(node)
    world.neutron.create("floatingip", port_id=pod.port_id)
    pod.delete()
    world.run(25)
    assert world.ports() == []


def test_a_running_pods_changed_groups_are_reported_and_then_restored(world):
    world.start()
    pod = world.start_pod()
    world.run(10)
    world.neutron.change_port(pod.port_id, security_groups=[])
    world.wait_until(lambda: "PortChanged" in pod.events, seconds=61)
    assert pod.port["security_groups"] == []
    world.wait_until(lambda: pod.port["security_groups"] == [world.neutron.group], seconds=121)


def test_a_port_takes_the_name_of_a_pod_that_lasts_and_gives_it_back(world, node):
    world.start()
    lasting, brief = world.start_pod(node, name="web-0"), world.start_pod(node)
    world.neutron_calls()
    world.run(5)
    brief.delete()
    world.run(60)
    assert sorted(port["name"] for port in world.ports()) == ["available-port"] * 9 + ["default/web-0/eth0"]
    assert [call.path for call in world.neutron_calls(WRITES)] == [f"/ports/{lasting.port_id}"]
    lasting.delete()
    world.run(25)
    assert {port["name"] for port in world.ports()} == {"available-port"}


def test_without_port_debug_no_port_is_named(world):
    world.start(port_debug=False)
    world.start_pod()
    world.run(100)
    assert {port["name"] for port in world.ports()} == {""}


def test_the_idle_timeout_trims_to_the_minimum_and_then_removes_an_unused_pool(world, node):
    world.start(ports_pool_idle_timeout=300)
    pod = world.start_pod(node)
    world.run(295)
    assert len(world.idle_ports()) == 9
    world.run(1000)
    assert len(world.idle_ports()) == 5
    pod.delete()
    world.run(295)
    assert len(world.idle_ports()) == 5
    world.run(10)
    assert world.ports() == []
    world.start_pod(node)


def test_a_refill_does_not_push_out_old_ports_and_so_cause_the_next(world):
    world.start(ports_pool_min=5, ports_pool_batch=10, ports_pool_idle_timeout=100)
    world.start_pod()
    world.run(200)
    world.neutron_calls()
    for _ in range(5):
        world.start_pod()
        world.run(10)
    assert len(world.neutron_calls("POST /ports|DELETE /ports/.*")) == 1


def test_a_pool_follows_its_recent_peak_and_shrinks_when_that_has_passed(world):
    world.start(ports_pool_demand_window=600)
    world.start_pods(30)
    world.run(100)
    world.wait_for(*(world.create_pod() for _ in range(30)), seconds=0)
    world.run(1300)
    assert len(world.idle_ports()) == 5


def test_new_sizes_apply_without_a_restart(world):
    world.start()
    world.start_pod()
    world.configure(ports_pool_min=20)
    world.run(1)
    assert len(world.idle_ports()) == 20
    world.configure(ports_pool_min=1, ports_pool_batch=1, ports_pool_max=2)
    world.run(1)
    assert len(world.idle_ports()) == 2


def test_noop_makes_one_port_for_each_pod_and_leaves_none_behind(world, node):
    world.start(vif_pool_mapping={"neutron-vif": "noop", "nested-vlan": "noop"})
    pods = world.start_pods(3, node)
    world.run(30)
    assert world.port_ids() == {pod.port_id for pod in pods}
    for pod in pods:
        pod.delete()
    world.run(1)
    assert world.ports() == []


def test_halt_deletes_stops_every_delete_until_it_is_lifted(world):
    vm = world.add_vm()
    world.add_namespace("shop")
    world.start(halt_deletes=True, ports_pool_max=10, ports_pool_idle_timeout=60, pod_subnets_driver="namespace")
    for node in ("node1", "node2", vm.name):
        world.start_pods(12, node, "shop")
    world.neutron.add_port(description=world.ports()[0]["description"])
    world.delete_namespace("shop")
    world.delete_node("node1")
    world.run(400)
    assert world.neutron_calls("DELETE .*|PUT .*/remove_(subports|router_interface)") == []
    world.configure(halt_deletes=False)
    world.settle(probe=None)
    assert world.ports() == []


def test_a_batch_shrinks_to_what_the_quota_allows(world):
    world.start()
    world.neutron.leave_quota(3)
    world.wait_for(*(world.create_pod() for _ in range(3)), seconds=5)


def test_a_waiting_pod_gets_the_quota_that_another_pools_idle_ports_hold(world, node):
    world.start()
    world.start_pod("node2")
    world.neutron.leave_quota(0)
    world.wait_for(*(world.create_pod(node) for _ in range(7)), seconds=10)
    world.run(300)
    assert len(world.ports()) == 10
    assert len(world.neutron_calls("DELETE .*")) == 7


def test_one_broken_pool_does_not_delay_another(world):
    world.start(max_concurrent_requests=1)
    world.neutron.faults.on(
        "POST /ports", refuse(500), FOREVER, when=lambda call: call.body["ports"][0]["binding:host_id"] == "node1"
    )
    stuck = world.create_pod()
    world.run(100)
    world.wait_for(world.create_pod("node2"), seconds=1)
    world.settle(waiting=[stuck])


def test_where_the_switch_cannot_tell_readiness_is_polled_for_all_ports_at_once(world):
    for node in world.nodes.values():
        node.switch_reports = False
    world.start()

    def not_yet_active():
        for node in world.nodes.values():
            node.stuck.update(world.port_ids(node.name))

    world.neutron.faults.on("POST /ports", after(not_yet_active), times=FOREVER)
    world.neutron_calls()
    pods = [world.create_pod(node) for node in world.nodes for _ in range(20)]
    world.run(3)
    polls = [call for call in world.neutron_calls("GET /ports.*") if call.query["fields"] == ["id", "status"]]
    assert len(polls) <= 12
    assert set(polls[-1].query["id"]) == world.port_ids()
    assert not any(pod.running for pod in pods)
    for node in world.nodes.values():
        node.stuck.clear()
    world.wait_for(*pods, seconds=1)


def test_where_the_switch_can_tell_readiness_is_never_polled(world):
    world.start()
    world.start_pods(20)
    assert not [call for call in world.neutron_calls() if call.query.get("fields") == ["id", "status"]]


def test_an_idle_cluster_costs_a_few_reads_a_minute(world):
    world.add_vm()
    world.start()
    for node in world.nodes:
        world.start_pods(2, node)
    world.run(100)
    world.neutron_calls()
    world.kube.faults.calls.clear()
    world.run(3600)
    assert world.kube.faults.calls == world.neutron.faults.seen(WRITES) == []
    assert len(world.neutron_calls()) / 60 < 8  # three of them look at the gateways


def test_a_port_that_cannot_be_recycled_delays_no_other(world):
    world.start(ports_pool_min=0, ports_pool_batch=1, ports_pool_update_frequency=0)
    cursed = world.start_pod("node2")
    world.run(1)
    rule = world.neutron.faults.on(f"PUT /ports/{cursed.port_id}", refuse(500), times=FOREVER)
    cursed.delete()
    world.run(60)
    for _ in range(5):
        world.wait_for(pod := world.create_pod(), seconds=1)
        pod.delete()
        world.run(2)
    assert (len(world.ports("node1")), rule.hits <= 70 / 10) == (1, True)
    rule.lift()
    world.settle()
