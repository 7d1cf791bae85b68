"""The steps of docs/changing.md, under steady calls to a Service."""

import ipaddress
from functools import partial

import pytest

from contrib.lab.kuryr_lab import cloud, paths
from kuryr_pool.neutron.ports import GATEWAY_OWNER
from tests.support.commands import doctors_findings
from tests.support.install_guide import follow_page
from tests.support.pools import BRISK, make_group
from tests.support.steady_calls import SteadyCalls
from tests.support.waiting import eventually
from tests.support.workloads import Namespace, exists

pytestmark = pytest.mark.third_lab


class Traffic:
    def __init__(self, lab, namespace):
        self.lab, self.namespace = lab, namespace
        self.service = namespace.service("server", type="NodePort")["spec"]
        self.server = namespace.pod("server", "node2")
        self.calls = SteadyCalls.start(namespace, "caller", "node1", f"http://{self.service['clusterIP']}/")
        self._vifs = self.server.vifs

    def check(self, name=None):
        """No call has failed, the NodePort works through node1's gateway, and so does a new pod, which is returned."""
        node = self.lab.kube.get("/api/v1/nodes/node1")["status"]["addresses"][0]["address"]
        url = f"http://{node}:{self.service['ports'][0]['nodePort']}/"
        eventually(lambda: self.lab.control.run("curl", "-sm2", url, check=False).stdout == "server\n", timeout=60)
        pod = self.namespace.pod(name, "node1") if name else None
        assert pod is None or eventually(lambda: pod.fetch(self.service["clusterIP"], 80, wait=2)) == "server"
        assert (self.calls.failures(), self.server.vifs) == ([], self._vifs)
        eventually(lambda: doctors_findings(self.lab) == {}, interval=1)
        return pod


@pytest.fixture(scope="module")
def traffic(lab):
    lab.configure(BRISK)
    namespace = Namespace.create(lab)
    yield Traffic(lab, namespace)
    lab.restore()
    namespace.delete()
    lab.configure(BRISK)


@pytest.fixture
def follow(lab):
    return partial(follow_page, lab, "changing")


def gateways(lab):
    return lab.ports(device_owner=GATEWAY_OWNER)


def test_new_groups(lab, traffic, follow):
    groups = {"OLD_GROUP": lab.info["security_group_id"], "NEW_GROUP": make_group(lab, "next")}
    for rule in ("NEW_GROUP NEW_GROUP", "OLD_GROUP NEW_GROUP", "NEW_GROUP OLD_GROUP"):
        follow(rule, **groups)

    lab.configure(BRISK, neutron_defaults__pod_security_groups=groups["NEW_GROUP"])

    eventually(lambda: all(set(port["security_groups"]) == set(groups.values()) for port in gateways(lab)))
    newcomer = traffic.check("in-new-group")
    assert newcomer.port["security_groups"] == [groups["NEW_GROUP"]]
    newcomer.delete()
    lab.configure(BRISK)
    eventually(lambda: all(port["security_groups"] == [groups["OLD_GROUP"]] for port in gateways(lab)), interval=0.5)
    traffic.check()


def test_a_new_pod_subnet_is_refused_until_it_is_on_the_router_and_can_be_left_again(lab, traffic, follow, tmp_path):
    """Its network has port security off and a DHCP server, as some clouds make them."""
    project = {"project_id": lab.info["project_id"]}
    network = cloud.create(lab.neutron, "network", name="next", port_security_enabled=False, **project)
    subnet = cloud.create(lab.neutron, "subnet", network_id=network, cidr="10.77.0.0/24", ip_version=4, **project)
    changed = paths.KURYR_CONF.read_text().replace(lab.info["subnet_id"], subnet)
    (tmp_path / "kuryr.conf").write_text(changed)
    before = {port["id"] for port in gateways(lab)}

    for refusal in (
        lab.run("kuryr-k8s-controller", "--config-file", tmp_path / "kuryr.conf", check=False, timeout=60).stderr,
        follow("--preflight", tmp_path, check=False).stdout,
    ):
        for words in ("pod_subnet has changed", f"{traffic.namespace.name}/server", "openstack router add subnet"):
            assert words in refusal
    assert {port["id"] for port in gateways(lab)} == before

    follow("ROUTER NEW_SUBNET", ROUTER=lab.info["router_id"], NEW_SUBNET=subnet)
    lab.configure(BRISK, neutron_defaults__pod_subnet=subnet)
    eventually(lambda: [port["network_id"] for port in gateways(lab)] == [network] * len(before), interval=0.5)
    newcomer = traffic.check("on-new-subnet")
    assert ipaddress.ip_address(newcomer.ip) in ipaddress.ip_network("10.77.0.0/24")
    assert newcomer.port["port_security_enabled"]

    lab.configure(BRISK)
    eventually(lambda: [port["network_id"] for port in gateways(lab)] == [lab.info["network_id"]] * len(before))
    traffic.check()
    eventually(
        lambda: lab.host("node2").run("curl", "-sm2", f"{newcomer.ip}:8080", check=False).stdout == "on-new-subnet\n"
    )
    newcomer.delete()
    eventually(lambda: not lab.ports(network_id=network), interval=0.5)
    lab.neutron.put(f"/routers/{lab.info['router_id']}/remove_router_interface", {"subnet_id": subnet})
    lab.neutron.delete(f"/networks/{network}")


def test_running_pods_follow_the_networks_mtu_down_and_up(lab, traffic, follow):
    network = lab.info["network_id"]
    pods, before = (traffic.server, traffic.calls.pod), lab.neutron.get(f"/networks/{network}")["network"]["mtu"]
    for mtu in (1300, before):
        follow("--mtu", MTU=str(mtu), NETWORK=network)
        lab.run("kuryr-pool", "audit", "--fix")
        eventually(lambda mtu=mtu: {int(pod.run("cat", "/sys/class/net/eth0/mtu").stdout) for pod in pods} == {mtu})
        eventually(
            lambda mtu=mtu: f"mtu {mtu}" in lab.host("node1").run("ip", "link", "show", "kuryr-gw", check=False).stdout
        )
        traffic.calls.pod.run("ping", "-c1", "-W5", f"-s{mtu - 28}", traffic.server.ip)
        traffic.check()


def test_a_node_that_is_deleted_by_mistake_keeps_its_pods_and_its_gateway(lab, traffic):
    before = {port["id"] for port in gateways(lab)}
    labels = lab.kube.get("/api/v1/nodes/node2")["metadata"]["labels"]

    lab.kube.delete("/api/v1/nodes/node2")
    lab.stop("kubelet@node2")
    lab.start("kubelet@node2")
    eventually(lambda: exists(lab.kube, "/api/v1/nodes/node2"))
    lab.kube.patch("/api/v1/nodes/node2", {"metadata": {"labels": labels}})
    lab.stop("daemon@node2")
    lab.start("daemon@node2")  # with a token for the new Node

    traffic.check()
    assert {port["id"] for port in gateways(lab)} == before


def test_a_node_is_removed_and_one_of_its_name_is_added(lab, traffic, follow):
    replacement = traffic.namespace.pod("replacement", "node1", labels={"app": "server"})
    eventually(lambda: traffic.calls.pod.fetch(traffic.service["clusterIP"], 80) == "replacement")
    lab.kube.patch(traffic.server.path, {"metadata": {"labels": {"app": None}}})
    eventually(
        lambda: (
            f"to {traffic.server.ip}:" not in lab.host("node1").run("nft", "list", "table", "ip", "kube-proxy").stdout
        )
    )

    follow("kubectl drain", NODE="node2")
    for service in ("kubelet@node2", "daemon@node2"):
        lab.stop(service)
    follow("kubectl delete node", NODE="node2")
    eventually(lambda: not lab.ports(**{"binding:host_id": "node2"}) and "node2" not in lab.inventories(), interval=0.5)

    lab.start("kubelet@node2")
    eventually(lambda: exists(lab.kube, "/api/v1/nodes/node2"))
    lab.start("daemon@node2")
    follow("kubectl wait", NODE="node2")
    newcomer = traffic.namespace.pod("newcomer", "node2")
    assert eventually(lambda: newcomer.fetch(replacement.ip)) == "replacement"
    assert traffic.calls.failures() == []
    lab.check_invariants()
