"""What goes wrong where a state has several owners, or none."""

import dataclasses
import json

import pytest

from kuryr_pool.kube import paths
from kuryr_pool.kube.client import JSON_PATCH
from kuryr_pool.model.annotation import VIFS_ANNOTATION
from tests.support.fault_rules import FOREVER, Answer, refuse
from tests.support.simulation.slow_creates import SlowCreates

WRITES = "(POST|PUT|PATCH|DELETE) .*"


def inventory_path(node):
    return paths.named(paths.INVENTORIES, node)


@pytest.mark.parametrize("change", ["dns_nameservers", "host_routes", "mtu"])
def test_a_changed_subnet_costs_one_write_a_node_and_reaches_new_pods(world, node, change):
    world.start()
    world.start_pod(node)
    world.run(100)
    world.kube.faults.calls.clear()
    values = {
        "dns_nameservers": ["192.0.2.53"],
        "host_routes": [{"destination": "192.0.2.0/24", "nexthop": "10.10.0.9"}],
    }
    if change == "mtu":
        network = world.neutron.store.subnets[world.neutron.subnet]["network_id"]
        world.neutron.admin("PUT", f"/networks/{network}", {"network": {"mtu": 1400}})
    else:
        world.neutron.admin("PUT", f"/subnets/{world.neutron.subnet}", {"subnet": {change: values[change]}})

    world.run(700)

    assert sorted(call.path for call in world.kube.faults.seen(WRITES)) == sorted(map(inventory_path, world.nodes))
    subnet = world.start_pod(node).sandbox.ports[0].addresses[0].subnet
    assert {"dns_nameservers": subnet.dns, "host_routes": subnet.routes, "mtu": subnet.mtu == 1400}[change]


@pytest.mark.parametrize("seen_by", ["Neutron", "the node"])
def test_a_held_ports_fault_ends_with_its_cause_and_the_port_is_audited_and_reused(world, seen_by):
    def fault():
        with world.leader.term.ledger.read("node1") as book:
            return book.records[port_id].fault

    world.start(ports_pool_min=0, ports_pool_batch=1)
    pod = world.start_pod()
    port_id = pod.port_id
    if seen_by == "Neutron":
        world.neutron.store.hosts.remove("node1")
        world.neutron.change_port(port_id, **{"binding:host_id": ""})
    else:
        world.nodes["node1"].stuck.add(port_id)
    world.wait_until(lambda: "PortNotReady" in pod.events)
    assert fault()

    world.neutron.store.hosts.add("node1")
    world.nodes["node1"].stuck.clear()
    world.neutron.change_port(port_id, security_groups=[])
    world.run(250)

    assert (fault(), pod.port["security_groups"]) == (None, [world.neutron.group])
    pod.delete()
    world.run(30)
    assert world.start_pod().port_id == port_id


def test_a_running_pods_port_that_someone_disables_is_reported_and_enabled(world, node):
    world.start()
    pod = world.start_pod(node)
    world.run(15)
    world.neutron.change_port(pod.port_id, admin_state_up=False)
    world.wait_until(lambda: pod.port["admin_state_up"], seconds=130)
    assert "admin_state_up" in pod.events["PortChanged"]


@pytest.mark.parametrize("call", ["POST /security-groups", "POST /ports"])
def test_a_spent_quota_of_security_groups_takes_no_ports_and_stops_no_audit(world, call):
    world.start()
    pod = world.start_pod()
    idle = world.idle_ports()
    error = {"NeutronError": {"type": "OverQuota", "message": "Quota exceeded for resources: ['security_group']."}}
    world.neutron.faults.on(call, lambda work: Answer(409, error), times=FOREVER)
    world.start(pod_security_groups_driver="annotation")
    waiting = world.create_pod(world.add_node("node3").name)
    world.neutron.change_port(pod.port_id, security_groups=[])
    orphan = world.neutron.add_port(description=pod.port["description"])["id"]

    world.run(200)

    assert set(idle) <= world.port_ids()
    assert (pod.port["security_groups"], orphan in world.port_ids()) == ([world.neutron.group], False)
    assert "security_group" in waiting.events["NeutronQuotaExceeded"]


def test_a_neutron_whose_batches_outlast_the_time_out_starts_every_pod_with_no_batch_spoilt(world, node):
    world.start(timeout=10)
    world.run(5)
    neutron = SlowCreates(world, seconds_a_port=1.5)

    pods = world.start_pods(100, node)

    assert (neutron.spoilt, world.neutron_calls("DELETE .*")) == (0, [])
    assert max(neutron.sizes[3:]) <= 6 < 10 <= neutron.sizes[1]
    assert [pod.events for pod in pods] == [{}] * 100
    neutron.rule.lift()
    world.start_pods(100, node)
    assert max(len(call.body["ports"]) for call in world.neutron_calls("POST /ports")) > 10
    world.settle()


def test_one_slow_refusal_neither_holds_a_pod_up_nor_shrinks_the_batches(world):
    def refuse_slowly(work):
        world.run(3)
        return refuse(503)(work)

    world.start()
    world.neutron.faults.on("POST /ports", refuse_slowly)
    world.wait_for(world.create_pod(), seconds=5)
    assert len(world.ports()) == 10


def test_a_node_gets_no_more_ports_than_its_inventory_can_list(world, monkeypatch):
    for module in ("shortfall", "refill"):
        monkeypatch.setattr(f"kuryr_pool.pools.{module}.MAX_PORTS", 16)
    world.start()
    pods = [world.create_pod() for _ in range(20)]
    world.run(30)
    world.neutron.add_port(host="node1", description=pods[0].port["description"])
    world.run(100)
    assert len(world.nodes["node1"].inventory.spec.ports) == sum(pod.running for pod in pods) == 15
    assert all("NodeFull" in pod.events for pod in pods if not pod.running)


@pytest.mark.parametrize("led", [True, False])
def test_a_later_releases_annotation_is_left_alone_with_its_port_and_is_reported(world, node, led):
    world.start(ports_pool_min=0, ports_pool_batch=1)
    pod = world.start_pod(node)
    port_id = pod.port_id
    if not led:
        world.kill()
    pod.annotate({VIFS_ANNOTATION: (newer := json.dumps({"version": 2, "podUID": pod.uid, "links": [port_id]}))})
    world.kube.admin("PATCH", f"{pod.path}/status", {"status": {"podIPs": None}})
    if not led:
        world.start()
    world.run(200)
    assert pod.document["metadata"]["annotations"] == {VIFS_ANNOTATION: newer}
    assert not world.nodes[node].inventory.spec.ports[port_id].release
    assert world.start_pod(node).port_id != port_id
    assert "NewerAnnotation" in pod.events


@pytest.mark.parametrize("led", [True, False])
@pytest.mark.parametrize(("field", "value"), [("version", 2), ("ports", "none")])
def test_an_inventory_that_cannot_be_read_is_left_alone_with_its_ports_and_harms_no_other(world, field, value, led):
    def edit(value):
        patch = [{"op": "add", "path": f"/spec/{field}", "value": value}]
        return world.kube.admin("PATCH", inventory_path("node1"), patch, JSON_PATCH)

    world.start(ports_pool_idle_timeout=60)
    world.start_pod()
    world.run(30)
    if not led:
        world.kill()
    machine, made = world.nodes.pop("node1"), {port["id"] for port in world.ports(gateways=True)}
    right = world.kube.admin("GET", inventory_path("node1"))["spec"][field]
    spoilt = edit(value)
    if not led:
        world.start()
    waiting = world.create_pod()
    world.start_pod("node2").delete()
    world.run(700)

    assert world.kube.admin("GET", inventory_path("node1")) == spoilt
    assert {port["id"] for port in world.ports(gateways=True)} == made
    assert "UnreadableInventory" in waiting.events.keys() & world.node_events("node1").keys()
    edit(right)
    world.nodes["node1"] = machine
    world.settle()


def test_a_port_that_is_malformed_in_its_inventory_is_listed_anew_and_holds_up_no_other(world):
    world.start()
    pod = world.start_pod()
    made = world.port_ids()
    world.kill()
    patch = [{"op": "add", "path": "/spec/ports/3/mac", "value": "not a MAC"}]
    world.kube.admin("PATCH", inventory_path("node1"), patch, JSON_PATCH)
    world.start()
    world.wait_for(world.create_pod(), seconds=1)
    world.settle()
    assert (world.port_ids("node1"), pod.events) == (made, {})


def test_a_wide_range_that_one_node_reports_widens_no_other_gateway(world):
    def pairs():
        gateways = [port for port in world.ports(gateways=True) if port["name"].startswith("gateway:")]
        return {port["name"]: {pair["ip_address"] for pair in port["allowed_address_pairs"]} for port in gateways}

    world.run_old_daemons()
    world.start()
    before = pairs()
    world.nodes["node1"].daemon_up = False
    world.kube.admin("PATCH", f"{inventory_path('node1')}/status", {"status": {"nodeRanges": ["192.0.0.0/2"]}})
    world.run(5)
    assert pairs() == before | {"gateway:node1": before["gateway:node1"] | {"192.0.0.0/2"}}
    world.run_old_daemons(world.add_node("node3").name)
    world.start()
    assert pairs()["gateway:node3"] == pairs()["gateway:node2"] == before["gateway:node2"]


@pytest.mark.parametrize("what", ["port forwarding", "dns_name", "qos_policy_id", "device_id"])
def test_nothing_that_pointed_at_a_port_passes_to_its_next_pod(world, what):
    world.start(ports_pool_min=0, ports_pool_batch=1)
    pod = world.start_pod()
    world.run(15)
    if what == "port forwarding":
        world.neutron.forward_to(pod.port_id)
    else:
        world.neutron.change_port(pod.port_id, **{what: "left"})
    pod.delete()
    world.run(25)
    port = world.start_pod().port
    assert (world.neutron.leads_to(port["id"]), bool(port.get(what))) == (False, False)


@pytest.mark.parametrize("history", ["one release", "a release after another", "a release before a later pod"])
def test_a_new_leader_knows_which_ports_rest_and_the_order_of_the_others(world, node, history):
    world.start(ports_pool_min=1)
    world.start_pod(node)
    world.run(60)
    in_line = [one for one in world.nodes[node].inventory.spec.ports if one in world.idle_ports(node)]
    first = world.start_pod(node)  # It ends before its port is named for it, which would tell the next leader.
    assert first.port_id == in_line.pop(0)
    first.delete()
    world.run(0.5)
    if history != "one release":
        second = world.start_pod(node)
        assert second.port_id == in_line.pop(0)
        if history == "a release before a later pod":
            assert world.start_pod(node).port_id == in_line.pop(0)
        second.delete()
        world.run(0.5)
    if history == "a release after another":
        world.stop()

    world.start()

    pods = [world.start_pod(node) for _ in range(3)]
    assert [(pod.port_id, pod.events) for pod in pods] == [(port_id, {}) for port_id in in_line[:3]]
    world.settle()


def test_a_node_that_registers_again_gets_the_gateway_that_it_had(world, node):
    world.start()
    gateway, registered = world.nodes[node].inventory.spec.gateway, world.kube.admin("GET", f"{paths.NODES}/{node}")
    world.kill()
    world.kube.admin("DELETE", f"{paths.NODES}/{node}")
    world.start()
    world.wait_until(lambda: not world.nodes[node].inventory, seconds=5)
    world.kube.admin("POST", paths.NODES, registered)
    world.start_pod(node)
    assert world.nodes[node].inventory.spec.gateway.port.id == gateway.port.id


def test_reading_a_book_changes_nothing_and_what_is_read_cannot_be_changed(world):
    world.start()
    pod, ledger = world.start_pod(), world.leader.term.ledger
    with ledger.read("no-such-node") as book:
        assert not book.records
    with ledger.read("node1") as book:
        record = book.records[pod.port_id]
        book.pool(dataclasses.replace(record.pool, driver="another"))
        assert (list(book.pools), ledger.nodes()) == ([record.pool], ["node1", "node2"])
    with pytest.raises(dataclasses.FrozenInstanceError):
        record.surplus = True
    assert ledger.find(record.port.addresses[0].ip) == ledger.find(record.port.mac) == [("node1", pod.port_id)]
