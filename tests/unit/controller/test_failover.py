"""Restarts, and what a former leader's writes can still do."""

import pytest

from tests.support.fault_rules import FOREVER, Late, crash_after, crash_before, unreachable

WRITES = "(POST|PUT|PATCH|DELETE) .*"


def test_a_quiet_restart_writes_nothing(world):
    world.add_vm()
    world.start()
    for node in world.nodes:
        world.start_pods(3, node)
    world.settle(probe=None)
    world.neutron_calls()
    world.kube.faults.calls.clear()
    world.start()
    world.run(400)
    assert world.neutron_calls(WRITES) == world.kube.faults.seen(WRITES) == []
    world.settle()


def test_a_restart_takes_as_many_neutron_calls_for_many_ports_as_for_few(world):
    def calls_to_restart():
        world.settle(probe=None)
        world.neutron_calls()
        world.start()
        return len(world.neutron_calls())

    world.add_vm()
    world.start(port_debug=False)
    for node in world.nodes:
        world.start_pod(node)
    few = calls_to_restart()
    for node in [world.add_vm("vm2"), world.add_node("node3"), *map(world.nodes.get, ("node1", "vm1"))]:
        world.start_pods(15, node.name)
    assert calls_to_restart() == few < 20


@pytest.mark.parametrize("crash", [crash_before, crash_after])
def test_a_crash_at_each_write_of_a_scale_up_and_down_loses_nothing(world, node, crash):
    world.start(ports_pool_min=1, ports_pool_batch=2, ports_pool_max=3)
    for survived in range(7):
        pods = [world.create_pod(node) for _ in range(3)]
        for step in ("up", "down"):
            for faults in (world.kube.faults, world.neutron.faults):
                faults.on(WRITES, lambda work: work(), times=survived // 2)
            (world.kube, world.neutron)[survived % 2].faults.on(WRITES, crash)
            world.run(45)
            world.kube.faults.lift_all()
            world.neutron.faults.lift_all()
            world.start()
            if step == "up":
                world.wait_for(*pods, seconds=15)
                for pod in pods:
                    pod.delete(lingers=5)
    world.settle()
    assert len(world.idle_ports(node)) <= 3


def test_a_new_leader_hands_out_no_port_on_which_a_force_deleted_pod_lives_on(world, node):
    world.start(ports_pool_min=0, ports_pool_batch=1)
    old = world.start_pod(node)
    wired = old.port_id
    world.kill()
    old.delete(lingers=200)
    world.wait_until(lambda: wired in world.nodes[node].inventory.status.held, seconds=7)
    new = world.create_pod(node)
    world.start()
    world.wait_for(new, seconds=5)
    assert (new.port_id != wired, new.events) == (True, {})
    world.settle()


def test_a_leader_past_its_leases_deadline_starts_no_write(world, node):
    world.start(ports_pool_max=10)
    pods = world.start_pods(12, node)
    world.leader.leading = False
    world.neutron_calls()
    world.kube.faults.calls.clear()
    for pod in pods:
        pod.delete()
    for where in (node, "node2"):
        world.create_pod(where)
    world.run(120)
    assert world.neutron_calls(WRITES) == world.kube.faults.seen(WRITES) == []
    world.start()
    world.settle()


def paused_at(world, faults, call):
    """Stop the leader with a request on its way, start its successor, and return the request."""
    faults.on(call, late := Late(crash_before))
    world.wait_until(lambda: not world.leader)
    return late


def test_a_late_annotation_of_a_port_that_is_now_another_pods_is_replaced(world, node):
    world.start(ports_pool_min=0, ports_pool_batch=1)
    first = world.create_pod(node)
    late = paused_at(world, world.kube.faults, "PATCH .*/pods/.*")
    blocked = world.kube.faults.on(f"PATCH {first.path}/status", unreachable, times=FOREVER)
    second = world.create_pod(node, name="a-first-in-the-list")
    world.start()
    world.wait_for(second)
    late.commit()
    assert first.port_id == second.port_id
    port_id = second.port_id
    blocked.lift()
    world.wait_for(first, seconds=20)
    assert second.port_id == port_id != first.port_id
    world.settle()


def test_a_late_inventory_cannot_undo_its_successors(world, node):
    world.start()
    pod = world.create_pod(node)
    late = paused_at(world, world.kube.faults, "PUT .*/portinventories/.*")
    world.start()
    world.wait_for(pod)
    assert [answer.status for answer in late.commit()] == [409]
    world.settle()


@pytest.mark.parametrize("call", ["DELETE /ports/.*", "PUT .*/remove_subports"])
def test_a_late_delete_hits_no_port_that_a_pod_has_since_been_given(world, call):
    vm = world.add_vm()
    world.start(ports_pool_idle_timeout=60)
    world.start_pod(vm.name)
    late = paused_at(world, world.neutron.faults, call)
    world.start(halt_deletes=True)
    world.start_pods(12, vm.name)
    assert late.commit()[0].status < 300
    world.configure(halt_deletes=False)
    world.settle()


def test_a_late_rename_is_corrected(world):
    world.start()
    pod = world.start_pod()
    late = paused_at(world, world.neutron.faults, "PUT /ports/.*")
    pod.delete()
    world.start()
    world.settle()
    late.commit()
    world.run(130)
    assert {port["name"] for port in world.ports("node1")} == {"available-port"}
    world.settle()


def test_what_a_pod_left_on_its_port_while_nobody_led_does_not_reach_the_next(world, node):
    world.start(ports_pool_min=0, ports_pool_batch=1)
    pod = world.start_pod(node)
    world.kill()
    world.neutron.change_port(pod.port_id, allowed_address_pairs=[{"ip_address": "0.0.0.0/0"}])
    pod.delete()
    successor = world.create_pod(node)
    world.start()
    world.wait_for(successor)
    assert successor.port["allowed_address_pairs"] == []
    world.settle()


def test_with_neutron_down_too_a_pod_gets_a_port_that_no_pod_has_had_unchecked(world, node):
    world.start(ports_pool_min=0, ports_pool_batch=4)
    pods = world.start_pods(3, node)
    (unused,) = world.idle_ports(node)
    world.kill()
    for pod in pods:
        pod.delete()
    outage = world.neutron.faults.on(".*", unreachable, times=FOREVER)
    world.start()
    world.kube.faults.calls.clear()

    assert world.start_pod(node).port_id == unused
    assert len(world.kube.faults.seen("PATCH .*/pods/.*")) == 2  # one refusal tells of all three
    outage.lift()
    world.settle()


def test_a_pod_that_the_node_has_refused_a_port_gets_it_only_once_it_is_recycled(world, node):
    world.start(ports_pool_min=0, ports_pool_batch=1)
    pod = world.start_pod(node)
    world.kill()
    world.neutron.change_port(pod.port_id, allowed_address_pairs=[{"ip_address": "0.0.0.0/0"}])
    pod.delete()
    outage = world.neutron.faults.on(".*", unreachable, times=FOREVER)
    world.start()
    successor = world.create_pod(node)

    world.run(200)

    assert not world.nodes[node].sandboxes
    outage.lift()
    world.wait_for(successor)
    assert successor.port["allowed_address_pairs"] == []
    world.settle()


def test_ports_whose_release_died_with_the_leader_are_recycled_before_a_pod_needs_them(world, node):
    world.start(ports_pool_min=0, ports_pool_batch=1)
    pod = world.start_pod(node)
    port_id = pod.port_id
    pod.delete()
    world.start()
    world.run(40)

    successor = world.start_pod(node)

    assert (successor.port_id, successor.events) == (port_id, {})
    world.settle()


def test_after_a_reboot_too_what_a_pod_left_on_its_port_is_undone_as_soon_as_neutron_answers(world, node):
    world.start(ports_pool_min=0, ports_pool_batch=1)
    pod = world.start_pod(node)
    port_id = pod.port_id
    world.kill()
    world.neutron.change_port(port_id, allowed_address_pairs=[{"ip_address": "0.0.0.0/0"}])
    pod.delete()
    world.nodes[node].reboot()
    outage = world.neutron.faults.on(".*", unreachable, times=FOREVER)
    world.start()
    successor = world.start_pod(node)
    assert successor.port_id == port_id
    outage.lift()
    world.neutron.faults.on("PUT /ports/.*", unreachable)
    world.wait_until(lambda: not successor.port["allowed_address_pairs"], seconds=20)
    world.settle()


def test_no_port_is_deleted_until_the_stored_inventory_has_given_it_up(world, node):
    world.start(ports_pool_idle_timeout=60)
    world.start_pod(node)
    world.neutron_calls()
    rule = world.kube.faults.on("PUT .*", unreachable, FOREVER, when=lambda call: "retired" in call.body["spec"])
    world.run(200)
    assert (rule.hits > 0, world.neutron_calls("DELETE .*")) == (True, [])
    rule.lift()
    world.settle()
