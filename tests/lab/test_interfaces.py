"""Dual stack, and extra interfaces."""

import json

import pytest

from tests.support.pools import BRISK, pooled_ports, wait_for_event
from tests.support.waiting import eventually
from tests.support.workloads import exists

NETWORKS = "k8s.v1.cni.cncf.io/networks"
CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
PLURAL, GROUP = "network-attachment-definitions", "k8s.cni.cncf.io"


@pytest.fixture
def definitions(lab):
    """The path of a namespace's NetworkAttachmentDefinitions, once their CRD is there."""
    if not exists(lab.kube, f"{CRDS}/{PLURAL}.{GROUP}"):
        schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
        spec = {
            "group": GROUP,
            "scope": "Namespaced",
            "names": {"plural": PLURAL, "kind": "NetworkAttachmentDefinition"},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        }
        lab.kube.post(CRDS, {"metadata": {"name": f"{PLURAL}.{GROUP}"}, "spec": spec})
        eventually(lambda: exists(lab.kube, f"/apis/{GROUP}/v1/{PLURAL}"))
    return lambda namespace: f"/apis/{GROUP}/v1/namespaces/{namespace.name}/{PLURAL}"


def make_subnet(lab, cidr):
    project = {"project_id": lab.info["project_id"]}
    network = lab.neutron.post("/networks", {"network": {"name": "storage", **project}})["network"]["id"]
    subnet = {"network_id": network, "cidr": cidr, "ip_version": 4, "enable_dhcp": False, **project}
    return lab.neutron.post("/subnets", {"subnet": subnet})["subnet"]["id"]


@pytest.fixture(autouse=True)
def _dual_stack(lab, definitions):
    lab.configure(
        {
            **BRISK,
            "vif_pool.ports_pool_min": 1,
            "vif_pool.ports_pool_batch": 2,
            "neutron_defaults.pod_subnets": f"{lab.info['subnet_id']},{lab.info['subnet6_id']}",
            "kubernetes.multi_vif_drivers": "npwg_multiple_interfaces",
            "pod_vif_nested.worker_nodes_subnets": lab.info["vm_subnet_id"],
        }
    )


@pytest.mark.every_backend
def test_a_dual_stack_pod_with_two_interfaces_passes_traffic_on_both(lab, namespace, definitions):
    config = {"openstack.org/kuryr-config": json.dumps({"subnetId": make_subnet(lab, "10.40.0.0/24")})}
    definition = {"apiVersion": f"{GROUP}/v1", "kind": "NetworkAttachmentDefinition"}
    lab.kube.post(definitions(namespace), {**definition, "metadata": {"name": "storage", "annotations": config}})
    config = {"openstack.org/kuryr-config": json.dumps({"subnetId": lab.info["vm_subnet_id"]})}
    lab.kube.post(definitions(namespace), {**definition, "metadata": {"name": "nodes", "annotations": config}})
    forbidden = namespace.pod("forbidden", "node1", wait=False, annotations={NETWORKS: "nodes"})
    malformed = namespace.pod("malformed", "node1", wait=False, annotations={NETWORKS: "[{"})
    missing = namespace.pod("missing", "node1", wait=False, annotations={NETWORKS: "nowhere"})
    server = namespace.pod("server", "node2", annotations={NETWORKS: " storage@data0 "})
    # Its very first act is one ping over IPv6.
    at_once = {"name": "ping", "image": lab.info["image"], "command": ["ping", "-c", "1", "-W", "5", server.ips[1]]}
    options = {"initContainers": [at_once], "restartPolicy": "Never"}
    client = namespace.pod("client", "node2", annotations={NETWORKS: '[{"name": "storage"}]'}, **options)

    status = json.loads(server.read()["metadata"]["annotations"]["k8s.v1.cni.cncf.io/network-status"])
    assert [(one["interface"], one["default"]) for one in status] == [("eth0", True), ("data0", False)]
    assert status[0]["ips"] == list(server.ips)
    assert [":" in address for address in server.ips] == [False, True]
    assert [client.fetch(address) for one in status for address in one["ips"]] == ["server"] * 3
    assert "dev eth1" in client.run("ip", "route", "get", status[1]["ips"][0]).stdout
    for address in namespace.service("server", ipFamilyPolicy="RequireDualStack")["spec"]["clusterIPs"]:
        assert eventually(lambda address=address: client.seen_by(address, 80)) in client.ips
    assert "not valid JSON" in wait_for_event(malformed, "InvalidNetworks")
    assert "nowhere" in wait_for_event(missing, "NetworkNotFound")
    assert "nodes' network" in wait_for_event(forbidden, "SubnetNotAllowed")
    assert malformed.vifs == missing.vifs == forbidden.vifs == ()


def test_an_extra_interface_on_the_main_ones_subnet_answers_at_its_own_address(lab, namespace, definitions):
    config = {"openstack.org/kuryr-config": json.dumps({"subnetId": lab.info["subnet_id"]})}
    definition = {"apiVersion": f"{GROUP}/v1", "kind": "NetworkAttachmentDefinition"}
    lab.kube.post(definitions(namespace), {**definition, "metadata": {"name": "twin", "annotations": config}})
    server, client = namespace.pod("server", "node2", annotations={NETWORKS: "twin"}), namespace.pod("client", "node1")

    status = json.loads(server.read()["metadata"]["annotations"]["k8s.v1.cni.cncf.io/network-status"])

    assert [client.fetch(one["ips"][0]) for one in status] == ["server"] * 2


def test_other_nodes_learn_the_mac_of_a_new_port(lab):
    def known_on_node2(address):
        return lab.host("node2").run("ip", "neighbour", "show", str(address.ip)).stdout

    eventually(lambda: lab.inventories()["node2"].spec.gateway.port.addresses[-1].ip.version == 6)
    before = pooled_ports(lab, "node1")
    with lab.stopped("daemon@node1"):
        lab.run("kuryr-pool", "pools", "create", "node1")
        port = lab.inventories()["node1"].spec.ports[min(pooled_ports(lab, "node1") - before)].port
        for address in port.addresses:
            stale = f"replace {address.ip} dev kuryr-gw lladdr fa:16:3e:de:ad:00 nud stale"
            lab.host("node2").run("ip", "neighbour", *stale.split())

    eventually(lambda: [port.mac in known_on_node2(address) for address in port.addresses] == [True, True])
