"""Pods on bare-metal nodes, from pools and without them."""

import json

import pytest

from tests.support.pools import USUAL_SIZES, gauge, held_ports, make_group, pooled_ports, wait_until_settled
from tests.support.waiting import eventually
from tests.support.workloads import Pod, exists, pod_spec

NODES = ("node1", "node2")
UNCAPPED = {**USUAL_SIZES, "vif_pool.ports_pool_max": 0}


def assert_each_has_its_neutron_port(lab, pods):
    ports = {port["id"]: port for port in lab.ports()}
    for pod in pods:
        port = ports[pod.vifs[0].port_id]
        assert [entry["ip_address"] for entry in port["fixed_ips"]] == list(pod.ips)
        assert (port["binding:host_id"], port["device_owner"]) == (pod.node, "compute:kuryr")
    for pod in pods[:3]:
        assert pod.run("cat", "/sys/class/net/eth0/address").stdout.strip() == pod.port["mac_address"]


def assert_they_talk_within_and_across_nodes(pods):
    client = pods[0]
    for node in NODES:
        server = next(pod for pod in pods[1:] if pod.node == node)
        assert eventually(lambda server=server: client.can_ping(server.ip))  # a new tunnel may lose one packet
        assert client.fetch(server.ip) == server.name


def run_jobs(lab, namespace, count, node=None):
    def succeeded():
        return lab.kube.get(f"{path}/short")["status"].get("succeeded", 0)

    template = {"spec": pod_spec(node, container={"command": ["true"]}, restartPolicy="Never")}
    path = f"/apis/batch/v1/namespaces/{namespace.name}/jobs"
    spec = {"completions": count, "parallelism": 10, "template": template}
    lab.kube.post(path, {"metadata": {"name": "short"}, "spec": spec})
    for done in (*range(10, count, 10), count):  # It fails only if they stop coming.
        eventually(lambda done=done: succeeded() >= done, timeout=180, interval=1)


@pytest.mark.parametrize("most", [24, pytest.param(50, marks=pytest.mark.long)])
def test_a_deployment_scales_over_pooled_ports_which_come_back(lab, namespace, most):
    lab.configure(USUAL_SIZES)
    web = namespace.deployment("web")
    for replicas in (1, 5, 3, 10, most):
        pods = web.scale(replicas)
        assert_each_has_its_neutron_port(lab, pods)
    assert_they_talk_within_and_across_nodes(pods)
    lab.check_invariants()

    web.scale(0)
    wait_until_settled(lab)

    assert [len(pooled_ports(lab, node)) for node in NODES] == [12, 12]
    idle = lab.ports(device_owner="compute:kuryr")
    assert {port["id"] for port in idle} == pooled_ports(lab, "node1") | pooled_ports(lab, "node2")
    assert {port["name"] for port in idle} == {"available-port"}
    assert {pod.vifs[0].port_id for pod in web.scale(12)} <= {port["id"] for port in idle}


@pytest.mark.every_backend
def test_a_security_group_blocks_traffic_and_is_undone_with_the_name_on_recycling(lab, namespace):
    lab.configure(UNCAPPED)
    client, server = namespace.pod("client", "node1"), namespace.pod("server", "node2")
    port = eventually(lambda: server.port["name"] == f"{server.namespace}/server/eth0" and server.port)
    assert eventually(lambda: client.fetch(server.ip)) == "server"

    lab.neutron.put(f"/ports/{port['id']}", {"port": {"security_groups": [make_group(lab, "closed")]}})
    eventually(lambda: not client.can_ping(server.ip, wait=1), timeout=20)
    assert client.fetch(server.ip, wait=1) is None

    server.delete()
    wait_until_settled(lab)
    (recycled,) = lab.ports(id=port["id"])
    assert (recycled["name"], recycled["security_groups"]) == ("available-port", [lab.info["security_group_id"]])
    assert port["id"] in pooled_ports(lab, "node2")


@pytest.mark.every_backend
def test_a_force_deleted_statefulset_pod_comes_back_with_a_working_port(lab, namespace):
    lab.configure(USUAL_SIZES)
    client, labels = namespace.pod("client", "node2"), {"app": "db"}
    spec = {
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": pod_spec("node1")},
    }
    lab.kube.post(f"/apis/apps/v1/namespaces/{namespace.name}/statefulsets", {"metadata": {"name": "db"}, "spec": spec})
    pod = Pod(lab, namespace.name, "db-0")
    eventually(lambda: exists(lab.kube, pod.path))
    first_uid, first_port = pod.wait_until_ready().read()["metadata"]["uid"], pod.vifs[0].port_id

    lab.kube.delete(pod.path, {"gracePeriodSeconds": 0})
    eventually(lambda: [one for one in namespace.read_pods(app="db") if one["metadata"]["uid"] != first_uid])

    assert pod.wait_until_ready().vifs[0].port_id != first_port
    assert eventually(lambda: client.fetch(pod.ip)) == "db-0"


def test_a_static_pod_keeps_its_port_when_its_mirror_is_deleted(lab, namespace):
    lab.configure(USUAL_SIZES)
    node, file = lab.host("node1"), f"{lab.info['static_pods']}/fixed.json"
    manifest = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "fixed", "namespace": namespace.name}}
    node.run("tee", file, stdin=json.dumps({**manifest, "spec": pod_spec()}))
    try:
        pod = Pod(lab, namespace.name, "fixed-node1")
        eventually(lambda: exists(lab.kube, pod.path))
        port, uid = pod.wait_until_ready().vifs[0].port_id, pod.read()["metadata"]["uid"]
        with lab.stopped("kubelet@node1"):  # left running, it would take a minute to notice
            pod.delete(force=True)
        eventually(lambda: [one for one in namespace.read_pods() if one["metadata"]["uid"] != uid])
        assert eventually(lambda: pod.vifs)[0].port_id == port
    finally:
        node.run("rm", file)


@pytest.mark.long
@pytest.mark.ovn
def test_a_hundred_jobs_leak_no_port_and_give_the_switch_no_work(lab, namespace):
    lab.configure({**UNCAPPED, "vif_pool.ports_pool_min": 20})
    namespace.pod("first", "node1").delete()
    eventually(lambda: len(pooled_ports(lab, "node1")) >= 20)
    wait_until_settled(lab)
    eventually(lambda: {port["status"] for port in lab.ports(id=sorted(pooled_ports(lab, "node1")))} == {"ACTIVE"})
    parked = pooled_ports(lab, "node1")

    def binding_work():
        """What OVN has logged of these ports: each claim, release and change of status."""
        lines = lab.log("ovn-controller@node1").splitlines() + lab.log("neutron").splitlines()
        of_ovn = [line for line in lines if "|binding|" in line or "OVN reports status" in line]
        return sum(port in line for line in of_ovn for port in parked)

    before = binding_work()
    assert before >= len(parked)  # their parking shows, so later work would too
    run_jobs(lab, namespace, 100, "node1")
    wait_until_settled(lab)

    used = [pod.vifs[0].port_id for pod in namespace.pods()]
    assert sum(port in parked for port in used) > len(parked)
    assert binding_work() == before
    assert gauge(lab, 'kuryr_pool_ports{state="held"}') == 0
    lab.check_invariants()


@pytest.mark.any_node
def test_a_warm_pool_serves_pods_with_neutron_stopped_even_after_a_restart(lab, namespace):
    lab.configure(USUAL_SIZES)
    client = namespace.pod("client", "node1")
    namespace.pod("opener", lab.vm_or_node)
    wait_until_settled(lab)

    lab.stop("neutron")
    before = namespace.pod("before", "node1")
    lab.kill("controller")
    lab.start("controller")
    after, nested = namespace.pod("after", "node1"), namespace.pod("nested", lab.vm_or_node)

    assert [client.fetch(pod.ip) for pod in (before, after, nested)] == ["before", "after", "nested"]


@pytest.mark.parametrize("victim", ["controller", "daemon"])
def test_a_kill_during_a_scale_up_shares_and_loses_no_port(lab, namespace, victim):
    lab.configure(USUAL_SIZES)
    web = namespace.deployment("web")
    web.scale(24, wait=False)
    eventually(lambda: len(held_ports(lab)) >= 6, interval=0.02)

    lab.kill(victim)
    lab.start(victim)

    pods = web.wait_for(24)
    assert_each_has_its_neutron_port(lab, pods)
    assert_they_talk_within_and_across_nodes(pods)
    lab.check_invariants()


@pytest.mark.long
@pytest.mark.vm
@pytest.mark.timeout(1500)
def test_without_a_pool_each_pod_has_a_port_of_its_own_and_none_is_left(lab, namespace):
    lab.configure(kubernetes__vif_pool_driver="noop", vif_pool__vif_pool_mapping="nested-vlan:noop")
    nested, web = namespace.pod("nested", "vm1", wait=False), namespace.deployment("web")
    for replicas in (1, 5, 3, 10, 50):
        pods = web.scale(replicas)
        assert_each_has_its_neutron_port(lab, pods)
    assert_they_talk_within_and_across_nodes(pods)
    assert pods[0].fetch(nested.wait_until_ready().ip) == "nested"

    def pod_ports():
        return {port["id"] for port in lab.ports() if not port["name"].startswith("gateway:")}

    eventually(lambda: pod_ports() == held_ports(lab), interval=0.5)
    web.scale(0, wait=False)
    nested.delete()
    run_jobs(lab, namespace, 100)
    eventually(lambda: not pod_ports(), timeout=150, interval=0.5)
