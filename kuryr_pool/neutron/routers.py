"""A router's interfaces and routes."""

from collections.abc import Collection
from ipaddress import ip_address, ip_network

from kuryr_pool.model.port import Route
from kuryr_pool.model.proof import Proof
from kuryr_pool.model.reading import Json
from kuryr_pool.neutron.api import Api
from kuryr_pool.neutron.errors import NeutronError


class Routers:
    """Every method raises NeutronError. All but `join` are safe to repeat."""

    def __init__(self, api: Api) -> None:
        self._api = api

    def exists(self, router: str) -> bool:
        return self._api.find(f"/routers/{router}") is not None

    def joined_subnets(self, router: str) -> set[str]:
        ports = self._api.list("ports", ("id", "fixed_ips"), {"device_id": router})
        return {entry["subnet_id"] for port in ports for entry in port["fixed_ips"]}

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
