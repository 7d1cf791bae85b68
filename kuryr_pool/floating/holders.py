"""The pods and claims that floating IPs are for, and their ports."""

import uuid
from dataclasses import dataclass

from kuryr_pool.drivers.profiles import Profiles
from kuryr_pool.kube import paths
from kuryr_pool.model.claim import PortClaim
from kuryr_pool.model.cluster import Pod
from kuryr_pool.model.trouble import NotYetError
from kuryr_pool.neutron.floating_ips import Holder
from kuryr_pool.pools.dependencies import BY_CLAIM, BY_ID, Dependencies
from kuryr_pool.pools.record import Purpose, Record

POD, CLAIM = "pod", "PortClaim"
Subject = Pod | PortClaim


@dataclass(frozen=True)
class Place:
    """Where a floating IP is to lead."""

    project: str
    port_id: str | None  # None for a claim that has had no pod


def uid_of(subject: Subject) -> str:
    """A static pod's floating IP outlasts its mirrors, as its port does."""
    if isinstance(subject, Pod) and subject.config_hash:
        return _static_uid(subject.key)
    return subject.uid


def _static_uid(key: str) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_URL, key))


def holder_of(subject: Subject) -> Holder:
    return Holder(uid_of(subject), POD if isinstance(subject, Pod) else CLAIM, subject.namespace, subject.name)


class Holders:
    def __init__(self, deps: Dependencies, profiles: Profiles) -> None:
        self._deps = deps
        self._profiles = profiles
        self._static: dict[str, str] = {}  # the pods' keys, by `uid_of`
        deps.pods.subscribe(self._on_pod)

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        if new and new.config_hash:
            self._static[uid_of(new)] = new.key
        elif old and old.config_hash:
            self._static.pop(uid_of(old), None)

    def find(self, uid: str) -> Subject | None:
        return self._deps.pods.get(self._static.get(uid, uid)) or next(iter(self._deps.claims.by(BY_ID, uid)), None)

    def is_stored(self, holder: Holder) -> bool:
        """Ask the API server itself. Raises KubeError."""
        fields = f"metadata.namespace={holder.namespace},metadata.name={holder.name}" if holder.name else ""
        if holder.kind == CLAIM:
            claims = self._deps.kube.items(paths.PORT_CLAIMS, {"fieldSelector": fields})
            return any(one["metadata"]["uid"] == holder.uid for one in claims)
        collection = paths.pods(holder.namespace) if holder.name else paths.PODS
        pods = map(Pod.from_json, self._deps.kube.items(collection, {"fieldSelector": fields}))
        return any(uid_of(pod) == holder.uid and pod.needs_ports for pod in pods)

    def awaits_mirror(self, uid: str, port_id: str | None) -> bool:
        """Whether a static pod that has no mirror may still be running on that port."""
        if not (port_id and (node := self._deps.ledger.node_of(port_id))):
            return False
        with self._deps.ledger.read(node) as book:
            record = book.records.get(port_id)
            if record is None or book.is_free(record):
                return False
        return uid in map(_static_uid, record.holders or filter(None, [record.last_holder]))

    def main_port(self, pod: Pod) -> Record | None:
        """By the books and our signature, since whoever may edit a pod may have written its annotation."""
        if not (pod.node and pod.vifs):
            return None
        with self._deps.ledger.read(pod.node) as book:
            record, signing_key = book.records.get(pod.port_ids[0]), book.exchange.signing_key
        return record if record and pod.key in record.holders and pod.is_signed_with(signing_key) else None

    def claim_under(self, pod: Pod) -> PortClaim | None:
        """The claim whose port the pod has."""
        record = self.main_port(pod)
        return next(iter(self._deps.claims.by(BY_ID, record.id)), None) if record else None

    def pod_on(self, claim: PortClaim) -> Pod | None:
        pods = self._deps.pods.by(BY_CLAIM, claim.key)
        return next((pod for pod in pods if (port := self.main_port(pod)) and port.id == claim.status.port_id), None)

    def port_id_of(self, subject: Subject) -> str | None:
        if isinstance(subject, PortClaim):
            return subject.status.port_id or None
        return record.id if (record := self.main_port(subject)) else None

    def place_of(self, subject: Subject) -> Place | None:
        """None for a pod that has no port of its own yet. Raises TroubleError or NotYetError."""
        if isinstance(subject, Pod):
            record = self.main_port(subject)
            return Place(record.pool.profile.project, record.id) if record and not record.claim else None
        if record := self._record(subject.status.port_id):
            if record.claim != subject.id:  # Where two leaders overlapped, it may be another namespace's.
                raise NotYetError(f"port {record.id} is not kept for PortClaim {subject}")
            return Place(record.pool.profile.project, record.id)
        if (namespace := self._deps.namespaces.get(subject.namespace)) is None:
            raise NotYetError(f"namespace {subject.namespace} is not known")
        return Place(self._profiles.main_profile(namespace).project, self.port_id_of(subject))

    def serves_nobody_but(self, uid: str, port_id: str) -> bool:
        """Whether the port is the holder's, or is ours and serves no other pod, claim or node."""
        if (subject := self.find(uid)) and self.port_id_of(subject) == port_id:
            return True
        if self._deps.claims.by(BY_ID, port_id) or not self._deps.ledger.node_of(port_id):
            return False
        if (record := self._record(port_id)) is None:
            return True  # It is being deleted.
        if record.claim:
            return record.claim.uid == uid
        pods = filter(None, map(self._deps.pods.get, record.holders))
        return record.purpose is not Purpose.GATEWAY and all(uid_of(pod) == uid for pod in pods)

    def keep_from_the_next_pod(self, uid: str, port_id: str) -> None:
        """Before a floating IP is attached, however late that lands. Raises NotYetError."""
        subject, ledger = self.find(uid), self._deps.ledger
        if isinstance(subject, PortClaim):
            return
        if subject and subject.node:
            with ledger.edit(subject.node) as book:
                if port_id in book.bookings.get(subject.key, ()):
                    book.exposed(port_id)
                    return
        raise NotYetError(f"port {port_id} has left its pod")

    def _record(self, port_id: str) -> Record | None:
        if not (node := self._deps.ledger.node_of(port_id)):
            return None
        with self._deps.ledger.read(node) as book:
            return book.records.get(port_id)
