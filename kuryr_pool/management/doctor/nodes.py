"""What the API tells of the nodes before a daemon runs there. Afterwards each daemon reports it."""

from collections.abc import Iterator

from kuryr_pool.kube import kube_proxy, paths
from kuryr_pool.kube.client import KubeClient, KubeError
from kuryr_pool.management.doctor.failures import LEAVE_IPVS, guarded
from kuryr_pool.management.protocol import counted, some_of
from kuryr_pool.management.results import ERROR, OK, UNCHECKED, Diagnosis
from kuryr_pool.model import kernels

KERNELS, PROXY = "kernels", "kube-proxy"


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
        modes = {kube_proxy.read_settings(kube).mode, *kube_proxy.modes_in_flags(kube)} - {""}
    except KubeError as error:
        return Diagnosis(PROXY, UNCHECKED, f"Its mode: {error}")
    if "ipvs" in modes:
        return Diagnosis(PROXY, ERROR, "It is set to IPVS mode, in which pods get no Services", LEAVE_IPVS)
    if modes:
        return Diagnosis(PROXY, OK, f"It is set to {' and '.join(sorted(modes))} mode")
    return Diagnosis(PROXY, UNCHECKED, "No ConfigMap or pod shows its mode; a daemon will report IPVS")
