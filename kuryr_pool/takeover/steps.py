"""What a take-over has yet to do."""

from dataclasses import dataclass

from kuryr_pool.model.cluster import Namespace, Pod
from kuryr_pool.model.proof import Proof
from kuryr_pool.neutron.ports import NeutronPort


@dataclass(frozen=True)
class KuryrNetwork:
    namespace: Namespace
    id: str
    subnets: tuple[str, ...]
    tags: tuple[str, ...]
    proof: Proof


@dataclass(frozen=True)
class HeldPorts:
    pod: Pod
    ports: dict[str, NeutronPort]  # by interface, the main one first

    @property
    def ids(self) -> tuple[str, ...]:
        return tuple(port.id for port in self.ports.values())


@dataclass(frozen=True)
class IdlePort:
    port: NeutronPort
    node: str | None  # with none it is a leftover, which the audit deletes once it has our mark
    proof: Proof


@dataclass(frozen=True)
class Refusal:
    kind: str  # namespace, pod or port
    name: str
    reason: str


@dataclass(frozen=True)
class Plan:
    networks: list[KuryrNetwork]
    pods: list[HeldPorts]
    idle: list[IdlePort]
    refusals: list[Refusal]
