"""What the cluster tells of itself before the install."""

import contextlib
from dataclasses import dataclass
from http import HTTPStatus
from ipaddress import ip_network

from kuryr_pool.config.declaring import ConfigError
from kuryr_pool.kube import paths
from kuryr_pool.kube.client import KubeClient, KubeError
from kuryr_pool.kube.service_ranges import service_ranges
from kuryr_pool.model.addresses import IpRange
from kuryr_pool.model.cluster import Node
from kuryr_pool.runtime.files import service_url
from kuryr_pool.runtime.yaml_files import parse_yaml

_OF_KUBE_PROXY = paths.config_map("kube-system", "kube-proxy")
_NOT_KUBEADMS = (ConfigError, LookupError, TypeError, ValueError, AttributeError)


@dataclass(frozen=True)
class Cluster:
    nodes: tuple[Node, ...] = ()
    service_ranges: tuple[IpRange, ...] = ()
    installed: bool = False
    # As kubeadm has told kube-proxy.
    pod_ranges: tuple[IpRange, ...] = ()
    api_root: str = ""


def read_cluster(kube: KubeClient, selector: str | None) -> Cluster:
    """Raises KubeError."""
    listed = kube.items(paths.NODES, {"labelSelector": selector} if selector else None)
    nodes = tuple(sorted(map(Node.from_json, listed), key=lambda node: node.name))
    files = _kube_proxys_files(kube)
    pod_ranges: tuple[IpRange, ...] = ()
    api_root = ""
    with contextlib.suppress(*_NOT_KUBEADMS):
        texts = parse_yaml("config.conf", files["config.conf"].encode())["clusterCIDR"].split(",")
        pod_ranges = tuple(ip_network(text.strip(), strict=False) for text in texts)
    with contextlib.suppress(*_NOT_KUBEADMS):
        server = parse_yaml("kubeconfig.conf", files["kubeconfig.conf"].encode())["clusters"][0]["cluster"]["server"]
        service_url("server", server)
        api_root = server
    installed = kube.find(paths.CONTROLLER_REQUESTS) is not None
    return Cluster(nodes, service_ranges(kube), installed, pod_ranges, api_root)


def _kube_proxys_files(kube: KubeClient) -> dict[str, str]:
    try:
        return (kube.find(_OF_KUBE_PROXY) or {}).get("data") or {}
    except KubeError as error:
        if error.status != HTTPStatus.FORBIDDEN:
            raise
        return {}
