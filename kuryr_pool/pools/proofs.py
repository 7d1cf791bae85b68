"""The proofs that rest on our own records and on a node's word. Each looks at the book at the moment of the write."""

from collections.abc import Collection
from dataclasses import dataclass

from kuryr_pool.model.proof import Proof
from kuryr_pool.neutron.ports import NeutronPort
from kuryr_pool.pools.claimed import is_kept
from kuryr_pool.pools.dependencies import Dependencies


@dataclass(frozen=True)
class Recorded(Proof):
    """The node's book has the port, and Neutron, if it was read, shows no other owner."""

    deps: Dependencies
    node: str
    port_id: str
    seen: NeutronPort | None = None

    def objection(self) -> str | None:
        if self.seen and self.deps.cloud.ports.is_anothers(self.seen):
            return f"Port {self.port_id} has been taken by someone else"
        with self.deps.ledger.read(self.node) as book:
            recorded = self.port_id in book.records
        return None if recorded else f"Port {self.port_id} is no longer one of node {self.node}'s"


@dataclass(frozen=True)
class ConfirmedFree(Proof):
    """The node has repeated the token of the port's present release."""

    deps: Dependencies
    node: str
    port: NeutronPort

    def objection(self) -> str | None:
        with self.deps.ledger.read(self.node) as book:
            free = self.port.id in book.records and book.is_free(book.records[self.port.id])
        if not free:
            return f"Node {self.node} has not confirmed that port {self.port.id} is free"
        return Recorded(self.deps, self.node, self.port.id, self.port).objection()


@dataclass(frozen=True)
class Retired(Proof):
    """The stored inventory lists the ports as retired, so no leader uses them again, however late this lands."""

    deps: Dependencies
    node: str
    ports: Collection[NeutronPort]  # as just read

    def objection(self) -> str | None:
        with self.deps.ledger.read(self.node) as book:
            deletable = book.deletable
        for port in self.ports:
            if port.id not in deletable:
                return f"The inventory of {self.node} does not list port {port.id} as retired"
            if not self.deps.cloud.ports.is_ours(port):
                return f"Port {port.id} is not this cluster's"
            if is_kept(self.deps, port):
                return f"A PortClaim has port {port.id}"
            # ML2/OVS binds a subport to its VM's hypervisor.
            if port.parent_of or (port.active and not port.is_subport and port.host not in ("", self.node)):
                return f"Port {port.id} has been put to use elsewhere"
        return None
