"""What reach, explain and doctor say of NetworkPolicies and security groups."""

from dataclasses import replace

import pytest
import yaml

from kuryr_pool.config.shared import NetworkPolicy
from kuryr_pool.kube import paths
from kuryr_pool.model.inventory import ROUTED_LINK
from kuryr_pool.policy.coverage import MODE_ANNOTATION
from tests.support.policies import DENY_ALL, allow, block, deny, pods

WEB = [{"ports": [{"name": "web", "containerPort": 8080}]}]


def add_rule(world, direction, **fields):
    group = world.neutron.group
    return world.neutron.create(
        "security_group_rule", security_group_id=group, direction=direction, ethertype="IPv4", **fields
    )["id"]


@pytest.fixture
def pair(cli, world):
    for rule in list(world.neutron.store.security_group_rules.rows):
        world.neutron.admin("DELETE", f"/security-group-rules/{rule}")
    cli.start()
    client = world.start_pod(name="client", labels={"app": "client", "pod-template-hash": "5d4f"})
    return client, world.start_pod("node2", name="server", labels={"app": "server"}, containers=WEB)


@pytest.fixture
def open_groups(world, pair):
    return [add_rule(world, direction) for direction in ("egress", "ingress")]


def steps(cli, source, destination):
    outcome = cli.run("reach", source, destination, "-o", "json")
    assert outcome.status == int(not outcome.json["allowed"])
    return [step for path in outcome.json["paths"] for step in path["steps"]]


def findings(cli):
    report = cli.run("doctor", "-o", "json").json["findings"]
    return [(one["level"], one["message"]) for one in report if one["check"] == "network policy"]


def test_reach_names_the_rule_at_each_filter_and_what_it_prints_opens_the_way(either_way, world, pair, open_groups):
    cli = either_way
    world.add_policy(DENY_ALL, "shut")
    world.run(1)

    denied = cli.run("reach", " Default/Client", "default/server:web/TCP")

    assert (denied.status, denied.out.count("DROP"), denied.out.count("isolated by default/shut")) == (1, 2, 2)
    assert "pod-template-hash" not in denied.out
    fixes = list(yaml.safe_load_all(denied.out.partition("This would let it pass:")[2]))
    for fix in fixes:
        world.add_policy(fix["spec"], fix["metadata"]["name"])
    world.run(1)
    out, egress, ingress, into = (step["reason"] for step in steps(cli, "default/client", f"{pair[1].ip}:8080"))
    assert [out, into] == [
        f"default/{one['metadata']['name']}, spec.{one['spec']['policyTypes'][0].lower()}[0]" for one in fixes
    ]
    assert [egress, ingress] == [f"rule {one} of group {world.neutron.group}" for one in open_groups]
    assert cli.run("reach", "default/client", "default/server:8080/udp").status == 1


def test_reach_reads_a_security_groups_rules(cli, world, pair):
    client, _ = pair
    add_rule(world, "egress")
    add_rule(world, "ingress", protocol="6", port_range_min=80, port_range_max=90, remote_group_id=world.neutron.group)
    add_rule(world, "ingress", protocol="udp", remote_ip_prefix=f"{client.ip}/32")
    questions = [("default/client", "85"), ("default/client", "91"), ("default/client", "91/udp"), ("192.0.2.1", "85")]

    found = [steps(cli, source, f"default/server:{port}")[-2] for source, port in questions]

    assert [step["allowed"] for step in found] == [True, False, True, False]
    assert found[1]["fix"].endswith(f"tcp --dst-port 91 --remote-group {world.neutron.group} {world.neutron.group}")
    assert "--remote-ip 192.0.2.1/32" in found[3]["fix"]


def test_a_node_always_reaches_its_own_pods_and_others_only_by_a_block(cli, world, pair, open_groups):
    world.create_pod("node1", name="agent", hostNetwork=True)
    world.add_policy(DENY_ALL)
    world.run(1)
    assert cli.run("reach", "default/agent", "default/client:80").status == 0
    assert [step["filter"] for step in steps(cli, "default/client", "172.30.0.11:22")] == ["NetworkPolicy"]

    fix = yaml.safe_load(steps(cli, "default/agent", "default/server:80")[-1]["fix"])

    assert fix["spec"]["ingress"][0]["from"] == [block("172.30.0.11/32")]
    world.add_policy(fix["spec"], "fix")
    world.run(1)
    assert cli.run("reach", "172.30.0.11", "default/server:80").status == 0


def test_a_service_stands_for_its_ready_endpoints(cli, world, pair, open_groups):
    client, server = pair
    other = world.start_pod()
    spec = {"clusterIPs": ["10.96.0.7"], "ports": [{"name": "http", "port": 80, "nodePort": 30080}]}
    world.kube.admin("POST", f"{paths.NAMESPACES}/default/services", {"metadata": {"name": "web"}, "spec": spec})
    assert "no ready endpoint" in cli.run("reach", "default/client", "svc/default/web:80").out
    endpoints = [{"addresses": [one.ip], "conditions": {"ready": one is not client}} for one in (client, server, other)]
    piece = {"metadata": {"name": "web-1"}, "endpoints": endpoints, "ports": [{"name": "http", "port": 8080}]}
    world.kube.admin("POST", paths.endpoint_slices("default"), piece)
    world.add_policy(allow("ingress", pods(app="client"), ports=["web"]))
    world.run(1)

    for target in ("svc/default/web:80", "svc/default/web:http", "10.96.0.7:80", "172.30.0.11:30080"):
        answer = cli.run("reach", "default/client", target, "-o", "json").json
        verdicts = {path["destination"].split()[0]: (path["port"], path["allowed"]) for path in answer["paths"]}
        assert verdicts == {"default/server": (8080, True), f"default/{other.name}": (8080, False)}
        assert answer["summary"] == "Denied on 1 of 2 paths."


@pytest.mark.parametrize(
    ("source", "destination", "message"),
    [
        ("client", "default/server:80", "NAMESPACE/POD"),
        ("default/nobody", "default/server:80", "no pod default/nobody"),
        ("default/client", "default/server", "TO:PORT"),
        ("default/client", "fd00::1:80", "brackets"),
        ("default/client", "[fd00::1]:80", "no IP version in common"),
        ("default/client", "default/server:0", "1 to 65535"),
        ("default/client", "default/server:80/icmp", "TCP, UDP or SCTP"),
        ("default/client", "default/server:admin", "no TCP port named admin"),
        ("default/client", "svc/default/none:80", "no Service"),
        ("192.0.2.1", "192.0.2.2:80", "Neither"),
    ],
)
def test_a_question_that_cannot_be_answered_is_not_a_denial(cli, pair, source, destination, message):
    outcome = cli.run("reach", source, destination)
    assert (outcome.status, message in outcome.err, outcome.out) == (2, True, "")


def test_explain_and_doctor_say_where_a_policy_does_not_hold(cli, world, pair, open_groups):
    client, _ = pair
    world.add_policy(DENY_ALL, "shut")
    world.add_policy(deny("egress", app="other"), "other")
    world.run(1)
    assert "NetworkPolicy shut isolates its ingress and egress.\n" in cli.run("explain", "client").out
    assert findings(cli) == [("ok", "2 policies are enforced, on 2 nodes")]

    world.add_policy(allow("ingress", {}), "bad")
    world.nodes["node1"].direct_ports = (client.port_id,)
    world.nodes["node2"].features = (ROUTED_LINK,)
    world.run(5)

    assert [one["name"] for one in cli.ask("explain", "client")["policies"] if "direct link" in one["remark"]] == [
        "bad",
        "shut",
    ]
    expected = [
        "default/bad is refused",
        "default/client, as it has",
        "default/server, as kuryr-daemon",
        "node2 does not",
    ]
    assert [words in message for words, (_, message) in zip(expected, findings(cli), strict=True)] == [True] * 4
    assert cli.run("reach", "default/client", "default/server:80").status == 0


def test_audit_mode_lets_a_call_pass_and_says_what_would_happen(cli, world, pair, open_groups):
    world.add_policy(deny("ingress"))
    world.kube.admin("PATCH", f"{paths.NAMESPACES}/default", {"metadata": {"annotations": {MODE_ANNOTATION: "audit"}}})
    world.run(1)
    assert (cli.run("reach", "default/client", "default/server:80").status, findings(cli)[0][0]) == (1, "warning")

    cli.start(audit_namespaces=("default",))

    outcome = cli.run("reach", "default/client", "default/server:80")
    assert (outcome.status, "audit mode" in outcome.out, findings(cli)[0][0]) == (0, True, "note")


def test_with_enforcement_off_nothing_claims_isolation_and_the_sets_go(cli, world, pair, open_groups):
    world.add_policy(allow("ingress", pods(app="server")))
    world.run(1)
    assert world.peers()
    world.settings = replace(world.settings, network_policy=NetworkPolicy(enabled=False))
    cli.start()
    assert (findings(cli), world.peers()) == ([("note", "NetworkPolicy is not enforced by kuryr-pool")], set())
    assert cli.run("reach", "default/client", "default/server:80").status == 0


def test_a_call_that_a_node_passes_on_is_judged_as_the_backends_node_sees_it(cli, world, pair, open_groups):
    client, server = pair
    spec = {"ports": [{"port": 80, "nodePort": 30080}]}
    world.kube.admin("POST", f"{paths.NAMESPACES}/default/services", {"metadata": {"name": "web"}, "spec": spec})
    piece = {"metadata": {"name": "web-1"}, "endpoints": [{"addresses": [server.ip]}], "ports": [{"port": 8080}]}
    world.kube.admin("POST", paths.endpoint_slices("default"), piece)
    ports = [{"ports": [{"containerPort": 8080, "hostPort": 81}]}]
    world.start_pod("node2", labels={"app": "server"}, containers=ports)
    world.add_policy(allow("ingress", pods(app="client"), block("192.0.2.0/24"), on={"app": "server"}))
    world.run(1)

    def outcome(source, destination):
        found = steps(cli, source, destination)
        return all(step["allowed"] for step in found), any(step["filter"] == "security group" for step in found)

    assert outcome("default/client", "172.30.0.11:30080") == (True, True)
    assert outcome("default/client", "172.30.0.12:30080") == (False, False)
    assert outcome("default/client", "172.30.0.12:81") == (False, False)
    assert outcome("192.0.2.1", "172.30.0.12:30080") == outcome("192.0.2.1", "svc/default/web:80") == (True, False)
    assert outcome("192.0.2.1", "172.30.0.11:30080") == (False, True)
    world.nodes["node1"].direct_ports = (client.port_id,)
    world.run(5)
    assert [outcome("default/client", to)[0] for to in ("svc/default/web:80", "default/server:8080")] == [False, True]
