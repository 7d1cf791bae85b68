"""NetworkPolicy with real packets on the real kernel."""

import itertools
import logging
import select
import socket
from dataclasses import replace
from ipaddress import ip_address, ip_network

import pytest
from hypothesis import HealthCheck, Phase, given, settings

from contrib.lab.kuryr_lab.cni import PluginError
from kuryr_pool.daemon.errors import NodeError
from kuryr_pool.daemon.guard.routed import pod_link
from kuryr_pool.daemon.kernel import netns, nftables
from kuryr_pool.model.cluster import Traits
from kuryr_pool.policy.permits import Peer
from tests.node.machine import until
from tests.node.rig import SUBNET, SUBNET6, ip, new_port, with_ports
from tests.node.traffic import NODE, OTHER_NODE, OUTSIDER, SERVICE, addresses, is_cut_off, source_seen, translate
from tests.support.policies import (
    DENY_ALL,
    NAMESPACES,
    PODS,
    PORTS,
    Host,
    allow,
    block,
    deny,
    naive_allows,
    pods,
    specs,
)
from tests.support.probes import Probes


def run(rig, *ports, namespace="default", **labels):
    return rig.run_pod(*ports, namespace=namespace, labels=frozenset(labels.items()))


def apply(rig, spec, name="policy", namespace="default"):
    rig.policies.apply(spec, name, namespace)
    rig.policies.settle()


def reaches(client, server):
    return source_seen(client.namespace, server.namespace, ip(server.port)) is not None


def is_denied(client, server):
    return is_cut_off(client.namespace, server.namespace, ip(server.port))


def table(host):
    return host.run("nft", "list table inet kuryr_pool_policy", check=False).stdout


def udp_socket(namespace, port=0):
    with netns.entered(namespace.path):
        made = socket.socket(type=socket.SOCK_DGRAM)
    made.bind(("", port))
    return made


def arrives(sender, receiver, address, wait=0.3):
    sender.sendto(b"?", (address, receiver.getsockname()[1]))
    return bool(select.select([receiver], [], [], wait)[0]) and bool(receiver.recv(16))


@pytest.fixture
def pair(rig, neighbour):
    rig.tell("nodes", NODE, OTHER_NODE)
    return run(rig, app="client"), run(rig, app="server")


def test_packets_pass_just_as_the_naive_evaluator_says_under_generated_policies(rig):
    rig.policies.namespace_labels = NAMESPACES
    hosts = {}
    for pod in PODS:
        traits = Host([], *pod).traits
        sandbox = rig.run_pod(new_port(SUBNET, SUBNET6), **traits._asdict())
        hosts[sandbox.namespace.path] = Host(addresses(sandbox), *pod)
    targets = list(itertools.product(("TCP", "UDP"), PORTS))
    calls = {
        (client, hosts[server].addresses[version == 6], *target): (hosts[client], hosts[server], version, *target)
        for client, server in itertools.permutations(hosts, 2)
        for version in (4, 6)
        for target in targets
    }

    @settings(
        max_examples=25, derandomize=True, deadline=None, phases=[Phase.generate], suppress_health_check=HealthCheck
    )
    @given(specs([address for host in hosts.values() for address in host.addresses], ("TCP", "UDP")))
    def check(written):
        rig.policies.delete()
        for number, (namespace, spec) in enumerate(written):
            rig.policies.apply(spec, f"p{number}", namespace)
        rig.policies.settle()
        expected = {call for call, question in calls.items() if naive_allows(written, NAMESPACES, *question)}
        assert probes.answered(calls, expected) == expected
        assert rig.status().refused_policies == {}

    with Probes() as probes:
        for path, target in itertools.product(hosts, targets):
            probes.listen(path, *target)
        check()


def test_the_node_always_reaches_its_pod_and_the_pod_its_node_only_as_egress_allows(rig, host, neighbour, pair):
    client, server = pair
    translate(host, SERVICE, ip(client.port))
    apply(rig, DENY_ALL)

    assert source_seen(host, server.namespace, ip(server.port))
    assert source_seen(client.namespace, client.namespace, SERVICE)
    assert is_cut_off(client.namespace, host, NODE)
    assert is_cut_off(client.namespace, neighbour, OTHER_NODE)

    apply(rig, allow("egress", block("172.30.0.0/24", f"{OTHER_NODE}/32")), "to-node")
    assert source_seen(client.namespace, host, NODE)
    assert is_cut_off(client.namespace, neighbour, OTHER_NODE)


def test_through_a_service_the_true_ends_are_judged_and_a_closed_port_is_refused_at_once(rig, host, neighbour, pair):
    client, server = pair
    translate(host, SERVICE, ip(server.port))
    translate(host, NODE, ip(server.port), masquerade=False)
    apply(rig, DENY_ALL)
    apply(rig, allow("egress", pods(app="server"), on={"app": "client"}), "out")
    assert is_cut_off(client.namespace, server.namespace, SERVICE), "passing egress leads on to ingress"
    assert is_cut_off(neighbour, server.namespace, NODE)

    apply(rig, allow("ingress", pods(app="client"), block(f"{OUTSIDER}/32"), on={"app": "server"}), "in")

    assert source_seen(client.namespace, server.namespace, SERVICE) == ip(client.port)
    assert source_seen(neighbour, server.namespace, NODE) == OUTSIDER
    for address in (SERVICE, ip(server.port)):
        with netns.entered(client.namespace.path), pytest.raises(ConnectionRefusedError):
            socket.create_connection((address, 9), 10)


def test_an_exception_narrows_only_its_own_block_and_overlapping_blocks_are_merged(rig, pair):
    client, server = pair
    own = f"{ip(client.port)}/32"
    apply(rig, allow("ingress", block("10.0.0.0/8", own), block("10.10.15.0/24"), block("10.10.15.1/32")))
    assert is_denied(client, server)
    apply(rig, allow("ingress", block(own)), "again")
    assert reaches(client, server)


def test_a_change_cuts_an_open_connection_both_ways_and_a_tracked_one_keeps_no_right(rig, pair):
    client, server = pair
    apply(rig, allow("ingress", pods(app="client"), on={"app": "server"}))
    with udp_socket(client.namespace) as calling, udp_socket(server.namespace) as called:
        assert arrives(calling, called, ip(server.port), 10)
        assert arrives(called, calling, ip(client.port), 10)

        rig.show(replace(client.pod, labels=frozenset()))
        rig.policies.settle()

        assert not arrives(calling, called, ip(server.port))
        assert not arrives(called, calling, ip(client.port))


def test_a_label_makes_a_running_pod_isolated_and_open_again(rig, pair):
    client, server = pair
    apply(rig, deny("ingress", locked="yes"))
    assert reaches(client, server)
    rig.show(replace(server.pod, labels=frozenset({("locked", "yes")})))
    until(lambda: is_denied(client, server))
    rig.show(server.pod)
    assert reaches(client, server)


def test_a_pod_is_isolated_when_add_returns_and_a_link_that_the_table_lacks_passes_nothing(rig, host, pair):
    client, server = pair
    apply(rig, deny("egress", locked="yes"))
    rig.node.enforcer.queue.stop()

    assert is_denied(run(rig, locked="yes"), server)
    assert reaches(run(rig), server)

    host.run("nft", f'delete element inet kuryr_pool_policy links {{ "{pod_link(client.port.id)}" }}')
    assert is_denied(client, server)
    assert is_cut_off(client.namespace, host, NODE)


def test_a_ports_next_holder_has_its_own_filter(rig, pair):
    client, server = pair
    apply(rig, deny("egress", locked="yes"))
    for labels, check in (({"locked": "yes"}, is_denied), ({}, reaches)):
        rig.end_pod(client)
        rig.recycle(client.port)
        client = run(rig, client.port, **labels)
        assert check(client, server)


def test_a_sandbox_that_outlasts_its_pod_keeps_its_rules_and_is_shut_if_a_restart_loses_its_labels(rig, pair):
    client, server = pair
    apply(rig, allow("egress", pods(app="server"), on={"app": "client"}))
    rig.forget(client.pod)
    rig.policies.settle()
    assert reaches(client, server)

    rig.restart()

    until(lambda: is_denied(client, server))


def test_a_restart_leaves_the_rules_until_all_is_heard_and_then_removes_what_has_gone(rig, host, pair):
    client, server = pair
    stranger = run(rig)
    apply(rig, allow("ingress", pods(app="client"), on={"app": "server"}))
    apply(rig, deny("ingress", app="client"), "gone")
    rig.stop()
    del rig.policies.by_key["default/gone"]
    before = table(host)

    rig.start(hears_of_policies=False)
    port = new_port()
    rig.park(port)
    adding = rig.sandbox(rig.new_pod(port)).add_in_background()
    assert "policies" in rig.node.obstacle()
    assert table(host) == before
    assert is_denied(stranger, server)

    with udp_socket(client.namespace) as calling, udp_socket(server.namespace) as called:
        rig.policies.listed = True
        while not adding.done():
            assert arrives(calling, called, ip(server.port), 10)
    assert adding.result()
    assert reaches(stranger, client)
    assert is_denied(stranger, server)
    until(lambda: table(host).count("chain pod_") == 1)


def test_a_flush_lets_nothing_pass_and_the_rules_come_back(rig, host, neighbour, pair):
    client, server = pair
    stranger = run(rig)
    apply(rig, allow("ingress", pods(app="client"), on={"app": "server"}))
    apply(rig, allow("egress", pods()), "egress")
    neighbour.ip(f"route add {SUBNET.cidr} via {NODE}")
    with (
        udp_socket(stranger.namespace) as inside,
        udp_socket(neighbour) as outside,
        udp_socket(server.namespace) as called,
        udp_socket(host) as on_node,
    ):

        def stays_shut_until_restored():
            ways = ((inside, called, ip(server.port)), (outside, called, ip(server.port)), (inside, on_node, NODE))
            passed.extend(way for way in ways if arrives(*way, 0.01))
            return "kuryr_pool {" in host.run("nft", "list ruleset").stdout

        passed = []
        host.run("nft", "flush ruleset")
        until(stays_shut_until_restored)
        assert stays_shut_until_restored()
        assert passed == []
    assert reaches(client, server)

    for damage in ("flush chain inet kuryr_pool_policy forward", "insert rule inet kuryr_pool_policy forward accept"):
        host.run("nft", damage)
        until(lambda: is_denied(stranger, server))


def test_a_policy_that_the_kernel_refuses_allows_nothing_and_holds_up_no_other(rig, pair, monkeypatch):
    client, server = pair
    real = nftables.nft
    monkeypatch.setattr(
        nftables, "nft", lambda script, *a, **k: real(script.replace("dport 4444", "nonsense"), *a, **k)
    )

    rig.policies.apply(allow("ingress", ports=[4444, {"protocol": "UDP"}], on={"app": "client"}), "bad")
    apply(rig, allow("ingress", pods(app="client"), on={"app": "server"}), "good")

    assert list(rig.status().refused_policies) == ["default/bad"]
    assert reaches(client, server)
    with udp_socket(server.namespace) as calling, udp_socket(client.namespace) as called:
        assert not arrives(calling, called, ip(client.port))
        apply(rig, allow("ingress", ports=[{"protocol": "UDP"}], on={"app": "client"}), "bad")
        assert arrives(calling, called, ip(client.port), 10)
    assert rig.status().refused_policies == {}


def test_on_a_node_that_cannot_filter_only_the_pods_that_no_policy_selects_start(rig, pair, monkeypatch):
    real = nftables.nft

    def without_inet(script, *words, **options):
        if "kuryr_pool_policy" in script:
            raise NodeError("nft: Operation not supported")
        return real(script, *words, **options)

    monkeypatch.setattr(nftables, "nft", without_inet)
    rig.policies.apply(deny("ingress", locked="yes"))

    with pytest.raises(PluginError, match=r"cannot apply NetworkPolicy.*not supported"):
        run(rig, locked="yes")
    assert reaches(run(rig), pair[1])
    assert "network-policy" not in rig.status().features
    assert "cannot enforce NetworkPolicy" in rig.status().left_alone[0]

    rig.restart()
    assert reaches(run(rig), pair[1])

    monkeypatch.undo()
    until(lambda: "network-policy" in rig.status().features)


def test_a_pod_that_only_a_look_up_shows_waits_until_the_policies_are_listed_anew(rig, pair):
    port = new_port()
    rig.park(port)
    pod = with_ports(replace(pair[0].pod, name="late", uid="0c7f1d5e-6b1a-4d0e-9a55-0e6f4f5b7a10"), port)
    rig.api_pods[pod.namespace, pod.name], rig.policies.slow_to_relist = pod, True
    sandbox = rig.sandbox(pod)
    adding = sandbox.add_in_background()
    until(lambda: rig.policies.doubted)

    rig.policies.apply(deny("egress"))
    rig.policies.doubted = False

    assert adding.result()
    assert is_denied(sandbox, pair[1])


def test_the_main_table_does_not_come_back_before_the_policies(rig, host, pair):
    apply(rig, DENY_ALL)
    statement = rig.node.enforcer.restore()
    assert host.run("nft", statement, check=False).returncode == 0
    rig.stop()
    for damage in ("flush ruleset", "add table inet kuryr_pool_policy"):
        host.run("nft", damage)
        assert host.run("nft", statement, check=False).returncode != 0


def test_a_policy_at_its_limits_is_installed(rig, pair):
    blocks = [block(f"10.{100 + number // 250}.{number % 250}.0/25") for number in range(19_999)]
    names = [f"port-{number}" for number in range(990)]
    apply(rig, allow("egress", *blocks, block("10.10.0.0/20"), ports=[*names, {}], on={"app": "client"}))
    assert (reaches(*pair), rig.status().refused_policies) == (True, {})


def test_names_and_labels_never_reach_nft(rig, host, pair):
    word = '"; flush ruleset; #'
    server = run(rig, **{word: word})
    apply(rig, allow("ingress", {"namespaceSelector": {}}, pods(**{word: word}), ports=[word, {}]), word)
    assert reaches(pair[0], server)
    assert "flush" not in table(host)


def test_the_table_returns_to_its_size_after_churn_and_goes_with_the_last_policy(rig, host, pair, monkeypatch):
    monkeypatch.setattr("kuryr_pool.daemon.filtering.known._LINGER", 0)
    assert table(host) == ""
    apply(rig, allow("ingress", pods(), on={"app": "server"}))
    before = table(host)
    for number in map(str, range(3)):
        pod = run(rig, app=number)
        apply(
            rig,
            allow("egress", pods(app=number), block(f"10.{number}.0.0/16", f"10.{number}.1.0/24"), on={"app": number}),
            number,
        )
        rig.end_pod(pod)
    assert table(host) != before

    rig.node.enforcer._reconcile("tidy")
    assert sorted(table(host).split()) == sorted(before.split())

    rig.policies.delete()
    until(lambda: table(host) == "")
    assert rig.policies.followed == set()


def test_a_selector_that_matches_fifty_thousand_pods_is_installed(rig, host, pair):
    client, server = pair
    first, labels = ip_address("10.64.0.0"), rig.policies.labels_of("far")
    rig.policies.elsewhere = [Peer(first + number, Traits("far"), labels) for number in range(50_000)]
    apply(rig, allow("ingress", {"namespaceSelector": {}}))
    assert reaches(client, server)
    assert table(host).count("10.64.") == 50_000


def test_turning_enforcement_off_removes_the_table(rig, host, pair):
    apply(rig, DENY_ALL)
    rig.stop()
    rig.policies.by_key.clear()
    rig.start(enforcing=False)
    assert reaches(*pair)
    assert "network-policy" not in rig.status().features


def test_drops_are_counted_and_audit_mode_logs_each_flow_once_and_lets_it_pass(rig, pair, caplog):
    client, server = pair

    def counted(what):
        labels = {"pod_namespace": "default", "direction": "ingress"}
        return rig.metrics.get_sample_value(f"kuryr_policy_{what}_packets_total", labels)

    apply(rig, deny("ingress"))
    with udp_socket(client.namespace) as calling, udp_socket(server.namespace, 53) as called:
        assert not arrives(calling, called, ip(server.port))
        until(lambda: counted("dropped") == 1)

        rig.policies.audit("default")
        rig.policies.settle()
        with caplog.at_level(logging.WARNING):
            assert all(arrives(calling, called, ip(server.port), 10) for _ in range(3))
            assert client.namespace.reaches(ip(server.port))
            until(lambda: len(caplog.messages) == 2)
    flow = f"ingress from {client.pod} ({ip(client.port)}) to {server.pod} ({ip(server.port)})"
    assert sorted(caplog.messages) == [
        f"Audit mode: NetworkPolicy would drop {flow}, {to}" for to in ("ICMP", "UDP port 53")
    ]
    assert counted("audited") >= 4


def test_an_extra_interface_on_a_pod_subnet_is_taken_away_while_its_pod_is_isolated(rig, pair):
    _, server = pair
    storage = replace(SUBNET, id="storage", cidr=ip_network("10.20.0.0/20"), gateway=None)

    def up(sandbox):
        return sorted(sandbox.namespace.links())

    running = run(rig, new_port(), new_port(), new_port(storage), locked="yes")
    apply(rig, deny("egress", locked="yes"))
    until(lambda: up(running) == ["eth0", "eth2"])
    new = run(rig, new_port(), new_port(), locked="yes")
    assert up(new) == ["eth0"]
    assert is_denied(new, server)
    assert rig.status().closed_ports == tuple(sorted(one.pod.port_ids[1] for one in (running, new)))
    new.call("CHECK", {"prevResult": new.result})

    rig.policies.delete()

    until(lambda: up(running) == ["eth0", "eth1", "eth2"])
    assert rig.status().closed_ports == ()
    assert running.namespace.reaches(ip(server.port))
