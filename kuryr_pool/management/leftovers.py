"""All that a cluster has made in Neutron, found by its mark alone, and how to remove it."""

import contextlib
from collections.abc import Collection, Generator, Iterator, Mapping
from dataclasses import dataclass

from kuryr_pool.management.protocol import OperationError, counted
from kuryr_pool.management.results import MarkedResource
from kuryr_pool.model.addresses import IpAddress, listed
from kuryr_pool.model.claim import claim_in
from kuryr_pool.model.port import Route
from kuryr_pool.model.proof import UnprovenError
from kuryr_pool.neutron.cloud import Cloud
from kuryr_pool.neutron.errors import NeutronError
from kuryr_pool.neutron.floating_ips import FloatingIp
from kuryr_pool.neutron.ports import NeutronPort
from kuryr_pool.neutron.proofs import LeadsNowhereElse, LeadsOnlyTo, Unreferenced, Unused, Vacant
from kuryr_pool.neutron.routers import INTERFACE_OWNERS
from kuryr_pool.old_pods.leftovers import routes_through

_PORTS_A_STEP = 20

Removal = Generator[str, None, None]


@dataclass(frozen=True)
class MarkedNetwork:
    id: str
    name: str
    interfaces: frozenset[tuple[str, str]]  # (router, subnet)


@dataclass(frozen=True)
class Leftovers:
    ports: Mapping[str, NeutronPort]
    trunks: Mapping[str, str]  # by subport
    routes: Mapping[str, Collection[Route]]  # by router
    networks: Collection[MarkedNetwork]
    security_groups: Collection[str]
    floating_ips: Collection[FloatingIp]
    free_next_hops: Collection[IpAddress] = ()  # that no port has

    def items(self) -> tuple[MarkedResource, ...]:
        return tuple(sorted(MarkedResource(*item) for item in self._items()))

    def _items(self) -> Iterator[tuple[str, str, str]]:
        trunk_of = self.trunks
        for port in self.ports.values():
            kind = "gateway port" if port.is_gateway else "subport" if port.id in trunk_of else "port"
            place = f"trunk {trunk_of[port.id]}" if port.id in trunk_of else port.host or "no node"
            kept = f", kept for {port.name.rpartition('/')[0]}" if claim_in(port.name) else ""
            yield kind, port.id, f"{listed(address for _, address in port.fixed_ips)} on {place}{kept}"
        for router, routes in self.routes.items():
            for route in routes:
                yield "route", router, f"{route.destination} via {route.next_hop}"
        for network in self.networks:
            for router, subnet in sorted(network.interfaces):
                yield "router interface", router, f"subnet {subnet}"
            yield "network", network.id, f"{network.name}, with its subnets"
        for one in self.floating_ips:
            if one.allocated:
                yield "floating IP", one.id, f"{one.address}, of {one.holder}"
            else:
                yield "floating IP's link", one.id, f"{one.address} is its user's own: it is detached, and stays"
        for group in self.security_groups:
            yield "security group", group, "of the gateway ports"


def find_leftovers(cloud: Cloud) -> Leftovers:
    """Raises NeutronError."""
    ports = {port.id: port for port in cloud.ports.ours()}
    trunks = {port_id: trunk for port_id, trunk in cloud.trunks.by_subport().items() if port_id in ports}
    routes = routes_through([port for port in ports.values() if port.is_gateway], cloud)
    networks = [_network(cloud, network_id, name) for network_id, name in cloud.networks.marked().items()]
    return Leftovers(ports, trunks, routes, networks, cloud.security_groups.ours(), cloud.floating_ips.ours())


def remove(cloud: Cloud, leftovers: Leftovers, dead_hosts: Collection[str] = ()) -> Removal:
    """Safe to repeat from any point. What is in use or refused is skipped, and ends in an OperationError."""
    # The plan may be minutes old, so each step reads its ports anew.
    refusals = list(filter(None, [Unused(cloud.mark, leftovers.ports.values(), dead_hosts).objection()]))
    ports = {
        port.id: port for port in leftovers.ports.values() if not Unused(cloud.mark, [port], dead_hosts).objection()
    }
    for one in cloud.floating_ips.by_id(*(one.id for one in leftovers.floating_ips)):
        yield f"{'Releasing' if one.allocated else 'Detaching'} floating IP {one.address}"
        with _noting(refusals):
            _let_go(cloud, LeadsOnlyTo(one, ports.keys()), leftovers.ports.keys())
    # Routes first: only the gateway ports show them to be ours.
    next_hops = {address for port in ports.values() for _, address in port.fixed_ips}.union(leftovers.free_next_hops)
    for router, routes in leftovers.routes.items():
        unused = [route for route in routes if route.next_hop in next_hops]
        cloud.routers.remove_routes(router, unused, LeadsNowhereElse(unused, next_hops))
    for trunk in sorted(set(leftovers.trunks.values())):
        if subports := [port_id for port_id in ports if leftovers.trunks.get(port_id) == trunk]:
            yield f"Detaching {counted(len(subports), 'subport')} from trunk {trunk}"
            with _noting(refusals):
                cloud.trunks.detach(
                    trunk, subports, Unused(cloud.mark, cloud.ports.by_id(subports).values(), dead_hosts)
                )
    port_ids = sorted(ports)
    for start in range(0, len(port_ids), _PORTS_A_STEP):
        yield f"Deleted {start} of {counted(len(ports), 'port')}"
        for port in cloud.ports.by_id(port_ids[start : start + _PORTS_A_STEP]).values():
            with _noting(refusals):
                cloud.ports.delete(port.id, Unused(cloud.mark, [port], dead_hosts))
    for network in leftovers.networks:
        yield f"Deleting network {network.name}"
        # We join it to one router. Of several, nothing here says which that was.
        routers = {router for router, _ in network.interfaces}
        proof = Vacant(cloud.ports.matching({"network_id": network.id}), min(routers) if len(routers) == 1 else "")
        with _noting(refusals, f"Network {network.id}: "):
            for router, subnet in network.interfaces:
                cloud.routers.leave(router, subnet, proof)
            cloud.networks.delete(network.id, proof)
    for group in leftovers.security_groups:
        with _noting(refusals):
            cloud.security_groups.delete(group, Unreferenced(group, cloud.security_groups.ours()))
    if refusals:
        raise OperationError(f"All is removed but this; clear it and purge again. {'; '.join(refusals[:5])}")


def _let_go(cloud: Cloud, proof: LeadsOnlyTo, our_ports: Collection[str]) -> None:
    one = proof.floating_ip
    if one.allocated:
        cloud.floating_ips.release(one, proof)
    elif one.holder:
        if one.port_id in our_ports:
            cloud.floating_ips.detach(one, proof)
        cloud.floating_ips.give_back(one, one.holder)


@contextlib.contextmanager
def _noting(refusals: list[str], subject: str = "") -> Iterator[None]:
    try:
        yield
    except (NeutronError, UnprovenError) as error:
        if isinstance(error, NeutronError) and (error.unclear or error.throttled):
            raise
        refusals.append(f"{subject}{error}")


def _network(cloud: Cloud, network_id: str, name: str) -> MarkedNetwork:
    ports = cloud.ports.matching({"network_id": network_id})
    interfaces = frozenset(
        (port.device_id, subnet) for port in ports if port.owner in INTERFACE_OWNERS for subnet, _ in port.fixed_ips
    )
    return MarkedNetwork(network_id, name, interfaces)
