"""From a port to the layout of a pod's link, of the port's own table, or of the gateway's link."""

from dataclasses import dataclass, replace
from ipaddress import ip_address, ip_interface

from kuryr_pool.daemon.kernel.addressing import EVERYWHERE, Address, KernelRoute, Network
from kuryr_pool.daemon.kernel.children import Parent
from kuryr_pool.daemon.links.layout import Layout, route_from
from kuryr_pool.model.inventory import Gateway
from kuryr_pool.model.port import Port

_ETHERNET_MTU = 1500
# Stand for the router on a subnet that has none. A routed link asks for no neighbour, so any address will do.
_NEXT_HOPS = {4: ip_address("169.254.1.1"), 6: ip_address("fe80::1")}


@dataclass(frozen=True, slots=True)
class LowerLink:
    """Where a plugged port takes a pod's link."""

    parent: Parent
    mtu: int
    routed: bool = False  # then the parent is the port's own link, in the node's namespace


@dataclass(frozen=True, slots=True)
class PodInterface:
    """All that decides what a pod's link is to be."""

    port: Port
    lower: LowerLink
    name: str


@dataclass(frozen=True, slots=True)
class PodLink:
    """One link of a sandbox, as it is recorded."""

    port_id: str
    parent: Parent
    layout: Layout
    routed: bool = False
    mac: str = ""  # the first release did not record it


@dataclass(frozen=True, slots=True)
class LinkPlan:
    """A pod's link with the kernel's requests encoded ahead of time. Its index serves one sandbox only."""

    interface: PodInterface
    link: PodLink
    creation: bytes
    configuration: bytes
    node_end: bytes = b""  # of a routed link


def mtu_of(port: Port, configured: int) -> int:
    """The network's MTU, capped by the configured one. Either is 0 when it is not known."""
    return min(filter(None, (port.addresses[0].subnet.mtu, configured)), default=_ETHERNET_MTU)


def pod_layout(interface: PodInterface, index: int) -> Layout:
    """The main interface, which is the routed one, alone gets a default route. An extra one answers by itself."""
    port, addresses = interface.port, _addresses(interface.port)
    routes = _subnets_routes(port)
    if interface.lower.routed:
        for version in (address.version for address in addresses):
            routes.setdefault(EVERYWHERE[version], route_from(addresses, EVERYWHERE[version], _NEXT_HOPS[version]))
    wanted = (route for route in routes.values() if interface.lower.routed or route.destination.prefixlen)
    own_routes = () if interface.lower.routed else tuple(port_routes(port, table=index))
    return Layout(interface.name, index, addresses, tuple(wanted), own_routes=own_routes)


def port_routes(port: Port, table: int) -> list[KernelRoute]:
    """What a host on the port would have. The subnets come first, since the kernel looks for next hops in them."""
    on_link = {address.subnet.cidr: KernelRoute(address.subnet.cidr, None) for address in port.addresses}
    return [replace(route, table=table) for route in (on_link | _subnets_routes(port) | on_link).values()]


def gateway_layout(gateway: Gateway, name: str, index: int) -> Layout:
    """The pods' other subnets lie behind the Neutron router."""
    addresses, subnets = _addresses(gateway.port), [address.subnet for address in gateway.port.addresses]
    routers = {subnet.cidr.version: subnet.gateway for subnet in subnets if subnet.gateway}
    routes = (
        route_from(addresses, destination, router)
        for destination in set(gateway.pod_ranges) - {subnet.cidr for subnet in subnets}
        if (router := routers.get(destination.version))
    )
    return Layout(name, index, addresses, tuple(routes))


def _addresses(port: Port) -> tuple[Address, ...]:
    return tuple(ip_interface(address.with_prefix) for address in port.addresses)


def _subnets_routes(port: Port) -> dict[Network, KernelRoute]:
    """One route for each destination: the subnets' host routes, then the default."""
    routes: dict[Network, KernelRoute] = {}
    for subnet in (address.subnet for address in port.addresses):
        hops = [(route.destination, route.next_hop) for route in subnet.routes]
        hops += [(EVERYWHERE[subnet.gateway.version], subnet.gateway)] if subnet.gateway else []
        for destination, via in hops:
            routes.setdefault(destination, route_from(_addresses(port), destination, via))
    return routes
