"""doctor."""

import re
import socket
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

import kuryr_pool
from kuryr_pool.config.daemon import CniHealthServer
from kuryr_pool.kube import paths
from tests.support.fault_rules import Answer, refuse


def problems(outcome):
    findings = [one for one in outcome.json["findings"] if one["level"] in ("error", "warning")]
    assert all(finding["fix"] for finding in findings)
    assert outcome.status == any(finding["level"] == "error" for finding in findings)
    return {finding["check"]: f"{finding['message']} {finding['fix']}" for finding in findings}


def preflight(cli, *words):
    neutron, login = cli.world.neutron, ["--clouds-file", cli.clouds, "--os-cloud", "test"]
    ids = ["--subnet", neutron.subnet.upper(), "--security-group", neutron.group, "--project", neutron.project]
    return problems(cli.run("doctor", "-o", "json", *login, *ids, *words))


def test_a_sound_cluster_passes_and_is_left_as_it_was(either_way, world):
    world.add_vm()
    either_way.start(pod_subnets_driver="namespace")
    world.start_pod("vm1")
    ports = set(world.neutron.store.ports.rows)

    outcome = either_way.run("doctor")

    assert (outcome.status, outcome.out.splitlines()[-1]) == (0, "0 errors, 0 warnings."), outcome.out
    assert "0 policies are enforced" in outcome.out
    assert "attach, bind and delete a port" in outcome.out
    assert set(world.neutron.store.ports.rows) == ports


def vms_network(world):
    return world.neutron.store.subnets[world.neutron.vm_subnet]["network_id"]


BREAKAGES = {
    "login": (lambda world: world.neutron.faults.on(".*", refuse(401), 99), "credentials", "renew the credential"),
    "extension": (
        lambda world: world.neutron.faults.on("GET /extensions", lambda _: Answer(200, {"extensions": []})),
        "extensions",
        "lacks the extension",
    ),
    "quota": (lambda world: world.neutron.leave_quota(0), "quota", "openstack quota set --ports"),
    "little quota": (lambda world: world.neutron.leave_quota(2), "quota", "the next refill will not fit"),
    "rights": (lambda world: world.neutron.faults.on("POST /ports", refuse(403)), "rights", "NeutronForbidden"),
    "binding": (lambda world: world.neutron.store.hosts.clear(), "rights", "cannot bind a port to node1"),
    "mtu": (
        lambda world: world.neutron.admin("PUT", f"/networks/{vms_network(world)}", {"network": {"mtu": 1300}}),
        "mtu",
        "network_device_mtu = 1300",
    ),
    "trunk": (
        lambda world: world.add_node("vm2", labels={"pod_vif": "nested-vlan"}),
        "trunks",
        "vm2 must have one trunk",
    ),
    "daemon": (lambda world: setattr(world.add_node("node3"), "daemon_up", False), "daemons", "ever answered on node3"),
    "label": (lambda world: world.add_node("node3", labels={"pod_vif": "sriov"}), "pools", "UnknownPodVif"),
    "policy": (
        lambda world: world.kube.admin("DELETE", f"{paths.ADMISSION_BINDINGS}/kuryr-pool-pod-annotation"),
        "admission policy",
        "policies.yaml",
    ),
    "halt": (lambda world: world.configure(halt_deletes=True), "controller", "halt_deletes is on"),
}


@pytest.mark.parametrize("breakage", BREAKAGES)
def test_each_fault_is_found_with_its_fix(cli, world, breakage):
    spoil, check, words = BREAKAGES[breakage]
    world.add_vm()
    cli.start()
    world.start_pod()
    spoil(world)
    world.run(1)

    assert words in problems(cli.run("doctor", "-o", "json"))[check]
    assert not [port for port in world.neutron.store.ports.rows.values() if port["name"] == "doctor"]


def test_daemons_are_asked_how_they_are_now(cli, world):
    class Unready(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response_only(500)
            self.end_headers()
            self.wfile.write(b"no bridge")

    for name in ("node1", "node2"):
        world.delete_node(name)
    world.add_node("sick", "127.0.0.1")
    world.add_node("dead", "127.0.0.2")
    with HTTPServer(("127.0.0.1", 0), Unready) as health, socket.socket() as not_listening:
        not_listening.bind(("127.0.0.2", health.server_port))
        world.settings = replace(world.settings, cni_health_server=CniHealthServer(port=health.server_port))
        cli.start()
        answering = threading.Thread(target=health.handle_request)
        answering.start()
        report = cli.run("doctor").out
        answering.join()

    assert "The daemon on sick is not ready: no bridge" in report
    assert "The daemon on dead is not running" in report


def test_before_installing_it_needs_only_clouds_yaml_and_flags(cli, world):
    assert preflight(cli) == {}
    world.neutron.leave_quota(50)
    assert "the pools need 55 now" in preflight(cli, "--nodes", "5")["quota"]
    assert list(preflight(cli, "--node-subnet", world.neutron.vm_subnet)) == ["trunks"]
    assert "SecurityGroupNotFound" in preflight(cli, "--security-group", world.neutron.subnet)["security groups"]
    assert "clouds has no 'tset'" in preflight(cli, "--os-cloud", "tset")["configuration"]


def test_a_clouds_file_that_is_named_wins_over_the_environments(cli, monkeypatch, tmp_path):
    (tmp_path / "clouds.yaml").write_text("clouds: {}")
    monkeypatch.setenv("OS_CLIENT_CONFIG_FILE", str(tmp_path / "clouds.yaml"))
    assert preflight(cli) == {}


def test_before_installing_it_takes_a_kuryr_conf_and_the_clusters_nodes(cli, world):
    neutron, cli.transport = world.neutron, "kubernetes"
    world.kube.absent |= {"portinventories", "controllerrequests"}
    neutron.store.hosts.clear()
    login = f"[neutron]\ncloud = test\nclouds_file = {cli.clouds}\n"
    ids = f"project = {neutron.project}\npod_subnet = {neutron.subnet}\npod_security_groups = {neutron.group}\n"
    cli.write_config(f"{login}[neutron_defaults]\n{ids}[vif_pool]\nports_pool_mim = 3\n")

    found = problems(cli.run("doctor", "-o", "json"))

    assert found.keys() == {"configuration", "rights"}
    assert "did you mean [vif_pool] ports_pool_min" in found["configuration"]


def test_an_installed_cluster_without_a_leader_is_an_error(cli, world):
    cli.transport = "kubernetes"
    assert "no leader took the request" in problems(cli.run("doctor", "-o", "json", "-t", "0.1"))["controller"]


def test_every_event_reason_has_an_entry_in_the_troubleshooting_page():
    package = Path(kuryr_pool.__file__).parent
    reasons = set()
    for path in package.rglob("*.py"):
        source = path.read_text()
        reasons.update(re.findall(r'(?:TroubleError\(\s*|BINDING_FAILED = )"([A-Z]\w+)"', source))
        if path == package / "neutron/errors.py":
            reasons.update(re.findall(r'(?:: |= (?="Neutron)|else )"([A-Z]\w+)"', source))
    page = (Path(__file__).parents[3] / "docs/troubleshooting.md").read_text()

    assert {"Draining", "NeutronRefused", "SubnetExhausted", "PortBindingFailed"} <= reasons
    assert {reason for reason in reasons if f"| `{reason}` |" not in page} == set()
