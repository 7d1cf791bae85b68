"""Whether this release can read what is stored in Kubernetes."""

from collections.abc import Iterator

from kuryr_pool.kube import paths
from kuryr_pool.kube.client import KubeClient
from kuryr_pool.management.protocol import counted, phase_of
from kuryr_pool.management.results import ERROR, OK, WARNING, Diagnosis
from kuryr_pool.model.annotation import parse_vifs
from kuryr_pool.model.cluster import Pod
from kuryr_pool.model.inventory_format import parse_inventory
from kuryr_pool.model.reading import FormatError, NewerFormatError

_CHECK = "stored objects"
_MOST_NAMED = 20  # of each kind; after a rollback, every pod may be one
_UPGRADE = "run the release that wrote it"


def check_stored(kube: KubeClient) -> Iterator[Diagnosis]:
    """Raises KubeError."""
    sound = True
    for noun, check in (("PortInventory", _inventories), ("pod", _annotations), ("request", _requests)):
        found = list(check(kube))
        sound &= not found
        yield from found[:_MOST_NAMED]
        if rest := found[_MOST_NAMED:]:
            yield Diagnosis(
                _CHECK, rest[0].level, f"So it is with {counted(len(rest), f'more {noun} object')}", rest[0].fix
            )
    if sound:
        yield Diagnosis(_CHECK, OK, "The inventories, the pods' annotations and the requests can all be read")


def _inventories(kube: KubeClient) -> Iterator[Diagnosis]:
    for document in kube.items(paths.INVENTORIES):
        name = document["metadata"]["name"]
        try:
            fault = parse_inventory(document).status_fault
        except FormatError as error:
            yield _unreadable(ERROR, f"The spec of PortInventory {name}", error, "restore it, or correct it by hand")
            continue
        if fault:
            fix = f"run this release's kuryr-daemon on {name}, and restart it"
            yield Diagnosis(_CHECK, ERROR, f"The status of PortInventory {name} cannot be read: {fault}", fix)


def _annotations(kube: KubeClient) -> Iterator[Diagnosis]:
    for pod in map(Pod.from_json, kube.items(paths.PODS)):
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
        return Diagnosis(_CHECK, level, f"{subject} is from a newer release: {error}", _UPGRADE)
    return Diagnosis(_CHECK, level, f"{subject} cannot be read: {error}", fix)
