"""Each node's gateway port."""

import pytest

from tests.support.fault_rules import FOREVER, Answer, Late, crash_after, lose_reply, refuse
from tests.support.simulation.cloud import lists_ours


def gateways(world, node):
    return [port for port in world.ports(gateways=True) if port not in world.ports() and port["name"].endswith(node)]


def for_node(node):
    return lambda call: call.body["ports"][0]["name"].endswith(node)


def test_each_node_gets_one_gateway_which_goes_to_no_pod(world, node):
    world.start()
    [gateway] = gateways(world, node)
    assert gateway["id"] == world.nodes[node].inventory.spec.gateway.port.id
    assert gateway["id"] not in {pod.port_id for pod in world.start_pods(12, node)}


@pytest.mark.parametrize("fault", [lose_reply, crash_after, Late])
def test_a_gateway_whose_create_was_unclear_ends_up_single(world, node, fault):
    effect = Late() if fault is Late else fault
    rule = world.neutron.faults.on("POST /ports", effect, when=for_node(node))
    world.start()
    if not world.leader:
        world.start()
    world.run(5)
    if fault is Late:
        effect.commit()
    world.settle()
    assert (rule.hits, len(gateways(world, node))) == (1, 1)


def test_a_gateway_that_is_changed_is_repaired_and_one_that_is_deleted_is_replaced(world, node):
    world.start()
    [gateway] = gateways(world, node)
    world.neutron.change_port(gateway["id"], allowed_address_pairs=[{"ip_address": "0.0.0.0/0"}], security_groups=[])
    world.run(61)
    [repaired] = gateways(world, node)
    for field in ("allowed_address_pairs", "security_groups", "fixed_ips"):
        assert repaired[field] == gateway[field]
    world.delete_port(gateway["id"])
    world.run(61)
    assert len(gateways(world, node)) == 1
    world.settle()


def test_a_new_nodes_gateway_takes_quota_from_idle_ports(world):
    world.start()
    world.start_pod()
    world.neutron.leave_quota(0)
    world.wait_for(world.create_pod(world.add_node("node3").name), seconds=60)


def test_turning_services_off_removes_the_gateways(world):
    world.start()
    assert len(world.ports(gateways=True)) == 2
    world.start(enabled=False)
    assert world.ports(gateways=True) == []
    world.settle()


def test_a_gateway_with_an_address_that_neutron_will_not_remove_is_reported_and_retried_slowly(world):
    slaac = {"subnet_id": world.neutron.add_subnet("fd00::/64", beside=world.neutron.subnet), "ip_address": "fd00::9"}

    def add_an_address(work):
        answer = work()
        for port in answer.body["ports"] if "ports" in answer.body else [answer.body["port"]]:
            port["fixed_ips"] = [*port["fixed_ips"], slaac]
        return answer

    rule = world.neutron.faults.on("(POST|PUT|GET) /ports.*", add_an_address, times=FOREVER)
    world.start()
    world.run(60)
    assert rule.hits < 100
    assert slaac["subnet_id"] in world.node_events("node1")["PortBindingFailed"]


def test_a_gateway_that_neutron_denies_for_a_moment_keeps_its_place(world):
    world.start()
    world.run(40)
    gateway = world.nodes["node1"].inventory.spec.gateway
    empty = world.neutron.faults.on("GET /ports", lambda work: Answer(200, {"ports": []}), when=lists_ours)
    world.neutron.faults.on(f"GET /ports/{gateway.port.id}", refuse(404, "PortNotFound"), times=2)
    world.wait_until(lambda: empty.hits)
    world.run(100)
    assert world.nodes["node1"].inventory.spec.gateway == gateway
