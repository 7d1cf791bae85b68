"""The kuryr-pool command, against the real controller, Neutron and API server."""

import json
import re
import sys
import uuid

import pytest

from contrib.lab.kuryr_lab import cloud, openstack, paths
from tests.support.pools import BRISK, wait_for_event, wait_until_settled
from tests.support.waiting import eventually, throughout

REQUESTS = "/apis/pool.kuryr.openstack.org/v1/controllerrequests"
_WITHOUT_SOCKET = 'mkdir -p /run/kuryr && mount -t tmpfs none /run/kuryr && exec "$@"'
SMALL = {**BRISK, "vif_pool.ports_pool_min": 1, "vif_pool.ports_pool_batch": 1}


def ask(lab, *words, check=True):
    return json.loads(lab.run("kuryr-pool", *words, "-o", "json", check=check).stdout)


def available(lab, node):
    return {
        port["id"]
        for pool in ask(lab, "pools", "show", node)["pools"]
        for port in pool["ports"]
        if port["state"] == "available"
    }


def in_neutron(lab):
    return {port["id"] for port in lab.ports()}


def errors(answer):
    return {finding["check"]: finding for finding in answer["findings"] if finding["level"] == "error"}


def elsewhere(lab, home, *words):
    """Run the command as on another machine: with no socket, and only the files that are named."""
    command = ["env", "-i", f"HOME={home}", f"{sys.prefix}/bin/kuryr-pool", *words]
    return lab.control.run("unshare", "--mount", "sh", "-c", _WITHOUT_SOCKET, "sh", *command, check=False)


@pytest.fixture
def operators_kubeconfig(lab, namespace, tmp_path):
    """With no right but the ClusterRole that the chart ships for operators."""
    binding = ["clusterrolebinding", namespace.name]
    account = f"--serviceaccount={namespace.name}:default"
    lab.run("kubectl", "create", *binding, "--clusterrole=kuryr-pool-operator", account)
    config = json.loads(lab.run("kubectl", "config", "view", "--raw", "--minify", "--flatten", "-o", "json").stdout)
    config["users"][0]["user"] = {
        "token": lab.run("kubectl", "-n", namespace.name, "create", "token", "default").stdout.strip()
    }
    (tmp_path / "kubeconfig").write_text(json.dumps(config))
    yield tmp_path / "kubeconfig"
    lab.run("kubectl", "delete", *binding)


@pytest.fixture
def hang_up(lab):
    """Change [vif_pool] in the running controller's file, and send it SIGHUP."""
    original = paths.KURYR_CONF.read_text()

    def apply(**options):
        applied = lab.log("controller").count("Applied [vif_pool]")
        lines = "".join(f"{name} = {value}\n" for name, value in options.items())
        paths.KURYR_CONF.write_text(f"{original}\n[vif_pool]\n{lines}" if options else original)
        lab.control.run("sh", "-c", "kill -HUP $(cat /run/lab/controller.pid)")
        eventually(lambda: lab.log("controller").count("Applied [vif_pool]") > applied)

    yield apply
    apply()


@pytest.fixture
def brisk(lab):
    lab.configure(BRISK)


@pytest.mark.vm
@pytest.mark.long
def test_pools_of_both_kinds_are_filled_and_freed_around_a_running_pod(brisk, lab, namespace):
    pod = namespace.pod("holder", "vm1")
    wait_until_settled(lab)
    before = {node: available(lab, node) for node in ("node2", "vm1")}

    created = lab.run("kuryr-pool", "pools", "create", "node2", "vm1", "-n", "2")

    assert "of 4 ports" in created.stderr
    new = {node: available(lab, node) - ports for node, ports in before.items()}
    assert {lab.neutron.get(f"/ports/{port}")["port"]["binding:host_id"] for port in new["node2"]} == {"node2"}
    trunk = lab.inventories()["vm1"].spec.trunk.id
    assert len(new["vm1"] & {one["port_id"] for one in lab.neutron.get(f"/trunks/{trunk}")["trunk"]["sub_ports"]}) == 2
    assert lab.control.run("stat", "-c", "%a", "/run/kuryr/kuryr_manage.sock").stdout.strip() == "600"

    address, idle = pod.read()["status"]["hostIP"], available(lab, "vm1")
    script = [sys.executable, paths.CHECKOUT / "contrib/pools-management/subports.py"]
    assert lab.run(*script, "free", "--trunks", address).stdout == f"Ports pool belonging to ['{address}'] was freed.\n"

    assert idle.isdisjoint(in_neutron(lab))
    assert new["node2"] <= in_neutron(lab)
    router = lab.neutron.get(f"/subnets/{lab.info['subnet_id']}")["subnet"]["gateway_ip"]
    assert eventually(lambda: pod.can_ping(router), timeout=15)
    assert ask(lab, "explain", pod.ip)["ports"][0]["pod"] == f"{namespace.name}/holder"


def test_an_operators_kubeconfig_is_enough(brisk, lab, operators_kubeconfig, tmp_path):
    def remote(*words):
        return elsewhere(lab, tmp_path, "--kubeconfig", operators_kubeconfig, *words)

    wait_until_settled(lab)
    for command in ("doctor", "audit"):
        healthy = remote(command)
        assert healthy.returncode == 0, healthy.stdout + healthy.stderr

    assert lab.neutron.get("/ports", description="kuryr-pool:v1:doctor")["ports"] == []
    assert lab.kube.get(REQUESTS)["items"] == []


def test_a_request_nested_deeper_than_python_reads_holds_up_no_other(brisk, lab, operators_kubeconfig, tmp_path):
    spec = {"operation": "pools.list", "arguments": {"nodes": "DEEP"}}
    request = {"apiVersion": "pool.kuryr.openstack.org/v1", "kind": "ControllerRequest", "metadata": {"name": "deep"}}
    (tmp_path / "deep.json").write_text(
        json.dumps({**request, "spec": spec}).replace('"DEEP"', "[" * 2000 + "]" * 2000)
    )
    lab.run("kubectl", "create", "--raw", REQUESTS, "-f", tmp_path / "deep.json")
    try:
        assert elsewhere(lab, tmp_path, "--kubeconfig", operators_kubeconfig, "status").returncode == 0
        eventually(lambda: "The request is not valid" in lab.run("kubectl", "get", "--raw", f"{REQUESTS}/deep").stdout)
    finally:
        lab.run("kubectl", "delete", "--raw", f"{REQUESTS}/deep")


def test_doctor_and_explain_name_a_spent_quota(brisk, lab, namespace):
    quota = f"/quotas/{lab.info['project_id']}"
    lab.run("kuryr-pool", "pools", "free", "node2")
    lab.neutron.put(quota, {"quota": {"port": 0, "force": True}})
    try:
        pod = namespace.pod("stuck", "node2", wait=False)
        wait_for_event(pod, "NeutronQuotaExceeded")

        assert "NeutronQuotaExceeded" in lab.run("kuryr-pool", "explain", f"{namespace.name}/stuck").stdout
        assert "openstack quota set --ports" in errors(ask(lab, "doctor", check=False))["quota"]["fix"]
    finally:
        lab.neutron.put(quota, {"quota": {"port": -1}})
    pod.wait_until_ready()


@pytest.mark.vm
def test_doctor_tells_a_member_before_installing_that_only_vms_will_work(lab, tmp_path):
    info = lab.info
    login = ["--clouds-file", info["clouds_yaml"], "--os-cloud", "member"]
    doctor = [
        "doctor",
        "-o",
        "json",
        *login,
        "--subnet",
        info["subnet_id"],
        "--security-group",
        info["security_group_id"],
    ]

    bare_metal, nested = (
        elsewhere(lab, tmp_path, *doctor),
        elsewhere(lab, tmp_path, *doctor, "--node-subnet", info["vm_subnet_id"]),
    )

    assert (bare_metal.returncode, nested.returncode) == (1, 0), bare_metal.stdout + nested.stdout
    assert "may not bind a port" in errors(json.loads(bare_metal.stdout))["rights"]["message"]
    assert lab.neutron.get("/ports", description="kuryr-pool:v1:doctor")["ports"] == []


def test_sighup_applies_new_sizes_and_halts_deletes(brisk, lab, namespace, hang_up):
    namespace.pod("user", "node1")
    wait_until_settled(lab)
    size = max(1, len(available(lab, "node1")))  # a maximum of 0 would be none

    hang_up(ports_pool_min=size + 1, ports_pool_batch=1, ports_pool_max=0)
    eventually(lambda: len(available(lab, "node1")) == size + 1)
    wait_until_settled(lab)  # other nodes' pools may be growing too

    everything, smaller = in_neutron(lab), {"ports_pool_min": 1, "ports_pool_batch": 1, "ports_pool_max": size}
    hang_up(**smaller, halt_deletes=True)
    assert "halt_deletes is on" in lab.run("kuryr-pool", "pools", "free", check=False).stderr
    throughout(lambda: in_neutron(lab) == everything, seconds=3, interval=0.5)

    hang_up(**smaller)
    eventually(lambda: in_neutron(lab) < everything and len(available(lab, "node1")) == size)


def test_the_command_finds_whichever_replica_leads(brisk, lab):
    lab.start("standby")
    wait_until_settled(lab)  # A refill that the stop cut off would add ports later.
    lab.stop("controller")
    lab.start("controller")
    eventually(lambda: "kuryr_controller_leader 1.0" in lab.http("control", 9656, "/metrics"))
    before = available(lab, "node2")  # the socket of kuryr.conf is now the standby's

    lab.run("kuryr-pool", "pools", "create", "node2")

    assert len(available(lab, "node2") - before) == 1


def test_audit_finds_and_fixes_what_was_done_behind_the_controllers_back(brisk, lab):
    lab.run("kuryr-pool", "pools", "create", "node2", "-n", "2")
    wait_until_settled(lab)
    deleted, opened, *_ = available(lab, "node2")
    lab.neutron.delete(f"/ports/{deleted}")
    lab.neutron.put(f"/ports/{opened}", {"port": {"security_groups": []}})
    orphan = cloud.create(lab.neutron, "port", network_id=lab.info["network_id"], description=lab.mark)

    fixed = ask(lab, "audit", "--fix")["fixed"]

    assert ("OrphanPort", orphan) in [(finding["kind"], finding["subject"]) for finding in fixed]
    assert orphan not in in_neutron(lab)
    eventually(lambda: lab.neutron.get(f"/ports/{opened}")["port"]["security_groups"])
    lab.check_invariants()


def marked(lab):
    kinds = ("ports", "networks", "subnets", "security-groups")
    found = {kind: lab.neutron.get(f"/{kind}", description=lab.mark)[kind.replace("-", "_")] for kind in kinds}
    found["routes"] = lab.neutron.get(f"/routers/{lab.info['router_id']}")["router"]["routes"]
    return {kind for kind, resources in found.items() if resources}


@pytest.fixture
def with_everything(lab):
    """A configuration that makes every kind of resource. Afterwards, no purge is under way."""
    drivers = {"kubernetes.pod_subnets_driver": "namespace", "kubernetes.pod_security_groups_driver": "annotation"}
    lab.configure({**SMALL, **drivers})
    eventually(lambda: marked(lab) == {"ports", "networks", "subnets", "security-groups"}, interval=0.5)
    yield
    lab.restore()
    lab.run("kuryr-pool", "purge", "--cancel")


@pytest.mark.any_node
def test_purge_asks_evicts_leaves_nothing_and_can_be_cancelled(with_everything, lab, namespace):
    pods = [namespace.pod(node, node) for node in ("node1", lab.vm_or_node)]

    assert "pods hold ports" in lab.run("kuryr-pool", "purge", "--yes", check=False).stderr
    assert lab.run("kuryr-pool", "purge", "--evict", stdin="no\n", check=False).returncode == 1
    assert not any("deletionTimestamp" in pod.read()["metadata"] for pod in pods)

    lab.run("kuryr-pool", "purge", "--evict", stdin="yes\n", timeout=300)

    assert (marked(lab), namespace.pods()) == (set(), [])
    assert lab.run("kubectl", "get", "addresssets", "--output=name").stdout == ""
    assert [one["sub_ports"] for one in lab.neutron.get("/trunks", name="vm1")["trunks"] if one["sub_ports"]] == []
    for node in map(lab.host, lab.workers):
        assert "kuryr" not in node.run("ls", "/etc/cni/net.d", "/opt/cni/bin").stdout
        assert "kuryr" not in node.run("ip", "-o", "link").stdout
        assert "proto 107" not in node.run("ip", "route", "show", "table", "all").stdout
        assert not re.search("goto|kpod|nop", node.run("sh", "-c", "ip rule; ip -6 rule").stdout)
        assert "kuryr" not in node.run("nft", "list", "ruleset").stdout
    lab.stop("controller")
    lab.start("controller")
    throughout(lambda: marked(lab) == set(), seconds=3, interval=0.5)

    lab.run("kuryr-pool", "purge", "--cancel")
    again = [namespace.pod(f"again-{node}", node) for node in ("node1", lab.vm_or_node)]
    assert eventually(lambda: again[0].can_ping(again[1].ip))


def test_a_cluster_that_is_gone_is_purged_with_clouds_yaml_alone(with_everything, lab, tmp_path):
    login = ["--clouds-file", lab.info["clouds_yaml"], "--os-cloud", "admin"]
    purge = ["purge", "--yes", "--cluster-id", lab.mark.rpartition(":")[2], *login]
    assert "controller is running" in lab.run("kuryr-pool", *purge, check=False).stderr
    wait_until_settled(lab)
    lab.stop("controller")
    before = in_neutron(lab)
    others = {port["id"] for port in lab.neutron.get("/ports", network_id=lab.info["network_id"])["ports"]} - before
    assert "may be running" in elsewhere(lab, tmp_path, *purge).stderr
    assert in_neutron(lab) == before
    # As when its VM is deleted. Neutron never learns that a bare-metal machine is off.
    for trunk in lab.neutron.get("/trunks", name="vm1")["trunks"]:
        lab.neutron.put(f"/trunks/{trunk['id']}/remove_subports", {"sub_ports": trunk["sub_ports"]})
    eventually(lambda: {port["binding:host_id"] for port in lab.ports(status="ACTIVE")} <= {"node1", "node2"})

    purged = elsewhere(lab, tmp_path, *purge, "--dead-host", "node1,node2")

    assert (purged.returncode, marked(lab)) == (0, set()), purged.stderr
    assert {port["id"] for port in lab.neutron.get("/ports", network_id=lab.info["network_id"])["ports"]} == others


@pytest.mark.vm
@pytest.mark.long
def test_a_members_application_credential_serves_nested_pods_and_is_rotated(lab, namespace, tmp_path):
    keystone, clouds = cloud.keystone_api("member"), tmp_path / "clouds.yaml"
    (user,) = cloud.keystone_api().get("/users", name="member")["users"]
    collection = f"/users/{user['id']}/application_credentials"

    def issue():
        made = keystone.post(collection, {"application_credential": {"name": uuid.uuid4().hex}})[
            "application_credential"
        ]
        auth = {"application_credential_id": made["id"], "application_credential_secret": made["secret"]}
        entry = {"auth_type": "v3applicationcredential", "auth": {**auth, "auth_url": lab.info["keystone_url"]}}
        (tmp_path / "next").write_text(json.dumps({"clouds": {"pods": {**entry, "region_name": openstack.REGION}}}))
        (tmp_path / "next").replace(clouds)
        return f"{collection}/{made['id']}"

    first = issue()
    try:
        lab.configure({**SMALL, "neutron.cloud": "pods", "neutron.clouds_file": clouds})
        before, starts = namespace.pod("before", "vm1"), lab.log("controller").count("Serving pods")
        issue()
        keystone.delete(first)
        lab.run("kuryr-pool", "pools", "free", "vm1")
        known = in_neutron(lab)

        after = namespace.pod("after", "vm1")

        assert after.vifs[0].port_id not in known
        assert eventually(lambda: after.can_ping(before.ip))
        assert lab.log("controller").count("Serving pods") == starts
        assert "Using the new credentials" in lab.log("controller")
    finally:
        lab.configure(BRISK)
