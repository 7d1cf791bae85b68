"""The Service routes that a purge must remove."""

from collections.abc import Collection, Sequence

from kuryr_pool.kube.client import KubeClient
from kuryr_pool.kube.service_ranges import service_ranges
from kuryr_pool.model.port import Route
from kuryr_pool.neutron.cloud import Cloud
from kuryr_pool.neutron.ports import NeutronPort
from kuryr_pool.neutron.routers import INTERFACE_OWNERS


def routes_through(gateways: Collection[NeutronPort], cloud: Cloud) -> dict[str, list[Route]]:
    """By router. A route is ours if it leads one of a gateway's own ranges to it, on a router of its network."""
    routes: dict[str, list[Route]] = {}
    for network_id in {gateway.network_id for gateway in gateways if gateway.address_pairs}:
        ours = {
            Route(cidr, address)
            for gateway in gateways
            if gateway.network_id == network_id
            for cidr in gateway.address_pairs
            for _, address in gateway.fixed_ips
        }
        neighbours = cloud.ports.matching({"network_id": network_id})
        for router in {port.device_id for port in neighbours if port.owner in INTERFACE_OWNERS}:
            # The router of a shared network may be hidden from us, and then has no route of ours.
            if cloud.routers.exists(router) and (found := cloud.routers.routes(router) & ours):
                routes.setdefault(router, []).extend(found)
    return routes


def dead_routes(router: str, pod_subnets: Sequence[str], cloud: Cloud, kube: KubeClient) -> list[Route]:
    """Those whose gateway is gone already, which a fail-over at the wrong moment leaves."""
    homes = [subnet.cidr for subnet in cloud.subnets.get(pod_subnets)]
    near = [route for route in cloud.routers.routes(router) if any(route.next_hop in home for home in homes)]
    services = service_ranges(kube) if near else ()
    return [
        route
        for route in near
        if route.destination in services and not cloud.ports.matching({"fixed_ips": f"ip_address={route.next_hop}"})
    ]
