"""The judgements of `lab chaos`: each can fail, and none fails a healthy cluster."""

import itertools
import subprocess
import sys
from dataclasses import replace

import pytest

from contrib.lab.kuryr_lab import echo, paths
from contrib.lab.kuryr_lab.chaos import faults, pings, roll_call, rules, usage
from contrib.lab.kuryr_lab.chaos.looking import Claim, Cluster, Listed, Pod, Sandbox
from contrib.lab.kuryr_lab.hosts import CONTROL
from contrib.lab.kuryr_lab.services import Service


def port(number, **changes):
    return {
        "name": "",
        "description": "mark",
        "device_owner": "compute:kuryr",
        "project_id": "project",
        "mac_address": f"mac{number}",
        "fixed_ips": [{"subnet_id": "subnet", "ip_address": f"10.0.0.{number}"}],
        "security_groups": ["group"],
        "port_security_enabled": True,
        "allowed_address_pairs": [],
        "binding:host_id": "node1",
    } | changes


EXPECTED = rules.Expected("mark", "project", {"shop": frozenset(["group"])}, {"theirs": port(9, description="")})
SANDBOX = Sandbox("node1", 1, "web", "mac1", "10.0.0.1")
POD = Pod("web", "shop", "node1", "Running", port="held")
HEALTHY = Cluster(
    pods=[POD],
    listed={"held": Listed("node1"), "idle": Listed("node1")},
    ports={"held": port(1), "idle": port(2), **EXPECTED.strangers},
    taps={"tapheld": "node1", "tapidle": "node1"},
)


def with_ports(**ports):
    return replace(HEALTHY, ports={name: one for name, one in (HEALTHY.ports | ports).items() if one})


def test_a_healthy_cluster_has_no_findings():
    assert rules.judge([SANDBOX], HEALTHY, EXPECTED) == set()


@pytest.mark.parametrize(
    ("cluster", "kind"),
    [
        (with_ports(held=port(1, security_groups=["group", "open"])), "wrongly secured"),
        (with_ports(held=port(1, port_security_enabled=False)), "wrongly secured"),
        (with_ports(held=port(1, allowed_address_pairs=[{"ip_address": "0.0.0.0/0"}])), "wrongly secured"),
        (with_ports(held=port(1, project_id="another")), "wrongly secured"),
        (with_ports(held=port(3, mac_address="mac1")), "wrongly secured"),
        (with_ports(held=None), "vanished"),
        (with_ports(leak=port(3)), "lost"),
        (with_ports(unmarked=port(3, description="")), "lost"),
        (with_ports(theirs=None), "trespass"),
        (with_ports(theirs=port(9, description="", name="renamed")), "trespass"),
        (replace(HEALTHY, taps={"tapstale": "node1"}), "lost"),
        (replace(HEALTHY, listed=HEALTHY.listed | {"idle": Listed("node1", recycling=True)}), "lost"),
        (replace(HEALTHY, listed=HEALTHY.listed | {"idle": Listed("node1", broken=True)}), "lost"),
        (replace(HEALTHY, pods=[POD, replace(POD, name="twin")]), "shared"),
        (replace(HEALTHY, pods=[replace(POD, phase="Pending")]), "stuck"),
        (replace(HEALTHY, pods=[replace(POD, ending=True)]), "stuck"),
    ],
)
def test_each_defect_is_found(cluster, kind):
    assert {finding.kind for finding in rules.judge([SANDBOX], cluster, EXPECTED)} == {kind}


@pytest.mark.parametrize("other", [{"mac": "mac2"}, {"address": "10.0.0.2"}])
def test_two_sandboxes_may_share_neither_mac_nor_address(other):
    (finding,) = rules.shared([SANDBOX, replace(SANDBOX, inode=2, pod="twin", **other)])
    assert "twin and web" in finding.text


def test_work_in_flight_becomes_a_finding_only_if_it_lasts_without_a_break():
    leak, suspicions = rules.Finding("lost", "a port", patience=10), rules.Suspicions()
    looks = [(0, {leak}), (9, {leak}), (10, set()), (11, {leak}), (20, {leak}), (21, {leak})]
    assert [now for now, seen in looks if suspicions.confirmed(seen, now)] == [21]


def test_an_idle_port_that_no_pod_gets_is_lost():
    idle = roll_call.idle_ports(HEALTHY, EXPECTED, ["node1"], "subnet")
    assert idle == {"idle": ("shop", "node1")}
    assert [finding.kind for finding in roll_call.absentees(idle, HEALTHY)] == ["lost"]
    assert not list(roll_call.absentees(idle, replace(HEALTHY, pods=[POD, replace(POD, port="idle")])))


@pytest.mark.parametrize(
    ("service", "host", "start", "excused"),
    [
        ("ovs-vswitchd", "node1", 50, True),
        ("ovs-vswitchd", "node2", 50, False),
        ("ovs-vswitchd", "node1", 5, False),
        ("ovs-vswitchd", "node1", 60, False),
        ("daemon", "node1", 50, False),
    ],
)
def test_only_a_fault_of_its_own_switch_excuses_a_lost_packet(service, host, start, excused):
    path = pings.Path(SANDBOX, replace(SANDBOX, pod="peer"), list(range(100)), set(range(100)) - {51, 52})
    fault = faults.Fault(service, host, killed=True, start=start, end=start + 5)
    assert len(list(pings.unexcused(path, [fault], 0, recovery=20))) == (0 if excused else 1)


@pytest.mark.parametrize("measure", ["megabytes", "threads", "descriptors"])
def test_steady_growth_is_a_finding_and_warming_up_or_one_step_is_not(measure):
    def life(value):
        return [usage.Sample(second, 80, 30, 20)._replace(**{measure: value(second)}) for second in range(600)]

    assert [measure in one.text for one in usage.growth("daemon", life(lambda second: second // 20))] == [True]
    assert not list(usage.growth("daemon", life(lambda second: min(second, 100))))
    assert not list(usage.growth("daemon", life(lambda second: 20 * (second > 450))))


def test_a_seed_repeats_its_faults_and_spares_no_service():
    services = [Service(name, CONTROL, []) for name in faults.VICTIMS]
    first, again, other = (list(itertools.islice(faults.rounds(services, seed), 6)) for seed in (1, 1, 2))
    assert first == again != other
    assert {service.name for one in first for service, _ in one.blows} == set(faults.VICTIMS)


def test_a_reply_is_matched_to_its_request_past_the_16_bit_sequence():
    reply = b"\x45" + bytes(19) + b"\0" + echo.request(7, 70_000)[1:]
    assert (echo.answered(reply, 7), echo.answered(reply, 8)) == (70_000, None)


def test_the_checker_shares_no_code_with_the_product():
    script = "import sys, contrib.lab.kuryr_lab.chaos.run; sys.exit('kuryr_pool' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], cwd=paths.CHECKOUT).returncode == 0


CLAIM = Claim("web", "uid", "held", "10.0.0.1", "203.0.113.5", wants_floating_ip=True)
FLOATING_IP = {"floating_ip_address": "203.0.113.5", "port_id": "held", "description": "mark uid"}


@pytest.mark.parametrize(
    ("claim", "floating_ip", "sandbox", "kinds"),
    [
        ({}, {}, {}, set()),
        ({"address": "10.0.0.2"}, {}, {"address": "10.0.0.2"}, {"not kept"}),
        ({"floating_ip": "203.0.113.6"}, {"floating_ip_address": "203.0.113.6"}, {}, {"not kept"}),
        ({}, {}, {"pod": "stranger"}, {"not kept"}),
        ({}, {}, {"address": "10.0.0.2"}, {"not kept"}),
        ({}, {"port_id": "idle"}, {}, {"shared", "stuck"}),
        ({"floating_ip": None, "wants_floating_ip": False}, {}, {}, {"lost"}),
    ],
)
def test_a_claim_must_keep_what_it_has_for_its_own_pod(claim, floating_ip, sandbox, kinds):
    cluster = replace(HEALTHY, claims=[replace(CLAIM, **claim)], floating_ips=[FLOATING_IP | floating_ip])
    findings = [*rules.unkept([replace(SANDBOX, **sandbox)], cluster, {"uid": CLAIM}), *rules.misled(cluster, EXPECTED)]
    assert {finding.kind for finding in findings} == kinds
