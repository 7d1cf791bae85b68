"""Find the address ranges of Services and pods."""

import ipaddress
import itertools
from collections.abc import Iterable
from http import HTTPStatus

from kuryr_pool.config.settings import Settings
from kuryr_pool.kube import paths
from kuryr_pool.kube.client import KubeClient, KubeError
from kuryr_pool.neutron.cloud import Cloud


def service_ranges(settings: Settings, kube: KubeClient) -> tuple[str, ...]:
    """Raises KubeError. Empty if neither the options nor the cluster tell."""
    if settings.services.service_cidrs or not settings.services.enabled:
        return settings.services.service_cidrs
    for _ in range(2):  # an API server that is starting gives these answers too
        try:
            return tuple(sorted({cidr for one in kube.items(paths.SERVICE_RANGES) for cidr in one["spec"]["cidrs"]}))
        except KubeError as error:
            if error.status not in (HTTPStatus.NOT_FOUND, HTTPStatus.FORBIDDEN):
                raise
    return ()


def namespace_ranges(settings: Settings, cloud: Cloud) -> tuple[str, ...]:
    """Return the ranges that namespaces' subnets come from. Raises TroubleError."""
    if settings.kubernetes.pod_subnets_driver != "namespace":
        return ()
    pools = cloud.networks.subnet_pools(settings.namespace_subnet.pools)
    return tuple(sorted(prefix for pool in pools for prefix in pool.prefixes))


def first_overlap(some: Iterable[str], others: Iterable[str]) -> tuple[str, str] | None:
    for one, other in itertools.product(some, others):
        if ipaddress.ip_network(one).overlaps(ipaddress.ip_network(other)):
            return one, other
    return None
