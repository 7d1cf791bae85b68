"""Parking: the background work that keeps each port of the inventory plugged, clean and ready for ADD."""

import logging
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from ipaddress import ip_address

from kuryr_pool.daemon.blueprint import Interface, draw
from kuryr_pool.daemon.errors import NodeError
from kuryr_pool.daemon.kernel import conntrack
from kuryr_pool.daemon.kernel.announcing import announce
from kuryr_pool.daemon.ledger import Slot
from kuryr_pool.daemon.plugs import Plugger
from kuryr_pool.daemon.plugs.veth import VethPlugger
from kuryr_pool.daemon.plugs.vlan import VlanPlugger
from kuryr_pool.daemon.records import Records
from kuryr_pool.daemon.registry import LULL, Registry
from kuryr_pool.model.inventory import Gateway
from kuryr_pool.model.port import BridgePlug, Port
from kuryr_pool.runtime.queue import WorkQueue

LOG = logging.getLogger(__name__)


class Keeper:
    """Reconciles ports by id, on one thread. No ADD takes a port while its slot is `working`."""

    def __init__(
        self,
        registry: Registry,
        records: Records,
        veths: VethPlugger,
        vlans: VlanPlugger,
        on_change: Callable[[], None],
    ) -> None:
        self._registry = registry
        self._records = records
        self._veths = veths
        self._vlans = vlans
        self._on_change = on_change
        self.queue = WorkQueue("port", self._reconcile, expected=(NodeError, OSError), backoff=(0.1, 3.0))

    def is_ready(self, port: Port) -> bool:
        return self._plugger(port).is_ready(port)

    def review(self, port_ids: Iterable[str], delay: float = 0.0) -> None:
        """Call with the registry's lock held."""
        for port_id in port_ids:
            awaited = self._registry.is_awaited(port_id)
            self.queue.add(port_id, 0.0 if awaited else delay, urgent=awaited)

    def hasten(self, port_ids: Iterable[str]) -> None:
        """Put first the ports that an ADD waits for, if work on them is due. Call with the registry's lock held."""
        ledger = self._registry.ledger
        for slot in filter(None, map(ledger.slots.get, port_ids)):
            idle = not (slot.working or slot.foreign or slot.release or ledger.holder(slot))
            if slot.listed and idle and (slot.seat is None or slot.used or self._is_to_be_announced(slot)):
                self.queue.add(slot.id, urgent=True)

    def review_all(self) -> None:
        """Look at every port again, and at what is left on the node of ports that are no longer listed."""
        found = self._veths.known_ports()
        with self._registry.lock:
            if self._registry.ledger.spec is not None:
                self.review(found | self._registry.ledger.slots.keys())

    def switch_changed(self, port_ids: Iterable[str]) -> None:
        """Call with the registry's lock held."""
        for port_id in port_ids:
            slot = self._registry.ledger.slots.get(port_id)
            if slot is None or slot.port is None or not isinstance(slot.port.plug, BridgePlug):
                continue
            if not self._veths.is_on_switch(slot.port):
                slot.seat = None
                self.review([port_id])
            elif (slot.seat is None and not slot.working) or self._is_to_be_announced(slot):
                self.review([port_id])

    def notice_lost_links(self) -> None:
        """The user-space switch does not report a link that vanishes, as Kuryr's do with their pods."""
        with self._registry.lock:
            slots = self._registry.ledger.slots.values()
            plugged = [s.id for s in slots if (s.seat or s.foreign) and s.port and isinstance(s.port.plug, BridgePlug)]
        lost = [port_id for port_id in plugged if not self._veths.has_tap(port_id)]
        with self._registry.lock:
            self.review(lost)

    def note_overdue(self, timeout: float) -> None:
        """Mark the ports that have been plugged for `timeout` seconds without being ready."""
        now, late = time.monotonic(), []
        with self._registry.lock:
            for slot in self._registry.ledger.slots.values():
                if slot.port is None or slot.seat is None or self.is_ready(slot.port):
                    slot.unready_since = slot.overdue = None
                else:
                    slot.unready_since = slot.unready_since or now
                    late.append((slot, slot.port, now - slot.unready_since))
        for slot, port, waited in late:
            cause = self._plugger(port).blame(port)
            with self._registry.lock:
                if cause is None:  # Time for which the switch is down does not count.
                    slot.unready_since = None
                elif waited >= timeout and slot.overdue is None:
                    slot.overdue = f"not ready {timeout:.0f} s after it was plugged: {cause}"

    def _plugger(self, port: Port) -> Plugger:
        return self._veths if isinstance(port.plug, BridgePlug) else self._vlans

    def _is_to_be_announced(self, slot: Slot) -> bool:
        return not slot.announced and slot.port is not None and self.is_ready(slot.port)

    def _reconcile(self, port_id: str) -> None:
        registry, ledger = self._registry, self._registry.ledger
        with registry.lock:
            if ledger.spec is None:
                return
            if registry.in_burst and not registry.is_awaited(port_id):
                self.queue.add(port_id, LULL)
                return
            slot, spec = ledger.slot(port_id), ledger.spec
            held = ledger.holder(slot) is not None
            slot.working = True
            work = replace(slot, hindrance=None)  # a copy, as the lock is not held during I/O
        try:
            wanted = work.port if work.listed and (held or not spec.draining) else None
            if wanted is None and not held:
                self._unpark(work)
            elif wanted is not None and (held or self._make_clean(work, wanted)):
                self._park(work, wanted, spec.gateway)
            work.failures = 0
        except Exception as error:
            work.seat, work.hindrance = None, str(error)
            work.failures = work.failures + 1 if isinstance(error, OSError) else 0
            raise
        finally:
            self._publish(slot, work, held)

    def _make_clean(self, work: Slot, port: Port) -> bool:
        """Reset a port that none of our sandboxes holds. Return False if something else is on it."""
        plugger = self._plugger(port)
        work.foreign = plugger.is_taken(port)
        if work.foreign:
            work.seat, work.used = None, True
            self._records.mark_used(port.id)
            if work.release:
                LOG.info("Port %s is released: removing the links that are left on it", port.id)
                plugger.evict(port)
                work.foreign = plugger.is_taken(port)
            if work.foreign:
                return False
        plugger.scrub(port, used=work.used, suspect=work.suspect)
        self._forget_holder(work)
        return True

    def _park(self, work: Slot, port: Port, gateway: Gateway | None) -> None:
        work.seat = self._plugger(port).plug(port)
        interface = Interface(port, work.seat, "eth0", 0, gateway)
        if work.blueprint is None or work.blueprint.interface != interface:
            work.blueprint = draw(interface)
        if self._is_to_be_announced(work):
            announce(port, work.seat.parent)
            self._records.mark_announced(port.id)
            work.announced = True

    def _unpark(self, work: Slot) -> None:
        work.seat = None
        if work.port is None or isinstance(work.port.plug, BridgePlug):
            work.foreign = not work.release and self._veths.has_pod(work.id)
            if work.foreign:
                return
            self._veths.unplug(work.id)
        self._records.forget_announcement(work.id)
        work.foreign = work.announced = False
        self._forget_holder(work)

    def _forget_holder(self, work: Slot) -> None:
        if work.used:
            conntrack.forget([ip_address(address.ip) for address in work.port.addresses] if work.port else [])
            self._records.mark_reset(work.id)
        if work.last_pod and (work.release or not work.listed):
            self._records.forget_last_pod(work.id)
            work.last_pod = None
        work.used, work.suspect, work.examined = False, False, True

    def _publish(self, slot: Slot, work: Slot, held: bool) -> None:
        with self._registry.lock:
            slot.working = False
            slot.seat = work.seat if slot.port and work.port and slot.port.plug == work.port.plug else None
            slot.blueprint, slot.failures, slot.hindrance = work.blueprint, work.failures, work.hindrance
            slot.announced = work.announced
            if not held:  # A holder may have left meanwhile, and its mark must stay.
                slot.examined, slot.foreign = work.examined, work.foreign
                slot.used, slot.suspect, slot.last_pod = work.used, work.suspect, work.last_pod
                if not (slot.listed or work.listed or work.hindrance or work.foreign):
                    del self._registry.ledger.slots[slot.id]
            self._registry.wake([slot.id])
        self._on_change()
