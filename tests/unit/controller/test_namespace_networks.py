"""A network for each namespace, and its pre-filled pools."""

import pytest

from tests.support.fault_rules import Late, crash_after, lose_reply
from tests.support.simulation.cloud import MARK

STEPS = ["POST /networks", "POST /subnets", "PUT .*/add_router_interface"]


@pytest.fixture(autouse=True)
def _subnet_per_namespace(world):
    world.configure(pod_subnets_driver="namespace")


def made_for(world, namespace):
    """Return how many networks, subnets and router interfaces the namespace has."""
    store = world.neutron.store
    networks, subnets = (
        [
            row["id"]
            for row in table.rows.values()
            if row["description"] == MARK and row["name"].endswith(f"/{namespace}")
        ]
        for table in (store.networks, store.subnets)
    )
    interfaces = [
        port for port in store.ports.where("device_id", world.neutron.router) if port["network_id"] in networks
    ]
    return len(networks), len(subnets), len(interfaces)


@pytest.mark.parametrize("led", [True, False])
def test_a_deleted_namespace_leaves_nothing_in_neutron(world, node, led):
    world.start()
    before = set(world.neutron.store.ports.rows)
    world.add_namespace("shop")
    world.start_pods(2, node, "shop")
    assert made_for(world, "shop") == (1, 1, 1)
    if not led:
        world.kill()
    world.delete_namespace("shop")
    if not led:
        world.start()
    world.run(10)
    assert (made_for(world, "shop"), set(world.neutron.store.ports.rows)) == ((0, 0, 0), before)
    world.settle()


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("fault", [lose_reply, crash_after, Late])
def test_a_network_is_made_once_whichever_step_fails(world, step, fault):
    world.start()
    effect = Late() if fault is Late else fault
    world.neutron.faults.on(step, effect)
    world.add_namespace("shop")
    pod = world.create_pod(namespace="shop")
    world.run(1)
    if not world.leader:
        world.start()
    world.wait_for(pod, seconds=5)
    if fault is Late:
        effect.commit()
        world.run(310)
    assert made_for(world, "shop") == (1, 1, 1)
    second = world.start_pod(namespace="shop")
    assert second.port["fixed_ips"][0]["subnet_id"] == pod.port["fixed_ips"][0]["subnet_id"]
    world.settle()


def test_an_exhausted_subnet_pool_is_an_event_and_a_freed_range_is_used(world):
    world.start(pod_subnet_pool=world.neutron.create("subnetpool", prefixes=["10.128.0.0/23"])["id"])
    world.add_namespace("first")
    world.run(1)
    world.add_namespace("second")
    pod = world.create_pod(namespace="second")
    world.run(5)
    assert "SubnetPoolExhausted" in pod.events
    world.delete_namespace("first")
    world.wait_for(pod, seconds=20)
    assert made_for(world, "second") == (1, 1, 1)


def test_pools_are_filled_once_on_each_schedulable_node_before_the_first_pod(world):
    vm = world.add_vm()
    world.add_node("cordoned")
    world.kube.admin("PATCH", "/api/v1/nodes/cordoned", {"spec": {"unschedulable": True}})
    for _ in range(2):
        world.start(enabled_handlers=("vif", "kuryrnetwork"))
        world.run(30)
        assert {node: len(world.ports(node)) for node in world.nodes} == {
            "node1": 5,
            "node2": 5,
            "vm1": 5,
            "cordoned": 0,
        }
    world.wait_for(world.create_pod(vm.name), seconds=0)
    world.settle()


def test_pre_filling_takes_at_most_half_of_the_free_quota_however_many_namespaces_come(world):
    world.start()
    world.neutron.leave_quota(40)
    for number in range(8):
        world.add_namespace(f"team-{number}")
    for _ in range(2):
        world.start(enabled_handlers=("vif", "kuryrnetwork_population"))
        world.run(30)
        assert 10 <= len(world.ports()) <= 20


def test_pre_filling_takes_at_most_half_of_a_subnet(world):
    pool = world.neutron.create("subnetpool", prefixes=["10.128.0.0/24"], default_prefixlen=28)["id"]
    world.start(enabled_handlers=("kuryrnetwork",), pod_subnet_pool=pool)
    world.run(30)
    assert [len(world.ports(node)) for node in world.nodes] == [3, 3]


def test_a_waiting_pod_goes_before_pre_filling(world):
    for number in range(3, 9):
        world.add_node(f"node{number}")
    world.start(enabled_handlers=("kuryrnetwork",), max_concurrent_requests=2)
    world.run(5)
    world.neutron_calls()

    def pod_arrives(work):
        world.create_pod("node8", "shop")
        world.run(1)
        return work()

    world.neutron.faults.on("POST /ports", pod_arrives)
    world.add_namespace("shop")
    world.run(5)
    assert [call.body["ports"][0]["binding:host_id"] for call in world.neutron_calls("POST /ports")][1] == "node8"


def test_ports_made_beforehand_on_a_namespaces_subnet_are_adopted(world):
    world.start(ports_pool_min=0, ports_pool_batch=1)
    [subnet] = [one["id"] for one in world.neutron.store.subnets.rows.values() if one["description"] == MARK]
    made = world.neutron.add_port(subnet, "node1", device_owner="compute:kuryr")["id"]
    world.start()
    world.run(70)
    assert world.start_pod().port_id == made
