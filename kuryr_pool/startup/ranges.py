"""Find the address ranges of Services and pods."""

import itertools
from collections.abc import Iterable
from http import HTTPStatus
from ipaddress import ip_network

from kuryr_pool.config.settings import Settings
from kuryr_pool.drivers.selection import choose
from kuryr_pool.kube import paths
from kuryr_pool.kube.client import KubeClient, KubeError
from kuryr_pool.model.addresses import IpRange, in_order, parse_range
from kuryr_pool.neutron.cloud import Cloud


def service_ranges(settings: Settings, kube: KubeClient) -> tuple[IpRange, ...]:
    """Raises KubeError. Empty if neither the options nor the cluster tell."""
    if settings.services.service_cidrs or not settings.services.enabled:
        return tuple(map(parse_range, settings.services.service_cidrs))
    for _ in range(2):  # an API server that is starting gives these answers too
        try:
            return in_order(
                ip_network(cidr, strict=False)
                for one in kube.items(paths.SERVICE_RANGES)
                for cidr in one["spec"]["cidrs"]
            )
        except KubeError as error:
            if error.status not in (HTTPStatus.NOT_FOUND, HTTPStatus.FORBIDDEN):
                raise
    return ()


def node_ranges(settings: Settings) -> tuple[IpRange, ...]:
    return tuple(map(parse_range, settings.services.node_cidrs))


def namespace_ranges(settings: Settings, cloud: Cloud) -> tuple[IpRange, ...]:
    """Return the ranges that namespaces' subnets come from. Raises TroubleError."""
    if not choose(settings).subnets.per_namespace:
        return ()
    pools = cloud.networks.subnet_pools(settings.namespace_subnet.pools)
    return in_order(prefix for pool in pools for prefix in pool.prefixes)


def first_overlap(some: Iterable[IpRange], others: Iterable[IpRange]) -> tuple[IpRange, IpRange] | None:
    for one, other in itertools.product(some, others):
        if one.overlaps(other):
            return one, other
    return None
