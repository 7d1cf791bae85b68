"""All that a cluster has made in Neutron, found by its mark alone, and how to remove it."""

import contextlib
from collections.abc import Collection, Generator, Iterator, Mapping
from dataclasses import dataclass

from kuryr_pool.controller.management.protocol import OperationError, counted, some_of
from kuryr_pool.model.port import Route
from kuryr_pool.model.reading import Json
from kuryr_pool.neutron.cloud import Cloud
from kuryr_pool.neutron.errors import NeutronError
from kuryr_pool.neutron.ports import NeutronPort

_ROUTER_OWNERS = ("network:router_interface", "network:ha_router_replicated_interface")
_PORTS_A_STEP = 20

Removal = Generator[str, None, None]


@dataclass(frozen=True)
class Network:
    id: str
    name: str
    interfaces: frozenset[tuple[str, str]]  # (router, subnet)
    strangers: tuple[str, ...]  # other people's ports on it


@dataclass(frozen=True)
class Leftovers:
    ports: Mapping[str, NeutronPort]
    subports: Mapping[str, Collection[str]]  # by trunk
    routes: Mapping[str, Collection[Route]]  # by router
    networks: Collection[Network]
    security_groups: Collection[str]

    def items(self) -> list[Json]:
        return [{"kind": kind, "id": one, "detail": detail} for kind, one, detail in sorted(self._items())]

    def _items(self) -> Iterator[tuple[str, str, str]]:
        trunk_of = {port_id: trunk for trunk, port_ids in self.subports.items() for port_id in port_ids}
        for port in self.ports.values():
            kind = "gateway port" if port.is_gateway else "subport" if port.id in trunk_of else "port"
            place = f"trunk {trunk_of[port.id]}" if port.id in trunk_of else port.host or "no node"
            yield kind, port.id, f"{', '.join(address for _, address in port.fixed_ips)} on {place}"
        for router, routes in self.routes.items():
            for route in routes:
                yield "route", router, f"{route.destination} via {route.next_hop}"
        for network in self.networks:
            for router, subnet in sorted(network.interfaces):
                yield "router interface", router, f"subnet {subnet}"
            yield "network", network.id, f"{network.name}, with its subnets"
        for group in self.security_groups:
            yield "security group", group, "of the gateway ports"


def find_leftovers(cloud: Cloud) -> Leftovers:
    """Raises NeutronError."""
    ports = {port.id: port for port in cloud.ports.ours()}
    subports = {trunk: ours for trunk, port_ids in _trunks(cloud).items() if (ours := port_ids & ports.keys())}
    routes = _routes_through([port for port in ports.values() if port.is_gateway], cloud)
    marked = cloud.api.list("networks", ("id", "name"), {"description": cloud.mark.description})
    networks = [_network(cloud, network["id"], network["name"]) for network in marked]
    return Leftovers(ports, subports, routes, networks, cloud.security_groups.ours())


def remove(cloud: Cloud, leftovers: Leftovers) -> Removal:
    """Safe to repeat from any point. What Neutron refuses is skipped, and ends in an OperationError."""
    # Routes first: only the gateway ports show them to be ours.
    for router, routes in leftovers.routes.items():
        cloud.routers.remove_routes(router, routes)
    for trunk, port_ids in leftovers.subports.items():
        yield f"Detaching {counted(len(port_ids), 'subport')} from trunk {trunk}"
        cloud.trunks.detach(trunk, port_ids)
    refusals: list[str] = []
    for position, port_id in enumerate(leftovers.ports):
        if position % _PORTS_A_STEP == 0:
            yield f"Deleted {position} of {counted(len(leftovers.ports), 'port')}"
        with _noting(refusals):
            cloud.ports.delete(port_id)
    for network in leftovers.networks:
        yield f"Deleting network {network.name}"
        if network.strangers:  # they keep their router, too
            refusals.append(f"network {network.id} has ports that are not ours: {some_of(list(network.strangers))}")
            continue
        with _noting(refusals):
            for router, subnet in network.interfaces:
                cloud.routers.leave(router, subnet)
            cloud.networks.delete(network.id)
    for group in leftovers.security_groups:
        with _noting(refusals):
            cloud.security_groups.delete(group)
    if refusals:
        raise OperationError(f"All is removed but this; clear it and purge again: {'; '.join(refusals[:5])}")


@contextlib.contextmanager
def _noting(refusals: list[str]) -> Iterator[None]:
    try:
        yield
    except NeutronError as error:
        if error.unclear:
            raise
        refusals.append(str(error))


def _trunks(cloud: Cloud) -> dict[str, set[str]]:
    try:
        return {trunk.id: set(trunk.vlans) for trunk in cloud.trunks.all()}
    except NeutronError as error:
        if error.kind != "HTTPNotFound":  # a cloud without trunks
            raise
        return {}


def _routes_through(gateways: Collection[NeutronPort], cloud: Cloud) -> dict[str, list[Route]]:
    """A route is ours if it leads one of a gateway's own ranges to it, on a router of its network."""
    routes: dict[str, list[Route]] = {}
    for network_id in {gateway.network_id for gateway in gateways}:
        ours = {
            Route(cidr, address)
            for gateway in gateways
            if gateway.network_id == network_id
            for cidr in gateway.address_pairs
            for _, address in gateway.fixed_ips
        }
        neighbours = cloud.ports.matching({"network_id": network_id})
        for router in {port.device_id for port in neighbours if port.owner.startswith(_ROUTER_OWNERS)}:
            # The router of a shared network may be hidden from us, and then has no route of ours.
            if cloud.api.find(f"/routers/{router}") and (found := cloud.routers.routes(router) & ours):
                routes.setdefault(router, []).extend(found)
    return routes


def _network(cloud: Cloud, network_id: str, name: str) -> Network:
    ports = cloud.ports.matching({"network_id": network_id})
    interfaces = frozenset(
        (port.device_id, subnet)
        for port in ports
        if port.owner.startswith(_ROUTER_OWNERS)
        for subnet, _ in port.fixed_ips
    )
    strangers = tuple(port.id for port in ports if not (port.owner.startswith("network:") or cloud.ports.is_ours(port)))
    return Network(network_id, name, interfaces, strangers)
