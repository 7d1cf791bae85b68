"""A router's interfaces and routes."""

from collections.abc import Collection

from kuryr_pool.model.port import Route
from kuryr_pool.neutron.api import Api
from kuryr_pool.neutron.errors import NeutronError


class Routers:
    """Every method raises NeutronError. All but `join` are safe to repeat."""

    def __init__(self, api: Api) -> None:
        self._api = api

    def joined_subnets(self, router: str) -> set[str]:
        ports = self._api.list("ports", ("id", "fixed_ips"), {"device_id": router})
        return {entry["subnet_id"] for port in ports for entry in port["fixed_ips"]}

    def join(self, router: str, subnet: str) -> None:
        self._api.call("PUT", f"/routers/{router}/add_router_interface", {"subnet_id": subnet})

    def leave(self, router: str, subnet: str) -> None:
        try:
            self._api.call("PUT", f"/routers/{router}/remove_router_interface", {"subnet_id": subnet})
        except NeutronError as error:
            if not error.not_found and error.kind != "RouterInterfaceNotFoundForSubnet":
                raise

    def routes(self, router: str) -> set[Route]:
        stored = self._api.call("GET", f"/routers/{router}")["router"]
        return {Route(route["destination"], route["nexthop"]) for route in stored["routes"]}

    def add_routes(self, router: str, routes: Collection[Route]) -> None:
        self._change_routes(router, "add_extraroutes", routes)

    def remove_routes(self, router: str, routes: Collection[Route]) -> None:
        self._change_routes(router, "remove_extraroutes", routes)

    def _change_routes(self, router: str, action: str, routes: Collection[Route]) -> None:
        # These two calls leave everyone else's routes alone; an update of the router would not.
        if routes:
            listed = [{"destination": route.destination, "nexthop": route.next_hop} for route in routes]
            self._api.call("PUT", f"/routers/{router}/{action}", {"router": {"routes": listed}})
