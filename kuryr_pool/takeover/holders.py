"""Which ports Kuryr gave to which pods, as Kubernetes has it."""

from dataclasses import dataclass, field

from kuryr_pool.kube import paths
from kuryr_pool.kube.client import KubeClient
from kuryr_pool.model.addresses import IpAddress
from kuryr_pool.model.cluster import KURYR_VIF_ANNOTATION, Pod
from kuryr_pool.model.kuryr import Ports, ports_in_annotation, ports_in_kuryr_port
from kuryr_pool.model.reading import FormatError, Json, ids_in


@dataclass(frozen=True)
class Holder:
    """A live pod that bears a trace of Kuryr."""

    pod: Pod
    ports: Ports
    mentioned: frozenset[str]  # every id in its record, even if that is of no use
    fault: str | None = None


@dataclass
class Holdings:
    holders: list[Holder] = field(default_factory=list)
    in_use: set[IpAddress | str] = field(
        default_factory=set
    )  # the addresses of all live pods, and the ports that we gave them
    released: set[str] = field(default_factory=set)  # the ids in the KuryrPorts of pods that have ended


def read_holdings(kube: KubeClient) -> Holdings:
    """Raises KubeError."""
    # By name, since a static pod's KuryrPort has another UID. The pod's address is the proof of a match.
    kuryr_ports = {
        (one["metadata"]["namespace"], one["metadata"]["name"]): one for one in kube.items_if_served(paths.KURYR_PORTS)
    }
    holdings = Holdings()
    for document in kube.items(paths.PODS):
        pod = Pod.from_json(document)
        if pod.needs_ports:
            holdings.in_use.update(pod.addresses, pod.port_ids)
            annotation = (document["metadata"].get("annotations") or {}).get(KURYR_VIF_ANNOTATION)
            kuryr_port = kuryr_ports.pop((pod.namespace, pod.name), None)
            if kuryr_port or annotation or pod.wired_by_kuryr:
                holdings.holders.append(_holder(pod, kuryr_port or {}, annotation))
    for kuryr_port in kuryr_ports.values():
        holdings.released.update(ids_in(str(kuryr_port.get("status"))))
    return holdings


def _holder(pod: Pod, kuryr_port: Json, annotation: str | None) -> Holder:
    mentioned = frozenset((*ids_in(str(kuryr_port.get("status"))), *pod.kuryr_ids))
    try:
        ports = ports_in_kuryr_port(kuryr_port) or (ports_in_annotation(annotation) if annotation else {})
    except FormatError as error:
        return Holder(pod, {}, mentioned, f"Kuryr's record of it cannot be used: {error}")
    return Holder(pod, ports, mentioned)
