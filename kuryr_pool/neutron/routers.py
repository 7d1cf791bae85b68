"""A router's interfaces and routes."""

from collections.abc import Collection, Sequence
from ipaddress import ip_address, ip_network

from kuryr_pool.model.addresses import IpRange, parse_address, parse_range
from kuryr_pool.model.port import Route, Subnet
from kuryr_pool.model.proof import Proof
from kuryr_pool.model.reading import Json
from kuryr_pool.neutron.api import Api
from kuryr_pool.neutron.errors import NeutronError
from kuryr_pool.neutron.limits import IDS_A_CALL

INTERFACE_OWNERS = (
    "network:router_interface",
    "network:router_interface_distributed",
    "network:ha_router_replicated_interface",
)


class Routers:
    """Every method raises NeutronError. All but `join` are safe to repeat."""

    def __init__(self, api: Api) -> None:
        self._api = api

    def exists(self, router: str) -> bool:
        return self._api.find(f"/routers/{router}") is not None

    def joined_subnets(self, router: str) -> set[str]:
        ports = self._api.list("ports", ("id", "fixed_ips"), {"device_id": router})
        return {entry["subnet_id"] for port in ports for entry in port["fixed_ips"]}

    def serving(self, subnets: Collection[Subnet]) -> set[str]:
        """Return the routers that have these subnets' gateway addresses, if we may see their ports."""
        return set(self.by_subnet(subnets).values())

    def by_subnet(self, subnets: Collection[Subnet]) -> dict[str, str]:
        """Return the same routers, each by the id of its subnet."""
        gateways = {(subnet.id, subnet.gateway) for subnet in subnets}
        networks = sorted({subnet.network_id for subnet in subnets if subnet.gateway})
        return {
            entry["subnet_id"]: port["device_id"]
            for start in range(0, len(networks), IDS_A_CALL)
            for port in self._interfaces("network_id", networks[start : start + IDS_A_CALL])
            for entry in port["fixed_ips"]
            if (entry["subnet_id"], parse_address(entry["ip_address"])) in gateways
        }

    def ranges_beyond(self, routers: Collection[str], known: Collection[IpRange]) -> set[IpRange]:
        """Return those of the routers' subnets that we may see, and that lie in no known range."""
        others = {
            entry["subnet_id"]
            for port in self._interfaces("device_id", routers)
            for entry in port["fixed_ips"]
            if not any(parse_address(entry["ip_address"]) in cidr for cidr in known)
        }
        return {parse_range(subnet["cidr"]) for subnet in self._api.list_by("subnets", ("id", "cidr"), "id", others)}

    def _interfaces(self, key: str, values: Collection[str]) -> Sequence[Json]:
        filters = {key: sorted(values), "device_owner": INTERFACE_OWNERS}
        return self._api.list("ports", ("id", "device_id", "fixed_ips"), filters) if values else ()

    def join(self, router: str, subnet: str) -> None:
        self._api.add_to(f"/routers/{router}/add_router_interface", {"subnet_id": subnet})

    def leave(self, router: str, subnet: str, proof: Proof) -> None:
        try:
            self._api.remove_from(f"/routers/{router}/remove_router_interface", {"subnet_id": subnet}, proof)
        except NeutronError as error:
            if not error.not_found and error.kind != "RouterInterfaceNotFoundForSubnet":
                raise

    def routes(self, router: str) -> set[Route]:
        stored = self._api.call("GET", f"/routers/{router}")["router"]
        return set(map(parse_route, stored["routes"]))

    # These two leave everyone else's routes alone; an update of the router would not.

    def add_routes(self, router: str, routes: Collection[Route]) -> None:
        if routes:
            self._api.add_to(f"/routers/{router}/add_extraroutes", _body(routes))

    def remove_routes(self, router: str, routes: Collection[Route], proof: Proof) -> None:
        if routes:
            self._api.change(f"/routers/{router}/remove_extraroutes", _body(routes), proof)


def parse_route(route: Json) -> Route:
    return Route(ip_network(route["destination"], strict=False), ip_address(route["nexthop"]))


def _body(routes: Collection[Route]) -> Json:
    return {
        "router": {
            "routes": [{"destination": str(route.destination), "nexthop": str(route.next_hop)} for route in routes]
        }
    }
