"""Subports in a VM. Neutron has plugged them already: a pod's link is a VLAN of the trunk interface."""

from collections.abc import Container

from kuryr_pool.daemon.blueprint import Seat, mtu_of
from kuryr_pool.daemon.errors import NodeError
from kuryr_pool.daemon.guard import pod_links
from kuryr_pool.daemon.guard.occupants import Evidence, Occupant
from kuryr_pool.daemon.kernel import children, links
from kuryr_pool.daemon.kernel.children import Child, Parent
from kuryr_pool.daemon.kernel.links import Link
from kuryr_pool.daemon.kernel.netlink import Netlink
from kuryr_pool.model.port import Port, Trunk, VlanPlug


def _parent(trunk: Link, port: Port) -> Parent:
    assert isinstance(port.plug, VlanPlug)
    return Parent(None, trunk.index, port.plug.vlan)


class VlanPlugger:
    forgets_connections = False

    def __init__(self, link_iface: str, configured_mtu: int) -> None:
        self._link_iface = link_iface
        self._configured_mtu = configured_mtu
        self.trunk: Trunk | None = None

    def occupant(self, port: Port) -> Occupant | None:
        found = children.find(_parent(self._trunk_link(), port))
        return pod_links.vlan_occupant(port, found[0]) if found else None

    def evict(self, port: Port, evidence: Evidence) -> None:
        pod_links.evict_vlan(port, _parent(self._trunk_link(), port), evidence)

    def scrub(self, port: Port, *, used: bool, suspect: bool) -> None:
        """A VLAN link takes its settings with it."""

    def plug(self, port: Port) -> Seat:
        trunk, mtu = self._trunk_link(), mtu_of(port, self._configured_mtu)
        if mtu > trunk.mtu:
            raise NodeError(
                f"the network's MTU, {mtu}, is above that of the trunk interface {trunk.name}, {trunk.mtu}: "
                "lower the first, or set [neutron_defaults] network_device_mtu"
            )
        return Seat(_parent(trunk, port), mtu)

    def unplug(self, port_id: str) -> Occupant | None:
        return None

    def is_ready(self, port: Port) -> bool:
        return port.active

    def blame(self, port: Port) -> str | None:
        return "Neutron has not reported it ACTIVE"

    def links_on_trunk(self, skip: Container[int]) -> list[Child]:
        """All but those with the indexes in `skip`. While the trunk interface is unknown, any link may be it."""
        try:
            trunk = self._trunk_link().index
        except NodeError:
            trunk = None
        return [child for child in children.vlans(skip) if trunk in (None, child.link.lower)]

    def _trunk_link(self) -> Link:
        with Netlink() as netlink:
            if self._link_iface and (named := links.find(netlink, self._link_iface)):
                return named
            if self.trunk is None:
                raise NodeError("the inventory names no trunk")
            mac = self.trunk.parent_mac
            # A bridge or a bond shares its member's address, and a VLAN link its parent's.
            for link in links.dump(netlink, containing=bytes.fromhex(mac.replace(":", ""))):
                if link.mac == mac and link.master is None and link.kind != "vlan":
                    return link
        raise NodeError(f"no link has the MAC address of the trunk's parent port, {mac}: set [binding] link_iface")
