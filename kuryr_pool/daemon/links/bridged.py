"""Parking on bare metal: a veth from the integration bridge.

For a routed link its other end is in the node's namespace, and for a direct one in a namespace of the port's own.
"""

from pathlib import Path

from kuryr_pool.daemon.errors import NodeError
from kuryr_pool.daemon.guard import connections, files, gateway, veths
from kuryr_pool.daemon.guard import routed as routed_guard
from kuryr_pool.daemon.guard.occupants import Evidence, Occupant, Origin
from kuryr_pool.daemon.guard.veths import OUR_ALIAS, PARKED, Veth
from kuryr_pool.daemon.kernel import announcing, links, netns
from kuryr_pool.daemon.kernel.children import Parent
from kuryr_pool.daemon.kernel.links import Link
from kuryr_pool.daemon.kernel.netlink import Netlink
from kuryr_pool.daemon.links.kind import PortSide
from kuryr_pool.daemon.links.plan import LowerLink, mtu_of
from kuryr_pool.daemon.links.port_links import PortLinks
from kuryr_pool.daemon.switch.database import DEAD_VLAN, Switch
from kuryr_pool.model.port import BridgePlug, Port
from kuryr_pool.model.reading import ids_in


def _how(port: Port) -> BridgePlug:
    assert isinstance(port.plug, BridgePlug)
    return port.plug


def _name_on_switch(port: Port) -> str:
    return ("qvo" if _how(port).hybrid else "tap") + port.id[:11]


def _deafen(name: str) -> None:
    """Keep the node's own stack off a link that carries a pod's frames: it would bypass the security groups."""
    netns.set_sysctl(f"ipv4/conf/{name}/rp_filter", 1)
    netns.set_sysctl(f"ipv6/conf/{name}/disable_ipv6", 1)


class BridgedLinks(PortSide):
    """A port's namespace is made first and removed last. The tap gets its alias once all else is in place."""

    forgets_connections = True

    def __init__(self, switch: Switch, port_links: PortLinks, folder: Path, configured_mtu: int) -> None:
        self._port_links = port_links
        self._switch = switch
        self._folder = folder
        self._configured_mtu = configured_mtu

    def known_ports(self) -> set[str]:
        rows = (row for row in self._switch.interfaces.values() if row.ours and not row.of_gateway)
        on_switch = {row.port_id for row in rows if row.name[:3] in ("tap", "qvo")}
        mounted = {path.name for path in self._folder.glob("*") if ids_in(path.name) == (path.name,)}
        return {port_id for port_id in on_switch if port_id} | mounted

    def erase(self) -> None:
        files.remove_folder(self._folder)

    def occupant(self, port: Port) -> Occupant | None:
        self._switch.require_copy()
        veth = self._veth(port.id)
        for row in self._switch.interfaces.values():
            if row.port_id == port.id and not row.failed and row.name not in (veth.tap, veth.switch_end):
                return Occupant(Origin.STRANGER, f"the switch port {row.name}")
        return veths.occupant(self._switch, veth)

    def has_changed(self, port: Port, *, occupied: bool) -> bool:
        """The user-space switch does not report a link that vanishes."""
        if occupied and links.exists(routed_guard.port_link(port.id)):
            return not links.exists(routed_guard.pod_link(port.id))
        tap = self._veth(port.id).tap
        return not (links.exists(tap) if occupied else links.is_up(tap))

    def evict(self, port: Port, evidence: Evidence) -> None:
        self._unplug(port.id, evidence)

    def announce(self, port: Port, lower: LowerLink) -> None:
        announcing.announce(port, lower.parent)

    def scrub(self, port: Port, *, used: bool, suspect: bool) -> bool:
        forgotten = not used or connections.forget_in_switch(self._switch, _how(port), _name_on_switch(port), port)
        with Netlink() as netlink:
            end = self._veth(port.id).parked_end() or links.find(netlink, routed_guard.port_link(port.id))
        # A direct link passes some of its settings on to the parent, and not all can be taken back.
        pristine = (port.mac, mtu_of(port, self._configured_mtu), True, False, None)
        if end and (suspect or (end.mac, end.mtu, end.up, end.unfiltered, end.master) != pristine):
            self._unplug(port.id, Evidence())
        return forgotten

    def plug(self, port: Port, *, routed: bool) -> LowerLink:
        self._switch.require_copy()
        self._switch.watch.follow(_how(port).bridge)
        with Netlink() as netlink:
            end = self._plug_routed(netlink, port) if routed else self._plug_direct(netlink, port)
            self._attach_tap(netlink, port, end.mtu)
        return LowerLink(Parent(None if routed else str(self._veth(port.id).namespace), end.index), end.mtu, routed)

    def unplug(self, port_id: str) -> Occupant | None:
        occupant = veths.occupant(self._switch, self._veth(port_id))
        if occupant is None:
            self._unplug(port_id, Evidence())
        return occupant

    def is_ready(self, port: Port) -> bool:
        switch, bridge, name = self._switch, _how(port).bridge, _name_on_switch(port)
        # In this order, a restart of the switch cannot fall between the last two and go unseen.
        return switch.is_ready(bridge, name, port) and switch.forwards(bridge) and switch.is_filtered(bridge, name)

    def outage(self) -> str | None:
        return self._switch.outage

    def is_attached(self, port: Port) -> bool:
        interface = self._switch.interfaces.get(_name_on_switch(port))
        return interface is not None and not interface.failed

    def blame(self, port: Port) -> str | None:
        if self.outage():
            return None
        interface = self._switch.interfaces.get(_name_on_switch(port))
        if interface and interface.error:
            return f"Open vSwitch says: {interface.error}"
        if self._switch.runs_ovn:
            return "OVN has not installed it"
        if interface and interface.vlan == DEAD_VLAN:
            return f"Neutron's Open vSwitch agent has left it on the dead VLAN {DEAD_VLAN}"
        return "Neutron's agent has not applied its groups" if port.active else "Neutron has not reported it ACTIVE"

    def plug_gateway(self, netlink: Netlink, port: Port) -> Link:
        self._switch.require_copy()
        self._switch.watch.follow(_how(port).bridge)
        name, mtu = gateway.NAME, mtu_of(port, self._configured_mtu)
        if _how(port).hybrid:
            return self._plug_hybrid_gateway(netlink, port, mtu)
        link, row = links.find(netlink, name), self._switch.interfaces.get(name)
        # ovs-vswitchd does not make a link again that someone has deleted.
        if not self._switch.has(name, port) or (row and ((link is None and row.seen) or row.mtu != mtu)):
            gateway.remove_link(self._switch)
            self._switch.add(_how(port).bridge, name, port, type="internal", mac=[port.mac], mtu_request=[mtu])
        self._switch.await_link(name)
        link = links.find(netlink, name)
        if link is None or link.mac != port.mac:
            raise NodeError(f"Open vSwitch has not made the link {name}")
        return link

    def is_gateway_ready(self, port: Port) -> bool:
        name = _name_on_switch(port) if _how(port).hybrid else gateway.NAME
        return self._switch.is_ready(_how(port).bridge, name, port)

    def _plug_hybrid_gateway(self, netlink: Netlink, port: Port, mtu: int) -> Link:
        """The agent's rules are on the tap, so an internal port of the switch would be in no security group."""
        link, tap = links.find(netlink, gateway.NAME), links.find(netlink, self._veth(port.id).tap)
        if not (link and tap and (link.lower, link.mac, link.mtu) == (tap.index, port.mac, mtu)):
            gateway.remove_link(self._switch)
            self._switch.await_removals()
            netlink.change(links.create_veth(gateway.NAME, self._veth(port.id).tap, mtu, mac=port.mac))
            link = links.require(netlink, gateway.NAME)
        if link.alias != OUR_ALIAS:  # before anything can fail, or it could never be replaced
            netlink.change(links.set_alias(link.index, OUR_ALIAS))
        if _how(port).netdev:
            links.disable_checksum_offload(gateway.NAME)
        self._attach_tap(netlink, port, mtu, of_gateway=True)
        return link

    def _attach_tap(self, netlink: Netlink, port: Port, mtu: int, *, of_gateway: bool = False) -> None:
        if not (tap := links.require(netlink, self._veth(port.id).tap)).up or not tap.alias:
            _deafen(tap.name)
            netlink.change(links.bring_up(tap.index, ifalias=tap.alias or OUR_ALIAS))
        if _how(port).hybrid:
            self._add_filtering_bridge(netlink, port, mtu)
        if not self._switch.has(name := _name_on_switch(port), port):
            veths.remove_row(self._switch, name, port.id)
            self._switch.add(_how(port).bridge, name, port, of_gateway=of_gateway)

    def _veth(self, port_id: str) -> Veth:
        return Veth.of(port_id, self._folder)

    def _unplug(self, port_id: str, evidence: Evidence) -> None:
        veths.unplug(self._switch, self._veth(port_id), evidence)
        self._port_links.remove(port_id)

    def _plug_routed(self, netlink: Netlink, port: Port) -> Link:
        veth, name = self._veth(port.id), routed_guard.port_link(port.id)
        end, mtu = links.find(netlink, name), mtu_of(port, self._configured_mtu)
        if end is None or not routed_guard.is_port_link(end):
            veths.remove_port_side(self._switch, veth)
            netlink.change(
                links.create_veth(name, veth.tap, mtu, self._port_links.index_for(netlink, port.id), port.mac)
            )
            end = links.require(netlink, name)
        elif end.mtu != mtu:
            indexes = map(links.index_of, (veth.switch_end, veth.bridge_end, veth.tap, veth.bridge, name))
            netlink.change(b"".join(links.set_mtu(index, mtu) for index in indexes if index))
            end = links.require(netlink, name)
        if _how(port).netdev:
            links.disable_checksum_offload(name)
        self._port_links.set_up(netlink, port, end)
        return end

    def _plug_direct(self, netlink: Netlink, port: Port) -> Link:
        veth = self._veth(port.id)
        tap, parked = links.find(netlink, veth.tap), veth.parked_end()
        if tap and parked and (tap.alias == OUR_ALIAS or veths.occupant(self._switch, veth)):
            return parked
        if tap and not (parked or veth.leads_to_port_link(tap)):
            raise NodeError(f"{tap.name} is there, but its namespace is not mounted in {self._folder}")
        self._unplug(port.id, Evidence())
        netns.create(veth.namespace)
        with netns.opened(veth.namespace) as namespace:
            mtu = mtu_of(port, self._configured_mtu)
            netlink.change(links.create_veth(veth.tap, PARKED, mtu, address=port.mac, net_ns_fd=namespace))
        with netns.entered(veth.namespace), Netlink() as inside:
            _deafen(PARKED)
            if _how(port).netdev:
                links.disable_checksum_offload(PARKED)
            parked = links.require(inside, PARKED)
            inside.change(links.bring_up(parked.index))
        return parked

    def _add_filtering_bridge(self, netlink: Netlink, port: Port, mtu: int) -> None:
        """Put a Linux bridge between the tap and the switch, for the agent's iptables rules to act on."""
        names = self._veth(port.id)
        if links.find(netlink, names.bridge) is None:
            netlink.change(links.create_bridge(names.bridge, mtu))
        if links.find(netlink, names.switch_end) is None:
            veths.remove_row(self._switch, names.switch_end, port.id)
            netlink.change(links.create_veth(names.switch_end, names.bridge_end, mtu))
        bridge = links.require(netlink, names.bridge).index
        masters = {names.bridge: None, names.tap: bridge, names.bridge_end: bridge, names.switch_end: None}
        for name, master in masters.items():
            link = links.require(netlink, name)
            if not link.up or (master and link.master != master):
                _deafen(name)
                netlink.change(links.bring_up(link.index, master=master))
