"""From a port to the layout of a pod's link, or of the gateway's."""

from collections.abc import Iterator
from dataclasses import dataclass
from ipaddress import ip_interface, ip_network

from kuryr_pool.daemon.kernel.addressing import Address, KernelRoute, Network
from kuryr_pool.daemon.kernel.children import Parent
from kuryr_pool.daemon.links.layout import Layout, route_from
from kuryr_pool.model.addresses import IpAddress, IpRange
from kuryr_pool.model.inventory import Gateway
from kuryr_pool.model.port import Port

_ETHERNET_MTU = 1500
_EVERYWHERE = {4: ip_network("0.0.0.0/0"), 6: ip_network("::/0")}


@dataclass(frozen=True, slots=True)
class LowerLink:
    """Where a plugged port takes a pod's link."""

    parent: Parent
    mtu: int


@dataclass(frozen=True, slots=True)
class PodInterface:
    """All that decides what a pod's link is to be."""

    port: Port
    lower: LowerLink
    name: str
    position: int  # 0 is the main one, which alone gets the default route and the gateway's
    gateway: Gateway | None


@dataclass(frozen=True, slots=True)
class PodLink:
    """One link of a sandbox, as it is recorded."""

    port_id: str
    parent: Parent
    layout: Layout


@dataclass(frozen=True, slots=True)
class LinkPlan:
    """A pod's link with the kernel's requests encoded ahead of time. Its index serves one sandbox only."""

    interface: PodInterface
    link: PodLink
    creation: bytes
    configuration: bytes


def mtu_of(port: Port, configured: int) -> int:
    """The network's MTU, capped by the configured one. Either is 0 when it is not known."""
    return min(filter(None, (port.addresses[0].subnet.mtu, configured)), default=_ETHERNET_MTU)


def pod_layout(interface: PodInterface, index: int) -> Layout:
    """One route for each destination: the gateway's, then the subnets' host routes, then the default."""
    port, main = interface.port, interface.position == 0
    hops = list(_through_gateway(port, interface.gateway)) if main and interface.gateway else []
    for subnet in (address.subnet for address in port.addresses):
        hops += [(route.destination, route.next_hop) for route in subnet.routes]
        if subnet.gateway:
            hops.append((_EVERYWHERE[subnet.gateway.version], subnet.gateway))
    addresses = _addresses(port)
    routes: dict[Network, KernelRoute] = {}
    for route in (route_from(addresses, *hop) for hop in hops):
        if main or route.destination.prefixlen:
            routes.setdefault(route.destination, route)
    return Layout(interface.name, index, addresses, tuple(routes.values()))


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


def _through_gateway(port: Port, gateway: Gateway) -> Iterator[tuple[IpRange, IpAddress]]:
    """A pod on another network gets nothing here: its default route leads to the router, which knows the way."""
    for own in port.addresses:
        reachable = [a for a in gateway.port.addresses if a.subnet.network_id == own.subnet.network_id]
        for hop in sorted(reachable, key=lambda address: address.subnet.id != own.subnet.id):
            for destination in (*gateway.service_ranges, *gateway.node_ranges):
                if destination.version == hop.ip.version == own.ip.version:
                    yield destination, hop.ip
