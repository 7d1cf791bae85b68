"""Whether the nodes can read the AddressSets, by which they route their pods' traffic."""

from collections.abc import Iterator, Sequence
from ipaddress import ip_network

from kuryr_pool.kube import paths
from kuryr_pool.kube.client import KubeClient
from kuryr_pool.management.protocol import counted, some_of
from kuryr_pool.management.results import ERROR, OK, WARNING, Diagnosis
from kuryr_pool.model.address_set import CLOUD, NAMES, NODES, is_newer, parse_address_set
from kuryr_pool.model.cluster import Node
from kuryr_pool.model.reading import FormatError

CHECK = "address sets"
_SEE_CONTROLLER = "see the controller's log, and its rights"


def check_address_sets(kube: KubeClient, nodes: Sequence[Node]) -> Iterator[Diagnosis]:
    """Raises KubeError."""
    listed = kube.find(paths.ADDRESS_SETS)
    if listed is None:
        fix = "upgrade the chart, or kubectl apply -f contrib/manifests/crds.yaml -f contrib/manifests/rbac.yaml"
        yield Diagnosis(CHECK, ERROR, "The CRD of AddressSets is not installed", fix)
        return
    documents, sets = {one["metadata"]["name"]: one for one in listed["items"] or ()}, {}
    for name in NAMES:
        if name not in documents:
            yield Diagnosis(CHECK, ERROR, f"The AddressSet {name} is missing", _SEE_CONTROLLER)
            continue
        try:
            sets[name] = set(parse_address_set(documents[name]).ranges)
        except FormatError as error:
            fix = "run the release that wrote it, or delete it" if is_newer(documents[name]) else _SEE_CONTROLLER
            yield Diagnosis(CHECK, ERROR, f"The AddressSet {name} cannot be read: {error}", fix)
    if len(sets) < len(NAMES):
        return
    absent = [one.name for one in nodes if one.addresses and sets[NODES].isdisjoint(map(ip_network, one.addresses))]
    if absent:
        message = f"No address of {some_of(absent)} is in the AddressSet {NODES}, so pods do not reach it as a node"
        fix = "unless it has just joined, give it an InternalIP outside the pod ranges"
        yield Diagnosis(CHECK, WARNING, message, fix)
    else:
        sizes = [f"{name} has {counted(len(sets[name]), 'range')}" for name in (NODES, CLOUD)]
        yield Diagnosis(CHECK, OK, f"The set {', and '.join(sizes)}")
