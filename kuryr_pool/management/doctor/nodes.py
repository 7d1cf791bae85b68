"""What the API tells of the nodes before a daemon runs there. Afterwards each daemon reports it."""

import re
from collections.abc import Iterator

from kuryr_pool.kube import paths
from kuryr_pool.kube.client import KubeClient, KubeError
from kuryr_pool.management.doctor.failures import LEAVE_IPVS, guarded
from kuryr_pool.management.protocol import counted, some_of
from kuryr_pool.management.results import ERROR, OK, UNCHECKED, Diagnosis
from kuryr_pool.model import kernels

KERNELS, PROXY = "kernels", "kube-proxy"
_PROXY_NAMESPACE = "kube-system"
_PROXY_LABELS = ("k8s-app=kube-proxy", "component=kube-proxy")


def check_nodes(kube: KubeClient) -> Iterator[Diagnosis]:
    yield from guarded(KERNELS, _check_kernels(kube))
    yield _check_proxy(kube)


def _check_kernels(kube: KubeClient) -> Iterator[Diagnosis]:
    releases = {
        node["metadata"]["name"]: node.get("status", {}).get("nodeInfo", {}).get("kernelVersion")
        for node in kube.items(paths.NODES)
    }
    known = {name: release for name, release in sorted(releases.items()) if release}
    if old := [f"{name} ({release})" for name, release in known.items() if kernels.is_too_old(release)]:
        fix = f"give it at least {kernels.OLDEST}, or keep the daemon off it"
        yield Diagnosis(KERNELS, ERROR, f"The kernel is too old on {some_of(old)}", fix)
    elif known:
        yield Diagnosis(KERNELS, OK, f"New enough on {counted(len(known), 'node')}; a daemon tries its node's modules")
    if unknown := sorted(releases.keys() - known.keys()):
        yield Diagnosis(KERNELS, UNCHECKED, f"No kubelet has told the kernel of {some_of(unknown)}")


def _check_proxy(kube: KubeClient) -> Diagnosis:
    try:
        modes = _proxy_modes(kube)
    except KubeError as error:
        return Diagnosis(PROXY, UNCHECKED, f"Its mode: {error}")
    if "ipvs" in modes:
        return Diagnosis(PROXY, ERROR, "It is set to IPVS mode, in which pods get no Services", LEAVE_IPVS)
    if modes:
        return Diagnosis(PROXY, OK, f"It is set to {' and '.join(sorted(modes))} mode")
    return Diagnosis(PROXY, UNCHECKED, "No ConfigMap or pod shows its mode; a daemon will report IPVS")


def _proxy_modes(kube: KubeClient) -> set[str]:
    """kubeadm, and all that builds on it, keeps the mode in a ConfigMap. Other installers give a flag."""
    config = kube.find(paths.config_map(_PROXY_NAMESPACE, "kube-proxy")) or {}
    files = "\n".join((config.get("data") or {}).values())
    modes = {mode or "iptables" for mode in re.findall(r"^mode: *[\"']?(\w*)", files, re.MULTILINE)}
    for label in _PROXY_LABELS:
        for pod in kube.items(paths.pods(_PROXY_NAMESPACE), {"labelSelector": label}):
            for container in pod["spec"].get("containers", ()):
                words = " ".join([*container.get("command", ()), *container.get("args", ())])
                modes.update(re.findall(r"--proxy-mode[= ](\w+)", words))
    return {mode.lower() for mode in modes}
