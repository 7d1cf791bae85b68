"""What the audit finds and mends, and what it must leave alone."""

import pytest

from kuryr_pool.neutron.mark import Mark
from tests.support.fault_rules import (
    FOREVER,
    Answer,
    after,
    before,
    delay,
    refuse,
)

CREATE = "POST /ports"


def test_idle_ports_of_others_are_left_alone_whatever_they_look_like(world):
    for fields in (
        {},
        {"device_owner": "compute:kuryr"},
        {"device_owner": "trunk:subport", "name": "available-port"},
        {"device_owner": "compute:kuryr", "host": "node1", "description": Mark("another").description},
        {"device_owner": "compute:nova", "device_id": "vm", "description": Mark("this-cluster").description},
    ):
        port = world.neutron.add_port(**fields)
        world.neutron.force(port["id"], tags=["prod"])
        world.foreign(port["id"])
    world.start(resource_tags=("prod",), ports_pool_idle_timeout=60)
    world.start_pod().delete()
    world.run(900)
    assert world.ports() == []
    world.settle()


def test_ports_whose_create_or_attach_is_slow_are_not_swept(world):
    world.add_vm()
    world.start(audit_interval=5)
    world.neutron_calls()
    world.neutron.faults.on(CREATE, after(lambda: world.run(50)))
    world.neutron.faults.on("PUT .*/add_subports", delay(50, world.run))
    world.start_pod("vm1")
    assert not world.neutron_calls("DELETE .*")
    world.settle()


def test_pooled_ports_that_an_operator_deletes_are_dropped_and_refilled(world, node):
    world.start()
    world.start_pod(node)
    for port_id in world.idle_ports():
        world.delete_port(port_id)
    world.run(61)
    assert len(world.idle_ports(node)) >= 5
    assert world.start_pod(node).port_id not in world.judge.sabotaged
    world.settle()


def test_a_pod_whose_port_is_deleted_before_it_is_ready_gets_another(world):
    world.start()
    world.nodes["node1"].daemon_up = False
    pod = world.create_pod()
    world.wait_until(lambda: pod.vifs)
    world.delete_port(pod.port_id)
    world.nodes["node1"].daemon_up = True
    world.wait_for(pod, seconds=61)
    assert "PortLost" in pod.events
    world.settle()


def test_a_port_that_is_deleted_just_before_we_delete_it_counts_as_deleted(world):
    world.start(vif_pool_driver="noop")
    pod = world.start_pod()
    port_id = pod.port_id
    world.neutron.faults.on("DELETE /ports/.*", before(lambda: world.delete_port(port_id)))
    pod.delete()
    world.run(120)
    assert [call.status for call in world.neutron_calls("DELETE .*")] == [404, 404]
    world.settle()


def test_a_running_pod_that_loses_its_port_is_told_to_be_deleted(world, node):
    world.start()
    pod = world.start_pod(node)
    world.delete_port(pod.port_id)
    world.run(61)
    assert "delete the pod" in pod.events["PortLost"]
    world.settle()


def test_idle_ports_let_go_of_a_group_that_is_no_longer_configured(world, node):
    old = world.neutron.group
    world.start()
    world.start_pod(node).delete()
    world.start(pod_security_groups=(world.neutron.add_group(),))
    world.settle()
    world.neutron.admin("DELETE", f"/security-groups/{old}")


def test_the_order_of_security_groups_makes_no_second_pool(world):
    groups = tuple(world.neutron.add_group() for _ in range(3))
    world.start(pod_security_groups=groups)
    world.start_pod()
    made = world.port_ids()
    for port in world.ports():
        world.neutron.force(port["id"], security_groups=port["security_groups"][::-1])
    world.kill()
    world.kube.admin("DELETE", "/apis/pool.kuryr.openstack.org/v1/portinventories/node1")
    world.start(pod_security_groups=groups[::-1])
    world.start_pods(3)
    world.run(60)
    assert world.port_ids() == made
    world.settle()


@pytest.mark.parametrize("collection", ["ports", "trunks"])
def test_a_list_that_is_stale_or_partial_causes_no_deletion(world, node, collection):
    world.start()
    pod = world.start_pod(node)
    made, port_id = world.port_ids(), pod.port_id
    rule = world.neutron.faults.on(f"GET /{collection}", lambda work: Answer(200, {collection: []}), times=FOREVER)
    world.run(400)
    rule.lift()
    assert (world.port_ids(), pod.port_id, pod.events) == (made, port_id, {})
    world.settle()


def test_a_list_whose_marker_port_is_deleted_starts_over(world):
    world.neutron.store.page_cap = 4
    world.start()
    world.start_pod()

    def delete_the_marker():
        world.delete_port(world.neutron.faults.calls[-1].query["marker"][0])

    def is_idle(call):
        return call.query.get("marker", [""])[0] in world.idle_ports()

    rule = world.neutron.faults.on("GET /ports", before(delete_the_marker), when=is_idle)
    world.run(130)
    assert (rule.hits, len(world.ports())) == (1, 9)
    world.settle()


def test_one_port_on_which_neutron_always_fails_holds_up_no_restart_and_no_other_delete(world):
    world.start()
    pod = world.start_pod()
    world.kill()
    world.neutron.change_port(pod.port_id, security_groups=[])
    cursed = [
        pod.port_id,
        world.idle_ports()[0],
        world.neutron.add_port(host="node1", device_owner="compute:kuryr")["id"],
    ]
    rule = world.neutron.faults.on(f"(PUT|DELETE) /ports/({'|'.join(cursed)})", refuse(500), times=FOREVER)
    world.start(ports_pool_min=0, ports_pool_idle_timeout=30)
    world.wait_for(world.create_pod("node2"), seconds=1)
    world.run(60)
    assert world.port_ids("node1") == set(cursed[:2])
    rule.lift()
    world.settle()


def test_a_cloud_without_floating_ips_is_audited_and_its_ports_are_recycled(world):
    world.neutron.faults.on("GET /floatingips", refuse(404, "HTTPNotFound"), times=FOREVER)
    world.start()
    world.start_pod().delete()
    world.run(1)
    world.start()
    world.start_pod().delete()
    world.settle()


def test_an_orphan_is_deleted_although_later_refills_never_pause(world):
    world.start()
    orphan = world.neutron.add_port(description=Mark("this-cluster").description)["id"]
    world.wait_until(lambda: world.leader.term.auditor.orphans.unused_since)
    swept = []
    world.neutron.faults.on(CREATE, before(lambda: swept.append(world.run(30, lambda: orphan not in world.port_ids()))))
    world.start_pod()
    assert swept == [True]
    world.settle()


@pytest.mark.parametrize("vif_type", ["unbound", "binding_failed"])
def test_a_port_that_neutron_never_bound_goes_without_the_wait_for_a_restarting_machine(world, vif_type):
    world.start()
    half_made = world.neutron.add_port(host="node1", description=Mark("this-cluster").description)["id"]
    world.neutron.force(half_made, **{"binding:vif_type": vif_type, "status": "DOWN"})
    world.start()
    assert world.run(30, lambda: half_made not in world.port_ids())
    world.settle()


def test_an_orphan_that_is_still_young_at_one_audit_gets_another_soon(world):
    world.start()
    world.run(40)
    orphan = world.neutron.add_port(description=Mark("this-cluster").description)["id"]
    for _ in range(2):
        world.leader.term.auditor.now()
        world.run(4)
    assert world.run(20, lambda: orphan not in world.port_ids())
    world.settle()
