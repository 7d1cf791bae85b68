"""Pods, nodes and namespaces, cut down to what networking needs. A large cluster's are all in memory."""

import contextlib
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from kuryr_pool.model.addresses import IpAddress, addresses_among
from kuryr_pool.model.annotation import VIFS_ANNOTATION, Vif, is_signed, parse_vifs
from kuryr_pool.model.choices import FIXED_ADDRESS, OF_PODS, claim_name
from kuryr_pool.model.near_misses import is_stray
from kuryr_pool.model.reading import NEUTRON_ID, FormatError, Json, NewerFormatError, ids_in
from kuryr_pool.model.sharing import shared

NETWORKS_ANNOTATION = "k8s.v1.cni.cncf.io/networks"
NETWORK_STATUS_ANNOTATION = "k8s.v1.cni.cncf.io/network-status"
OUT_OF_SERVICE = "node.kubernetes.io/out-of-service"
KURYR_POD_FINALIZER = "kuryr.openstack.org/pod-finalizer"
KURYR_VIF_ANNOTATION = "openstack.org/kuryr-vif"
_MIRROR_ANNOTATION = "kubernetes.io/config.mirror"
_BANDWIDTH_ANNOTATIONS = ("kubernetes.io/ingress-bandwidth", "kubernetes.io/egress-bandwidth")
_KNOWN = frozenset((VIFS_ANNOTATION, *OF_PODS))
_MOST_NEWER_IDS = 128
# The region is optional, and so is the scheme, as for cloud-provider-openstack.
_PROVIDER_ID = re.compile(rf"(?:openstack://)?[^/]*/(?P<server>{NEUTRON_ID.pattern})")
# These pass by themselves: Kubernetes' own, and those under which a cloud provider and Cluster API set a node up.
_PASSING_TAINTS = ("node.kubernetes.io/", "node.cloudprovider.kubernetes.io/", "node.cluster.x-k8s.io/uninitialized")

Labels = frozenset[tuple[str, str]]


class NamedPort(NamedTuple):
    protocol: str
    name: str
    number: int


class Traits(NamedTuple):
    """All that a NetworkPolicy can tell pods apart by."""

    namespace: str
    labels: Labels = frozenset()
    named_ports: frozenset[NamedPort] = frozenset()


class Owner(NamedTuple):
    """What a pod's name lasts as long as."""

    api_version: str
    kind: str
    name: str
    uid: str


@dataclass(frozen=True, slots=True)
class Pod:
    namespace: str
    name: str
    uid: str
    version: str = "0"
    node: str | None = None
    host_network: bool = False
    finished: bool = False
    terminating: bool = False  # its sandbox may run on, but it will have no new one
    config_hash: str | None = None  # of a static pod: the runtime gives it as the pod's UID
    addresses: tuple[IpAddress, ...] = ()
    annotated: bool = False  # has annotations of any kind, which decides the form of a patch
    vifs_text: str | None = None
    vifs: tuple[Vif, ...] = ()  # empty when the annotation is absent, unreadable or another pod's
    newer_annotation: bool = False  # a later release wrote it for this pod: leave it and its ports alone
    newer_port_ids: tuple[str, ...] = ()  # every id in such an annotation; not all need be ports'
    networks: str | None = None
    uses_host_port: bool = False
    bandwidths: tuple[tuple[str, str], ...] = ()  # the two annotations, with their values as written
    stray_annotations: tuple[str, ...] = ()  # keys with our prefix that mean nothing on a pod
    chosen: tuple[tuple[str, str], ...] = ()  # see `choices`
    owner: Owner | None = None  # read only for a pod with a fixed address
    wired_by_kuryr: bool = False
    kuryr_ids: tuple[str, ...] = ()  # the Neutron ids in Kuryr's annotation
    created: float = 0.0  # seconds since the epoch
    labels: Labels = frozenset()
    named_ports: frozenset[NamedPort] = frozenset()
    ready: bool = True  # read only for a pod on the host's network, as a daemon's is

    @property
    def key(self) -> str:
        """The identity that holds ports. A static pod's outlasts its mirrors, which come and go."""
        if self.config_hash:
            return f"{self.node}/{self.namespace}/{self.name}/{self.config_hash}"
        return self.uid

    @property
    def needs_ports(self) -> bool:
        return self.node is not None and not self.host_network and not self.finished

    @property
    def traits(self) -> Traits:
        return Traits(self.namespace, self.labels, self.named_ports)

    @property
    def choices(self) -> dict[str, str]:
        """The annotations of `model.choices` that it has, with their values as written."""
        return dict(self.chosen)

    @property
    def claim(self) -> str | None:
        """The key of the PortClaim that it asks for. None too if it asks wrongly."""
        with contextlib.suppress(FormatError):
            if self.chosen and not self.host_network and (name := claim_name(self.name, self.choices)):
                return f"{self.namespace}/{name}"
        return None

    @property
    def limits_bandwidth(self) -> bool:
        return bool(self.bandwidths)

    @property
    def port_ids(self) -> tuple[str, ...]:
        return tuple(vif.port_id for vif in self.vifs)

    @property
    def runs_off_its_port(self) -> bool:
        """Its sandbox has another address than the port that it was given."""
        given = addresses_among(one.partition("/")[0] for vif in self.vifs[:1] for one in vif.addresses)
        return bool(self.addresses and given) and set(given).isdisjoint(self.addresses)

    def is_signed_with(self, signing_key: str) -> bool:
        """Whoever may edit a pod can write its annotation, but only the controller can sign it."""
        return bool(self.vifs) and is_signed(self.uid, self.vifs_text or "{}", self.vifs, signing_key)

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"

    @classmethod
    def from_json(cls, document: Json) -> "Pod":
        metadata, spec, status = document["metadata"], document["spec"], document.get("status", {})
        annotations = metadata.get("annotations") or {}
        vifs: tuple[Vif, ...] = ()
        newer = False
        if VIFS_ANNOTATION in annotations:
            try:
                vifs = parse_vifs(metadata["uid"], annotations[VIFS_ANNOTATION])
            except FormatError as error:
                newer = isinstance(error, NewerFormatError)
        mentioned = ids_in(annotations[VIFS_ANNOTATION]) if newer else ()
        addresses = addresses_among(entry["ip"] for entry in status.get("podIPs", ()))
        containers = (*spec.get("containers", ()), *spec.get("initContainers", ()))
        return cls(
            namespace=sys.intern(metadata["namespace"]),
            name=metadata["name"],
            uid=metadata["uid"],
            version=metadata["resourceVersion"],
            created=_created(metadata),
            labels=_labels(metadata),
            named_ports=_named_ports(spec),
            node=sys.intern(spec.get("nodeName", "")) or None,
            host_network=spec.get("hostNetwork", False),
            ready=not spec.get("hostNetwork") or is_ready(status),
            finished=status.get("phase") in ("Succeeded", "Failed"),
            terminating="deletionTimestamp" in metadata,
            config_hash=annotations.get(_MIRROR_ANNOTATION) or None,
            addresses=addresses,
            annotated=bool(annotations),
            vifs_text=annotations.get(VIFS_ANNOTATION),
            vifs=vifs,
            newer_annotation=newer,
            newer_port_ids=tuple(dict.fromkeys(one for one in mentioned if one != metadata["uid"]))[:_MOST_NEWER_IDS],
            networks=annotations.get(NETWORKS_ANNOTATION),
            uses_host_port=any(port.get("hostPort") for one in containers for port in one.get("ports", ())),
            bandwidths=tuple((key, annotations[key]) for key in _BANDWIDTH_ANNOTATIONS if key in annotations),
            stray_annotations=tuple(key for key in annotations if key not in _KNOWN and is_stray(key)),
            chosen=tuple((key, annotations[key]) for key in OF_PODS if key in annotations),
            owner=_owner(metadata) if FIXED_ADDRESS in annotations else None,
            kuryr_ids=ids_in(annotations.get(KURYR_VIF_ANNOTATION, "")),
            # A manifest restored from a Kuryr cluster has the marks, but no address.
            wired_by_kuryr=bool(addresses)
            and (KURYR_POD_FINALIZER in metadata.get("finalizers", ()) or KURYR_VIF_ANNOTATION in annotations),
        )


@dataclass(frozen=True, slots=True)
class Node:
    name: str
    uid: str
    version: str = field(default="0", compare=False)  # a heartbeat is no change
    addresses: tuple[IpAddress, ...] = ()  # its InternalIPs
    pod_vif: str | None = None
    ready: bool = True
    schedulable: bool = True
    cordoned: bool = False
    out_of_service: bool = False  # an operator vouches that the machine is off
    labels: Labels = frozenset()
    server: str = ""  # Nova's id of it, by its providerID

    @property
    def key(self) -> str:
        return self.name

    @property
    def own_addresses(self) -> tuple[IpAddress, ...]:
        """The first of each family. A cloud provider lists a VM's subports too, which `KnownNodes` leaves out."""
        first: dict[int, IpAddress] = {}
        for address in self.addresses:
            first.setdefault(address.version, address)
        return tuple(first.values())

    @classmethod
    def from_json(cls, document: Json) -> "Node":
        metadata, spec, status = document["metadata"], document.get("spec", {}), document.get("status", {})
        chosen = metadata.get("labels", {}).get("pod_vif") or metadata.get("annotations", {}).get("pod_vif", "")
        provider_id = _PROVIDER_ID.fullmatch(spec.get("providerID", "").lower())
        # An operator's taints keep ordinary pods off for good.
        reserved = any(
            taint["effect"] != "PreferNoSchedule" and not taint["key"].startswith(_PASSING_TAINTS)
            for taint in spec.get("taints", ())
        )
        return cls(
            name=metadata["name"],
            uid=metadata["uid"],
            version=metadata["resourceVersion"],
            addresses=addresses_among(
                one["address"] for one in status.get("addresses", ()) if one["type"] == "InternalIP"
            ),
            pod_vif=chosen.strip().lower() or None,
            ready=is_ready(status),
            schedulable=not spec.get("unschedulable", False) and not reserved,
            cordoned=spec.get("unschedulable", False),
            out_of_service=any(taint["key"] == OUT_OF_SERVICE for taint in spec.get("taints", ())),
            labels=frozenset((sys.intern(key), sys.intern(value)) for key, value in metadata.get("labels", {}).items()),
            server=provider_id["server"] if provider_id else "",
        )


@dataclass(frozen=True, slots=True)
class Namespace:
    name: str
    uid: str
    version: str = field(default="0", compare=False)
    annotations: Mapping[str, str] = field(default_factory=dict)
    created: float = 0.0  # seconds since the epoch
    terminating: bool = False
    labels: Labels = frozenset()

    @property
    def key(self) -> str:
        return self.name

    @property
    def runs_pods(self) -> bool:
        return not self.terminating and self.name not in ("kube-public", "kube-node-lease")

    @classmethod
    def from_json(cls, document: Json) -> "Namespace":
        metadata = document["metadata"]
        return cls(
            name=metadata["name"],
            uid=metadata["uid"],
            version=metadata["resourceVersion"],
            annotations=metadata.get("annotations", {}),
            created=_created(metadata),
            terminating="deletionTimestamp" in metadata,
            labels=_labels(metadata),
        )


def _owner(metadata: Json) -> Owner | None:
    """A name that was drawn at random goes with its pod. A StatefulSet's pods have a generateName too."""
    controller = next((one for one in metadata.get("ownerReferences") or () if one.get("controller")), None)
    if metadata.get("generateName") and not (controller and controller["kind"] == "StatefulSet"):
        return Owner("v1", "Pod", metadata["name"], metadata["uid"])
    return Owner(*(controller[key] for key in ("apiVersion", "kind", "name", "uid"))) if controller else None


def _labels(metadata: Json) -> Labels:
    return shared(frozenset((metadata.get("labels") or {}).items()))


def _named_ports(spec: Json) -> frozenset[NamedPort]:
    """A sidecar's count, as they do for a Service."""
    sidecars = (one for one in spec.get("initContainers", ()) if one.get("restartPolicy") == "Always")
    ports = (port for one in (*spec.get("containers", ()), *sidecars) for port in one.get("ports", ()))
    named = (NamedPort(one.get("protocol", "TCP"), one["name"], one["containerPort"]) for one in ports if "name" in one)
    return shared(frozenset(named))


def is_ready(status: Json) -> bool:
    return any(one["type"] == "Ready" and one["status"] == "True" for one in status.get("conditions", ()))


def _created(metadata: Json) -> float:
    stamp = metadata.get("creationTimestamp")
    return datetime.fromisoformat(stamp).timestamp() if stamp else 0.0
