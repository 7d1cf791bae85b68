"""Parking on bare metal: a veth from the integration bridge into a namespace of the port's own."""

import contextlib
from dataclasses import dataclass
from pathlib import Path

from kuryr_pool.daemon.blueprint import Seat, mtu_of
from kuryr_pool.daemon.errors import NodeError
from kuryr_pool.daemon.kernel import children, links, netns
from kuryr_pool.daemon.kernel.children import Parent
from kuryr_pool.daemon.kernel.links import Link
from kuryr_pool.daemon.kernel.netlink import Netlink
from kuryr_pool.daemon.switch.database import Interface, Switch
from kuryr_pool.model.port import BridgePlug, Port

_PARKED = "parked"
_FINISHED = "kuryr-pool"  # the tap's alias, set last


@dataclass(frozen=True, slots=True)
class _Names:
    """The names that Neutron's agents expect. All but the tap are for the hybrid plug."""

    tap: str
    bridge: str
    bridge_end: str
    switch_end: str

    @classmethod
    def of(cls, port_id: str) -> "_Names":
        return cls(*(prefix + port_id[:11] for prefix in ("tap", "qbr", "qvb", "qvo")))


def _how(port: Port) -> BridgePlug:
    assert isinstance(port.plug, BridgePlug)
    return port.plug


def _name_on_switch(port: Port) -> str:
    return ("qvo" if _how(port).hybrid else "tap") + port.id[:11]


def _deafen(name: str) -> None:
    """Keep the node's own stack off a link that carries a pod's frames: it would bypass the security groups."""
    netns.set_sysctl(f"ipv4/conf/{name}/rp_filter", 1)
    netns.set_sysctl(f"ipv6/conf/{name}/disable_ipv6", 1)


class VethPlugger:
    """A port's links are ours exactly if its namespace is mounted: that is made first and removed last."""

    def __init__(self, switch: Switch, folder: Path, configured_mtu: int) -> None:
        self._switch = switch
        self._folder = folder
        self._configured_mtu = configured_mtu

    def known_ports(self) -> set[str]:
        """The ids of the ports of which something of ours is on the node."""
        on_switch = {i.port_id for i in self._switch.interfaces.values() if i.ours and i.name[:3] in ("tap", "qvo")}
        return {port_id for port_id in on_switch if port_id} | {path.name for path in self._folder.glob("*")}

    def erase(self) -> None:
        """Remove the folder of namespaces, which must be empty."""
        with contextlib.suppress(FileNotFoundError):
            self._folder.rmdir()

    def is_taken(self, port: Port) -> bool:
        self._switch.require_copy()
        return self.has_pod(port.id) or any(self._strangers(port))

    def has_pod(self, port_id: str) -> bool:
        """Whether there is a link on our veth, or a veth of Kuryr's, which ends with its pod."""
        if netns.identify(self._folder / port_id) is None:
            return self.has_tap(port_id)
        parked = self._parked(port_id)
        return parked is not None and children.exists(self._parent(port_id, parked))

    def has_tap(self, port_id: str) -> bool:
        return links.exists(_Names.of(port_id).tap)

    def evict(self, port: Port) -> None:
        if self.has_pod(port.id):
            self.unplug(port.id)

    def scrub(self, port: Port, *, used: bool, suspect: bool) -> None:
        if used:
            self._switch.flush_connections(_how(port).bridge, port.id)
        parked = self._parked(port.id)
        if parked is None:
            return
        # A pod's link passes some of its settings on to the parent, and not all can be taken back.
        pristine = (port.mac, mtu_of(port, self._configured_mtu), True, False, None)
        if suspect or (parked.mac, parked.mtu, parked.up, parked.unfiltered, parked.master) != pristine:
            self.unplug(port.id)

    def plug(self, port: Port) -> Seat:
        self._switch.require_copy()
        with Netlink() as netlink:
            tap, parked = links.find(netlink, _Names.of(port.id).tap), self._parked(port.id)
            if tap and parked is None and self.has_pod(port.id):
                raise NodeError(f"{tap.name} is there, but its namespace is not mounted in {self._folder}")
            if tap is None or parked is None or tap.alias != _FINISHED:
                self.unplug(port.id)
                parked = self._park(netlink, port)
            elif not tap.up:
                netlink.change(links.bring_up(tap.index))
            if _how(port).hybrid:
                self._add_filtering_bridge(netlink, port, parked.mtu)
        if not self._switch.has(_name_on_switch(port), port):
            self._switch.add(_how(port).bridge, _name_on_switch(port), port)
        return Seat(self._parent(port.id, parked), parked.mtu)

    def unplug(self, port_id: str) -> None:
        """Remove the port's links, ours or Kuryr's. This cuts off a pod that is on them."""
        names = _Names.of(port_id)
        self._switch.remove(names.tap)
        self._switch.remove(names.switch_end)
        with Netlink() as netlink:
            for name in (names.tap, names.switch_end, names.bridge):
                if link := links.find(netlink, name):
                    links.delete(netlink, link)
        netns.remove(self._folder / port_id)

    def is_ready(self, port: Port) -> bool:
        return self._switch.is_ready(_name_on_switch(port), port)

    def is_on_switch(self, port: Port) -> bool:
        interface = self._switch.interfaces.get(_name_on_switch(port))
        return interface is not None and not interface.failed

    def blame(self, port: Port) -> str | None:
        if not self._switch.answers(_how(port).bridge):
            return None
        interface = self._switch.interfaces.get(_name_on_switch(port))
        if interface and interface.error:
            return f"Open vSwitch says: {interface.error}"
        return "OVN has not installed it" if self._switch.runs_ovn else "Neutron has not reported it ACTIVE"

    def _strangers(self, port: Port) -> list[Interface]:
        """Live interfaces that claim the port under names that are neither ours nor Kuryr's."""
        names = _Names.of(port.id)
        claiming = (i for i in self._switch.interfaces.values() if i.port_id == port.id and not i.failed)
        return [interface for interface in claiming if interface.name not in (names.tap, names.switch_end)]

    def _parent(self, port_id: str, parked: Link) -> Parent:
        return Parent(str(self._folder / port_id), parked.index)

    def _parked(self, port_id: str) -> Link | None:
        if netns.identify(self._folder / port_id) is None:
            return None
        with netns.entered(self._folder / port_id), Netlink() as netlink:
            return links.find(netlink, _PARKED)

    def _park(self, netlink: Netlink, port: Port) -> Link:
        path, name = self._folder / port.id, _Names.of(port.id).tap
        netns.create(path)
        with netns.opened(path) as namespace:
            mtu = mtu_of(port, self._configured_mtu)
            netlink.change(links.create_veth(name, _PARKED, mtu, address=port.mac, net_ns_fd=namespace))
        with netns.entered(path), Netlink() as inside:
            _deafen(_PARKED)
            if _how(port).netdev:
                links.disable_checksum_offload(_PARKED)
            parked = links.require(inside, _PARKED)
            inside.change(links.bring_up(parked.index))
        _deafen(name)
        netlink.change(links.bring_up(links.require(netlink, name).index, ifalias=_FINISHED))
        return parked

    def _add_filtering_bridge(self, netlink: Netlink, port: Port, mtu: int) -> None:
        """Put a Linux bridge between the tap and the switch, for the agent's iptables rules to act on."""
        names = _Names.of(port.id)
        if links.find(netlink, names.bridge) is None:
            netlink.change(links.create_bridge(names.bridge, mtu))
        if links.find(netlink, names.switch_end) is None:
            self._switch.remove(names.switch_end)
            netlink.change(links.create_veth(names.switch_end, names.bridge_end, mtu))
        bridge = links.require(netlink, names.bridge).index
        masters = {names.bridge: None, names.tap: bridge, names.bridge_end: bridge, names.switch_end: None}
        for name, master in masters.items():
            link = links.require(netlink, name)
            if not link.up or (master and link.master != master):
                _deafen(name)
                netlink.change(links.bring_up(link.index, master=master))
