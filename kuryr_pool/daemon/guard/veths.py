"""A bare-metal port's links, its namespace and its rows on the switch."""

import functools
from dataclasses import dataclass
from pathlib import Path

from kuryr_pool.daemon.errors import UnprovenError
from kuryr_pool.daemon.guard import routed
from kuryr_pool.daemon.guard.occupants import Evidence, Occupant, Origin, require_unused
from kuryr_pool.daemon.kernel import children, links, netns
from kuryr_pool.daemon.kernel.children import Parent
from kuryr_pool.daemon.kernel.links import Link
from kuryr_pool.daemon.kernel.netlink import Netlink
from kuryr_pool.daemon.switch.database import Switch

PARKED = "parked"
OUR_ALIAS = "kuryr-pool"
PREFIXES = ("tap", "qbr", "qvb", "qvo")  # in the order of `Names`


def link_names(port_id: str) -> list[str]:
    return [prefix + port_id[:11] for prefix in PREFIXES]


@dataclass(frozen=True, slots=True)
class Names:
    """Those that Neutron's agents expect of a port's links."""

    port_id: str
    tap: str
    # For the hybrid plug:
    bridge: str
    bridge_end: str
    switch_end: str

    @staticmethod
    def for_port(port_id: str) -> "Names":
        return Names(port_id, *link_names(port_id))


@dataclass(frozen=True, slots=True)
class Veth(Names):
    """Where a port's parts are."""

    namespace: Path

    @classmethod
    @functools.lru_cache(maxsize=1024)  # The sweep asks for every port's.
    def of(cls, port_id: str, folder: Path) -> "Veth":
        names = Names.for_port(port_id)
        return cls(port_id, names.tap, names.bridge, names.bridge_end, names.switch_end, folder / port_id)

    def leads_to_port_link(self, tap: Link) -> bool:
        return tap.lower_nsid is None and tap.lower == (links.index_of(routed.port_link(self.port_id)) or -1)

    def parked_end(self) -> Link | None:
        if netns.identify(self.namespace) is None:
            return None
        with netns.entered(self.namespace), Netlink() as netlink:
            return links.find(netlink, PARKED)


def occupant(switch: Switch, veth: Veth) -> Occupant | None:
    """Return what uses the port's links or has taken their names."""
    if switch.is_present:
        switch.require_copy()
    for name in (veth.tap, veth.switch_end):
        if (row := switch.interfaces.get(name)) and row.port_id not in (None, veth.port_id):
            return Occupant(Origin.STRANGER, f"the switch port {name}")
    with Netlink() as netlink:
        tap, misfit = links.find(netlink, veth.tap), _hybrid_misfit(netlink, veth)
    parked = veth.parked_end()
    if misfit:
        return Occupant(Origin.STRANGER, f"the link {misfit.name}")
    if tap and not (
        veth.leads_to_port_link(tap) or (parked and (tap.lower, parked.lower) == (parked.index, tap.index))
    ):
        leads_away = tap.kind == "veth" and tap.lower_nsid is not None
        origin = Origin.STRANGER if not leads_away else Origin.OURS if tap.alias == OUR_ALIAS else Origin.KURYR
        return Occupant(origin, f"the link {tap.name}", tap.index)
    for child in children.find(Parent(str(veth.namespace), parked.index)) if parked else ():
        return Occupant(Origin.OURS, f"the link {child.link.name}", child.link.index)
    return routed.occupant(veth.port_id)


def unplug(switch: Switch, veth: Veth, evidence: Evidence) -> None:
    """Remove all of the port that is on the node, ours or Kuryr's."""
    require_unused(veth.port_id, occupant(switch, veth), evidence)
    routed.evict(veth.port_id, evidence)
    _remove(switch, veth)


def remove_port_side(switch: Switch, veth: Veth) -> None:
    """Make room for a routed port's link. A pod's routed link hangs on none of this, and stays."""
    found = occupant(switch, veth)
    require_unused(veth.port_id, None if found and found.routed else found, Evidence())
    _remove(switch, veth)


def _remove(switch: Switch, veth: Veth) -> None:
    remove_row(switch, veth.tap, veth.port_id)
    remove_row(switch, veth.switch_end, veth.port_id)
    with Netlink() as netlink:
        for name in (veth.tap, veth.switch_end, veth.bridge):
            if link := links.find(netlink, name):
                links.delete(netlink, link.index)
    netns.remove(veth.namespace)


def remove_filtering_bridge(switch: Switch, names: Names) -> None:
    """The row goes last, since the rest is found by it."""
    with Netlink() as netlink:
        if misfit := _hybrid_misfit(netlink, names):
            raise UnprovenError(f"the link {misfit.name} is no part of our plug, so {names.bridge} stays")
        for name in (names.switch_end, names.bridge):
            if link := links.find(netlink, name):
                links.delete(netlink, link.index)
    remove_row(switch, names.switch_end, names.port_id)


def remove_row(switch: Switch, name: str, port_id: str) -> None:
    """Take one of the port's own links off the switch."""
    if row := switch.interfaces.get(name):
        if row.port_id not in (None, port_id):
            raise UnprovenError(f"the switch port {name} belongs to port {row.port_id}")
        switch.remove(row)


def _hybrid_misfit(netlink: Netlink, veth: Names) -> Link | None:
    """Return a link that has one of the hybrid plug's names, or is on its bridge, and is no part of such a plug."""
    if links.exists(veth.switch_end) and (end := links.find(netlink, veth.switch_end)):
        peer = links.find(netlink, veth.bridge_end)
        if end.kind != "veth" or peer is None or end.lower != peer.index:
            return end
    if links.exists(veth.bridge) and (bridge := links.find(netlink, veth.bridge)):
        if bridge.kind != "bridge":
            return bridge
        members = links.dump(netlink, master=bridge.index)
        return next((link for link in members if link.name not in (veth.tap, veth.bridge_end)), None)
    return None
