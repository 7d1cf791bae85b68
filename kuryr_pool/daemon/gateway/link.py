"""The gateway's link, with its addresses and routes. No other link is touched."""

import errno
from ipaddress import ip_interface, ip_network

from kuryr_pool.daemon.blueprint import mtu_of, route_from
from kuryr_pool.daemon.errors import NodeError
from kuryr_pool.daemon.kernel import addressing, links, netns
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

NAME = "kuryr-gw"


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
            _enable_forwarding(versions)
            if not link.up:
                netlink.change(links.bring_up(link.index))
            _set_addresses(netlink, link.index, port)
            _set_routes(netlink, link.index, gateway)
        if self._announced != port.id and self.is_ready(port):
            announce(port, Parent(None, link.index))
            self._announced = port.id

    def remove(self) -> None:
        if self._switch.is_present:
            self._switch.require_copy()
        if NAME in self._switch.interfaces:
            self._switch.remove(NAME)
            return
        with Netlink() as netlink:
            if (link := links.find(netlink, NAME)) and link.kind == "vlan":
                links.delete(netlink, link)

    def is_ready(self, port: Port) -> bool:
        return self._switch.is_ready(NAME, port) if isinstance(port.plug, BridgePlug) else port.active

    def _internal_port(self, netlink: Netlink, port: Port, bridge: str) -> Link:
        self._switch.require_copy()
        link = links.find(netlink, NAME)
        interface = self._switch.interfaces.get(NAME)
        # ovs-vswitchd does not make a link again that someone has deleted.
        if not self._switch.has(NAME, port) or (link is None and interface and interface.seen):
            mtu = mtu_of(port, self._configured_mtu)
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
        if link:
            links.delete(netlink, link)
        assert parent.vlan_id is not None
        netlink.change(links.create_vlan(NAME, parent.index, parent.vlan_id, address=port.mac, mtu=seat.mtu))
        return links.require(netlink, NAME)


def _enable_forwarding(versions: set[int]) -> None:
    if 4 in versions:
        netns.set_sysctl("ipv4/ip_forward", 1)
        # Service traffic leaves by the link it came in on, and a redirect would teach pods to go around.
        netns.set_sysctl("ipv4/conf/all/send_redirects", 0)
        netns.set_sysctl(f"ipv4/conf/{NAME}/send_redirects", 0)
    if 6 in versions:
        netns.set_sysctl("ipv6/conf/all/forwarding", 1)


def _set_addresses(netlink: Netlink, index: int, port: Port) -> None:
    wanted = {ip_interface(address.with_prefix) for address in port.addresses}
    present = {address for owner, address in addressing.addresses(netlink) if owner == index}
    netlink.change(b"".join(addressing.remove_address(index, address) for address in present - wanted))
    netlink.change(b"".join(addressing.add_address(index, address) for address in wanted - present))


def _set_routes(netlink: Netlink, index: int, gateway: Gateway) -> None:
    subnets = [address.subnet for address in gateway.port.addresses]
    routers = {ip_network(subnet.cidr).version: subnet.gateway for subnet in subnets if subnet.gateway}
    wanted: set[Route] = {
        route_from(gateway.port, destination, router)
        for destination in set(gateway.pod_ranges) - {subnet.cidr for subnet in subnets}
        if (router := routers.get(ip_network(destination).version))
    }
    present = set(addressing.routes(netlink, own_on=index))
    netlink.change(b"".join(addressing.remove_route(index, route) for route in present - wanted))
    # A route that someone else has to the same range stays.
    netlink.change(b"".join(addressing.add_route(index, route) for route in wanted - present), (errno.EEXIST,))
