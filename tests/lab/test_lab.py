"""The `lab` command keeps the interface that docs/lab.md gives."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from contrib.lab.kuryr_lab import cloud, files, paths
from tests.support.lab import PROGRAM, run_lab
from tests.support.other_labs import started_anew_afterwards
from tests.support.waiting import eventually

HOSTS = ["control", "node1", pytest.param("vm1", marks=pytest.mark.vm)]


def process_of(lab, host, service):
    return lab.host(host).run("cat", f"/run/lab/{service}.pid").stdout


@pytest.mark.parametrize("host", HOSTS)
def test_exec_passes_on_arguments_input_output_and_status(host):
    script = 'cat; uname -n; printf "%s|" "$@" >&2; exit 7'
    result = run_lab("exec", host, "--", "sh", "-c", script, "sh", "--", "a $b; 'c'", input="in\n", check=False)
    assert (result.stdout, result.stderr, result.returncode) == (f"in\n{host}\n", "--|a $b; 'c'|", 7)


@pytest.mark.parametrize("host", [*HOSTS[:2], pytest.param("vm1", marks=[pytest.mark.vm, pytest.mark.long])])
def test_kubectl_is_admin_on_every_host(host):
    assert run_lab("exec", host, "--", "kubectl", "auth", "can-i", "*", "*").stdout == "yes\n"


def test_the_openstack_client_ignores_the_callers_own_cloud(lab):
    env = os.environ | {"OS_CLOUD": "other", "OS_PASSWORD": "other", "http_proxy": "http://127.0.0.1:9"}
    shown = run_lab("exec", "control", "--", "openstack", "subnet", "show", lab.info["subnet_id"], "-fjson", env=env)
    subnet = json.loads(shown.stdout)
    assert (subnet["network_id"], subnet["project_id"]) == (lab.info["network_id"], lab.info["project_id"])


@pytest.mark.vm
def test_a_member_owns_the_trunk_but_is_no_admin(lab):
    member = cloud.neutron_api("member")
    trunk = eventually(lambda: member.get("/trunks", id=lab.info["vm1_trunk_id"], status="ACTIVE")["trunks"])[0]
    assert "binding:host_id" not in member.get(f"/ports/{trunk['port_id']}")["port"]


def test_quotas_are_unlimited(lab):
    quota = lab.neutron.get(f"/quotas/{lab.info['project_id']}")["quota"]
    assert {quota[kind] for kind in ("port", "network", "subnet", "router", "security_group", "trunk")} == {-1}


def test_hosts_share_the_machines_files_but_not_its_run_folder(lab, tmp_path):
    lab.host("node1").run("touch", tmp_path / "shared", f"/run/{tmp_path.name}")
    assert (tmp_path / "shared").exists()
    assert not Path("/run", tmp_path.name).exists()
    assert tmp_path.name not in lab.host("node2").run("ls", "/run").stdout


@pytest.mark.vm
def test_a_vm_sees_a_configuration_file_change_at_once_and_any_other_soon(lab, tmp_path):
    vm, configuration, other = lab.host("vm1"), paths.ETC / tmp_path.name, tmp_path / "other"
    for text in ("first", "second"):
        files.write_text(configuration, text)
        other.write_text(text)
        assert vm.run("cat", configuration).stdout == text
        eventually(lambda text=text: vm.run("cat", other).stdout == text, timeout=10)
    configuration.unlink()


@pytest.mark.vm
def test_a_vms_kernel_loads_what_a_node_needs_on_demand(lab):
    script = """
        ip link add near type veth peer name far
        ip link add link near name tagged type vlan id 7
        ip link add link far name child type macvlan
        ip link add shaper type ifb
        ip -6 rule add iif near table 7
        tc qdisc add dev shaper root tbf rate 1mbit burst 32k latency 25ms
        tc qdisc add dev near ingress
        tc filter add dev near ingress u32 match u32 0 0 action mirred egress redirect dev shaper
        nft 'add table inet t; add chain inet t c { type nat hook postrouting priority 0; }
             add rule inet t c ct state new fib daddr type != local masquerade'
        iptables-nft -t nat -A POSTROUTING -j MASQUERADE
        conntrack -L
    """
    lab.host("vm1").run("unshare", "--net", "sh", "-ec", script)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["exec", "node9", "--", "true"], "choose from control, node1"),
        (["exec", "node1"], "give a command"),
        (["stop", "nova"], "there is no service 'nova'"),
        (["stop", "daemon@control"], "choose from daemon@node1"),
        (["set", "ports_pool_min=3"], "is not section.option=value"),
        (["set", "a.b=1\n[neutron]"], "on one line"),
        (["up"], "already up"),
        (["up", "--nodes", "0"], "invalid choice"),
        (["up", "--product", "/nowhere"], "has no bin/kuryr-k8s-controller"),
        (["exec", "node1", "--", sys.executable, PROGRAM, "down"], "on the machine itself"),
    ],
)
def test_a_bad_command_is_explained_and_changes_nothing(words, message):
    before = run_lab("info").stdout
    result = run_lab(*words, check=False)
    assert result.returncode != 0
    assert message in result.stderr
    assert "Traceback" not in result.stderr
    assert run_lab("info").stdout == before


def test_info_fails_and_down_succeeds_when_there_is_no_lab(tmp_path):
    env = os.environ | {"KURYR_LAB_HOME": str(tmp_path)}
    result = run_lab("info", env=env, check=False)
    assert (result.returncode, result.stdout) == (1, "")
    assert "the lab is down" in result.stderr
    run_lab("down", env=env)


def test_without_root_it_says_so_at_once():
    # In a user namespace with no mapping we are nobody, but can still read our own files.
    result = subprocess.run(["unshare", "--user", sys.executable, PROGRAM, "demo"], capture_output=True, text=True)
    assert result.returncode == 1
    assert "needs root" in result.stderr


def test_on_another_system_it_names_one_that_will_do(tmp_path):
    release = tmp_path / "os-release"
    release.write_text('ID=fedora\nVERSION_ID=42\nPRETTY_NAME="Fedora 42"\n')
    disguised = ["unshare", "--mount", "sh", "-c", 'mount --bind "$0" /etc/os-release && exec "$@"', release]
    result = subprocess.run([*disguised, sys.executable, PROGRAM, "install"], capture_output=True, text=True)
    assert result.returncode == 1
    assert "does not run on Fedora 42" in result.stderr
    assert "Debian 12 or 13" in result.stderr


def test_a_paused_service_answers_again_when_resumed(lab):
    def answers():
        return lab.run("curl", "--max-time", "1", lab.info["neutron_url"], check=False).returncode == 0

    lab.pause("neutron")
    assert not answers()
    lab.resume("neutron")
    eventually(answers)


def test_pods_outlive_their_kubelet_and_their_switch(lab, namespace):
    lab.configure()
    near, far = namespace.pod("near", "node1"), namespace.pod("far", "node2")
    for service in ("kubelet", "ovs-vswitchd"):
        before = process_of(lab, "node1", service)
        lab.kill(f"{service}@node1")
        lab.start(f"{service}@node1")
        assert process_of(lab, "node1", service) != before

    eventually(lambda: far.fetch(near.ip) == "near")
    assert near.read()["status"]["containerStatuses"][0]["restartCount"] == 0
    assert 'ct_zero_snat="false"' in lab.host("node1").run("ovs-vsctl", "list", "datapath").stdout


@pytest.mark.vm
@pytest.mark.long
def test_a_vms_cable_carries_frames_between_its_own_subports(lab, namespace):
    lab.configure()
    client, server = (namespace.pod(name, "vm1", wait=False) for name in ("client", "server"))
    client.wait_until_ready()
    server.wait_until_ready()
    eventually(lambda: client.fetch(server.ip) == "server")


def test_set_reports_a_part_that_cannot_start_and_the_next_set_forgets_its_options(lab):
    result = run_lab("set", "vif_pool.ports_pool_min=-1", check=False)
    lab.configure()

    assert result.returncode == 1
    assert "controller@control exited" in result.stderr
    assert "ports_pool_min" in result.stderr
    assert "ports_pool_min" not in Path(lab.info["config_files"]["controller"]).read_text()


def test_only_the_controller_gets_the_clouds_credentials(lab):
    files = {part: Path(path).read_text() for part, path in lab.info["config_files"].items()}
    assert {part for part, text in files.items() if "password" in text} == {"controller", "standby"}


@pytest.fixture(scope="module")
def replaced_lab(lab):
    """For the last tests here, which end the lab: the next module gets a new one."""
    with started_anew_afterwards(lab):
        yield lab


@pytest.mark.long
def test_down_leaves_nothing_on_the_machine(replaced_lab):
    def machine():
        namespaces = subprocess.check_output(["lsns", "--noheadings", "--output=NS", "--type=pid"], text=True)
        cgroups = sorted(Path("/sys/fs/cgroup").glob("**/k8s.io/*/"))
        return namespaces, cgroups, Path("/proc/self/mounts").read_text(), sorted(os.listdir("/sys/class/net"))

    run_lab("down")
    before = machine()
    replaced_lab.restart_with("--nodes", "1")
    replaced_lab.run("kubectl", "run", "one", f"--image={replaced_lab.info['image']}")
    replaced_lab.run("kubectl", "wait", "--for=condition=Ready", "--timeout=90s", "pod/one")
    assert machine() != before
    run_lab("down")
    assert machine() == before


@pytest.mark.long
def test_the_demo_shows_a_service_its_clients_address_and_a_policy(replaced_lab):
    run_lab("down")
    shown = run_lab("demo").stdout
    print(shown)
    address = re.search(r"^client .* (10\.\S+)", shown, re.MULTILINE)[1]
    assert {address, "Denied."} <= set(shown.splitlines())
    assert "isolated by default/web-only" in shown
    assert run_lab("info", check=False).returncode == 1


@pytest.mark.long
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_pods(replaced_lab, make_namespace, tmp_path, source):
    venv, clone = tmp_path / "venv", tmp_path / "clone"
    subprocess.run([sys.executable, "-m", "venv", venv], check=True)
    subprocess.run(["git", "clone", "--quiet", paths.CHECKOUT, clone], check=True)
    requirement = f"git+file://{clone}"
    if source == "wheel":
        subprocess.run([venv / "bin/pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, clone], check=True)
        (requirement,) = tmp_path.glob("*.whl")
    subprocess.run([venv / "bin/pip", "install", "--quiet", requirement], check=True)
    shutil.rmtree(clone)

    replaced_lab.restart_with("--product", venv)

    assert str(venv) in replaced_lab.host("node1").run("ps", "-eo", "args").stdout
    namespace = make_namespace()
    near, far = namespace.pod("near", "node1"), namespace.pod("far", "node2")
    assert near.fetch(far.ip) == "far"
