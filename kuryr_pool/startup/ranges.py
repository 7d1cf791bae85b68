"""Find the address ranges of pods."""

from kuryr_pool.config.settings import Settings
from kuryr_pool.drivers.selection import choose
from kuryr_pool.model.addresses import IpRange, in_order
from kuryr_pool.neutron.cloud import Cloud


def pod_ranges(settings: Settings, cloud: Cloud) -> tuple[IpRange, ...]:
    """Return all that a pod's main address can come from. Raises TroubleError."""
    subnets = cloud.subnets.get(settings.neutron_defaults.subnets)
    return (*(subnet.cidr for subnet in subnets), *namespace_ranges(settings, cloud))


def namespace_ranges(settings: Settings, cloud: Cloud) -> tuple[IpRange, ...]:
    """Return the ranges that namespaces' subnets come from. Raises TroubleError."""
    if not choose(settings).subnets.per_namespace:
        return ()
    pools = cloud.networks.subnet_pools(settings.namespace_subnet.pools)
    return in_order(prefix for pool in pools for prefix in pool.prefixes)


def pod_router(settings: Settings, cloud: Cloud) -> str:
    """Return the router that namespaces' subnets join, if there is one. Raises TroubleError."""
    if router := settings.namespace_subnet.pod_router:
        return router
    return min(cloud.routers.serving(cloud.subnets.get(settings.neutron_defaults.subnets)), default="")
