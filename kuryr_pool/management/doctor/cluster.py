"""Whether the product's parts in Kubernetes are there and well."""

import contextlib
import http.client
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from kuryr_pool.config.settings import Settings
from kuryr_pool.kube import paths
from kuryr_pool.kube.client import KubeClient
from kuryr_pool.management.doctor.failures import guarded
from kuryr_pool.management.doctor.stored import check_stored
from kuryr_pool.management.protocol import counted, some_of
from kuryr_pool.management.results import ERROR, NOTE, OK, WARNING, Diagnosis
from kuryr_pool.model.cluster import Node
from kuryr_pool.startup.checks import ANNOTATION_POLICY

_RISKS_WITHOUT = {
    ANNOTATION_POLICY: "whoever may edit a pod can point it at another port",
    "kuryr-pool-pod-status": "the controller's account can change any pod's labels and status",
    "kuryr-pool-inventory-status": "a node can answer for others",
    "kuryr-pool-net-admin": "a pod with CAP_NET_ADMIN can use other ports",
}
_PROBE_TIMEOUT = 2.0
_PROBES_AT_ONCE = 64
_SEE_DAEMON = "see the log of kuryr-daemon there (kubectl -n kube-system logs -l app=kuryr-cni --prefix)"


def check_cluster(settings: Settings, kube: KubeClient, nodes: Sequence[Node]) -> Iterator[Diagnosis]:
    yield from guarded("daemons", _daemons(settings.cni_health_server.port, kube, nodes))
    yield from guarded("stored objects", check_stored(kube))
    yield from guarded("admission policy", _admission(kube))


def _daemons(port: int, kube: KubeClient, nodes: Sequence[Node]) -> Iterator[Diagnosis]:
    """An inventory tells only that a daemon once ran, so each is also asked for its health."""
    answered = {one["metadata"]["name"] for one in kube.items(paths.INVENTORIES) if "status" in one}
    if silent := sorted(node.name for node in nodes if node.name not in answered):
        yield Diagnosis(
            "daemons", ERROR, f"No daemon has ever answered on {some_of(silent)}", f"start it, or {_SEE_DAEMON}"
        )
    known = [node for node in nodes if node.name in answered]
    asked = [node for node in known if port and node.addresses]
    with ThreadPoolExecutor(_PROBES_AT_ONCE) as probes:
        outcomes = list(probes.map(lambda node: _probe(str(node.addresses[0]), port), asked))
    faults: dict[tuple[str, str], list[str]] = {}
    for node, outcome in zip(asked, outcomes, strict=True):
        if outcome:
            faults.setdefault(outcome, []).append(node.name)
    for (level, fault), names in faults.items():
        fix = _SEE_DAEMON if level == ERROR else f"if the node is up, let the controller reach its TCP port {port}"
        yield Diagnosis("daemons", level, f"The daemon on {some_of(sorted(names))} {fault}", fix)
    if ready := outcomes.count(None):
        yield Diagnosis("daemons", OK, f"Ready on {ready} of {counted(len(nodes), 'node')}")
    if unasked := len(known) - len(asked):
        yield Diagnosis("daemons", NOTE, f"Seen on {counted(unasked, 'node')}, with no health port to ask now")


def _probe(address: str, port: int) -> tuple[str, str] | None:
    with contextlib.closing(http.client.HTTPConnection(address, port, timeout=_PROBE_TIMEOUT)) as connection:
        try:
            connection.request("GET", "/ready")
            response = connection.getresponse()
            cause = response.read(300).decode(errors="replace")
        except ConnectionRefusedError:
            return ERROR, "is not running"
        except (OSError, http.client.HTTPException):
            return WARNING, "cannot be reached to ask for its health"
    return None if response.status == http.HTTPStatus.OK else (ERROR, f"is not ready: {cause}")


def _admission(kube: KubeClient) -> Iterator[Diagnosis]:
    collections = (paths.ADMISSION_POLICIES, paths.ADMISSION_BINDINGS)
    missing = [name for name in _RISKS_WITHOUT if not all(kube.find(paths.named(at, name)) for at in collections)]
    for name in missing:
        fix = "kubectl apply -f contrib/manifests/policies.yaml (Kubernetes 1.30 or later)"
        yield Diagnosis("admission policy", WARNING, f"{name} is missing or unbound, so {_RISKS_WITHOUT[name]}", fix)
    if not missing:
        yield Diagnosis("admission policy", OK, "Pods, the inventories and CAP_NET_ADMIN are guarded")
