"""Floating IPs, called from control."""

import re

import pytest

from contrib.lab.kuryr_lab import addresses, cloud
from contrib.lab.kuryr_lab.paths import CHECKOUT
from kuryr_pool.kube import paths as api
from kuryr_pool.model import API_VERSION
from kuryr_pool.model.choices import FIXED_ADDRESS, FLOATING_IP, FLOATING_IP_ADDRESS, PORT_CLAIM
from tests.support.commands import ask
from tests.support.install_guide import commands
from tests.support.pools import BRISK, wait_for_event
from tests.support.waiting import eventually
from tests.support.workloads import HTTP_PORT, Namespace

PAGE = CHECKOUT / "docs/floating-ips.md"


@pytest.fixture
def own(lab, namespace):
    """A user's floating IP. The test's namespace may use it, and allocate others."""
    request = {"floatingip": {"floating_network_id": lab.info["external_network_id"], "description": "mine"}}
    own = cloud.neutron_api("member").post("/floatingips", request)["floatingip"]
    spec = {
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace.name}},
        "allowed": {"externalNetworks": ["public"], "floatingIPs": [own["floating_ip_address"]]},
    }
    profile = {"apiVersion": API_VERSION, "kind": "NetworkProfile", "metadata": {"name": namespace.name}, "spec": spec}
    lab.kube.post(api.NETWORK_PROFILES, profile)
    yield own
    lab.restore()
    namespace.delete()
    lab.kube.delete(api.named(api.NETWORK_PROFILES, namespace.name))
    lab.neutron.delete(f"/floatingips/{own['id']}")
    eventually(lambda: not allocated(lab))


def allocated(lab):
    listed = lab.neutron.get("/floatingips")["floatingips"]
    return [one["floating_ip_address"] for one in listed if lab.mark in one["description"]]


def address_of(pod):
    return pod.read()["metadata"]["annotations"].get(FLOATING_IP_ADDRESS)


def fetch(lab, address, path=""):
    url = f"http://{address}:{HTTP_PORT}/{path}"
    return lab.control.run("curl", "-s", "--max-time", "2", url, check=False).stdout.strip()


def wish(pod, value):
    pod.lab.kube.patch(pod.path, {"metadata": {"annotations": {FLOATING_IP: value}}})


def is_untouched(lab, own):
    now = lab.neutron.get(f"/floatingips/{own['id']}")["floatingip"]
    return (now["port_id"], now["tags"], now["description"]) == (None, [], "mine")


def allocate_then_borrow(lab, namespace, own, node):
    pod = namespace.pod("web", node, annotations={FLOATING_IP: "public"})
    address = eventually(lambda: address_of(pod))
    assert allocated(lab) == [address]
    eventually(lambda: fetch(lab, address, "cgi-bin/client") == addresses.CONTROL_EXTERNAL)

    wish(pod, address := own["floating_ip_address"])
    eventually(lambda: address_of(pod) == address and fetch(lab, address) == "web")
    assert allocated(lab) == []
    return pod


@pytest.mark.third_lab
def test_control_reaches_a_pod_by_an_allocated_floating_ip_and_then_by_its_users_own(lab, namespace, own):
    lab.configure(BRISK)
    pod = allocate_then_borrow(lab, namespace, own, "node2")
    pod.delete()
    eventually(lambda: is_untouched(lab, own))


def keep_across_nodes(lab, namespace, *nodes):
    first = namespace.pod("db", nodes[0], annotations={FLOATING_IP: "public"})
    address = eventually(lambda: address_of(first))
    lab.kube.patch(first.path, {"metadata": {"annotations": {FIXED_ADDRESS: "true"}}})
    eventually(lambda: address in lab.run("kubectl", "-n", namespace.name, "get", "portclaims").stdout)
    for node in nodes[1:]:
        first.delete()
        pod = namespace.pod("db", node, annotations={FIXED_ADDRESS: "true"})
        eventually(lambda pod=pod: address_of(pod) == address and fetch(lab, address) == "db")
    assert allocated(lab) == [address]


@pytest.mark.long
def test_a_claim_takes_over_its_pods_floating_ip_and_keeps_it_on_another_node(lab, namespace, own):
    lab.configure(BRISK)
    keep_across_nodes(lab, namespace, "node1", "node1", "node2", "node1")


@pytest.mark.long
@pytest.mark.ovs
@pytest.mark.dvr
def test_the_snat_node_gives_up_a_claims_floating_ip_when_its_first_pod_comes(lab, namespace, own):
    def is_on_the_snat_node():
        listed = lab.host("node1").run("ip", "-n", f"snat-{lab.info['router_id']}", "address").stdout
        return f" {address}/" in listed

    lab.configure(BRISK)
    address, chosen = own["floating_ip_address"], "10.10.15.240"
    lab.kube.patch(api.named(api.NETWORK_PROFILES, namespace.name), {"spec": {"allowed": {"addresses": [chosen]}}})
    spec = {"addresses": [chosen], "floatingIP": address}
    claim = {"apiVersion": API_VERSION, "kind": "PortClaim", "metadata": {"name": "db"}, "spec": spec}
    lab.kube.post(api.port_claims(namespace.name), claim)
    eventually(is_on_the_snat_node, interval=1)

    namespace.pod("db", "node2", annotations={PORT_CLAIM: "db"})

    eventually(lambda: not is_on_the_snat_node(), interval=1)
    eventually(lambda: fetch(lab, address) == "db")


@pytest.mark.long
@pytest.mark.vm
def test_a_claims_floating_ip_follows_its_port_into_a_vm_and_out(lab, namespace, own):
    lab.configure(BRISK)
    keep_across_nodes(lab, namespace, "node2", "vm1", "node2")


@pytest.mark.long
@pytest.mark.vm
def test_a_member_gives_floating_ips_to_a_pod_in_a_vm(lab, namespace, own):
    lab.configure(BRISK, neutron__username="member", neutron__project_name="pods")
    pod = allocate_then_borrow(lab, namespace, own, "vm1")
    assert ask(lab, "usage")["floating_ips"][0]["borrowed"] == 1
    wish(pod, None)
    eventually(lambda: is_untouched(lab, own) and not address_of(pod))
    keep_across_nodes(lab, namespace, "vm1", "vm1")


@pytest.mark.long
def test_what_ended_under_a_killed_controller_is_cleared_away_and_the_rest_stays(lab, namespace, own):
    lab.configure(BRISK)
    wishes = {"stays": "public", "goes": "public", "borrows": own["id"]}
    pods = [namespace.pod(name, "node1", annotations={FLOATING_IP: value}) for name, value in wishes.items()]
    kept, gone, _ = (eventually(lambda pod=pod: address_of(pod)) for pod in pods)
    eventually(lambda: ask(lab, "history", gone)["holdings"])

    lab.kill("controller")
    pods[1].delete()
    wish(pods[2], None)
    lab.start("controller")

    eventually(lambda: allocated(lab) == [kept] and is_untouched(lab, own) and not address_of(pods[2]))
    assert fetch(lab, kept) == "stays"
    assert ask(lab, "explain", kept, "--at", "0s")["holdings"][0]["pod"] == "stays"
    assert ask(lab, "audit")["findings"] == []


@pytest.mark.long
def test_a_pod_runs_while_the_quota_is_spent_and_gets_its_floating_ip_afterwards(lab, namespace, own):
    lab.configure(BRISK)
    quota = f"/quotas/{lab.info['project_id']}"
    lab.neutron.put(quota, {"quota": {"floatingip": 1}})
    try:
        pod = namespace.pod("web", "node1", annotations={FLOATING_IP: "public"})
        assert "'public'" in wait_for_event(pod, "FloatingIPQuotaExceeded")
    finally:
        lab.neutron.put(quota, {"quota": {"floatingip": -1}})
    address = eventually(lambda: address_of(pod))
    eventually(lambda: fetch(lab, address) == "web")


@pytest.mark.long
def test_the_walk_through_the_page(lab, tmp_path):
    lab.configure(BRISK)
    manifest = re.search(r"```yaml\n(.*?)```", PAGE.read_text(), re.DOTALL)[1]
    (tmp_path / "broker.yaml").write_text(manifest.replace("IMAGE", lab.info["image"]))
    try:
        shown = [lab.run("sh", "-ec", f'cd "$0"\n{one}', tmp_path).stdout for one in list(commands(PAGE))[:3]]
        assert f"The floating IP {allocated(lab)[0]} leads to it." in shown[-1]
    finally:
        Namespace(lab, "brokers").delete()
        lab.run("kubectl", "delete", "--ignore-not-found", "-f", tmp_path / "broker.yaml")
    eventually(lambda: not allocated(lab))
