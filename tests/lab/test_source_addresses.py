"""Who reaches a pod, by which of its addresses, and whom the pod then sees."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass

import pytest

from contrib.lab.kuryr_lab import addresses
from contrib.lab.kuryr_lab.api import ApiError
from kuryr_pool.daemon.kernel import netns
from tests.support.plain_port import HostPeer, beside_the_vms
from tests.support.pools import BRISK
from tests.support.waiting import eventually
from tests.support.workloads import HTTP_PORT

HOST_PORT = 18081
# What the backend sees: the client itself, the client's node, an address of the backend's node, or nothing.
OWN, NODE, LOCAL, NOTHING = "own", "client's node", "backend's node", "nothing"
GATEWAY = "gateway"  # of the node that passed the call on
NOT_TRIED = None

CLIENTS = ("pod beside it", "pod elsewhere", "itself", "its node", "another node", "outside host", "Neutron port")
# A NodePort and a hostPort are called at the backend's node, but for the rows that say "other".
SEEN = {
    "pod":                  (OWN,  OWN,     OWN,       LOCAL,     GATEWAY,   NOTHING,   OWN),
    "ClusterIP":            (OWN,  OWN,     LOCAL,     LOCAL,     GATEWAY,   NOT_TRIED, NOTHING),
    "headless":             (OWN,  OWN,     OWN,       NOT_TRIED, NOT_TRIED, NOT_TRIED, NOT_TRIED),
    "NodePort":             (OWN,  LOCAL,   LOCAL,     LOCAL,     LOCAL,     LOCAL,     LOCAL),
    "NodePort, Local":      (OWN,  NODE,    LOCAL,     LOCAL,     OWN,       OWN,       OWN),
    "other NodePort":       (GATEWAY, OWN,  GATEWAY,   GATEWAY,   GATEWAY,   GATEWAY,   NOT_TRIED),
    "other NodePort, Local": (NOTHING, OWN, NOTHING,   NOTHING,   GATEWAY,   NOTHING,   NOT_TRIED),
    "LoadBalancer":         (OWN,  OWN,     LOCAL,     LOCAL,     GATEWAY,   LOCAL,     NOT_TRIED),
    "LoadBalancer, Local":  (OWN,  OWN,     LOCAL,     LOCAL,     GATEWAY,   OWN,       NOT_TRIED),
    "hostPort":             (OWN,  NODE,    LOCAL,     LOCAL,     OWN,       OWN,       OWN),
}  # fmt: skip


@dataclass
class Machine:
    name: str
    ip: str
    gateway: str
    addresses: set[str]

    @classmethod
    def read(cls, lab, name):
        links = json.loads(lab.host(name).run("ip", "-json", "address", "show", "scope", "global").stdout)
        own = {one["local"] for link in links for one in link["addr_info"] if one}
        node_ip = lab.kube.get(f"/api/v1/nodes/{name}")["status"]["addresses"][0]["address"]
        return cls(name, node_ip, str(lab.inventories()[name].spec.gateway.port.addresses[0].ip), own)


def publish(lab, namespace, backend, here, other, balancers):
    """Make the Services, and return each target's address and port."""
    targets = {"pod": (backend.ip, HTTP_PORT), "hostPort": (here.ip, HOST_PORT)}
    namespace.service(backend.name, "headless", clusterIP="None")
    targets["headless"] = "headless", HTTP_PORT
    for policy, suffix, address in zip(("Cluster", "Local"), ("", ", Local"), balancers, strict=True):
        made = namespace.service(backend.name, policy.lower(), type="LoadBalancer", externalTrafficPolicy=policy)
        status = {"status": {"loadBalancer": {"ingress": [{"ip": address}]}}}
        lab.kube.patch(f"{namespace.path}/services/{policy.lower()}/status", status)
        node_port = made["spec"]["ports"][0]["nodePort"]
        targets |= {f"NodePort{suffix}": (here.ip, node_port), f"other NodePort{suffix}": (other.ip, node_port)}
        targets |= {f"LoadBalancer{suffix}": (address, 80), "ClusterIP": (made["spec"]["clusterIP"], 80)}
    return targets


def call_all(client, targets, wait):
    """One program makes all of a client's calls at once, since those that fail take their time."""
    calls = (
        f'(echo "{name}=$(timeout {wait} wget -qO- http://{host}:{port}/cgi-bin/client 2>/dev/null)") &'
        for name, (host, port) in targets.items()
    )
    return dict(line.split("=") for line in client.run("sh", "-c", " ".join([*calls, "wait"])).stdout.splitlines())


@pytest.mark.parametrize(
    ("node", "other_node"),
    [
        ("node1", "node2"),
        pytest.param("node1", "vm1", marks=pytest.mark.vm),
        pytest.param("vm1", "node2", marks=[pytest.mark.vm, pytest.mark.long]),
    ],
)
@pytest.mark.every_backend
def test_a_backend_sees_each_client_under_the_address_that_kubernetes_promises(lab, namespace, node, other_node):
    lab.configure(BRISK)
    in_vm = "vm1" in (node, other_node)
    ports = [{"containerPort": HTTP_PORT, "hostPort": HOST_PORT}]
    backend = namespace.pod("backend", node, wait=False, container={"ports": ports})
    pods = [namespace.pod(name, where, wait=False) for name, where in (("beside", node), ("elsewhere", other_node))]
    for pod in (backend, *pods):
        pod.wait_until_ready()
    here, other, balancers = Machine.read(lab, node), Machine.read(lab, other_node), ("192.0.2.10", "192.0.2.11")
    targets = publish(lab, namespace, backend, here, other, balancers)

    with ExitStack() as cleanup:
        for address in (*balancers, backend.ip):  # The last is the way past the groups that nobody is to have.
            lab.control.ip(f"route replace {address} via {addresses.management(node)}")
            cleanup.callback(lab.control.ip, f"route delete {address}")
        plain = cleanup.enter_context(beside_the_vms(lab))
        hosts = [HostPeer(lab.host(one.name), one.ip) for one in (here, other)]
        clients = [*pods, backend, *hosts, HostPeer(lab.control, addresses.CONTROL), plain]

        def check(column):
            name, client = CLIENTS[column], clients[column]
            expected = {target: row[column] for target, row in SEEN.items() if row[column]}
            if client is plain and node != "vm1":  # The cloud has no route to the bare-metal nodes.
                expected = {target: expected[target] for target in ("pod", "ClusterIP")}
            own = other.addresses if name == "another node" else {client.ip}
            meanings = {OWN: own - {other.gateway}, NODE: other.addresses - {other.gateway}, LOCAL: here.addresses}
            meanings |= {GATEWAY: {other.gateway}, NOTHING: {""}}

            def all_as_expected():
                seen = call_all(client, {target: targets[target] for target in expected}, wait=7 if in_vm else 3)
                wrong = {target: got for target, got in seen.items() if got not in meanings[expected[target]]}
                assert (wrong, seen.keys()) == ({}, expected.keys()), f"{name}: {expected}, {meanings}"
                return True

            eventually(all_as_expected, timeout=90)

        # All at once would leave a VM no time to answer, and silence is one of the expected results.
        with ThreadPoolExecutor(1 if in_vm else len(CLIENTS)) as threads:
            list(threads.map(check, range(len(CLIENTS))))

        with netns.entered(f"/proc/{plain.host.pid}/root/run/netns/{plain.netns}"):
            listener = cleanup.enter_context(socket.create_server(("", HTTP_PORT)))
        listener.settimeout(10)
        for pod in pods:
            pod.run("timeout", "2", "nc", plain.ip, str(HTTP_PORT), "-e", "true")
            connection, (source, _) = listener.accept()
            connection.close()
            assert source == pod.ip


def test_a_service_range_that_is_added_and_an_address_on_the_node_work_for_a_running_pod(lab, namespace):
    lab.configure(BRISK)
    client, node = namespace.pod("client", "node1"), lab.host("node1")
    namespace.pod("server", "node2")
    ranges = "/apis/networking.k8s.io/v1/servicecidrs"

    with ExitStack() as cleanup:
        lab.kube.post(ranges, {"metadata": {"name": namespace.name}, "spec": {"cidrs": ["10.97.0.0/24"]}})
        cleanup.callback(lab.kube.delete, f"{ranges}/{namespace.name}")
        node.ip("address add 169.254.20.10/32 dev lo")
        cleanup.callback(node.ip, "address delete 169.254.20.10/32 dev lo")

        def accepted():
            try:
                return namespace.service("server", clusterIP="10.97.0.7")
            except ApiError:
                return None

        eventually(accepted)
        assert eventually(lambda: client.seen_by("10.97.0.7", 80)) == client.ip
        assert client.can_ping("169.254.20.10")
        assert not client.can_ping(addresses.CONTROL, wait=1)


def dns_over_ipv6(lab, namespace):
    """Return the address of a second Service for the cluster's DNS, whose own is of the first family."""
    ports = [{"name": "udp", "protocol": "UDP", "port": 53}]
    endpoints = {
        "metadata": {"name": "dns", "labels": {"kubernetes.io/service-name": "dns"}},
        "addressType": "IPv6",
        "endpoints": [{"addresses": [addresses.CONTROL6], "conditions": {"ready": True}}],
        "ports": ports,
    }
    service = namespace.service("dns", selector=None, ports=ports, ipFamilies=["IPv6"])
    lab.kube.post(f"/apis/discovery.k8s.io/v1/namespaces/{namespace.name}/endpointslices", endpoints)
    return service["spec"]["clusterIP"]


@pytest.mark.any_node
def test_pods_and_services_of_ipv6_alone(lab, namespace):
    small = {"vif_pool.ports_pool_min": 0, "vif_pool.ports_pool_batch": 2}
    lab.configure({**BRISK, **small, "neutron_defaults.pod_subnet": lab.info["subnet6_id"]})
    probed = {"readinessProbe": {"httpGet": {"port": HTTP_PORT}, "periodSeconds": 1}}
    dns = {"dnsPolicy": "None", "dnsConfig": {"nameservers": [dns_over_ipv6(lab, namespace)]}}
    pods = [namespace.pod(node, node, wait=False, container=probed, **dns) for node in ("node1", lab.vm_or_node)]
    services = [namespace.service(pod.name, ipFamilies=["IPv6"])["spec"]["clusterIP"] for pod in pods]
    ips = [pod.wait_until_ready().ips for pod in pods]

    assert [[":" in address for address in own] for own in ips] == [[True], [True]]
    for client, (own,), service in zip(pods, ips, reversed(services), strict=True):
        assert eventually(lambda client=client, service=service: client.seen_by(service, 80)) == own
    assert eventually(lambda: pods[0].fetch(f"{pods[1].name}.{namespace.name}.svc.cluster.local", 80)) == pods[1].name
