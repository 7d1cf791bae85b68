"""What the node tells the controller about its ports. A pod's usual life adds nothing to it but a free port."""

import time

from kuryr_pool.daemon.ledger import Slot
from kuryr_pool.daemon.registry import Registry
from kuryr_pool.model.inventory import Status

_USUAL_DEL = 3.0  # time for the end of a sandbox to be noticed
_USUAL_RELEASE = 10.0  # beyond the port's rest


class PortStatus:
    def __init__(self, registry: Registry, rest: float) -> None:
        """`rest` is how long after a pod's end the controller releases its port."""
        self._registry = registry
        self._release_due = rest + _USUAL_RELEASE
        self._gone_since: dict[str, float] = {}

    def current(self) -> Status:
        registry = self._registry
        free, broken, held = {}, {}, {}
        with registry.lock:
            slots = [slot for slot in registry.ledger.slots.values() if slot.listed]
            absences = self._absences(slots)
            for slot in slots:
                if slot.release and registry.ledger.is_free(slot) and not slot.last_pod:
                    free[slot.id] = slot.release
                holder = self._holder_key(slot)
                fault = slot.fault
                if slot.foreign and holder is None and registry.is_awaited(slot.id, _USUAL_DEL):
                    fault = fault or "a link that this daemon did not make is on it"
                if fault:
                    broken[slot.id] = fault
                lingers = holder and absences.get(holder, 0.0) >= _USUAL_DEL and not slot.release
                if holder and (fault or lingers or self._has_rival(slot, holder)):
                    held[slot.id] = holder
            held = self._unreleased(slots, absences) | held
            open_connections = tuple(sorted(slot.id for slot in slots if slot.open_connections and slot.id in free))
            left_alone = tuple(f"port {slot.id}: {slot.objection}" for slot in slots if slot.objection)
        return Status(free, broken, held, open_connections=open_connections, left_alone=left_alone)

    def _absences(self, slots: list[Slot]) -> dict[str, float]:
        """For how long each pod that has a port, or last had it, has been finished or out of the API."""
        keys = {key for slot in slots if (key := self._registry.ledger.owner(slot))}
        now, gone = time.monotonic(), keys - self._registry.pods.live_keys()
        self._gone_since = {key: self._gone_since.get(key, now) for key in gone}
        return {key: now - since for key, since in self._gone_since.items()}

    def _unreleased(self, slots: list[Slot], absences: dict[str, float]) -> dict[str, str]:
        """The ports whose last pod the controller seems not to know of, with that pod's key."""
        vacant = (slot for slot in slots if not (slot.release or slot.foreign or self._registry.ledger.holder(slot)))
        left = [(slot, slot.last_pod) for slot in vacant if slot.last_pod]
        given_away = {slot.id: key for slot, key in left if self._has_rival(slot, key)}
        # A controller that has missed one release has missed the others too.
        patience = 0.0 if given_away else self._release_due
        return given_away | {slot.id: key for slot, key in left if key in absences and absences[key] >= patience}

    def _has_rival(self, slot: Slot, pod_key: str) -> bool:
        return any(pod.key != pod_key for pod in self._registry.pods.claimants(slot.id))

    def _holder_key(self, slot: Slot) -> str | None:
        registry = self._registry
        if attachment := registry.ledger.holder(slot):
            return attachment.pod_key
        if not slot.foreign:
            return None
        # There is no record. A pod that is asking for a sandbox cannot be the one on the link.
        return next((pod.key for pod in registry.pods.claimants(slot.id) if not registry.is_asking(pod)), None)
