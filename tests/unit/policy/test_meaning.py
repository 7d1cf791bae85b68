"""What policies mean, against an evaluator that shares no code with ours."""

import itertools
from ipaddress import ip_address

import pytest
from hypothesis import given, settings

from kuryr_pool.model.cluster import NamedPort, Pod, Traits
from kuryr_pool.policy import parsing, policies
from kuryr_pool.policy.parsing import parse_policy
from kuryr_pool.policy.permits import Peer, permits, queries
from kuryr_pool.policy.policies import Direction
from kuryr_pool.policy.verdicts import judge, smallest_policy
from tests.support.policies import (
    NAME,
    NAMESPACES,
    PODS,
    PORTS,
    Host,
    allow,
    block,
    document,
    expression,
    naive_allows,
    pods,
    rule,
    specs,
)

HOSTS = [Host([f"10.0.0.{n + 2}", f"fd00::{n + 2}"], *pod) for n, pod in enumerate(PODS)]
HOSTS += [Host(["192.0.2.1", "2001:db8::1"])]
SPECS = specs([address for host in HOSTS for address in host.addresses])
CALLS = list(itertools.product(itertools.permutations(HOSTS, 2), (4, 6), ("TCP", "UDP", "SCTP"), PORTS))


def peer(host, version=4):
    labels = frozenset({NAME: host.namespace, **NAMESPACES.get(host.namespace, {})}.items())
    return Peer(ip_address(host.addresses[version == 6]), host.traits if host.namespace else None, labels)


def denials(parsed, client, server, version, protocol, port):
    """The arguments of `judge` for each end that denies the call."""
    for pod, direction, other in ((client, Direction.EGRESS, server), (server, Direction.INGRESS, client)):
        question = pod.traits, direction, peer(other, version), protocol, port
        if not judge([one for one in parsed if one.namespace == pod.namespace], *question).allowed:
            yield question


def read(written):
    return [parse_policy(document(spec, f"p{n}", namespace)) for n, (namespace, spec) in enumerate(written)]


@settings(max_examples=150, derandomize=True, deadline=None)
@given(SPECS)
def test_every_verdict_is_that_of_the_naive_evaluator(written):
    parsed = read(written)
    assert [policy.fault for policy in parsed] == [None] * len(parsed)
    for ends, *call in CALLS:
        assert (not any(denials(parsed, *ends, *call))) == naive_allows(written, NAMESPACES, *ends, *call), (ends, call)


@settings(max_examples=20, derandomize=True, deadline=None)
@given(SPECS)
def test_the_smallest_policy_opens_the_call_and_no_other_port(written):
    parsed = read(written)
    for ends, version, protocol, port in CALLS[::7]:
        fixes = [smallest_policy(*question) for question in denials(parsed, *ends, version, protocol, port)]
        after = written + [(fix["metadata"]["namespace"], fix["spec"]) for fix in fixes]
        assert naive_allows(after, NAMESPACES, *ends, version, protocol, port)
        other = (NAMESPACES, *ends, version, protocol, port + 1)
        assert naive_allows(after, *other) == naive_allows(written, *other)


@settings(max_examples=30, derandomize=True, deadline=None)
@given(SPECS)
def test_the_controller_answers_every_query_that_a_node_can_have(written):
    for policy, host, direction in itertools.product(read(written), HOSTS[:-1], Direction):
        assert {permit.query for permit in permits(policy, direction, host.traits)} - {None} <= queries(policy)


def admits(spec, source, port=80):
    policy = parse_policy(document(spec))
    return judge([policy], Traits("default"), Direction.INGRESS, source, "TCP", port).allowed


@pytest.mark.parametrize("cidr", ["10.1.2.3/8", "010.000.0.0/08"])
def test_a_cidr_that_an_older_api_server_stored_means_what_it_did(cidr):
    assert admits(allow("ingress", block(cidr)), Peer(ip_address("10.200.0.1")))
    assert not admits(allow("ingress", block(cidr)), Peer(ip_address("8.0.0.1")))


def test_another_nodes_gateway_counts_as_that_node_in_its_own_ip_version():
    node = ip_address("172.30.0.12"), ip_address("fd30::12")
    gateway, gateway6 = (Peer(ip_address(text), node=node) for text in ("10.0.0.9", "fd00::9"))
    assert admits(allow("ingress", block("172.30.0.0/24")), gateway)
    assert not admits(allow("ingress", block("172.30.0.0/24", "172.30.0.12/32")), gateway)
    assert not admits(allow("ingress", block("172.30.0.0/24")), gateway6)


UNREADABLE = {
    "empty peer": ([{"from": [{}]}], "needs either"),
    "block with selector": ([rule("ingress", block("10.0.0.0/8") | pods())], "needs either"),
    "later field": ([{"from": [{"serviceAccount": "a"}]}], "unknown field"),
    "later field of a rule": ([{"during": "office hours"}], "unknown field"),
    "protocol": ([rule("ingress", ports=[{"protocol": "QUIC"}])], "QUIC"),
    "port": ([rule("ingress", ports=[70000])], "65535"),
    "range": ([rule("ingress", ports=[{"port": "web", "endPort": 90}])], "endPort"),
    "CIDR": ([rule("ingress", block("10.0.0.0/8 accept"))], "not a CIDR"),
    "scope": ([rule("ingress", block("fe80::%eth0/64"))], "not a CIDR"),
    "exception": ([rule("ingress", block("10.0.0.0/8", "fd00::/64"))], "not within"),
    "operator": ([rule("ingress", {"podSelector": expression("a", "In")})], "needs values"),
    "rules": ([{}] * parsing.MOST_RULES, "1001 rules"),
    "selectors": ([rule("ingress", *[pods()] * (parsing.MOST_SELECTORS + 1))], "1001 selector"),
    "CIDRs": ([rule("ingress", *[block("10.0.0.0/8")] * (parsing.MOST_BLOCKS + 1))], "20001 CIDRs"),
    "ports": ([rule("ingress", ports=[80] * (parsing.MOST_PORTS + 1))], "5001 ports"),
}


@pytest.mark.parametrize(("rules", "cause"), UNREADABLE.values(), ids=UNREADABLE)
def test_a_policy_that_cannot_be_read_isolates_its_own_pods_and_allows_nothing(rules, cause):
    policy = parse_policy(document({"podSelector": {"matchLabels": {"app": "a"}}, "ingress": [{}, *rules]}))

    assert cause in policy.fault
    assert policy.rules == {Direction.INGRESS: ()}
    assert [bool(policies.selecting([policy], host.traits.labels)) for host in HOSTS[:2]] == [True, False]


@pytest.mark.parametrize("spec", [{"podSelector": expression("a", "Near")}, {"policyTypes": ["Sideways"]}, "text"])
def test_a_policy_whose_subject_is_unclear_isolates_its_namespace_both_ways(spec):
    policy = parse_policy(document(spec))
    assert (policy.pods, policy.rules) == ((), {Direction.INGRESS: (), Direction.EGRESS: ()})


def test_past_the_limit_a_namespaces_newest_policies_allow_nothing(monkeypatch):
    monkeypatch.setattr(policies, "MOST_IN_A_NAMESPACE", 2)
    documents = [document(allow("ingress"), name) for name in "cab"]
    for second, one in enumerate(documents):
        one["metadata"]["creationTimestamp"] = f"2026-01-01T00:00:0{second}Z"
    found = policies.in_force([parse_policy(one) for one in reversed(documents)])
    assert {one.name: bool(one.rules[Direction.INGRESS]) for one in found} == {"c": True, "a": True, "b": False}


def test_the_named_ports_of_containers_and_sidecars_count_and_those_of_other_init_containers_do_not():
    def container(number, **more):
        return {"ports": [{"name": "web", "containerPort": number}, {"containerPort": 1}], **more}

    spec = {"containers": [container(80)], "initContainers": [container(81, restartPolicy="Always"), container(82)]}
    pod = Pod.from_json({"metadata": {"namespace": "x", "name": "a", "uid": "1", "resourceVersion": "1"}, "spec": spec})
    assert pod.named_ports == {NamedPort("TCP", "web", 80), NamedPort("TCP", "web", 81)}
