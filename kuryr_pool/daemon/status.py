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
        registry, now = self._registry, time.monotonic()
        free, broken, held = {}, {}, {}
        with registry.lock:
            slots = [slot for slot in registry.ledger.slots.values() if slot.listed]
            live = registry.pods.live_keys()
            lingering = self._lingering(live, now)
            for slot in slots:
                if slot.release and registry.ledger.is_free(slot) and not slot.departure:
                    free[slot.id] = slot.release
                holder = self._holder_key(slot)
                fault = slot.fault
                if slot.foreign and holder is None and registry.is_awaited(slot.id, _USUAL_DEL):
                    fault = "a link that this daemon did not make is on it"
                if fault:
                    broken[slot.id] = fault
                if holder and (fault or self._has_rival(slot, holder) or (holder in lingering and not slot.release)):
                    held[slot.id] = holder
            held = self._unreleased(slots, live, now) | held
        return Status(free, broken, held)

    def _lingering(self, live: set[str], now: float) -> set[str]:
        """The keys of pods that have left the API or finished, and whose DEL is overdue."""
        gone = {attachment.pod_key for attachment in self._registry.ledger.attachments.values()} - live
        self._gone_since = {key: self._gone_since.get(key, now) for key in gone}
        return {key for key, since in self._gone_since.items() if now - since >= _USUAL_DEL}

    def _unreleased(self, slots: list[Slot], live: set[str], now: float) -> dict[str, str]:
        """The ports whose last pod the controller seems not to know of, with that pod's key."""
        vacant = (slot for slot in slots if not (slot.release or slot.foreign or self._registry.ledger.holder(slot)))
        left = [(slot, slot.departure) for slot in vacant if slot.departure]
        given_away = {slot.id: last.pod_key for slot, last in left if self._has_rival(slot, last.pod_key)}
        # A controller that has missed one release has missed the others too.
        return given_away | {
            slot.id: last.pod_key
            for slot, last in left
            if last.pod_key not in live and (given_away or now - last.when >= self._release_due)
        }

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
