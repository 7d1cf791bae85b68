"""Subports in a VM. Neutron has plugged them already: a pod's link is a VLAN of the trunk interface."""

from collections.abc import Callable

from kuryr_pool.daemon.errors import NodeError
from kuryr_pool.daemon.guard import gateway, pod_links
from kuryr_pool.daemon.guard.occupants import Evidence, Occupant
from kuryr_pool.daemon.guard.veths import OUR_ALIAS
from kuryr_pool.daemon.kernel import children, links
from kuryr_pool.daemon.kernel.children import Child, Parent
from kuryr_pool.daemon.kernel.links import Link
from kuryr_pool.daemon.kernel.netlink import Netlink
from kuryr_pool.daemon.links.direct import DirectLinks
from kuryr_pool.daemon.links.plan import LowerLink, PodLink, mtu_of
from kuryr_pool.daemon.switch.database import Switch
from kuryr_pool.model.port import Port, Trunk, VlanPlug


def vlan_of(port: Port) -> int | None:
    return port.plug.vlan if isinstance(port.plug, VlanPlug) else None


def _parent(trunk: Link, port: Port) -> Parent:
    return Parent(None, trunk.index, vlan_of(port))


class SubportLinks(DirectLinks):
    forgets_connections = False

    def __init__(self, switch: Switch, link_iface: str, configured_mtu: int) -> None:
        self._switch = switch
        self._link_iface = link_iface
        self._configured_mtu = configured_mtu
        self._unrecorded_vlans: set[int | None] = set()
        self.trunk: Trunk | None = None

    def occupant(self, port: Port) -> Occupant | None:
        found = children.find(_parent(self._trunk_link(), port))
        return pod_links.vlan_occupant(port, found[0]) if found else None

    def evict(self, port: Port, evidence: Evidence) -> None:
        pod_links.evict_vlan(port, _parent(self._trunk_link(), port), evidence)

    def scrub(self, port: Port, *, used: bool, suspect: bool) -> None:
        """A VLAN link takes its settings with it."""

    def plug(self, port: Port) -> LowerLink:
        trunk, mtu = self._trunk_link(), mtu_of(port, self._configured_mtu)
        if mtu > trunk.mtu:
            raise NodeError(
                f"the network's MTU, {mtu}, is above that of the trunk interface {trunk.name}, {trunk.mtu}: "
                "lower the first, or set [neutron_defaults] network_device_mtu"
            )
        return LowerLink(_parent(trunk, port), mtu)

    def unplug(self, port_id: str) -> Occupant | None:
        return None

    def is_ready(self, port: Port) -> bool:
        return port.active

    def blame(self, port: Port) -> str | None:
        return "Neutron has not reported it ACTIVE"

    def is_attached(self, port: Port) -> bool:
        return True

    def has_changed(self, port: Port, *, occupied: bool) -> bool:
        return occupied != (vlan_of(port) in self._unrecorded_vlans)

    def plug_gateway(self, netlink: Netlink, port: Port) -> Link:
        lower, link = self.plug(port), links.find(netlink, gateway.NAME)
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
        found = children.vlans(skip={link.layout.index for link in before if link.layout.index in children.INDEXES})
        # A sandbox may have come or gone meanwhile.
        ours = {(link.parent.vlan_id, link.layout.index) for link in before + recorded()}
        found = [
            one for one in found if trunk in (None, one.link.lower) and (one.link.vlan_id, one.link.index) not in ours
        ]
        self._unrecorded_vlans = {child.link.vlan_id for child in found}
        return found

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
