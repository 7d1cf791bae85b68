"""Route Services through the Neutron router, for pods whose own network has no gateway port."""

from kuryr_pool.drivers.selection import Choice
from kuryr_pool.model.addresses import IpAddress, IpRange
from kuryr_pool.model.inventory import Gateway
from kuryr_pool.model.port import Route
from kuryr_pool.neutron.proofs import LeadsNowhereElse
from kuryr_pool.pools.dependencies import CLUSTER, Dependencies
from kuryr_pool.pools.view import BookView

_MAX_ROUTES = 24  # of the 30 that Neutron allows a router by default
_MAX_NEXT_HOPS = 8
_CHECK_EVERY = 300.0
_GATHER = 0.2


class ServiceRoutes:
    """A route is ours if it leads a Service range to one of our gateways, or to where one of them was."""

    def __init__(self, deps: Dependencies, choice: Choice) -> None:
        self._deps = deps
        self._router = deps.settings.namespace_subnet.pod_router
        self._enabled = choice.subnets.per_namespace
        self._seen: dict[str, tuple[Gateway, bool]] = {}  # by node, with whether it is Ready
        self._destinations: set[IpRange] = set()
        self._subnets: set[IpRange] = set()
        self._gateway_ids: set[str] = set()  # all that our inventories have listed
        self.queue = deps.queue("service-routes", self._reconcile)

    def plan(self, book: BookView) -> None:
        if self._enabled and book.stored and book.stored.spec.gateway:
            self._gateway_ids.add(book.stored.spec.gateway.port.id)
        if not (self._enabled and self._deps.ledger.cluster.surveyed):
            return
        node = self._deps.nodes.get(book.node)
        gateway = book.listed_gateway
        now = (gateway, node is not None and node.ready) if gateway else None
        if now == self._seen.get(book.node):
            return
        if now:
            self._seen[book.node] = now
        else:
            del self._seen[book.node]
        self.queue.add(CLUSTER, _GATHER)

    def _reconcile(self, _: str) -> None:
        routers, seen = self._deps.cloud.routers, list(self._seen.values())
        self._destinations.update(cidr for gateway, _ in seen for cidr in gateway.service_ranges)
        self._subnets.update(address.subnet.cidr for gateway, _ in seen for address in gateway.port.addresses)
        # When no node is Ready, it is more likely their heartbeats than their gateways that have failed.
        gateways = [gateway for gateway, ready in seen if ready] or [gateway for gateway, _ in seen]
        current = {route for route in routers.routes(self._router) if self._is_ours(route)}
        wanted: set[Route] = set()
        for cidr in self._destinations:
            hops = [one.ip for gateway in gateways for one in gateway.port.addresses if one.ip.version == cidr.version]
            # Every change moves some connections to another node, so the present ones are preferred.
            routes = sorted((Route(cidr, hop) for hop in hops), key=lambda route: route not in current)
            wanted.update(routes[: max(1, min(_MAX_NEXT_HOPS, _MAX_ROUTES // len(self._destinations)))])
        ours_or_free = self._ours_or_free({route.next_hop for route in current - wanted})
        stale = {route for route in current - wanted if route.next_hop in ours_or_free}
        routers.remove_routes(self._router, stale, LeadsNowhereElse(stale, ours_or_free))
        routers.add_routes(self._router, wanted - current)
        self.queue.add(CLUSTER, _CHECK_EVERY)

    def _ours_or_free(self, next_hops: set[IpAddress]) -> set[IpAddress]:
        deps = self._deps
        gateways = {one.ip for gateway, _ in list(self._seen.values()) for one in gateway.port.addresses}
        ours, homes = next_hops & gateways, set(deps.settings.neutron_defaults.subnets)
        retired = {port_id for book in deps.ledger.read_all() for port_id in book.retired}
        for next_hop in next_hops - gateways:
            ports = deps.cloud.ports.matching({"fixed_ips": f"ip_address={next_hop}"})
            if all(
                port.id in self._gateway_ids | retired for port in ports if homes.intersection(port.profile.subnets)
            ):
                ours.add(next_hop)
        return ours

    def _is_ours(self, route: Route) -> bool:
        return route.destination in self._destinations and any(route.next_hop in one for one in self._subnets)
