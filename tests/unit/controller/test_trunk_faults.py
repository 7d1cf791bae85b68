"""Faults around trunks and their subports."""

import pytest

from tests.support.fault_rules import FOREVER, before, crash_after, crash_before, lose_reply, refuse
from tests.support.neutron_contract import subports
from tests.support.simulation.cloud import MARK

ATTACH, DETACH = "PUT .*/add_subports", "PUT .*/remove_subports"


@pytest.fixture
def vm(world):
    return world.add_vm()


def test_a_vlan_id_that_someone_takes_first_is_replaced_and_the_same_ports_attached(world, vm):
    world.start(ports_pool_min=0, ports_pool_batch=1)
    theirs = world.neutron.add_port()["id"]

    def take_one():
        world.neutron.attach(vm.trunk, theirs, world.neutron.faults.calls[-1].body["sub_ports"][0]["segmentation_id"])
        world.foreign(theirs)

    world.neutron.faults.on(ATTACH, before(take_one))
    world.neutron_calls()
    world.start_pod(vm.name)
    calls = world.neutron_calls("(POST|PUT|DELETE) .*")
    assert [(call.method, call.status) for call in calls] == [("POST", 201), ("PUT", 409), ("PUT", 200)]
    world.settle()


@pytest.mark.parametrize("failing", ["POST /ports", ATTACH])
def test_hundreds_of_failed_refills_use_up_no_vlan_ids_and_leak_no_ports(world, vm, failing):
    world.start(ports_pool_batch=20, ports_pool_min=0, audit_interval=3600)
    rule = world.neutron.faults.on(failing, refuse(500), times=250)  # 5,000 ports' worth
    pod = world.create_pod(vm.name)
    world.wait_for(pod, seconds=250 * 15)
    assert (rule.hits, list(pod.events)) == (250, ["NeutronUnavailable"])
    world.settle()
    assert len(world.ports(vm.name)) == 20


def test_a_full_trunk_is_an_error_for_that_node_alone(world, vm):
    world.start()
    free = sorted(set(range(1, 4095)) - set(world.neutron.vlans(vm.trunk).values()))[2:]
    network = world.neutron.create("network")["id"]
    theirs = world.neutron.admin("POST", "/ports", {"ports": [{"network_id": network}] * len(free)})["ports"]
    world.neutron.admin("PUT", f"/trunks/{vm.trunk}/add_subports", filling := subports(*zip(theirs, free, strict=True)))
    world.start_pods(2, vm.name)
    third = world.create_pod(vm.name)
    world.run(20)
    assert vm.trunk in third.events["TrunkFull"]
    world.wait_for(world.create_pod("node1"), seconds=1)
    world.neutron.admin("PUT", f"/trunks/{vm.trunk}/remove_subports", filling)
    world.wait_for(third, seconds=15)
    world.settle()


@pytest.mark.parametrize(
    ("call", "crash"), [("POST /ports", crash_after), (ATTACH, crash_before), (ATTACH, crash_after)]
)
def test_a_crash_between_create_and_attach_leaves_no_orphan(world, vm, call, crash):
    world.start()
    world.neutron.faults.on(call, crash)
    pod = world.create_pod(vm.name)
    world.wait_until(lambda: not world.leader)
    world.start()
    world.wait_for(pod, seconds=5)
    world.settle()
    assert len(world.ports(vm.name)) == len(world.neutron.vlans(vm.trunk)) - 1 <= 1 + 10


def test_a_restart_finds_subports_that_are_down(world, vm):
    world.start(ports_pool_min=0, ports_pool_batch=1)
    world.neutron.faults.on(ATTACH, crash_after)
    pod = world.create_pod(vm.name)
    world.wait_until(lambda: not world.leader)
    down = world.port_ids()
    for port_id in down:
        world.neutron.force(port_id, status="DOWN")
    world.start()
    world.wait_for(pod)
    world.settle()
    assert down.isdisjoint(world.port_ids())


def test_an_attach_whose_answer_is_lost_is_read_back(world, vm):
    world.start(ports_pool_min=0, ports_pool_batch=1)
    world.neutron.faults.on(ATTACH, lose_reply)
    world.neutron_calls()
    world.wait_for(world.create_pod(vm.name), seconds=2)
    assert len(world.neutron_calls("(POST|PUT|DELETE) .*")) == 2
    world.settle()


def test_a_bulk_detach_that_finds_one_subport_gone_removes_the_rest(world, vm):
    world.start(ports_pool_idle_timeout=100)
    world.start_pod(vm.name)
    world.neutron.faults.on(
        DETACH, before(lambda: world.neutron.detach(world.neutron.faults.calls[-1].body["sub_ports"][0]["port_id"]))
    )
    world.run(110)
    calls = world.neutron_calls(f"{DETACH}|DELETE .*")
    assert [call.status for call in calls] == [404, 200, 204, 204, 204, 204]
    assert len(world.idle_ports()) == 5
    world.settle()


def test_the_trunks_own_list_says_what_is_attached_whatever_owner_and_status_say(world, vm):
    world.neutron.store.marks_subports = False
    world.start(ports_pool_idle_timeout=100)
    pod = world.start_pod(vm.name)
    detached = world.idle_ports()[0]
    world.neutron.detach(detached)
    world.neutron.force(detached, device_owner="trunk:subport")
    world.start()
    assert detached in world.neutron.vlans(vm.trunk)
    pod.delete()
    world.run(200)
    assert world.ports() == []
    world.settle()


@pytest.mark.parametrize("node_stays", [False, True])
def test_the_subports_of_a_deleted_vm_are_deleted_and_not_refilled(world, vm, node_stays):
    world.start()
    world.start_pod(vm.name).delete()
    world.run(1)
    vm.daemon_up = False
    world.neutron.admin("DELETE", f"/trunks/{vm.trunk}")
    if not node_stays:
        world.delete_node(vm.name)
    world.run(130)
    assert world.ports() == []
    world.neutron_calls()
    world.run(300)
    assert not world.neutron_calls("POST .*")
    world.settle()


def test_only_a_node_with_no_trunk_or_with_two_fails_for_it(world, vm):
    neutron, label = world.neutron, {"pod_vif": "nested-vlan"}
    address = next(iter(world.judge.foreign.values()))["fixed_ips"][0]["ip_address"]
    elsewhere, also_workers = neutron.add_subnet("10.20.0.0/24"), neutron.add_subnet("10.20.0.0/24")
    for subnet, fixed_ips in (
        (None, []),
        (elsewhere, [{"ip_address": address}]),
        (None, [{"ip_address": "10.20.0.77"}]),
        (also_workers, [{"ip_address": "10.20.0.77"}]),
    ):
        world.foreign(neutron.add_trunk(subnet, fixed_ips=fixed_ips)[1]["id"])
    world.add_node("no-trunk", "10.20.0.66", label)
    world.add_node("two-trunks", "10.20.0.77", label)
    world.start(worker_nodes_subnets=(neutron.vm_subnet, also_workers))
    none, two = world.create_pod("no-trunk"), world.create_pod("two-trunks")
    assert world.start_pod(vm.name).port_id in neutron.vlans(vm.trunk)
    assert "but 0 have" in none.events["TrunkNotFound"]
    assert "but 2 have" in two.events["TrunkNotFound"]
    world.settle(waiting=[none, two])


def test_a_running_pods_subport_that_someone_detaches_goes_back_on_its_vlan_id(world, vm):
    world.start()
    pod = world.start_pod(vm.name)
    vlans = world.neutron.vlans(vm.trunk)
    world.judge.sabotaged.add(pod.port_id)
    world.neutron.detach(pod.port_id)
    world.run(61)
    assert world.neutron.vlans(vm.trunk) == vlans
    world.settle()


def test_a_trunk_in_error_keeps_its_pods_ports_and_recovers(world, vm):
    world.start(ports_pool_min=0, ports_pool_batch=1)
    running = world.start_pod(vm.name)
    rule = world.neutron.faults.on(ATTACH, refuse(409, "TrunkInErrorState"), times=FOREVER)
    waiting = world.create_pod(vm.name)
    world.run(130)
    assert "TrunkInErrorState" in waiting.events["NeutronRefused"]
    assert running.events == {}
    rule.lift()
    world.settle()


def test_a_subport_on_the_vlan_id_of_a_pod_that_lost_its_port_waits_for_that_pod_to_end(world, vm):
    world.start(ports_pool_min=0, ports_pool_batch=1)
    crippled = world.start_pod(vm.name)
    vlan = world.neutron.vlans(vm.trunk)[crippled.port_id]
    world.delete_port(crippled.port_id)
    world.run(61)
    world.neutron.attach(vm.trunk, heir := world.neutron.add_port(description=MARK)["id"], vlan)
    world.run(61)
    assert world.start_pod(vm.name).port_id != heir
    crippled.delete()
    world.run(25)
    assert heir in {pod.port_id for pod in world.start_pods(2, vm.name)}
    world.settle()


def test_a_vm_that_is_switched_off_gets_one_batch_of_subports_and_no_more(world, vm):
    world.start()
    parent = world.neutron.store.trunks[vm.trunk]["port_id"]
    world.neutron.force(parent, status="DOWN")
    world.foreign(parent)
    vm.daemon_up = False
    pod = world.create_pod(vm.name)
    world.run(1800)
    assert (len(world.ports(vm.name)), list(pod.events)) == (10, ["PortNotReady"])
    world.neutron.force(parent, status="ACTIVE")
    world.foreign(parent)
    vm.daemon_up = True
    world.wait_for(pod, seconds=15)
    world.settle()
