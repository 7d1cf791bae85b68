"""Ask the cluster for its Service ranges."""

from http import HTTPStatus
from ipaddress import ip_network

from kuryr_pool.kube import paths
from kuryr_pool.kube.client import KubeClient, KubeError
from kuryr_pool.model.addresses import IpRange, in_order


def service_ranges(kube: KubeClient) -> tuple[IpRange, ...]:
    """Raises KubeError. Empty if the cluster does not tell, as before Kubernetes 1.33."""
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
