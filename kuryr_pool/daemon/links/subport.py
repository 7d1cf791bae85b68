"""Subports in a VM. Neutron has plugged them already.

A VLAN link of the trunk interface is a routed port's link, or else the pod's own.
"""

from collections.abc import Callable

from kuryr_pool.daemon.errors import NodeError
from kuryr_pool.daemon.guard import gateway, pod_links
from kuryr_pool.daemon.guard import routed as routed_guard
from kuryr_pool.daemon.guard.occupants import Evidence, Occupant
from kuryr_pool.daemon.guard.veths import OUR_ALIAS
from kuryr_pool.daemon.kernel import announcing, children, links
from kuryr_pool.daemon.kernel.children import Child, Parent
from kuryr_pool.daemon.kernel.links import Link
from kuryr_pool.daemon.kernel.netlink import Netlink
from kuryr_pool.daemon.links.kind import PortSide
from kuryr_pool.daemon.links.plan import LowerLink, PodLink, mtu_of
from kuryr_pool.daemon.links.port_links import PortLinks
from kuryr_pool.daemon.switch.database import Switch
from kuryr_pool.model.port import Port, Trunk, VlanPlug
from kuryr_pool.model.reading import ids_in


def vlan_of(port: Port) -> int | None:
    return port.plug.vlan if isinstance(port.plug, VlanPlug) else None


def _parent(trunk: Link, port: Port) -> Parent:
    return Parent(None, trunk.index, vlan_of(port))


class SubportLinks(PortSide):
    forgets_connections = False

    def __init__(self, switch: Switch, port_links: PortLinks, link_iface: str, configured_mtu: int) -> None:
        self._port_links = port_links
        self._switch = switch
        self._link_iface = link_iface
        self._configured_mtu = configured_mtu
        self._unrecorded_vlans: set[int | None] = set()
        self.trunk: Trunk | None = None

    def occupant(self, port: Port) -> Occupant | None:
        if (found := routed_guard.occupant(port.id)) or self._port_link(port):
            return found
        for child in children.find(_parent(self._trunk_link(), port)):
            if not (child.nsid is None and self._yields_vlan(child.link)):
                return pod_links.vlan_occupant(port, child)
        return None

    def evict(self, port: Port, evidence: Evidence) -> None:
        routed_guard.evict(port.id, evidence)
        self._port_links.remove(port.id)
        pod_links.evict_vlan(port, _parent(self._trunk_link(), port), evidence)

    def announce(self, port: Port, lower: LowerLink) -> None:
        announcing.announce(port, Parent(None, lower.parent.index) if lower.routed else lower.parent)

    def scrub(self, port: Port, *, used: bool, suspect: bool) -> bool:
        """A pod's link takes its settings with it. The network's MTU may have changed, though."""
        if (link := self._port_link(port)) and (suspect or link.mtu != mtu_of(port, self._configured_mtu)):
            self._port_links.remove(port.id)
        return True

    def plug(self, port: Port, *, routed: bool) -> LowerLink:
        if not routed:
            self._port_links.remove(port.id)
            return self._on_trunk(port)
        vlan, name = vlan_of(port), routed_guard.port_link(port.id)
        assert vlan is not None
        with Netlink() as netlink:
            if (link := self._port_link(port)) is None:
                lower = self._on_trunk(port)
                if links.exists(name):
                    self._port_links.remove(port.id)
                index = self._port_links.index_for(netlink, port.id)
                netlink.change(
                    links.create_vlan(name, lower.parent.index, vlan, index, address=port.mac, mtu=lower.mtu)
                )
                link = links.require(netlink, name)
            elif link.mtu != (mtu := mtu_of(port, self._configured_mtu)):
                netlink.change(links.set_mtu(link.index, min(mtu, self._trunk_link().mtu)))
                link = links.require(netlink, name)
            self._port_links.set_up(netlink, port, link)
        return LowerLink(Parent(None, link.index, vlan), link.mtu, routed=True)

    def unplug(self, port_id: str) -> Occupant | None:
        if (occupant := routed_guard.occupant(port_id)) is None:
            self._port_links.remove(port_id)
        return occupant

    def is_ready(self, port: Port) -> bool:
        return port.active

    def blame(self, port: Port) -> str | None:
        return "Neutron has not reported it ACTIVE"

    def is_attached(self, port: Port) -> bool:
        return True

    def has_changed(self, port: Port, *, occupied: bool) -> bool:
        if self._port_links.is_set_up(port.id) and not occupied:
            return not links.exists(routed_guard.port_link(port.id))
        if occupied and links.exists(routed_guard.port_link(port.id)):
            return not links.exists(routed_guard.pod_link(port.id))
        return occupied != (vlan_of(port) in self._unrecorded_vlans)

    def plug_gateway(self, netlink: Netlink, port: Port) -> Link:
        lower, link = self._on_trunk(port), links.find(netlink, gateway.NAME)
        trunk, vlan = lower.parent.index, vlan_of(port)
        if link and (link.lower, link.vlan_id, link.mac, link.mtu) == (trunk, vlan, port.mac, lower.mtu):
            return link
        if link and (link.kind, link.mac) == ("vlan", port.mac):  # An earlier release set no alias.
            netlink.change(links.set_alias(link.index, OUR_ALIAS))
        gateway.remove_link(self._switch)
        assert vlan is not None
        netlink.change(links.create_vlan(gateway.NAME, trunk, vlan, address=port.mac, mtu=lower.mtu))
        return links.require(netlink, gateway.NAME)

    def is_gateway_ready(self, port: Port) -> bool:
        return port.active

    def survey(self, recorded: Callable[[], list[PodLink]]) -> list[Child]:
        """Return the trunk's links that no record accounts for. While its interface is unknown, any may be it."""
        try:
            trunk = self._trunk_link().index
        except NodeError:
            trunk = None
        before = recorded()
        drawn = {link.layout.index for link in before if link.layout.index >= children.INDEXES.start}
        found = children.vlans(skip=drawn | self._port_links.indexes())
        # A sandbox may have come or gone meanwhile.
        ours = {(link.parent.vlan_id, link.layout.index) for link in before + recorded()}
        found = [
            one for one in found if trunk in (None, one.link.lower) and (one.link.vlan_id, one.link.index) not in ours
        ]
        self._unrecorded_vlans = {child.link.vlan_id for child in found}
        return found

    def _port_link(self, port: Port) -> Link | None:
        with Netlink() as netlink:
            link = links.find(netlink, routed_guard.port_link(port.id))
        fits = link and routed_guard.is_port_link(link) and (link.vlan_id, link.mac) == (vlan_of(port), port.mac)
        return link if fits else None

    def _yields_vlan(self, link: Link) -> bool:
        """Remove the idle link of a subport whose VLAN id has passed to another."""
        port_ids = ids_in(link.alias or "") if routed_guard.is_port_link(link) else ()
        return any(self.unplug(port_id) is None for port_id in port_ids)

    def _on_trunk(self, port: Port) -> LowerLink:
        trunk, mtu = self._trunk_link(), mtu_of(port, self._configured_mtu)
        if mtu > trunk.mtu:
            raise NodeError(
                f"the network's MTU, {mtu}, is above that of the trunk interface {trunk.name}, {trunk.mtu}: "
                "lower the first, or set [neutron_defaults] network_device_mtu"
            )
        return LowerLink(_parent(trunk, port), mtu)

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
