"""Whether this release can read what is stored in Kubernetes."""

from collections.abc import Iterable, Iterator, Sequence

from kuryr_pool.kube import paths
from kuryr_pool.kube.client import KubeClient
from kuryr_pool.management.leader import Leader
from kuryr_pool.management.protocol import counted, phase_of
from kuryr_pool.management.results import ERROR, OK, WARNING, Diagnosis
from kuryr_pool.management.snapshot import NodeSnapshot
from kuryr_pool.model.annotation import parse_vifs
from kuryr_pool.model.cluster import Pod
from kuryr_pool.model.inventory_format import parse_inventory
from kuryr_pool.model.reading import FormatError, Json, NewerFormatError

CHECK = "stored objects"
_MOST_NAMED = 20  # of each kind; after a rollback, every pod may be one
_UPGRADE = "run the release that wrote it"


def check_listed(kube: KubeClient) -> Iterator[Diagnosis]:
    """Raises KubeError."""
    kube.request("GET", paths.PORT_CLAIMS, query={"limit": "1"})  # No controller serves without their CRD.
    yield from _summed_up(kube, kube.items(paths.INVENTORIES), map(Pod.from_json, kube.items(paths.PODS)))


def check_known(leader: Leader, nodes: Sequence[NodeSnapshot]) -> Iterator[Diagnosis]:
    """The same from the leader's caches, which spares a large cluster's lists."""
    suspects = {*leader.cluster().unreadable_inventories, *(node.name for node in nodes if node.status_fault)}
    documents = (leader.kube.find(paths.named(paths.INVENTORIES, name)) for name in sorted(suspects))
    return _summed_up(leader.kube, filter(None, documents), leader.pod_cache.values())


def _summed_up(kube: KubeClient, inventories: Iterable[Json], pods: Iterable[Pod]) -> Iterator[Diagnosis]:
    sound = True
    checks = {"PortInventory": _inventories(inventories), "pod": _annotations(pods), "request": _requests(kube)}
    for noun, check in checks.items():
        found = list(check)
        sound &= not found
        yield from found[:_MOST_NAMED]
        if rest := found[_MOST_NAMED:]:
            message = f"So it is with {counted(len(rest), f'more {noun} object')}"
            yield Diagnosis(CHECK, rest[0].level, message, rest[0].fix)
    if sound:
        yield Diagnosis(CHECK, OK, "The inventories, the pods' annotations and the requests can all be read")


def _inventories(documents: Iterable[Json]) -> Iterator[Diagnosis]:
    for document in documents:
        name = document["metadata"]["name"]
        try:
            fault = parse_inventory(document).status_fault
        except FormatError as error:
            yield _unreadable(ERROR, f"The spec of PortInventory {name}", error, "restore it, or correct it by hand")
            continue
        if fault:
            fix = f"run this release's kuryr-daemon on {name}, and restart it"
            yield Diagnosis(CHECK, ERROR, f"The status of PortInventory {name} cannot be read: {fault}", fix)


def _annotations(pods: Iterable[Pod]) -> Iterator[Diagnosis]:
    for pod in pods:
        if pod.needs_ports and pod.vifs_text is not None and not pod.vifs:
            try:
                parse_vifs(pod.uid, pod.vifs_text)
            except FormatError as error:
                yield _unreadable(WARNING, f"The annotation of pod {pod}", error, "if that lasts, delete the pod")


def _requests(kube: KubeClient) -> Iterator[Diagnosis]:
    """One with a wrong spec needs no naming: it fails, and its own status says why."""
    for kind, path in (("ControllerRequest", paths.CONTROLLER_REQUESTS), ("ControllerQuery", paths.CONTROLLER_QUERIES)):
        for document in kube.items_if_served(path):
            try:
                phase_of(document)
            except FormatError as error:
                yield _unreadable(WARNING, f"The status of {kind} {document['metadata']['name']}", error, "delete it")


def _unreadable(level: str, subject: str, error: FormatError, fix: str) -> Diagnosis:
    if isinstance(error, NewerFormatError):
        return Diagnosis(CHECK, level, f"{subject} is from a newer release: {error}", _UPGRADE)
    return Diagnosis(CHECK, level, f"{subject} cannot be read: {error}", fix)
