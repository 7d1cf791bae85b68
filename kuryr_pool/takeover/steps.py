"""What a take-over has yet to do."""

from dataclasses import asdict, dataclass

from kuryr_pool.model.cluster import Namespace, Pod
from kuryr_pool.model.proof import Proof
from kuryr_pool.model.reading import Json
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

    def steps(self) -> list[Json]:
        return [
            *(_step("adopt", "namespace", one.namespace.name, None, one.id) for one in self.networks),
            *(_step("adopt", "pod", str(one.pod), one.pod.node, *one.ids) for one in self.pods),
            *(_step("pool" if one.node else "delete", "port", one.port.id, one.node) for one in self.idle),
        ]

    def left(self) -> list[Json]:
        return [asdict(refusal) for refusal in self.refusals]


def _step(action: str, kind: str, name: str, node: str | None, *ids: str) -> Json:
    return {"action": action, "kind": kind, "name": name, "node": node, "ids": list(ids)}
