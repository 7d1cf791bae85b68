"""Subnets that grow, by the steps of docs/changing.md."""

import ipaddress
from functools import partial

import pytest

from contrib.lab.kuryr_lab import cloud
from kuryr_pool.kube import paths as api
from kuryr_pool.model import API_VERSION
from tests.support.alerts import check_that_it_fires
from tests.support.commands import ask, doctors_findings
from tests.support.install_guide import follow_page
from tests.support.pools import BRISK, wait_for_event
from tests.support.steady_calls import SteadyCalls
from tests.support.waiting import eventually
from tests.support.workloads import HTTP_PORT

FIRST, FURTHER = "10.11.0.0/28", "10.11.1.0/26"
AS_MEMBER = {"neutron.username": "member", "neutron.project_name": "pods"}
SMALL = {**BRISK, "vif_pool.ports_pool_min": 1, "vif_pool.ports_pool_batch": 1}
PROBED = {"readinessProbe": {"httpGet": {"port": HTTP_PORT}, "periodSeconds": 1, "timeoutSeconds": 5}}


class Network:
    """It begins with a /28 on the pods' router."""

    def __init__(self, lab):
        self.lab, self.project, self.follow = lab, lab.info["project_id"], partial(follow_page, lab, "changing")
        self.id = cloud.create(lab.neutron, "network", name="growing", project_id=self.project)
        self.first = self.add(FIRST)

    def add(self, cidr):
        place = {"network_id": self.id, "cidr": cidr, "ip_version": 4, "enable_dhcp": False}
        subnet = cloud.create(self.lab.neutron, "subnet", project_id=self.project, **place)
        self.lab.neutron.put(f"/routers/{self.lab.info['router_id']}/add_router_interface", {"subnet_id": subnet})
        return subnet

    def add_by_the_page(self):
        names = {"FURTHER_SUBNET": "further", "ROUTER": self.lab.info["router_id"]}
        self.follow("subnet create", PROJECT=self.project, NETWORK=self.id, RANGE=FURTHER, **names)
        self.follow("ROUTER FURTHER_SUBNET", **names)
        return self.lab.neutron.get("/subnets", network_id=self.id, name="further")["subnets"][0]["id"]

    def leave_room_for(self, count):
        """Someone else's port takes the rest of the /28."""
        place = {"network_id": self.id, "fixed_ips": [{"subnet_id": self.first}] * (13 - count)}
        return cloud.create(self.lab.neutron, "port", name="other", project_id=self.project, **place)

    def delete(self):
        lab = self.lab
        eventually(lambda: not lab.ports(network_id=self.id), timeout=180, interval=0.5)
        for port in lab.neutron.get("/ports", network_id=self.id)["ports"]:
            if port["device_id"] == lab.info["router_id"]:
                lab.neutron.put(f"/routers/{port['device_id']}/remove_router_interface", {"port_id": port["id"]})
            elif port["name"] == "other":
                lab.neutron.delete(f"/ports/{port['id']}")
        lab.neutron.delete(f"/networks/{self.id}")


def is_in(pod, cidr):
    return ipaddress.ip_address(pod.ip) in ipaddress.ip_network(cidr)


def call_each_other(one, other):
    for client, server in ((one, other), (other, one)):
        eventually(lambda client=client, server=server: client.seen_by(server.ip) == client.ip, timeout=120)


def node_port_answers(lab, node, service, text):
    address = lab.kube.get(f"/api/v1/nodes/{node}")["status"]["addresses"][0]["address"]
    url = f"http://{address}:{service['ports'][0]['nodePort']}/"
    eventually(lambda: lab.control.run("curl", "-sm3", url, check=False).stdout == f"{text}\n", timeout=120)


def put_profile(lab, name, **spec):
    spec = {"namespaceSelector": {"matchLabels": {"team": name}}, **spec}
    body = {"apiVersion": API_VERSION, "kind": "NetworkProfile", "metadata": {"name": name}, "spec": spec}
    lab.kube.post(api.NETWORK_PROFILES, body)
    return api.named(api.NETWORK_PROFILES, name)


@pytest.mark.third_lab
def test_a_full_subnet_is_extended_by_a_second_and_the_waiting_pods_start(lab, make_namespace):
    lab.configure(BRISK)
    network = Network(lab)
    network.leave_room_for(1)
    profile = put_profile(lab, "growing", subnets=[network.first], pool={"min": 0, "batch": 1})
    namespace = make_namespace(labels={"team": "growing"})
    try:
        first = namespace.pod("first", "node1", container=PROBED)
        waiting = [namespace.pod(f"on-{node}", node, wait=False, container=PROBED) for node in ("node1", "node2")]
        for pod in waiting:
            assert network.first in wait_for_event(pod, "SubnetExhausted")

        further = network.add(FURTHER)
        network.follow("patch networkprofile", PROFILE="growing", FIRST_SUBNET=network.first, FURTHER_SUBNET=further)

        for pod in waiting:
            assert is_in(pod.wait_until_ready(), FURTHER)
            call_each_other(first, pod)
        service = namespace.service(waiting[1].name, type="NodePort")["spec"]
        assert eventually(lambda: first.fetch(service["clusterIP"], 80, wait=2)) == waiting[1].name
        node_port_answers(lab, "node1", service, waiting[1].name)
    finally:
        namespace.delete()
        lab.run("kuryr-pool", "pools", "free", "--subnet", network.first, "--yes")
        lab.kube.delete(profile)
        network.delete()


@pytest.mark.long
@pytest.mark.parametrize("member", [False, pytest.param(True, marks=pytest.mark.vm)])
def test_the_default_subnet_is_extended_and_then_drained_under_steady_calls(lab, make_namespace, tmp_path, member):
    network, node = Network(lab), "vm1" if member else "node2"
    other = network.leave_room_for(len(lab.workers) + 2)
    on_first = {**SMALL, "vif_pool.ports_pool_min": 0, "neutron_defaults.pod_subnets": network.first}
    lab.configure(on_first)
    namespace = make_namespace()

    def gateways():
        ports = [one.spec.gateway.port for one in lab.inventories().values() if one.spec.gateway]
        return len(ports) == len(lab.workers) and {one for port in ports for one in port.subnets}

    def configure(*subnets):
        lab.configure({**on_first, **(AS_MEMBER if member else {}), "neutron_defaults.pod_subnets": ",".join(subnets)})

    try:
        eventually(lambda: gateways() == {network.first}, timeout=180, interval=0.5)
        service = namespace.service("server", type="NodePort")["spec"]
        server = namespace.pod("server", node, container=PROBED)
        calls = SteadyCalls.start(namespace, "caller", "node1", f"http://{service['clusterIP']}/")
        configure(network.first)
        newcomer = namespace.pod("newcomer", node, wait=False, container=PROBED)
        wait_for_event(newcomer, "SubnetExhausted")
        eventually(lambda: "0 of 13 addresses free" in lab.run("kuryr-pool", "status").stdout, interval=1)
        check_that_it_fires(lab, tmp_path, "KuryrSubnetNearlyFull", f'{{subnets="{network.first}"}}', 0)
        before = {port["id"] for port in lab.ports(network_id=network.id)}

        further = network.add_by_the_page()
        configure(network.first, further)

        assert is_in(newcomer.wait_until_ready(), FURTHER)
        call_each_other(server, newcomer)
        assert eventually(lambda: newcomer.fetch(service["clusterIP"], 80)) == "server"
        node_port_answers(lab, "node1", namespace.service("newcomer", type="NodePort")["spec"], "newcomer")
        assert (gateways(), before - {port["id"] for port in lab.ports()}) == ({network.first}, set())
        eventually(lambda: "subnets" not in doctors_findings(lab), interval=1)
        assert ask(lab, "status")["nearly_full"] == []

        configure(further)

        eventually(lambda: gateways() == {further}, timeout=180, interval=0.5)
        eventually(lambda: "Ports left on it: held 2\n" in network.follow("kuryr-pool status").stdout, interval=1)
        assert server.ip in network.follow("ports list", RANGE=FIRST).stdout
        call_each_other(server, newcomer)
        node_port_answers(lab, "node1", service, "server")
        node_port_answers(lab, node, service, "server")
        assert (calls.failures(), before - {port["id"] for port in lab.ports()}) == ([], set())
        for pod in (calls.pod, server):
            pod.delete()
        lab.neutron.delete(f"/ports/{other}")
        lab.configure({**on_first, "neutron_defaults.pod_subnets": further})  # A member cannot tend node1's port.
        eventually(lambda: ask(lab, "status")["left_behind"] == [], timeout=120, interval=1)
        for step in ("router remove subnet", "subnet delete"):
            network.follow(step, ROUTER=lab.info["router_id"], DRAINED_SUBNET=network.first)
        call_each_other(newcomer, namespace.pod("last", "node1"))
        eventually(lambda: doctors_findings(lab) == {}, interval=1)
    finally:
        namespace.delete()
        lab.configure(BRISK)
        network.delete()


@pytest.mark.long
@pytest.mark.parametrize("member", [False, pytest.param(True, marks=pytest.mark.vm)])
def test_a_namespaces_full_network_gets_a_further_subnet_and_goes_whole(lab, make_namespace, member):
    lab.configure({**BRISK, **(AS_MEMBER if member else {})})
    node, sizes = "vm1" if member else "node1", {"min": 0, "batch": 1}
    profile = put_profile(lab, "own", subnetPool=lab.info["subnet_pool_id"], prefixLength=28, pool=sizes)
    namespace = make_namespace(labels={"team": "own"})
    first = namespace.pod("first", node)
    network, (address,) = first.port["network_id"], first.port["fixed_ips"]
    rest = {"network_id": network, "fixed_ips": [{"subnet_id": address["subnet_id"]}] * 12}
    other = cloud.create(lab.neutron, "port", project_id=lab.info["project_id"], **rest)

    second = namespace.pod("second", node, container=PROBED)

    assert second.port["fixed_ips"][0]["subnet_id"] != address["subnet_id"]
    assert len(lab.neutron.get(f"/networks/{network}")["network"]["subnets"]) == 2
    call_each_other(first, second)
    node_port_answers(lab, "node2", namespace.service("second", type="NodePort")["spec"], "second")
    rule = {"from": [{"podSelector": {"matchLabels": {"friend": "yes"}}}]}
    policy = {"metadata": {"name": "friends"}, "spec": {"podSelector": {}, "ingress": [rule]}}
    lab.kube.post(f"/apis/networking.k8s.io/v1/namespaces/{namespace.name}/networkpolicies", policy)
    eventually(lambda: first.fetch(second.ip) is None)
    lab.kube.patch(first.path, {"metadata": {"labels": {"friend": "yes"}}})
    assert (eventually(lambda: first.fetch(second.ip)), second.fetch(first.ip)) == ("second", None)
    lab.neutron.delete(f"/ports/{other}")
    namespace.delete()
    eventually(lambda: not lab.neutron.get("/networks", id=network)["networks"], timeout=180, interval=0.5)
    lab.kube.delete(profile)
