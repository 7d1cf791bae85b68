"""What the cluster tells of itself before the install."""

from dataclasses import dataclass
from http import HTTPStatus

from kuryr_pool.kube import paths
from kuryr_pool.kube.client import KubeClient, KubeError
from kuryr_pool.kube.kube_proxy import ProxySettings, read_settings
from kuryr_pool.kube.service_ranges import service_ranges
from kuryr_pool.model.addresses import IpRange
from kuryr_pool.model.cluster import Node


@dataclass(frozen=True)
class Cluster:
    nodes: tuple[Node, ...] = ()
    service_ranges: tuple[IpRange, ...] = ()
    installed: bool = False
    # As the installer has told kube-proxy.
    pod_ranges: tuple[IpRange, ...] = ()
    api_root: str = ""


def read_cluster(kube: KubeClient, selector: str | None) -> Cluster:
    """Raises KubeError."""
    listed = kube.items(paths.NODES, {"labelSelector": selector} if selector else None)
    nodes = tuple(sorted(map(Node.from_json, listed), key=lambda node: node.name))
    proxy, installed = _proxy_settings(kube), kube.find(paths.CONTROLLER_REQUESTS) is not None
    return Cluster(nodes, service_ranges(kube), installed, proxy.pod_ranges, proxy.api_root)


def _proxy_settings(kube: KubeClient) -> ProxySettings:
    try:
        return read_settings(kube)
    except KubeError as error:
        if error.status != HTTPStatus.FORBIDDEN:
            raise
        return ProxySettings()
