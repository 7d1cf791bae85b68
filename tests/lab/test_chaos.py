"""`lab chaos` on the real stack, and its checker against defects that are really there."""

import itertools
import re

import pytest

from contrib.lab.kuryr_lab import cloud
from contrib.lab.kuryr_lab.chaos import looking, rules
from contrib.lab.kuryr_lab.chaos.checker import Checker, read_expected
from contrib.lab.kuryr_lab.chaos.policies import Policies
from tests.support.lab import run_lab


@pytest.mark.long
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("minutes", [pytest.param(2, marks=pytest.mark.ovn), pytest.param(10, marks=pytest.mark.ovs)])
def test_chaos_loses_nothing(lab, minutes):
    lab.configure()
    result = run_lab("chaos", "--minutes", str(minutes), "--seed", "1", check=False)
    print(report := result.stdout)
    assert result.returncode == 0, result.stderr
    counts = {name: int(count) for name, count in re.findall(r"^([a-z ]+): +(\d+)", report, re.MULTILINE)}
    assert counts["findings"] == 0
    assert min(counts[name] for name in ("pod starts", "claims", "kills", "checks", "pings", "calls")) > 0
    assert all(f" {what}" in report for what in ("allowed packets", "label changes", "locked pods", "stranger pods"))


@pytest.mark.parametrize("minutes", ["0", "-1", "nan", "soon", "100000"])
def test_a_senseless_length_is_refused(minutes):
    result = run_lab("chaos", f"--minutes={minutes}", check=False)
    assert (result.returncode, "is not a number above 0" in result.stderr) == (2, True)


def test_a_packet_is_a_finding_unless_its_pod_is_admitted():
    policies, roles = Policies([], seed=1, calm_seconds=lambda: 0.0), {}
    policies._listeners = [looking.Sandbox("node1", 0, "listener", "", "10.0.0.1")]
    for number in range(12):
        command, roles[f"p{number}"] = policies.enrol(f"p{number}", number)
        policies.heard(int(command.split()[-2]))
    forbidden = {name for name, labels in roles.items() if labels != {"pass": "a"}}
    assert {re.search(r"p\d+", str(finding))[0] for finding in policies.findings} == forbidden != roles.keys()


def test_the_checker_finds_a_planted_leak_a_wrong_group_and_a_shared_port(lab, namespace):
    lab.configure()
    info, victim, thief = lab.info, namespace.pod("victim", "node1"), namespace.pod("thief", "node2")
    expected = read_expected(lab.kube, lab.neutron, info["project_id"], {namespace.name: {info["security_group_id"]}})
    patience_runs_out = itertools.count(step=rules.REPAIRABLE).__next__
    checker = Checker(lab.kube, lab.neutron, info["nodes"], expected, patience_runs_out)

    def found():
        checker.check_kernel()
        checker.check_all()
        checker.check_all()
        return "\n".join(map(str, checker.findings))

    lab.stop("controller")  # or it would mend what is planted
    assert not re.search("victim|thief", found())

    port = victim.port
    leak = cloud.create(lab.neutron, "port", network_id=info["network_id"], description=lab.mark)
    lab.neutron.put(f"/ports/{port['id']}", {"port": {"security_groups": []}})
    (sandbox,) = (one for one in looking.sandboxes(["node2"]) if one.pod == thief.name)
    lab.host("node2").run(
        *("nsenter", f"--net=/proc/{sandbox.netns.parts[-3]}/ns/net"),
        *("ip", "link", "set", "eth0", "address", port["mac_address"]),
    )
    try:
        findings = found()
    finally:
        lab.neutron.delete(f"/ports/{leak}")
        lab.neutron.put(f"/ports/{port['id']}", {"port": {"security_groups": port["security_groups"]}})
    assert f"lost: port {leak} is in Neutron and in no inventory" in findings
    assert "wrongly secured: victim has security_groups []" in findings
    assert f"shared: {port['mac_address']} is in the sandboxes of thief and victim" in findings
