"""Label selectors, and the two questions that the controller answers for every node: which pods, which nodes."""

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from kuryr_pool.model.cluster import Labels, Traits
from kuryr_pool.policy.ranges import AddressRanges

NAME_LABEL = "kubernetes.io/metadata.name"


def digest(*values: object) -> str:
    """A name for a value. It is long, since a tenant who found two values with one name would get another's rights."""
    return hashlib.sha256(json.dumps(values, default=str).encode()).hexdigest()[:32]


class Requirement(NamedTuple):
    key: str
    values: tuple[str, ...] = ()  # with none, any value
    negated: bool = False

    def holds(self, labels: Labels) -> bool:
        return self.negated != any(key == self.key and (not self.values or text in self.values) for key, text in labels)


Selector = tuple[Requirement, ...]  # sorted


def matches(selector: Selector, labels: Labels) -> bool:
    return all(requirement.holds(labels) for requirement in selector)


def namespace_named(name: str) -> Selector:
    return (Requirement(NAME_LABEL, (name,)),)


class PortName(NamedTuple):
    protocol: str
    name: str

    def numbers(self, pod: Traits) -> list[int]:
        return sorted(port.number for port in pod.named_ports if (port.protocol, port.name) == self)


@dataclass(frozen=True)
class PodQuery:
    """The addresses of some pods. With `port`, each is paired with the numbers that the name has on its pod."""

    namespaces: Selector = ()
    pods: Selector = ()
    port: PortName | None = None

    @cached_property
    def namespace(self) -> str | None:
        """The only one in which it can find pods, if it names one."""
        names = [one.values for one in self.namespaces if one.key == NAME_LABEL and not one.negated]
        return next((values[0] for values in names if len(values) == 1), None)

    @cached_property
    def key(self) -> str:
        return digest(self.namespaces, self.pods, self.port)

    @cached_property
    def group(self) -> str:
        """Answers are stored and watched by group. A namespace's share one, so that a new pod there takes one write."""
        return self.key if self.namespace is None else digest(self.namespace)

    def ports_on(self, pod: Traits, namespace_labels: Labels) -> list[int]:
        """Empty if the pod is not asked for. 0 stands for every port."""
        if not (matches(self.pods, pod.labels) and matches(self.namespaces, namespace_labels)):
            return []
        return self.port.numbers(pod) if self.port else [0]


@dataclass(frozen=True)
class NodeQuery:
    """The gateways of the nodes in some ranges. A pod sees another node's calls come from that node's gateway."""

    ranges: AddressRanges

    @cached_property
    def key(self) -> str:
        return digest("nodes", self.ranges)

    @property
    def group(self) -> str:
        return self.key


Query = PodQuery | NodeQuery
