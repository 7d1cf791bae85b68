"""Subports in a VM. Neutron has plugged them already: a pod's link is a VLAN of the trunk interface."""

from kuryr_pool.daemon.blueprint import Seat, mtu_of
from kuryr_pool.daemon.errors import NodeError
from kuryr_pool.daemon.kernel import children, links
from kuryr_pool.daemon.kernel.children import Parent
from kuryr_pool.daemon.kernel.links import Link
from kuryr_pool.daemon.kernel.netlink import Netlink
from kuryr_pool.model.port import Port, Trunk, VlanPlug


def _parent(trunk: Link, port: Port) -> Parent:
    assert isinstance(port.plug, VlanPlug)
    return Parent(None, trunk.index, port.plug.vlan)


class VlanPlugger:
    def __init__(self, link_iface: str, configured_mtu: int) -> None:
        self._link_iface = link_iface
        self._configured_mtu = configured_mtu
        self.trunk: Trunk | None = None

    def is_taken(self, port: Port) -> bool:
        with Netlink() as netlink:
            parent = _parent(self._trunk_link(netlink), port)
            on_node = links.dump(netlink, kind="vlan")
        in_use_here = any((link.lower, link.vlan_id) == (parent.index, parent.vlan_id) for link in on_node)
        return in_use_here or children.exists(parent)

    def evict(self, port: Port) -> None:
        with Netlink() as netlink:
            children.remove(_parent(self._trunk_link(netlink), port))
            if half_made := links.find(netlink, f"tap{port.id[:11]}"):  # Kuryr made it here, then moved it
                links.delete(netlink, half_made)

    def scrub(self, port: Port, *, used: bool, suspect: bool) -> None:
        """A VLAN link takes its settings with it, and the hypervisor's connections are out of reach."""

    def plug(self, port: Port) -> Seat:
        with Netlink() as netlink:
            trunk = self._trunk_link(netlink)
        mtu = mtu_of(port, self._configured_mtu)
        if mtu > trunk.mtu:
            raise NodeError(
                f"the network's MTU, {mtu}, is above that of the trunk interface {trunk.name}, {trunk.mtu}: "
                "lower the first, or set [neutron_defaults] network_device_mtu"
            )
        return Seat(_parent(trunk, port), mtu)

    def is_ready(self, port: Port) -> bool:
        return port.active

    def blame(self, port: Port) -> str | None:
        return "Neutron has not reported it ACTIVE"

    def _trunk_link(self, netlink: Netlink) -> Link:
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
