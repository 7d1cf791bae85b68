"""What a pod's interface is to look like, with the kernel's requests encoded ahead of time."""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from ipaddress import ip_address, ip_interface, ip_network

from kuryr_pool.daemon.kernel import addressing, children, links
from kuryr_pool.daemon.kernel.addressing import Route
from kuryr_pool.daemon.kernel.children import Parent
from kuryr_pool.model.inventory import Gateway
from kuryr_pool.model.port import Port
from kuryr_pool.model.reading import Json

_ETHERNET_MTU = 1500


@dataclass(frozen=True, slots=True)
class Seat:
    """Where a plugged port takes a pod's link."""

    parent: Parent
    mtu: int


@dataclass(frozen=True, slots=True)
class Interface:
    port: Port
    seat: Seat
    name: str
    position: int  # 0 is the main one, which alone gets the default route and the gateway's
    gateway: Gateway | None


@dataclass(frozen=True, slots=True)
class Blueprint:
    interface: Interface
    index: int  # of the link. No two sandboxes may share one, so a blueprint is used once.
    has_ipv6: bool
    routes: tuple[Json, ...]  # as a CNI result lists them
    creation: bytes
    configuration: bytes


def mtu_of(port: Port, configured: int) -> int:
    """The network's MTU, capped by the configured one. Either is 0 when it is not known."""
    return min(filter(None, (port.addresses[0].subnet.mtu, configured)), default=_ETHERNET_MTU)


def draw(interface: Interface) -> Blueprint:
    port, seat, index = interface.port, interface.seat, random.choice(children.INDEXES)
    addresses = [ip_interface(address.with_prefix) for address in port.addresses]
    routes = routes_of(interface)
    requests = [
        links.bring_up(index),
        *(addressing.add_address(index, address) for address in addresses),
        *(addressing.add_route(index, route) for route in routes),
    ]
    return Blueprint(
        interface,
        index,
        has_ipv6=any(address.version == 6 for address in addresses),
        routes=tuple({"dst": str(r.destination)} | ({"gw": str(r.via)} if r.via else {}) for r in routes),
        creation=children.creation(seat.parent, interface.name, index, port.mac, seat.mtu),
        configuration=b"".join(requests),
    )


def routes_of(interface: Interface) -> list[Route]:
    """One route for each destination: the gateway's, then the subnets' host routes, then the default."""
    port, main = interface.port, interface.position == 0
    hops = list(_through_gateway(port, interface.gateway)) if main and interface.gateway else []
    for subnet in (address.subnet for address in port.addresses):
        hops += [(route.destination, route.next_hop) for route in subnet.routes]
        if subnet.gateway:
            hops.append(("::/0" if ":" in subnet.gateway else "0.0.0.0/0", subnet.gateway))
    routes: dict[object, Route] = {}
    for route in (route_from(port, *hop) for hop in hops):
        if main or route.destination.prefixlen:
            routes.setdefault(route.destination, route)
    return list(routes.values())


def route_from(port: Port, destination: str, next_hop: str) -> Route:
    via = ip_address(next_hop)
    if via.is_unspecified:  # Neutron's way to say that the destination is on the link
        return Route(ip_network(destination), None)
    onlink = not any(via in ip_network(address.subnet.cidr) for address in port.addresses)
    return Route(ip_network(destination), via, onlink)


def _through_gateway(port: Port, gateway: Gateway) -> Iterator[tuple[str, str]]:
    """A pod on another network gets nothing here: its default route leads to the router, which knows the way."""
    for own in port.addresses:
        reachable = [a for a in gateway.port.addresses if a.subnet.network_id == own.subnet.network_id]
        for hop in sorted(reachable, key=lambda address: address.subnet.id != own.subnet.id):
            for destination in (*gateway.service_ranges, *gateway.node_ranges):
                if (":" in destination) == (":" in hop.ip) == (":" in own.ip):
                    yield destination, hop.ip
