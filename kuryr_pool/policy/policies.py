"""A NetworkPolicy, and which pods it isolates."""

import enum
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from kuryr_pool.model.cluster import Labels
from kuryr_pool.policy.ranges import AddressRanges
from kuryr_pool.policy.selectors import PodQuery, PortName, Selector, matches

PROTOCOLS = ("TCP", "UDP", "SCTP")
MOST_IN_A_NAMESPACE = 5000


class Direction(enum.StrEnum):
    INGRESS = "ingress"
    EGRESS = "egress"


class PortRange(NamedTuple):
    protocol: str
    first: int
    last: int


@dataclass(frozen=True, slots=True)
class Rule:
    """Any of its peers, on any of its ports."""

    any_peer: bool
    pods: tuple[PodQuery, ...]
    addresses: AddressRanges
    any_port: bool
    ports: tuple[PortRange, ...]
    port_names: tuple[PortName, ...]


@dataclass(frozen=True, slots=True, weakref_slot=True)
class NetworkPolicy:
    namespace: str
    name: str
    uid: str
    created: str
    pods: Selector
    rules: Mapping[Direction, tuple[Rule, ...]]  # of the directions that it isolates
    fault: str | None = None  # why it was refused. It then allows nothing, or nothing by a selector.

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"

    def refused(self, fault: str) -> "NetworkPolicy":
        return replace(self, rules=dict.fromkeys(self.rules, ()), fault=fault)

    def without_selectors(self, fault: str) -> "NetworkPolicy":
        rules = {way: tuple(replace(rule, pods=()) for rule in listed) for way, listed in self.rules.items()}
        return replace(self, rules=rules, fault=fault)

    def __hash__(self) -> int:
        return hash(self.uid)

    def __str__(self) -> str:
        return self.key


def in_force(policies: Collection[NetworkPolicy]) -> list[NetworkPolicy]:
    """Take all of one namespace's, and refuse the newest if they are too many."""
    if len(policies) <= MOST_IN_A_NAMESPACE:
        return list(policies)
    ordered = sorted(policies, key=lambda policy: (policy.created, policy.name))
    fault = f"its namespace has more than {MOST_IN_A_NAMESPACE} policies"
    return ordered[:MOST_IN_A_NAMESPACE] + [policy.refused(fault) for policy in ordered[MOST_IN_A_NAMESPACE:]]


def selecting(policies: Collection[NetworkPolicy], labels: Labels) -> list[NetworkPolicy]:
    """Take all of the pod's namespace's."""
    return sorted((one for one in in_force(policies) if matches(one.pods, labels)), key=lambda policy: policy.name)
