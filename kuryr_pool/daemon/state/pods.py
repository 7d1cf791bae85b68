"""This node's pods, found the way a container runtime names them. The caller does the locking."""

import re

from kuryr_pool.daemon.names import PodName
from kuryr_pool.model.cluster import Pod
from kuryr_pool.model.port import Port

_REMEMBERED_ENDS = 1024
_MANIFEST_HASH = re.compile(r"[0-9a-f]{32}")


def name_of(pod: Pod) -> PodName:
    return PodName(pod.namespace, pod.name, pod.config_hash or pod.uid)


def may_be_static(name: PodName) -> bool:
    return bool(_MANIFEST_HASH.fullmatch(name.uid))


class Pods:
    def __init__(self) -> None:
        self._signing_key: str | None = None
        self._live: dict[PodName, Pod] = {}
        self._ended: dict[PodName, None] = {}  # oldest first
        self._claimants: dict[str, dict[str, Pod]] = {}  # by port id and pod key, earliest first

    def update(self, old: Pod | None, new: Pod | None) -> None:
        if old is not None:
            self._live.pop(name_of(old), None)
        if new is not None and new.needs_ports:
            self._live[name_of(new)] = new
        self._index(old, new)
        ends = new is None or not new.needs_ports or new.terminating
        if new is not None and not ends:  # A restored etcd brings pods back, under their old UIDs.
            self._ended.pop(name_of(new), None)
        if ends and (last := new or old) and not last.config_hash:  # a static pod outlives its mirror
            self._ended[name_of(last)] = None
            if len(self._ended) > _REMEMBERED_ENDS:
                del self._ended[next(iter(self._ended))]

    def require_signature(self, signing_key: str | None) -> None:
        """From now on an annotation counts only if it is signed with this key. With None, every one counts."""
        if signing_key != self._signing_key:
            self._signing_key = signing_key
            for pod in self._live.values():
                self._index(pod, pod)

    def is_trusted(self, pod: Pod) -> bool:
        """Whether the pod has an annotation that counts."""
        return pod.is_signed_with(self._signing_key) if self._signing_key else bool(pod.vifs)

    def get(self, name: PodName) -> Pod | None:
        return self._live.get(name)

    def has_ended(self, name: PodName) -> bool:
        return name in self._ended

    def revive(self, name: PodName) -> None:
        self._ended.pop(name, None)

    def live_keys(self) -> set[str]:
        return {pod.key for pod in self._live.values()}

    def runs_on(self, port: Port) -> bool:
        """Whether a pod has the port's address, or runs with the port as an extra interface."""
        addresses = {address.ip for address in port.addresses}
        extra = any(pod.addresses and port.id in pod.port_ids[1:] for pod in self.claimants(port.id))
        return extra or any(not addresses.isdisjoint(pod.addresses) for pod in self._live.values())

    def claimants(self, port_id: str) -> list[Pod]:
        """The live pods whose annotations name the port."""
        return list(self._claimants.get(port_id, {}).values())

    def _index(self, old: Pod | None, new: Pod | None) -> None:
        named = new.port_ids if new and new.needs_ports and self.is_trusted(new) else ()
        if old is not None:
            for port_id in set(old.port_ids).difference(named):
                self._drop_claim(port_id, old.key)
        if new is not None:
            for port_id in named:
                self._claimants.setdefault(port_id, {})[new.key] = new

    def _drop_claim(self, port_id: str, key: str) -> None:
        claimants = self._claimants.get(port_id, {})
        claimants.pop(key, None)
        if not claimants:
            self._claimants.pop(port_id, None)
