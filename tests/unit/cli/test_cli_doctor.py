"""doctor."""

import re
from pathlib import Path

import kuryr_pool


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

    assert (outcome.status, outcome.out.splitlines()[-1]) == (0, "0 errors, 0 warnings, 1 not checked."), outcome.out
    assert re.search(r"not checked +daemons .* port is off", outcome.out)
    assert "0 policies are enforced" in outcome.out
    assert "attach, bind and delete a port" in outcome.out
    assert set(world.neutron.store.ports.rows) == ports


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


def test_a_kuryr_conf_that_would_cut_pods_off_is_named_before_it_is_rolled_out(cli, world):
    neutron, cli.transport = world.neutron, "kubernetes"
    cli.start()
    pod = world.start_pod()
    login = f"[neutron]\ncloud = test\nclouds_file = {cli.clouds}\n"
    ids = f"project = {neutron.project}\npod_security_groups = {neutron.group}\n"
    cli.write_config(f"{login}[neutron_defaults]\n{ids}pod_subnet = {neutron.add_subnet('10.11.0.0/16')}\n")

    found = problems(cli.run("doctor", "--preflight", "-o", "json"))

    assert f"pod_subnet has changed, which would cut off the running pods default/{pod.name}" in found["configuration"]


def test_an_installed_cluster_without_a_leader_is_an_error(cli, world):
    cli.transport = "kubernetes"
    assert "no leader took the request" in problems(cli.run("doctor", "-o", "json", "-t", "0.1"))["controller"]


def test_every_event_reason_has_an_entry_in_the_troubleshooting_page():
    package = Path(kuryr_pool.__file__).parent
    reasons = set()
    for path in package.rglob("*.py"):
        source = path.read_text()
        reasons.update(
            re.findall(r'(?:Trouble(?:Error)?\(\s*|super\(\).__init__\(\s*|BINDING_FAILED = )"([A-Z]\w+)"', source)
        )
        if path == package / "neutron/errors.py":
            reasons.update(re.findall(r'(?:: |= (?="Neutron)|else )"([A-Z]\w+)"', source))
    page = (Path(__file__).parents[3] / "docs/troubleshooting.md").read_text()

    assert {"Draining", "NeutronRefused", "SubnetExhausted", "PortBindingFailed"} <= reasons
    assert {"DaemonNotReady", "AnnotationRefused"} <= reasons
    first_cells = " ".join(re.findall(r"^\| (.*?) \|", page, re.MULTILINE))
    assert {reason for reason in reasons if f"`{reason}`" not in first_cells} == set()
