"""The API server fails, its watches lag, and objects come and go at awkward moments."""

import pytest

from kuryr_pool.kube import paths
from kuryr_pool.model.annotation import VIFS_ANNOTATION
from tests.support.fault_rules import FOREVER, Late, after, before, lose_reply, refuse, unreachable

ANNOTATE = "PATCH .*/pods/.*"
MIRROR = {"kubernetes.io/config.mirror": "hash-of-the-manifest"}


def assert_all_ports_serve_again(world, node="node1"):
    """With Neutron making no more, every idle port can be had by a new pod."""
    world.settle()
    rule = world.neutron.faults.on("POST /ports", unreachable, times=FOREVER)
    world.start_pods(len(world.idle_ports(node)), node)
    rule.lift()


@pytest.mark.parametrize(
    "fault",
    [refuse(404), refuse(409), refuse(500), refuse(429, retry_after=7), unreachable, lose_reply],
    ids=["404", "409", "500", "429", "unreachable", "reply lost"],
)
def test_a_port_whose_annotation_fails_ends_up_with_that_pod_and_no_other_is_used(world, fault):
    world.start()
    world.start_pod()
    world.kube.faults.on(ANNOTATE, fault)
    pod = world.create_pod()
    world.wait_for(pod, seconds=10)
    world.run(60)
    assert len(world.ports()) == 10
    assert_all_ports_serve_again(world)


def test_an_annotation_that_lands_after_its_retry_changes_nothing(world):
    world.start()
    world.kube.faults.on(ANNOTATE, late := Late())
    world.start_pod()
    assert [answer.status for answer in late.commit()] == [422]
    assert_all_ports_serve_again(world)


def test_a_pod_that_is_recreated_under_its_name_never_gets_the_port_that_is_still_wired(world, node):
    world.add_namespace("other")
    world.start(ports_pool_min=0, ports_pool_batch=1)
    old, elsewhere = world.start_pod(node, name="web-0"), world.start_pod(node, "other", name="web-0")
    wired = old.port_id
    world.leader.feeds["pods"].paused = True
    old.delete(lingers=100)
    new = world.create_pod(node, name="web-0")
    world.leader.feeds["pods"].relist()
    world.leader.feeds["pods"].paused = False
    world.wait_for(new, seconds=5)
    world.run(50)
    assert len({wired, new.port_id, elsewhere.port_id, world.start_pod(node).port_id}) == 4
    assert old.running
    world.settle()


def test_an_annotation_meant_for_a_deleted_pod_does_not_reach_its_namesake(world):
    world.start()
    old, recreated = world.create_pod(name="web-0"), []
    world.kube.faults.on(ANNOTATE, before(lambda: (old.delete(), recreated.append(world.create_pod(name="web-0")))))
    world.wait_until(lambda: recreated and recreated[0].running)
    assert [call.status for call in world.kube.faults.seen(ANNOTATE)] == [422, 200]
    assert_all_ports_serve_again(world)


@pytest.mark.parametrize("gap", [0, 5, 100])
def test_a_static_pod_keeps_its_port_while_its_mirror_is_remade(world, gap):
    world.start()
    mirror = world.start_pod(name="static", annotations=MIRROR)
    port_id = mirror.port_id
    mirror.delete(lingers=FOREVER)
    world.run(gap)
    again = world.create_pod(name="static", annotations=MIRROR)
    world.wait_until(lambda: again.vifs, seconds=1)
    assert again.port_id == port_id
    world.settle()


def test_a_static_pod_keeps_its_port_when_its_mirror_is_remade_while_nobody_leads(world):
    world.start()
    mirror = world.start_pod(name="static", annotations=MIRROR)
    world.kill()
    mirror.delete(lingers=FOREVER)
    world.create_pod(name="static", annotations=MIRROR)
    world.start()
    world.settle()


@pytest.mark.parametrize("phase", ["Succeeded", "Failed"])
def test_a_finished_pod_releases_its_port_and_gets_none_after_a_restart(world, phase):
    world.start(vif_pool_driver="noop")
    world.start_pod().finish(phase)
    world.run(5)
    assert world.ports() == []
    world.start()
    world.run(60)
    assert world.ports() == []
    world.settle()


def test_host_network_and_unscheduled_pods_are_not_touched(world):
    world.start()
    pods = [world.create_pod(hostNetwork=True), world.create_pod(node=None)]
    created = [pod.document for pod in pods]
    world.start()
    world.run(60)
    assert ([pod.document for pod in pods], world.ports()) == (created, [])
    world.settle()


def test_a_deletion_that_the_watch_missed_is_found_by_the_next_list(world):
    world.start(vif_pool_driver="noop")
    pod = world.start_pod()
    feed = world.leader.feeds["pods"]
    feed.paused = True
    pod.delete()
    world.run(100)
    assert len(world.ports()) == 1
    feed.relist()
    feed.paused = False
    world.run(5)
    assert world.ports() == []
    world.settle()


def test_an_api_outage_takes_no_port_from_a_running_pod_and_work_resumes_after_it(world, node):
    world.start()
    kept, ended = world.start_pods(2, node)
    port_id = kept.port_id
    rule = world.kube.faults.on(".*", unreachable, times=FOREVER)
    ended.delete()
    new = world.create_pod(node)
    world.run(300)
    rule.lift()
    world.wait_for(new, seconds=15)
    assert kept.port_id == port_id
    assert_all_ports_serve_again(world, node)


def test_pods_deleted_while_nobody_leads_are_not_held_up_and_their_ports_come_back(world, node):
    world.start()
    pods = world.start_pods(2, node)
    assert not any("finalizers" in pod.document["metadata"] for pod in pods)
    world.kill()
    for pod in pods:
        pod.delete()
    world.start()
    assert len(world.idle_ports()) == 10
    assert_all_ports_serve_again(world, node)


@pytest.mark.parametrize(
    ("server", "call", "moment"),
    [
        ("neutron", "POST /ports", before),
        ("neutron", "POST /ports", after),
        ("kube", "PUT .*/portinventories/.*", after),
        ("kube", ANNOTATE, before),
        ("kube", ANNOTATE, after),
    ],
)
@pytest.mark.parametrize("pool", ["neutron", "noop"])
def test_a_pod_deleted_at_any_step_of_its_assignment_ends_the_work_and_frees_the_port(
    world, pool, server, call, moment
):
    world.start(vif_pool_driver=pool)
    pod = world.create_pod()
    rule = getattr(world, server).faults.on(call, moment(pod.delete))
    world.run(60)
    assert (rule.hits, len(world.ports())) == (1, {"neutron": 10, "noop": 0}[pool])
    assert len(world.kube.faults.seen(ANNOTATE)) <= 1
    assert_all_ports_serve_again(world)


@pytest.mark.parametrize("led", [True, False])
@pytest.mark.parametrize("text", [None, "{damaged"])
def test_a_running_pod_whose_annotation_is_removed_keeps_its_port(world, node, led, text):
    world.start()
    pod = world.start_pod(node)
    vifs = pod.vifs
    if not led:
        world.kill()
    pod.annotate({VIFS_ANNOTATION: text})
    others = [world.create_pod(node) for _ in range(12)]
    if not led:
        world.start()
    world.wait_for(*others)
    assert pod.vifs == vifs
    world.settle()


@pytest.mark.parametrize("led", [True, False])
def test_a_deleted_inventory_is_rebuilt_with_the_same_ports(world, node, led):
    world.start()
    pod = world.start_pod(node)
    ports, vifs = {port["id"] for port in world.ports(gateways=True)}, pod.vifs
    if not led:
        world.kill()
    world.kube.admin("DELETE", paths.named(paths.INVENTORIES, node))
    if not led:
        world.start()
    world.run(120)
    assert ({port["id"] for port in world.ports(gateways=True)}, pod.vifs) == (ports, vifs)
    assert_all_ports_serve_again(world, node)


def test_a_manifest_restored_with_its_annotation_gets_a_port_of_its_own(world):
    world.start()
    original = world.start_pod()
    copy = world.start_pod(annotations=original.document["metadata"]["annotations"])
    assert copy.port_id != original.port_id
    world.settle()


def test_a_deleted_nodes_ports_and_inventory_go_without_its_daemon(world, node):
    world.start()
    pods = world.start_pods(3, node)
    world.delete_node(node)
    world.run(5)
    assert len(world.ports()) == 3
    for pod in pods:
        pod.delete()
    world.run(5)
    assert [port["name"] for port in world.ports(gateways=True) if port["name"].endswith(node)] == world.ports() == []
    assert ("", node) not in world.kube.objects["portinventories"]
    world.settle()


def test_a_node_that_the_watch_has_yet_to_show_keeps_its_ports(world):
    world.start()
    world.start_pod()
    made, feed = world.port_ids(), world.leader.feeds["nodes"]
    feed.paused = True
    registered = world.kube.admin("DELETE", paths.named(paths.NODES, "node1"))
    world.kube.admin("POST", paths.NODES, registered | {"metadata": {"name": "node1"}})
    feed.deliver(most=1)
    world.run(100)
    feed.paused = False
    assert world.port_ids() == made
    world.settle()


def test_a_namespace_deleted_while_its_pods_start_leaves_nothing_to_its_namesake(world, node):
    world.start(pod_subnets_driver="namespace")
    world.kube.admin("POST", paths.NAMESPACES, {"metadata": {"name": "shop", "finalizers": ["kubernetes"]}})
    old_network = world.start_pod(node, "shop").port["network_id"]
    rule = world.neutron.faults.on("POST /ports", refuse(503), times=FOREVER)
    for _ in range(12):
        world.create_pod(node, "shop")
    world.kube.admin("DELETE", paths.named(paths.NAMESPACES, "shop"))
    world.run(30)
    refused = [call for call in world.kube.faults.seen("POST .*/shop/events") if call.status == 403]
    assert len(refused) == 6  # twice for each waiting pod, and never again
    world.delete_namespace("shop")
    world.kube.admin("PATCH", paths.named(paths.NAMESPACES, "shop"), {"metadata": {"finalizers": None}})
    world.add_namespace("shop")
    rule.lift()
    assert world.start_pod(node, "shop").port["network_id"] != old_network
    world.settle()
    assert old_network not in world.neutron.store.networks.rows


@pytest.mark.parametrize("status", [403, 500], ids=["forbidden", "a webhook is down"])
@pytest.mark.parametrize("call", [ANNOTATE, "(POST|PUT) .*/portinventories.*", "GET .*/kuryrports"])
def test_a_pod_that_waits_because_the_api_server_refuses_the_controller_is_told(world, call, status):
    world.neutron.add_port(host="node2", device_owner="compute:kuryr")  # might be one of Kuryr's
    rule = world.kube.faults.on(call, refuse(status), times=FOREVER)
    world.start()
    pod = world.create_pod()
    world.run(30)
    assert str(status) in pod.events["KubernetesRefused"]
    rule.lift()
    world.wait_for(pod, seconds=20)
    world.settle()
