"""Pods in a VM, on subports of its trunk, and ports that were made beforehand."""

import json
import threading

import pytest

from tests.support.fault_proxy import FaultProxy
from tests.support.fault_rules import refuse
from tests.support.pools import BRISK, held_ports, pooled_ports, wait_until_settled
from tests.support.waiting import eventually
from tests.support.workloads import events, pod_spec

AS_MEMBER = {"neutron.username": "member", "neutron.project_name": "pods"}
SMALL = {"vif_pool.ports_pool_min": 1, "vif_pool.ports_pool_batch": 2, "vif_pool.ports_pool_max": 2}


def subports(lab):
    trunk = lab.neutron.get(f"/trunks/{lab.info['vm1_trunk_id']}")["trunk"]
    return {subport["port_id"]: subport["segmentation_id"] for subport in trunk["sub_ports"]}


def assert_trunk_matches_inventory(lab):
    def matches():
        spec = lab.inventories()["vm1"].spec
        ports = [spec.gateway.port, *(entry.port for entry in spec.ports.values())]
        assert subports(lab) == {port.id: port.plug.vlan for port in ports}
        return True

    eventually(matches, interval=0.5)
    lab.check_invariants()


@pytest.mark.vm
@pytest.mark.every_backend
def test_a_member_can_fill_recycle_and_trim_a_nested_pool(lab, namespace):
    lab.configure(BRISK)
    peer = namespace.pod("peer", "node1")
    lab.configure({**BRISK, **SMALL, **AS_MEMBER})
    eventually(lambda: len(pooled_ports(lab, "vm1")) <= 2)
    old = pooled_ports(lab, "vm1")

    # One ping and no second try: the first packet on a brand-new subport must get through.
    # The pods run on after it, or the last could take the first one's port.
    ping = pod_spec(container={"name": "ping", "command": ["ping", "-c", "1", "-W", "20", peer.ip]})["containers"]
    pods = [namespace.pod(f"p{n}", "vm1", wait=False, initContainers=ping, restartPolicy="Never") for n in range(3)]
    eventually(lambda: all(pod.read()["status"]["phase"] != "Pending" for pod in pods), timeout=300, interval=0.5)
    assert [pod.read()["status"]["phase"] for pod in pods] == ["Running"] * 3
    assert {pod.vifs[0].port_id for pod in pods} - old

    for pod in pods:
        pod.delete()
    wait_until_settled(lab)
    assert len(pooled_ports(lab, "vm1")) == 2
    assert_trunk_matches_inventory(lab)


@pytest.mark.vm
@pytest.mark.long
def test_a_kill_between_create_and_attach_leaves_no_orphan(lab, namespace):
    def unattached():
        return [port for port in lab.ports(device_owner="compute:kuryr") if not port["binding:host_id"]]

    def kill_the_controller(work):
        lab.kill("controller")
        killed.set()
        return refuse(503)(work)

    killed = threading.Event()
    with lab.control.network(), FaultProxy(lab.info["neutron_url"]) as proxy:
        lab.configure({**BRISK, **SMALL, "neutron.endpoint_override": proxy.url})
        wait_until_settled(lab)
        lab.run("kuryr-pool", "pools", "free", "vm1")
        proxy.faults.on("PUT .*/add_subports", kill_the_controller)
        pods = [namespace.pod(f"p{n}", "vm1", wait=False) for n in range(3)]
        eventually(killed.is_set)
    assert unattached()
    lab.configure({**BRISK, **SMALL})

    for pod in pods:
        pod.wait_until_ready()
    eventually(lambda: not unattached(), interval=0.5)
    assert len(held_ports(lab)) == 3
    assert_trunk_matches_inventory(lab)


def test_an_unknown_pod_vif_is_an_event_on_that_node_alone(lab, namespace):
    lab.configure({**BRISK, **SMALL})
    lab.kube.patch("/api/v1/nodes/node2", {"metadata": {"annotations": {"pod_vif": "carrier-pigeon"}}})
    try:
        stuck = namespace.pod("stuck", "node2", wait=False)
        eventually(lambda: [one for one in events(lab, "Node", "node2") if "carrier-pigeon" in one.get("message", "")])
        namespace.pod("fine", "node1")
    finally:
        lab.kube.patch("/api/v1/nodes/node2", {"metadata": {"annotations": {"pod_vif": None}}})
    stuck.wait_until_ready()


@pytest.mark.vm
def test_ports_made_beforehand_are_used_and_look_alikes_are_untouched(lab, namespace):
    lab.configure(kubernetes__vif_pool_driver="noop", vif_pool__vif_pool_mapping="nested-vlan:noop")
    eventually(lambda: not pooled_ports(lab, "node1") | pooled_ports(lab, "vm1"))
    info = lab.info
    lab.stop("controller")

    def make(name, subnet="subnet_id", network="network_id", **fields):
        port = {"name": name, "project_id": info["project_id"], "network_id": info[network]}
        port |= {"fixed_ips": [{"subnet_id": info[subnet]}], "device_owner": "compute:kuryr", **fields}
        return lab.neutron.post("/ports", {"port": port})["port"]["id"]

    arguments = ["--project", info["project_id"], "--network", info["network_id"], "--device-owner", "compute:kuryr"]
    made = lab.run("openstack", "port", "create", *arguments, "--host", "node1", "-f", "json", "by-hand")
    bare, nested = json.loads(made.stdout)["id"], make("subport", security_groups=[info["security_group_id"]])
    subport = {"port_id": nested, "segmentation_type": "vlan", "segmentation_id": 4094}
    lab.neutron.put(f"/trunks/{info['vm1_trunk_id']}/add_subports", {"sub_ports": [subport]})
    on_node1 = {"binding:host_id": "node1"}
    look_alikes = [
        make("other-subnet", "vm_subnet_id", "vm_network_id", **on_node1),
        make("other-host", **{"binding:host_id": "elsewhere"}),
        make("other-cluster", description="kuryr-pool:v1:another", **on_node1),
        make("kubelet-node1", **on_node1),
        make("other-trunk"),
    ]
    parent = make("parent", "vm_subnet_id", "vm_network_id", device_owner="")
    on_trunk = [{**subport, "port_id": look_alikes[-1]}]
    trunk = lab.neutron.post("/trunks", {"trunk": {"port_id": parent, "sub_ports": on_trunk}})["trunk"]["id"]
    try:
        before = lab.neutron.get("/ports", id=look_alikes)["ports"]
        lab.configure({**BRISK, "vif_pool.ports_pool_min": 0})
        eventually(lambda: (pooled_ports(lab, "node1"), pooled_ports(lab, "vm1")) == ({bare}, {nested}))
        wait_until_settled(lab)

        first, second = namespace.pod("bare", "node1"), namespace.pod("nested", "vm1")

        assert (first.vifs[0].port_id, second.vifs[0].port_id) == (bare, nested)
        assert eventually(lambda: first.fetch(second.ip)) == "nested"
        assert lab.neutron.get("/ports", id=look_alikes)["ports"] == before
        assert all(f"Not adopting port {port}" in lab.log("controller") for port in look_alikes)
    finally:
        lab.neutron.delete(f"/trunks/{trunk}")
        for port in (parent, *look_alikes):
            lab.neutron.delete(f"/ports/{port}")
