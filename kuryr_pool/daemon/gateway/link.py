"""The gateway's link, with its addresses and routes. No other link is touched."""

import errno
from ipaddress import ip_interface, ip_network

from kuryr_pool.daemon.blueprint import mtu_of, route_from
from kuryr_pool.daemon.errors import NodeError
from kuryr_pool.daemon.guard import gateway as guard
from kuryr_pool.daemon.guard.gateway import NAME
from kuryr_pool.daemon.guard.veths import OUR_ALIAS
from kuryr_pool.daemon.kernel import addressing, links
from kuryr_pool.daemon.kernel.addressing import Route
from kuryr_pool.daemon.kernel.announcing import announce
from kuryr_pool.daemon.kernel.children import Parent
from kuryr_pool.daemon.kernel.links import Link
from kuryr_pool.daemon.kernel.netlink import Netlink
from kuryr_pool.daemon.plugs.vlan import VlanPlugger
from kuryr_pool.daemon.switch.database import Switch
from kuryr_pool.daemon.wiring import configure_ipv6
from kuryr_pool.model.inventory import Gateway
from kuryr_pool.model.port import BridgePlug, Port


class GatewayLink:
    def __init__(self, switch: Switch, vlans: VlanPlugger, configured_mtu: int) -> None:
        self._switch = switch
        self._vlans = vlans
        self._configured_mtu = configured_mtu
        self._announced: str | None = None  # the id of the port

    def ensure(self, gateway: Gateway) -> None:
        port = gateway.port
        with Netlink() as netlink:
            if isinstance(port.plug, BridgePlug):
                link = self._internal_port(netlink, port, port.plug.bridge)
            else:
                link = self._subport(netlink, port)
            versions = {6 if ":" in address.ip else 4 for address in port.addresses}
            configure_ipv6(NAME, 6 in versions)
            guard.enable_forwarding(versions)
            if not link.up or link.alias != OUR_ALIAS:  # It has the port's MAC address, so it is ours.
                netlink.change(links.bring_up(link.index, ifalias=OUR_ALIAS))
                link = links.require(netlink, NAME)
            _set_addresses(netlink, link, port)
            _set_routes(netlink, link, gateway)
        if self._announced != port.id and self.is_ready(port):
            announce(port, Parent(None, link.index))
            self._announced = port.id

    def remove(self) -> None:
        if self._switch.is_present:
            self._switch.require_copy()
        guard.remove_link(self._switch)

    def is_ready(self, port: Port) -> bool:
        return self._switch.is_ready(NAME, port) if isinstance(port.plug, BridgePlug) else port.active

    def _internal_port(self, netlink: Netlink, port: Port, bridge: str) -> Link:
        self._switch.require_copy()
        link = links.find(netlink, NAME)
        interface = self._switch.interfaces.get(NAME)
        # ovs-vswitchd does not make a link again that someone has deleted.
        if not self._switch.has(NAME, port) or (link is None and interface and interface.seen):
            mtu = mtu_of(port, self._configured_mtu)
            guard.remove_link(self._switch)
            self._switch.add(bridge, NAME, port, type="internal", mac=[port.mac], mtu_request=[mtu])
        self._switch.await_link(NAME)
        link = links.find(netlink, NAME)
        if link is None or link.mac != port.mac:
            raise NodeError(f"Open vSwitch has not made the link {NAME}")
        return link

    def _subport(self, netlink: Netlink, port: Port) -> Link:
        seat = self._vlans.plug(port)
        parent, link = seat.parent, links.find(netlink, NAME)
        wanted = (parent.index, parent.vlan_id, port.mac, seat.mtu)
        if link and (link.lower, link.vlan_id, link.mac, link.mtu) == wanted:
            return link
        if link and (link.kind, link.mac) == ("vlan", port.mac):  # An earlier release set no alias.
            netlink.change(links.bring_up(link.index, ifalias=OUR_ALIAS))
        guard.remove_link(self._switch)
        assert parent.vlan_id is not None
        netlink.change(links.create_vlan(NAME, parent.index, parent.vlan_id, address=port.mac, mtu=seat.mtu))
        return links.require(netlink, NAME)


def _set_addresses(netlink: Netlink, link: Link, port: Port) -> None:
    wanted = {ip_interface(address.with_prefix) for address in port.addresses}
    present = {address for owner, address in addressing.addresses(netlink) if owner == link.index}
    guard.remove_addresses(netlink, link, present - wanted)
    netlink.change(b"".join(addressing.add_address(link.index, address) for address in wanted - present))


def _set_routes(netlink: Netlink, link: Link, gateway: Gateway) -> None:
    subnets = [address.subnet for address in gateway.port.addresses]
    routers = {ip_network(subnet.cidr).version: subnet.gateway for subnet in subnets if subnet.gateway}
    wanted: set[Route] = {
        route_from(gateway.port, destination, router)
        for destination in set(gateway.pod_ranges) - {subnet.cidr for subnet in subnets}
        if (router := routers.get(ip_network(destination).version))
    }
    present = set(addressing.routes(netlink, own_on=link.index))
    guard.remove_routes(netlink, link, present - wanted)
    # A route that someone else has to the same range stays.
    netlink.change(b"".join(addressing.add_route(link.index, route) for route in wanted - present), (errno.EEXIST,))
