"""One reading of Neutron, beside what the books held just before it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from kuryr_pool.drivers.contracts import Placement
from kuryr_pool.model.port import Port, VlanPlug
from kuryr_pool.neutron.ports import NeutronPort
from kuryr_pool.pools.dependencies import Dependencies


@dataclass(frozen=True)
class Survey:
    """The lists may be stale or partial, so they only raise suspicions. A single read confirms each."""

    began: float
    booked: Mapping[str, str]  # port id: node, for the ports in use or in pools. A later one may not be listed.
    retired: frozenset[str]
    ports: Mapping[str, NeutronPort]  # those that carry our mark
    placements: Mapping[str, tuple[str, Placement]]  # with the name of the driver

    def is_in_place(self, port: Port, node: str) -> bool:
        """Whether it is bound to the node, or on the node's trunk with its VLAN id. It is, if we cannot tell."""
        if self.cannot_tell(port):
            return True
        _, placement = self.placements.get(port.id, (None, None))
        if placement is None or placement.node != node:
            return False
        return placement.plug == port.plug or not isinstance(port.plug, VlanPlug)

    def cannot_tell(self, port: Port) -> bool:
        seen = self.ports.get(port.id)
        return seen is not None and seen.binding_is_hidden and not isinstance(port.plug, VlanPlug)


def take_survey(deps: Dependencies) -> Survey:
    began = deps.ledger.clock()
    booked: dict[str, str] = {}
    retired: set[str] = set()
    for book in deps.ledger.read_all():
        booked |= dict.fromkeys(book.records, book.node)
        retired |= book.retired
    ports = deps.cloud.ports.ours(doubt_empty=not deps.ledger.cluster.surveyed)
    return Survey(began, booked, frozenset(retired), {port.id: port for port in ports}, locate(deps, ports))


def locate(
    deps: Dependencies, ports: Collection[NeutronPort], *, afresh: bool = False
) -> dict[str, tuple[str, Placement]]:
    """`afresh` matches trunks with nodes by address alone, whatever the books say."""
    trunks = {} if afresh else {book.node: trunk for book in deps.ledger.read_all() if (trunk := book.machine.trunk)}
    found: dict[str, tuple[str, Placement]] = {}
    for name, driver in deps.vifs.items():
        for port_id, placement in driver.placements(ports, deps.nodes.values(), trunks).items():
            # A subport may also show the host of its VM.
            if placement.trunk or port_id not in found:
                found[port_id] = (name, placement)
    return found
