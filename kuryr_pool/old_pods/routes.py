"""Route Services through the Neutron router, for old pods whose own network has no gateway port."""

from collections.abc import Collection

from kuryr_pool.model.addresses import IpAddress, IpRange
from kuryr_pool.model.inventory import Gateway
from kuryr_pool.model.port import Route
from kuryr_pool.neutron.proofs import LeadsNowhereElse
from kuryr_pool.pools.dependencies import Dependencies

_MAX_ROUTES = 24  # of the 30 that Neutron allows a router by default
_MAX_NEXT_HOPS = 8


class ServiceRoutes:
    """A route is ours if it leads a Service range to one of our gateways, or to where one of them was."""

    def __init__(self, deps: Dependencies) -> None:
        self._deps = deps
        self._router = deps.settings.namespace_subnet.pod_router
        # Of all gateways that our inventories have listed with Service ranges. Another thread adds to them.
        self._destinations: set[IpRange] = set()
        self._subnets: set[IpRange] = set()
        self._gateway_ids: set[str] = set()

    def remember(self, gateway: Gateway) -> None:
        if gateway.service_ranges:
            self._destinations.update(gateway.service_ranges)
            self._subnets.update(address.subnet.cidr for address in gateway.port.addresses)
            self._gateway_ids.add(gateway.port.id)

    def lead_to(self, gateways: Collection[Gateway]) -> None:
        """With no gateway, remove them all. Raises TroubleError or NotYetError."""
        routers, destinations, subnets = self._deps.cloud.routers, self._destinations.copy(), self._subnets.copy()
        if not destinations:
            return
        current = {
            route
            for route in routers.routes(self._router)
            if route.destination in destinations and any(route.next_hop in one for one in subnets)
        }
        wanted: set[Route] = set()
        for cidr in destinations:
            able = [one.ip for gateway in gateways if cidr in gateway.service_ranges for one in gateway.port.addresses]
            routes = [Route(cidr, hop) for hop in able if hop.version == cidr.version]
            # Every change moves some connections to another node, so the present ones are preferred.
            routes.sort(key=lambda route: route not in current)
            wanted.update(routes[: max(1, min(_MAX_NEXT_HOPS, _MAX_ROUTES // len(destinations)))])
        ours_or_free = self._ours_or_free({route.next_hop for route in current - wanted})
        stale = {route for route in current - wanted if route.next_hop in ours_or_free}
        routers.remove_routes(self._router, stale, LeadsNowhereElse(stale, ours_or_free))
        routers.add_routes(self._router, wanted - current)

    def _ours_or_free(self, next_hops: set[IpAddress]) -> set[IpAddress]:
        deps = self._deps
        gateways = {one.ip for book in deps.ledger.read_all() if book.gateway for one in book.gateway.port.addresses}
        ours, homes = next_hops & gateways, set(deps.settings.neutron_defaults.subnets)
        known = self._gateway_ids | {port_id for book in deps.ledger.read_all() for port_id in book.retired}
        for next_hop in next_hops - gateways:
            ports = deps.cloud.ports.matching({"fixed_ips": f"ip_address={next_hop}"})
            if all(port.id in known for port in ports if homes.intersection(port.profile.subnets)):
                ours.add(next_hop)
        return ours
