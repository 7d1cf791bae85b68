"""What an installer has told kube-proxy. kubeadm, and all that builds on it, keeps that in a ConfigMap."""

import contextlib
import re
from dataclasses import dataclass
from ipaddress import ip_network

from kuryr_pool.config.declaring import ConfigError
from kuryr_pool.kube import paths
from kuryr_pool.kube.client import KubeClient
from kuryr_pool.model.addresses import IpRange
from kuryr_pool.model.reading import Json
from kuryr_pool.runtime.files import service_url
from kuryr_pool.runtime.yaml_files import parse_yaml

_NAMESPACE = "kube-system"
_LABELS = ("k8s-app=kube-proxy", "component=kube-proxy")
_OTHER_FORM = (ConfigError, LookupError, TypeError, ValueError, AttributeError)


@dataclass(frozen=True)
class ProxySettings:
    """Each is empty where the ConfigMap does not show it."""

    mode: str = ""
    pod_ranges: tuple[IpRange, ...] = ()
    api_root: str = ""


def read_settings(kube: KubeClient) -> ProxySettings:
    """Installers name the files in it as they like. Raises KubeError."""
    files = (kube.find(paths.config_map(_NAMESPACE, "kube-proxy")) or {}).get("data") or {}
    mode, api_root = "", ""
    pod_ranges: tuple[IpRange, ...] = ()
    for name, text in files.items():
        with contextlib.suppress(*_OTHER_FORM):
            document = parse_yaml(name, text.encode())
            if "clusters" in document:
                api_root = _server(document)
            elif document["kind"] == "KubeProxyConfiguration":
                mode = (document.get("mode") or "iptables").lower()
                pod_ranges = tuple(ip_network(one.strip(), strict=False) for one in document["clusterCIDR"].split(","))
    return ProxySettings(mode, pod_ranges, api_root)


def modes_in_flags(kube: KubeClient) -> set[str]:
    """Other installers give its pods a flag. Raises KubeError."""
    modes: set[str] = set()
    for label in _LABELS:
        for pod in kube.items(paths.pods(_NAMESPACE), {"labelSelector": label}):
            for container in pod["spec"].get("containers", ()):
                words = " ".join([*container.get("command", ()), *container.get("args", ())])
                modes.update(re.findall(r"--proxy-mode[= ](\w+)", words.lower()))
    return modes


def _server(kubeconfig: Json) -> str:
    server: str = kubeconfig["clusters"][0]["cluster"]["server"]
    service_url("server", server)
    return server
