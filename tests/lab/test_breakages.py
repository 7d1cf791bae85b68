"""A healthy cluster is broken in one way at a time. It heals by itself, or doctor or connectivity names the cause."""

from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

from contrib.lab.kuryr_lab import paths
from kuryr_pool.kube import paths as api
from tests.support.commands import ask, doctors_findings, failed_checks
from tests.support.pools import BRISK, wait_for_event
from tests.support.routing_rules import DELETE_OUR_RULES
from tests.support.waiting import eventually, throughout
from tests.support.workloads import Namespace, Pod, events

pytestmark = pytest.mark.third_lab
OPTIONS = BRISK | {"kubernetes.watch_read_timeout": 5}  # An open watch outlasts its rights.
CNI_FOLDER = "/etc/cni/net.d"


@dataclass
class Cluster:
    lab: object
    namespace: Namespace
    client: Pod
    server: Pod
    service: dict

    def on(self, host, script):
        return self.lab.host(host).run("sh", "-ec", script).stdout

    @property
    def gateway(self):
        return f"/ports/{self.lab.inventories()['node1'].spec.gateway.port.id}"

    def works(self):
        """Through a Service, and through node1's NodePort and gateway."""
        url = f"http://{self.node_address}:{self.service['ports'][0]['nodePort']}/"
        by_node_port = self.lab.control.run("curl", "-sm2", url, check=False).stdout.strip()
        return (self.client.fetch(self.service["clusterIP"], 80, wait=2), by_node_port) == ("server", "server")

    @property
    def node_address(self):
        return self.lab.kube.get("/api/v1/nodes/node1")["status"]["addresses"][0]["address"]

    def wait_until_healthy(self):
        def healthy():
            assert doctors_findings(self.lab) == {}
            return self.works()

        eventually(healthy, interval=0.5)


@pytest.fixture(scope="module")
def cluster(lab):
    lab.configure(OPTIONS)
    namespace = Namespace.create(lab)
    service = namespace.service("server", type="NodePort")["spec"]
    cluster = Cluster(lab, namespace, namespace.pod("client", "node1"), namespace.pod("server", "node2"), service)
    cluster.wait_until_healthy()
    yield cluster
    lab.restore()
    namespace.delete()


def test_neither_has_a_finding_on_a_healthy_cluster(cluster, lab):
    levels = {one["level"] for one in ask(lab, "doctor")["findings"]}
    assert (levels - {"note"}, failed_checks(lab)) == ({"ok"}, {})
    assert (ask(lab, "status")["troubles"], ask(lab, "explain", f"{cluster.namespace.name}/client")["troubles"]) == (
        [],
        [],
    )


# What heals

HEALING = {
    "the gateway port is deleted": lambda c: c.lab.neutron.delete(c.gateway),
    "the gateway port leaves its groups": lambda c: c.lab.neutron.put(c.gateway, {"port": {"security_groups": []}}),
    "the gateway's link is deleted": lambda c: c.on("node1", "ovs-vsctl del-port kuryr-gw"),
    "a pod's tap is deleted": lambda c: c.on("node2", f"ip link delete tap{c.server.vifs[0].port_id[:11]}"),
    "a pod's routes are flushed": lambda c: c.on("node1", f"ip -n {Path(c.client.netns).name} route flush all"),
    "our routing rules are flushed": lambda c: c.on("node1", DELETE_OUR_RULES),
    "our filter is deleted": lambda c: c.on("node2", "nft delete table ip kuryr_pool"),
    "an inventory is deleted": lambda c: c.lab.kube.delete(f"{api.INVENTORIES}/node2"),
    "an address set is deleted": lambda c: c.lab.kube.delete(f"{api.ADDRESS_SETS}/cloud"),
}


@pytest.mark.parametrize("fault", HEALING)
def test_it_heals_by_itself_when(cluster, lab, fault):
    pods = [(pod.vifs, pod.ips) for pod in (cluster.client, cluster.server)]
    address = lab.inventories()["node1"].spec.gateway.port.addresses
    HEALING[fault](cluster)
    if "gateway port" in fault:
        eventually(lambda: not cluster.works())
    eventually(cluster.works, timeout=60)
    cluster.wait_until_healthy()
    assert [(pod.vifs, pod.ips) for pod in (cluster.client, cluster.server)] == pods
    assert lab.inventories()["node1"].spec.gateway.port.addresses == address


def test_the_plugins_files_come_back_after_another_installer_has_cleared_the_folders(cluster):
    cluster.on("node1", f"rm /opt/cni/bin/kuryr-cni {paths.CONFLIST}")
    eventually(lambda: "kuryr" in cluster.on("node1", f"ls {CNI_FOLDER}"))
    pod = cluster.namespace.pod("after", "node1")
    assert pod.fetch(cluster.server.ip) == "server"
    pod.delete()


# What doctor names


@contextmanager
def changed(lab, path, kind, **fields):
    before = lab.neutron.get(path)[kind]
    lab.neutron.put(path, {kind: fields})
    try:
        yield
    finally:
        lab.neutron.put(path, {kind: {name: before[name] for name in fields}})


@contextmanager
def without_rules(lab, direction):
    rules = lab.neutron.get(
        "/security-group-rules", security_group_id=lab.info["security_group_id"], direction=direction
    )
    kept = (
        "security_group_id",
        "direction",
        "ethertype",
        "remote_group_id",
        "remote_ip_prefix",
        "protocol",
        "project_id",
    )
    for rule in rules["security_group_rules"]:
        lab.neutron.delete(f"/security-group-rules/{rule['id']}")
    try:
        yield
    finally:
        for rule in rules["security_group_rules"]:
            lab.neutron.post("/security-group-rules", {"security_group_rule": {key: rule[key] for key in kept}})


@contextmanager
def quota_spent(lab):
    path = f"/quotas/{lab.info['project_id']}"
    lab.neutron.put(path, {"quota": {"port": 1, "force": True}})
    try:
        yield
    finally:
        lab.neutron.put(path, {"quota": {"port": -1}})


@contextmanager
def port_deleted(cluster):
    victim = cluster.namespace.pod("victim", "node2")
    cluster.lab.neutron.delete(f"/ports/{victim.vifs[0].port_id}")
    try:
        yield
    finally:
        victim.delete()


@contextmanager
def on_host(cluster, host, spoil, mend):
    cluster.on(host, spoil)
    try:
        yield
    finally:
        cluster.on(host, mend)


@contextmanager
def disturbed(lab, how, service):
    getattr(lab, how)(service)
    try:
        yield
    finally:
        lab.restore()


@contextmanager
def flows_deleted(cluster):
    with cluster.lab.stopped("ovn-controller@node2"):
        cluster.on("node2", "ovs-ofctl -O OpenFlow15 del-flows br-int")
        yield


@contextmanager
def deleted(lab, collection, name):
    document = lab.kube.get(f"{collection}/{name}")
    lab.kube.delete(f"{collection}/{name}")
    try:
        yield
    finally:
        lab.kube.post(collection, document | {"metadata": {"name": name}})


@contextmanager
def labelled(lab, node, **labels):
    lab.kube.patch(f"/api/v1/nodes/{node}", {"metadata": {"labels": labels}})
    try:
        yield
    finally:
        lab.kube.patch(f"/api/v1/nodes/{node}", {"metadata": {"labels": dict.fromkeys(labels)}})


@contextmanager
def configured(lab, **options):
    lab.configure(OPTIONS, **options)
    try:
        yield
    finally:
        lab.configure(OPTIONS)


OLD_LIST = f"{CNI_FOLDER}/05-old.conflist"
OLD_PLUGIN = '{"cniVersion": "1.0.0", "name": "old", "plugins": [{"type": "loopback"}]}'
TEMPLATE = f"{CNI_FOLDER}/kuryr.conflist.template"
NAMED = {
    "a pod's port is disabled": (
        lambda c: changed(c.lab, f"/ports/{c.server.vifs[0].port_id}", "port", admin_state_up=False),
        ("pods", "PortChanged", "/server", "admin_state_up"),
    ),
    "a pod's port is deleted": (port_deleted, ("pods", "PortLost", "/victim")),
    "the group admits nobody": (
        lambda c: without_rules(c.lab, "ingress"),
        ("admitted clients", "admits the gateway ports", "openstack security group rule create --ingress"),
    ),
    "the group lets nothing out": (lambda c: without_rules(c.lab, "egress"), ("admitted clients", "can call nobody")),
    "the quota is spent": (lambda c: quota_spent(c.lab), ("quota", "openstack quota set")),
    "the network is disabled": (
        lambda c: changed(c.lab, f"/networks/{c.lab.info['network_id']}", "network", admin_state_up=False),
        ("subnets", "is disabled"),
    ),
    "Neutron hangs": (lambda c: disturbed(c.lab, "pause", "neutron"), ("credentials", "has not answered")),
    "a daemon is stopped": (lambda c: disturbed(c.lab, "stop", "daemon@node2"), ("daemons", "node2", "is not running")),
    "a daemon hangs": (lambda c: disturbed(c.lab, "pause", "daemon@node2"), ("daemons", "node2", "does not answer")),
    "the daemons' rights are withdrawn": (
        lambda c: deleted(c.lab, "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings", "kuryr-cni"),
        ("daemons", "DaemonNotReady", "node1", "node2", "403"),
    ),
    "a bridge has no flows": (flows_deleted, ("daemons", "SwitchDown", "node2", "has no flows")),
    "another plugin comes first": (
        lambda c: on_host(c, "node1", f"echo '{OLD_PLUGIN}' >{OLD_LIST}", f"rm {OLD_LIST}"),
        ("daemons", "OtherCniPlugin", "node1", OLD_LIST),
    ),
    "the template is broken": (
        lambda c: on_host(c, "node1", f"echo '{{' >{TEMPLATE}", f"rm {TEMPLATE}"),
        ("daemons", "NodeSetUpFailed", "node1", TEMPLATE),
    ),
    "a node asks for an unknown driver": (
        lambda c: labelled(c.lab, "node2", pod_vif="sriov"),
        ("pools", "UnknownPodVif"),
    ),
    "an admission policy is unbound": (
        lambda c: deleted(c.lab, api.ADMISSION_BINDINGS, "kuryr-pool-pod-annotation"),
        ("admission policy", "kuryr-pool-pod-annotation"),
    ),
    "deletes are halted": (lambda c: configured(c.lab, vif_pool__halt_deletes=True), ("controller", "halt_deletes")),
}


@pytest.mark.parametrize("fault", NAMED)
def test_doctor_names_the_cause_while_it_lasts_when(cluster, lab, fault):
    spoil, (check, *words) = NAMED[fault]

    def named():
        found = doctors_findings(lab)
        assert [word for word in words if word not in found.get(check, "")] == [], found
        return True

    with spoil(cluster):
        eventually(named, interval=1)
        if check == "daemons":
            troubles = ask(lab, "status")["troubles"]
            assert {node for one in troubles for node in one["subjects"]} == {"node1", "node2"}.intersection(words)
        if "OtherCniPlugin" in words:
            eventually(lambda: any(OLD_LIST in one["message"] for one in events(lab, "Node", "node1")))
    cluster.wait_until_healthy()


def test_doctor_says_that_no_controller_leads(cluster, lab):
    with lab.stopped("controller"):
        assert "no leader took the request" in doctors_findings(lab, "--timeout", "2")["controller"]
    cluster.wait_until_healthy()


@pytest.mark.ovn
def test_no_pod_starts_on_a_dead_switch_or_on_one_that_has_come_back_without_its_flows(cluster, lab):
    lab.kill("ovs-vswitchd@node1")
    pod = cluster.namespace.pod("late", "node1", wait=False)
    eventually(lambda: "SwitchDown" in doctors_findings(lab).get("daemons", ""))
    assert "ovs-vswitchd" in lab.host("node1").run("curl", "-s", "http://127.0.0.1:8090/ready").stdout
    assert "SwitchDown" in [one["reason"] for one in ask(lab, "explain", f"{pod.namespace}/late")["troubles"]]

    lab.pause("ovn-controller@node1")
    lab.start("ovs-vswitchd@node1")
    eventually(lambda: "has no flows" in doctors_findings(lab).get("daemons", ""))
    throughout(lambda: not pod.ips, seconds=2)

    lab.resume("ovn-controller@node1")
    assert eventually(lambda: pod.wait_until_ready().fetch(cluster.server.ip)) == "server"
    pod.delete()
    cluster.wait_until_healthy()


def test_a_pod_whose_annotations_leave_no_room_is_told_and_holds_no_port(cluster, lab):
    pod = cluster.namespace.pod("large", "node1", wait=False, annotations={"a": "x" * (256 * 1024 - 50)})
    assert "oo long" in wait_for_event(pod, "AnnotationRefused")
    assert "AnnotationRefused" in doctors_findings(lab)["pools"]
    assert sum(pool["held"] for pool in ask(lab, "pools", "list", "node1")["pools"]) == 1

    lab.kube.patch(pod.path, {"metadata": {"annotations": {"a": "x"}}})
    pod.wait_until_ready().delete()
    cluster.wait_until_healthy()


# What only real packets show

SHOWN = {
    "the tunnels carry only small packets": (
        lambda c: on_host(c, "control", "ip link set node2-eth1 mtu 1000", "ip link set node2-eth1 mtu 1500"),
        ("full-size packets", "MTU"),
    ),
    "the tunnels are cut": (
        lambda c: on_host(c, "control", "ip link set node2-eth1 nomaster", "ip link set node2-eth1 master tunnels"),
        ("pod to pod, across", "see the tunnels"),
    ),
    "kube-proxy is stopped": (
        lambda c: disturbed(c.lab, "stop", "kube-proxy@node1"),
        ("Service", "kube-proxy on node1"),
    ),
    "cluster DNS is stopped": (lambda c: disturbed(c.lab, "stop", "coredns"), ("DNS", "DNS server")),
}


@pytest.mark.parametrize("fault", SHOWN)
def test_connectivity_names_the_cause_when(cluster, lab, fault):
    spoil, (check, words) = SHOWN[fault]
    with spoil(cluster):
        failed = failed_checks(lab)
    assert words in failed.get(check, ""), failed
    assert "pod to pod" not in failed
    cluster.wait_until_healthy()
