"""audit."""

import pytest


def found(result, key="findings"):
    return sorted((finding["kind"], finding["subject"]) for finding in result[key])


@pytest.fixture
def quiet(cli, world):
    """A leader whose own audits will not come in between."""
    world.add_vm()
    cli.start(audit_interval=10**6)
    world.run(100)
    return cli


def test_a_busy_but_sound_cluster_has_no_finding(quiet, world):
    world.start_pods(3, "vm1")[0].delete()
    world.start_pods(3)[0].delete()
    world.create_pod("node2")

    outcome = quiet.run("audit")

    assert (outcome.status, "agree" in outcome.out) == (0, True)


def test_it_reports_without_writing_and_fixes_when_told(quiet, world):
    pod, _ = world.start_pod(), world.start_pod("vm1")
    deleted, detached = world.idle_ports("node1")[0], world.idle_ports("vm1")[0]
    world.run(100)
    world.delete_port(deleted)
    world.neutron.detach(detached)
    world.neutron.change_port(pod.port_id, security_groups=[])
    orphan = world.neutron.add_port(description=pod.port["description"])["id"]
    expected = [
        ("ChangedPort", pod.port_id),
        ("MisplacedPort", detached),
        ("MissingPort", deleted),
        ("OrphanPort", orphan),
    ]
    world.neutron_calls()

    report = quiet.run("audit", "-o", "json")

    assert (report.status, found(report.json)) == (1, expected)
    assert world.neutron_calls("(PUT|POST|DELETE) .*") == []
    assert found(quiet.ask("audit", "--fix"), "fixed") == expected
    assert (orphan in world.port_ids(), pod.port["security_groups"]) == (False, [world.neutron.group])
    world.settle()


def test_what_it_cannot_fix_stays_a_finding_with_advice(quiet, world):
    pod = world.start_pod()
    port_id = pod.port_id
    world.nodes["node1"].daemon_up = False
    pod.delete()
    world.run(200)

    outcome = quiet.run("audit", "--fix")

    assert outcome.status == 1
    assert outcome.out.splitlines()[1].split()[:3] == ["UnconfirmedPort", port_id, "node1"]
    assert "start kuryr-daemon" in outcome.out


def test_it_sees_past_a_watch_that_has_stalled(quiet, world):
    pod = world.start_pod()
    world.leader.feeds["pods"].paused = True
    pod.delete()

    assert found(quiet.run("audit", "-o", "json").json) == [("StaleHolder", f"default/{pod.name}")]


def test_it_reports_and_fixes_a_changed_gateway_port(quiet, world):
    [gateway] = {port["id"] for port in world.ports("node1", gateways=True)} - world.port_ids("node1")
    world.neutron.change_port(gateway, allowed_address_pairs=[{"ip_address": "0.0.0.0/0"}])

    [finding] = quiet.run("audit", "-o", "json").json["findings"]

    assert (finding["kind"], finding["subject"]) == ("ChangedPort", gateway)
    assert finding["detail"].endswith("in allowed_address_pairs")
    assert found(quiet.ask("audit", "--fix"), "fixed") == [("ChangedPort", gateway)]


def test_looking_at_a_pod_on_an_unknown_node_changes_nothing(quiet, world):
    before = quiet.ask("status")
    world.leader.feeds["pods"].paused = True
    pod = {"metadata": {"name": "stray"}, "spec": {"nodeName": "unknown"}}
    world.kube.admin("POST", "/api/v1/namespaces/default/pods", pod)

    assert quiet.ask("explain", "stray")["node"] == "unknown"
    assert quiet.ask("status") == before
