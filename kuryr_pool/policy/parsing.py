"""Read networking.k8s.io/v1. A policy that cannot be read still isolates: leaving it out would open its pods."""

import re
from ipaddress import ip_network
from typing import Annotated, Any, Literal

import msgspec

from kuryr_pool.model.addresses import IpRange
from kuryr_pool.model.reading import FormatError, Json
from kuryr_pool.model.stored import load
from kuryr_pool.policy.policies import Direction, NetworkPolicy, PortRange, Rule
from kuryr_pool.policy.ranges import AddressRanges
from kuryr_pool.policy.selectors import PodQuery, PortName, Requirement, Selector, namespace_named

# In one policy.
MOST_RULES, MOST_SELECTORS, MOST_BLOCKS, MOST_PORTS = 1000, 1000, 20_000, 5000

_Number = Annotated[int, msgspec.Meta(ge=1, le=65535)]


class _Strict(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    """A field that a later Kubernetes adds may narrow a rule, so it is not ignored."""


class _Expression(_Strict):
    key: str
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    values: list[str] | None = None


class LabelSelector(_Strict):
    match_labels: dict[str, str] | None = None
    match_expressions: list[_Expression] | None = None


class _Block(_Strict):
    cidr: str
    exceptions: list[str] | None = msgspec.field(default=None, name="except")


class _Peer(_Strict):
    pod_selector: LabelSelector | None = None
    namespace_selector: LabelSelector | None = None
    ip_block: _Block | None = None


class _Port(_Strict):
    protocol: Literal["TCP", "UDP", "SCTP"] = "TCP"
    port: _Number | str | None = None
    end_port: _Number | None = None


class _Ingress(_Strict):
    peers: list[_Peer] | None = msgspec.field(default=None, name="from")
    ports: list[_Port] | None = None


class _Egress(_Strict):
    peers: list[_Peer] | None = msgspec.field(default=None, name="to")
    ports: list[_Port] | None = None


class _Spec(_Strict):
    pod_selector: Any = None
    policy_types: Any = None
    ingress: Any = None
    egress: Any = None


_RULES: dict[Direction, type[Any]] = {Direction.INGRESS: list[_Ingress], Direction.EGRESS: list[_Egress]}


def parse_policy(document: Json) -> NetworkPolicy:
    """With its selector unreadable it isolates the whole namespace, and with its types unreadable both ways."""
    metadata, spec = document["metadata"], document.get("spec") or {}
    namespace, fault = metadata["namespace"], None
    pods: Selector = ()
    rules: dict[Direction, tuple[Rule, ...]] = dict.fromkeys(Direction, ())
    try:
        given = load(spec, Json, "its spec")
        pods = selector_of(load(given.get("podSelector") or {}, LabelSelector, "its podSelector"))
        rules = dict.fromkeys(_directions(given), ())
        load(given, _Spec, "its spec")
        written: dict[Direction, Any] = {one: load(given.get(one) or [], _RULES[one], f"its {one}") for one in rules}
        _check_size(written)
        rules = {one: tuple(_rule(rule, namespace) for rule in written[one]) for one in rules}
    except FormatError as error:
        fault = str(error)
    created = metadata.get("creationTimestamp", "")
    return NetworkPolicy(namespace, metadata["name"], metadata["uid"], created, pods, rules, fault)


def _directions(spec: Json) -> list[Direction]:
    names = load(spec.get("policyTypes") or [], list[Literal["Ingress", "Egress"]], "its policyTypes")
    implied = ["Ingress", "Egress"] if spec.get("egress") else ["Ingress"]
    return [direction for direction in Direction if direction.title() in (names or implied)]


def _check_size(written: dict[Direction, list[_Ingress | _Egress]]) -> None:
    rules = selectors = blocks = ports = 0
    for direction, listed in written.items():
        for rule in listed:
            peers, entries = rule.peers or [], rule.ports or []
            names = sum(isinstance(entry.port, str) for entry in entries) if direction is Direction.EGRESS else 0
            rules, ports = rules + 1, ports + len(entries)
            selectors += sum(peer.ip_block is None for peer in peers) * max(names, 1) + names
            blocks += sum(1 + len(peer.ip_block.exceptions or ()) for peer in peers if peer.ip_block)
    for count, most, what in (
        (rules, MOST_RULES, "rules"),
        (selectors, MOST_SELECTORS, "selector peers, each counted for every named egress port of its rule"),
        (blocks, MOST_BLOCKS, "CIDRs"),
        (ports, MOST_PORTS, "ports"),
    ):
        if count > most:
            raise FormatError(f"it has {count} {what}; the limit is {most}")


def selector_of(written: LabelSelector | None) -> Selector:
    written = written or LabelSelector()
    requirements = {Requirement(key, (value,)) for key, value in (written.match_labels or {}).items()}
    for one in written.match_expressions or ():
        if bool(one.values) != (one.operator in ("In", "NotIn")):
            raise FormatError(f"the operator {one.operator} {'takes no' if one.values else 'needs'} values")
        values = tuple(sorted(set(one.values or ())))
        requirements.add(Requirement(one.key, values, negated=one.operator in ("NotIn", "DoesNotExist")))
    return tuple(sorted(requirements))


def _rule(written: _Ingress | _Egress, namespace: str) -> Rule:
    queries, blocks, ranges, names = [], [], [], []
    for peer in written.peers or ():
        if (peer.ip_block is None) == (peer.pod_selector is None and peer.namespace_selector is None):
            raise FormatError("a peer needs either an ipBlock or selectors")
        if peer.ip_block:
            blocks.append(_block(peer.ip_block))
        else:
            namespaces = selector_of(peer.namespace_selector) if peer.namespace_selector else namespace_named(namespace)
            queries.append(PodQuery(namespaces, selector_of(peer.pod_selector)))
    for entry in written.ports or ():
        if entry.end_port and not (isinstance(entry.port, int) and entry.port <= entry.end_port):
            raise FormatError("an endPort needs a port number that is not above it")
        if isinstance(entry.port, str):
            names.append(PortName(entry.protocol, entry.port))
        else:
            ranges.append(PortRange(entry.protocol, entry.port or 0, entry.end_port or entry.port or 65535))
    return Rule(
        any_peer=not written.peers,
        pods=tuple(dict.fromkeys(queries)),
        addresses=AddressRanges.of_blocks(blocks),
        any_port=not written.ports,
        ports=tuple(ranges),
        port_names=tuple(dict.fromkeys(names)),
    )


def _block(written: _Block) -> tuple[IpRange, list[IpRange]]:
    cidr, exceptions = _cidr(written.cidr), [_cidr(text) for text in written.exceptions or ()]
    for one in exceptions:
        if one.network_address not in cidr or one.prefixlen < cidr.prefixlen:
            raise FormatError(f"the exception {one} is not within {cidr}")
    return cidr, exceptions


def _cidr(text: str) -> IpRange:
    """The API server long took host bits and leading zeros, and still serves what it stored."""
    try:
        if not re.fullmatch(r"[0-9a-fA-F:.]+/[0-9]+", text):
            raise ValueError(text)
        return ip_network(text if ":" in text else re.sub(r"\b0+(?=\d)", "", text), strict=False)
    except ValueError:
        raise FormatError(f"{text!r:.60} is not a CIDR") from None
