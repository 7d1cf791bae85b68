"""Two clusters with one id, and one cluster whose id changes."""

import dataclasses

import pytest

from kuryr_pool.config.declaring import ConfigError
from kuryr_pool.kube import paths
from kuryr_pool.kube.client import JSON_PATCH
from kuryr_pool.startup.identity import refuse_a_changed_id
from tests.support.fault_rules import FOREVER, refuse
from tests.support.simulation import World
from tests.support.simulation.cloud import MARK

WRITES = "(POST|PUT|DELETE) .*"
EVERYTHING = {"pod_subnets_driver": "namespace", "pod_security_groups_driver": "annotation"}


@pytest.fixture
def first(world):
    """A running cluster that has made one of everything."""
    world.add_vm()
    world.add_namespace("empty")
    world.start(**EVERYTHING)
    for node in ("node1", "vm1"):
        world.start_pods(2, node)
        world.start_pod(node).delete()
    world.run(22)
    return world


def second_cluster(first):
    second = World()
    second.neutron, second.settings, second.now = first.neutron, first.settings, first.now + 15
    for name in list(second.nodes):
        second.delete_node(name)
    first.neutron_calls()
    return second


def copy_of(first):
    """Its nodes go on following the first."""
    first.renew_node_leases()
    copy = second_cluster(first)
    copy.kube.version = first.kube.version
    copy.kube.objects.update({resource: dict(objects) for resource, objects in first.kube.objects.items()})
    return copy


def forget(world, resource, name=None):
    for namespace, key in list(world.kube.objects[resource]):
        if name in (None, key):
            del world.kube.objects[resource][namespace, key]


def test_a_second_cluster_with_the_same_id_changes_nothing_and_says_why(first):
    second = second_cluster(first)
    second.add_node("other1")
    second.add_vm("vm1")  # a namesake, on a trunk of its own
    second.start()
    pod = second.create_pod("other1")
    second.run(1000)
    assert first.neutron_calls(WRITES) == []
    assert "ClusterIdInUse" in second.cluster_events()
    assert "ClusterIdInUse" in pod.events

    second.start(cluster_id="its-own")
    second.wait_for(pod)
    first.settle()


@pytest.mark.parametrize("namesake", [False, True])
def test_a_copy_of_the_clusters_etcd_changes_nothing_whatever_is_deleted_in_it(first, namesake):
    copy = copy_of(first)
    first.start_pods(8, "node1")
    first.neutron_calls()
    copy.now = first.now + 15
    copy.start()
    copy.run(5)
    for name in first.nodes:
        copy.kube.admin("DELETE", paths.named(paths.NODES, name))
    if namesake:
        copy.add_vm("vm1")
    for name in ("default", "empty"):
        copy.delete_namespace(name)
    copy.add_namespace("default")
    copy.run(500)
    copy.start()
    copy.run(500)
    assert first.neutron_calls(WRITES) == []
    assert "ClusterIdInUse" in copy.cluster_events()
    first.settle()


def test_two_clusters_that_both_began_with_no_ports_leave_each_other_alone(world):
    second = second_cluster(world)
    for cluster in (world, second):
        cluster.add_vm("vm1").daemon_up = False
        cluster.nodes = {"vm1": cluster.nodes["vm1"]}
        cluster.start()
    for cluster in (world, second):
        cluster.nodes["vm1"].daemon_up = True
        cluster.start_pods(2, "vm1")
    made = {port["id"] for port in world.ports(gateways=True)}
    for cluster in (world, second):
        cluster.run(1000)
        assert "UnknownPortsInUse" in cluster.cluster_events()
    assert {port["id"] for port in world.ports(gateways=True)} == made
    assert world.nodes["vm1"].inventory.spec.gateway.port.id != second.nodes["vm1"].inventory.spec.gateway.port.id


@pytest.mark.parametrize("inventory", ["kept", "lost"])
def test_a_node_of_which_the_controller_has_no_record_keeps_its_ports(world, node, inventory):
    world.start()
    world.start_pods(2, node)
    world.wait_until_plugged(node)
    made = {port["id"] for port in world.ports(node, gateways=True)}
    world.kill()
    machine = world.nodes.pop(node)
    forget(world, "pods")
    forget(world, "nodes", node)
    if inventory == "lost":
        forget(world, "portinventories", node)
    world.start()
    world.run(2000)
    assert made <= world.neutron.store.ports.rows.keys()
    assert "UnknownPortsInUse" in world.cluster_events()

    # Once Neutron has long shown them unused, they go.
    world.nodes[node] = machine
    world.unplug_all(node)
    del world.nodes[node]
    world.run(200)
    assert made <= world.neutron.store.ports.rows.keys()
    world.run(300)
    assert made.isdisjoint(world.neutron.store.ports.rows)
    world.settle()


@pytest.mark.parametrize("silent", ["kubelet_up", "daemon_up"])
def test_a_nodes_kubelet_or_its_daemon_is_enough_to_show_whose_the_id_is(first, silent):
    for node in first.nodes.values():
        setattr(node, silent, False)
    first.run(60)
    first.start()
    assert first.leader.term.ledger.cluster.surveyed


def test_a_cluster_whose_nodes_were_all_down_serves_again_when_one_is_back(first):
    for node in first.nodes.values():
        node.kubelet_up = node.daemon_up = False
    first.run(60)
    first.start()
    first.run(60)
    assert "ClusterIdInUse" in first.cluster_events()
    for node in first.nodes.values():
        node.daemon_up = True
    first.start_pods(20, "node1")
    first.settle()


def test_a_nodes_answer_during_an_outage_of_neutron_does_not_make_the_audit_spin(first):
    for node in first.nodes.values():
        node.kubelet_up = node.daemon_up = False
    first.run(60)
    first.start()
    first.neutron.faults.on(".*", refuse(503), times=FOREVER)
    first.nodes["node1"].daemon_up = True
    first.neutron_calls()
    first.run(30)
    assert len(first.neutron_calls("GET /ports")) < 20


def test_a_change_of_the_id_stops_the_start_and_names_the_stored_one(first):
    changed = dataclasses.replace(first.settings.kubernetes, cluster_id="new")
    with pytest.raises(ConfigError, match=r"cluster_id = new .* marked this-cluster"):
        refuse_a_changed_id(dataclasses.replace(first.settings, kubernetes=changed), first.kube.client)
    refuse_a_changed_id(first.settings, first.kube.client)


@pytest.mark.parametrize("cluster_id", ["", "new"], ids=["restored from manifests", "changed during an outage"])
def test_the_stored_id_outlasts_any_other(first, cluster_id):
    made = first.port_ids()
    first.add_namespace("kube-system")
    first.start(cluster_id=cluster_id)
    first.start_pods(20, "node1")
    assert made < first.port_ids()
    first.settle()


@pytest.mark.parametrize("records", ["inventories without the id", "pods alone", "none"])
def test_an_id_that_was_not_stored_is_read_from_the_ports_and_its_change_refused(first, records):
    first.kill()
    annotations = {key: pod["metadata"]["annotations"] for key, pod in first.kube.objects["pods"].items()}
    for name in first.nodes:
        path = paths.named(paths.INVENTORIES, name)
        first.kube.admin("PATCH", path, [{"op": "remove", "path": "/spec/clusterID"}], JSON_PATCH)
    if records != "inventories without the id":
        forget(first, "portinventories")
    if records == "none":
        forget(first, "pods")
    first.neutron_calls()

    first.start(cluster_id="new")
    first.run(300)

    assert first.neutron_calls(WRITES) == []
    assert "cluster_id = this-cluster" in first.cluster_events()["ClusterIdChanged"]
    assert all(pod["metadata"]["annotations"] == annotations[key] for key, pod in first.kube.objects["pods"].items())
    first.start(cluster_id="this-cluster")
    first.settle()


def test_warm_pools_serve_while_neutron_cannot_say_whose_the_id_is(first):
    first.neutron.faults.on(".*", refuse(503), times=FOREVER)
    first.start()
    assert first.start_pod("node1").port["description"] == MARK
