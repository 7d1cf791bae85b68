"""The walk through docs/claims.md, and what happens to a claim when its node or the controller dies."""

import re

import pytest

from contrib.lab.kuryr_lab import addresses, image
from contrib.lab.kuryr_lab.api import ApiError
from contrib.lab.kuryr_lab.paths import CHECKOUT
from kuryr_pool.kube import paths as api
from kuryr_pool.model import API_VERSION
from kuryr_pool.model.choices import FIXED_ADDRESS, PORT_CLAIM
from kuryr_pool.model.claim import parse_claim
from kuryr_pool.model.cluster import OUT_OF_SERVICE
from tests.support.install_guide import follow_page
from tests.support.other_labs import replaced
from tests.support.plain_port import HostPeer, beside_the_vms
from tests.support.pools import BRISK, make_group, wait_for_event
from tests.support.waiting import eventually
from tests.support.workloads import Pod

STATEFUL_SET, OWN_CLAIM, QUOTA = re.findall(r"```yaml\n(.*?)```", (CHECKOUT / "docs/claims.md").read_text(), re.DOTALL)
FIXED = {FIXED_ADDRESS: "true"}


def claims(namespace):
    listed = namespace.lab.kube.get(api.port_claims(namespace.name))["items"]
    return {claim.name: claim.status for claim in map(parse_claim, listed)}


def identity(pod):
    (vif,) = pod.vifs
    return vif.port_id, vif.mac, pod.ip


def kubectl(namespace, *words, **options):
    return namespace.lab.run("kubectl", "-n", namespace.name, *words, **options).stdout


def wait_until_gone(lab, port_ids):
    eventually(lambda: lab.ports(id=port_ids) == [], interval=0.5)


@pytest.fixture
def vm_group(lab):
    lab.configure(BRISK)
    yield (group := make_group(lab, "admits-by-address"))
    lab.neutron.delete(f"/security-groups/{group}")


@pytest.fixture
def nodes_put_back(lab):
    yield
    for node in lab.workers:
        lab.run("kubectl", "taint", "node", node, f"{OUT_OF_SERVICE}-", check=False)
        lab.run("kubectl", "uncordon", node)


@pytest.fixture
def team(lab, make_namespace):
    """A namespace that may choose the page's address, and have floating IPs."""
    lab.configure(BRISK)
    allowed = {"addresses": ["10.10.15.240/28"], "externalNetworks": [lab.info["external_network_id"]]}
    spec = {"namespaceSelector": {"matchLabels": {"team": "ledger"}}, "allowed": allowed}
    document = {"apiVersion": API_VERSION, "kind": "NetworkProfile", "metadata": {"name": "ledger"}, "spec": spec}
    lab.kube.post(api.NETWORK_PROFILES, document)
    yield make_namespace(labels={"team": "ledger"})
    lab.kube.delete(api.named(api.NETWORK_PROFILES, "ledger"))


@pytest.mark.third_lab
@pytest.mark.every_backend
def test_a_stateful_set_keeps_its_addresses_and_leaves_nothing(lab, vm_group, nodes_put_back, team, tmp_path):
    def step(pattern):
        return follow_page(lab, "claims", pattern, tmp_path, NAMESPACE=team.name, VM_GROUP=vm_group).stdout

    def assert_all_is_kept():
        kubectl(team, "rollout", "status", "statefulset/db", "--timeout=240s")
        assert [identity(pod.wait_until_ready()) for pod in replicas] == kept
        eventually(lambda: first.can_ping(vm.ip))
        eventually(lambda: outside.fetch(floating_ip, wait=2) == "db-0")

    def wait_for_pods(count, but_on=None):
        eventually(lambda: sum(one["spec"].get("nodeName", but_on) != but_on for one in team.read_pods()) == count)

    (tmp_path / "db.yaml").write_text(STATEFUL_SET.replace("IMAGE", image.NAME))
    first, second, _ = replicas = [Pod(lab, team.name, f"db-{number}") for number in range(3)]
    outside, the_set = HostPeer(lab.control, addresses.CONTROL_EXTERNAL), api.stateful_set(team.name, "db")
    with beside_the_vms(lab, group=vm_group) as vm:
        step("kubectl apply")
        step("rollout status")
        kept = [identity(pod) for pod in replicas]
        rows = [line.split()[:5] for line in step("get portclaims").splitlines()[1:]]
        assert rows == [[pod.name, pod.ip, pod.name, pod.node, "InUse"] for pod in replicas]
        step("rule create")
        step("patch portclaim")
        floating_ip = eventually(lambda: claims(team)["db-0"].floating_ip)
        assert_all_is_kept()
        assert not second.can_ping(vm.ip, wait=1)

        kubectl(team, "rollout", "restart", "statefulset/db")
        assert_all_is_kept()

        lab.run("kubectl", "drain", node := first.node, "--pod-selector=app=db", "--timeout=120s")
        wait_for_pods(3, but_on=node)
        assert_all_is_kept()

        lab.kube.patch(the_set, {"spec": {"replicas": 1, "ordinals": {"start": 1}}})
        eventually(lambda: [one.state for one in claims(team).values()] == ["Unused", "InUse", "Unused"])
        lab.run("kubectl", "uncordon", node)
        lab.kube.patch(the_set, {"spec": {"replicas": 3, "ordinals": {"start": 0}}})
        wait_for_pods(3)
        assert_all_is_kept()

        lab.run("kubectl", "cordon", node := first.node)
        lab.pause("neutron")
        team.delete_pod(first.name)
        eventually(lambda: kept[0][0] not in lab.inventories()[node].spec.ports)
        lab.kill("controller")
        lab.resume("neutron")
        lab.start("controller")
        assert_all_is_kept()
        assert first.port["binding:host_id"] == first.node != node

    kubectl(team, "delete", "-f", tmp_path / "db.yaml")
    wait_until_gone(lab, [port_id for port_id, _, _ in kept])
    eventually(lambda: lab.neutron.get("/floatingips", floating_ip_address=floating_ip)["floatingips"] == [])
    assert claims(team) == {}


@pytest.mark.third_lab
@pytest.mark.every_backend
def test_a_dead_nodes_claim_moves_on_an_operators_word_and_one_sandbox_answers(lab, nodes_put_back, namespace):
    lab.configure(BRISK)
    old, neighbour = namespace.pod("db", "node2", annotations=FIXED), namespace.pod("client", "node1")
    kept, sandbox = identity(old), old.netns
    old.run("sh", "-c", "echo old >/tmp/index.html")

    def old_sandbox_has_its_link():
        return (
            "eth0"
            in lab.host("node2").run("nsenter", f"--net=/run/netns/{sandbox.rpartition('/')[2]}", "ip", "link").stdout
        )

    lab.stop("kubelet@node2")
    lab.stop("daemon@node2")
    old.delete(force=True)
    new = namespace.pod("db", "node1", annotations=FIXED, wait=False)
    assert OUT_OF_SERVICE in wait_for_event(new, "ClaimWaitsForNode")
    assert (new.vifs, neighbour.fetch(kept[2])) == ((), "old")

    follow_page(lab, "claims", "kubectl taint", NODE="node2")
    assert identity(new.wait_until_ready()) == kept
    assert eventually(lambda: neighbour.fetch(kept[2])) == "db"
    assert old_sandbox_has_its_link()

    lab.start("daemon@node2")
    eventually(lambda: not old_sandbox_has_its_link())
    lab.start("kubelet@node2")
    lab.run("kubectl", "taint", "node", "node2", f"{OUT_OF_SERVICE}-")
    on_old_node = namespace.pod("returned", "node2")
    assert [eventually(lambda pod=pod: pod.fetch(kept[2])) for pod in (on_old_node, neighbour)] == ["db", "db"]


@pytest.mark.vm
@pytest.mark.every_backend
def test_a_chosen_address_goes_from_metal_into_a_vm_and_back(lab, team):
    kubectl(team, "apply", "-f", "-", stdin=OWN_CLAIM)
    port_id = eventually(lambda: claims(team)["ledger"].port_id)
    with pytest.raises(ApiError, match="cannot change"):
        lab.kube.patch(api.port_claims(team.name) + "/ledger", {"spec": {"addresses": ["10.10.15.241"]}})
    client, last = team.pod("client", "node2"), None
    for name, node in (("first", "node1"), ("second", "vm1"), ("third", "node2")):
        pod = team.pod(name, node, annotations={PORT_CLAIM: "ledger"}, wait=False)
        if last:
            assert last.name in wait_for_event(pod, "ClaimInUse")
            last.delete()
        last = pod.wait_until_ready()
        assert (pod.vifs[0].port_id, eventually(lambda: client.fetch("10.10.15.240"))) == (port_id, name)
    kubectl(team, "delete", "portclaim", "ledger", "--wait=false")
    eventually(lambda: claims(team)["ledger"].state == "Terminating")
    last.delete()
    wait_until_gone(lab, [port_id])


@pytest.mark.long
def test_a_resource_quota_limits_the_claims_that_pods_make(lab, namespace):
    lab.configure(BRISK)
    kubectl(namespace, "apply", "-f", "-", stdin=QUOTA.replace(": 10", ": 1"))
    eventually(lambda: lab.kube.get(f"{namespace.path}/resourcequotas/claims")["status"].get("used"))
    first = namespace.pod("first", "node1", annotations=FIXED)
    second = namespace.pod("second", "node1", annotations=FIXED, wait=False)
    assert ("exceeded quota" in wait_for_event(second, "ClaimRefused"), second.vifs) == (True, ())
    first.delete()
    kubectl(namespace, "delete", "portclaim", "first")
    second.wait_until_ready()


@pytest.mark.long
def test_a_member_moves_a_claim_from_vm_to_vm(lab, make_namespace):
    with replaced(lab, "--vms=2"):
        lab.configure({**BRISK, "neutron.username": "member", "neutron.project_name": "pods"})
        namespace, kept = make_namespace(), []
        client = namespace.pod("client", "vm1")
        for node in ("vm1", "vm2", "vm2", "vm1"):
            kept.append(identity(pod := namespace.pod("db", node, annotations=FIXED)))
            assert eventually(lambda: client.fetch(kept[0][2])) == "db"
            pod.delete()
        assert kept == kept[:1] * 4
        kubectl(namespace, "delete", "portclaim", "db")
        wait_until_gone(lab, [kept[0][0]])
