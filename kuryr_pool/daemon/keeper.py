"""Parking: the background work that keeps each port of the inventory plugged, clean and ready for ADD."""

import logging
import time
from collections.abc import Callable, Container, Iterable
from dataclasses import replace

from kuryr_pool.daemon.blueprint import Interface, draw
from kuryr_pool.daemon.errors import NodeError
from kuryr_pool.daemon.guard import connections
from kuryr_pool.daemon.guard.occupants import Evidence, Occupant, Origin, objection
from kuryr_pool.daemon.kernel.announcing import announce
from kuryr_pool.daemon.ledger import Slot
from kuryr_pool.daemon.plugs import Plugger
from kuryr_pool.daemon.plugs.veth import VethPlugger
from kuryr_pool.daemon.plugs.vlan import VlanPlugger
from kuryr_pool.daemon.records import Records
from kuryr_pool.daemon.registry import LULL, Registry
from kuryr_pool.model.inventory import Gateway
from kuryr_pool.model.port import BridgePlug, Port, VlanPlug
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
        pods_known: Callable[[], bool],
        on_change: Callable[[], None],
    ) -> None:
        self._registry = registry
        self._records = records
        self._veths = veths
        self._vlans = vlans
        self._pods_known = pods_known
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

    def notice_changes(self, unrecorded_vlans: Container[int | None]) -> None:
        """Review the ports whose links have come or gone unannounced, as Kuryr's do with their pods."""
        with self._registry.lock:
            slots = [(slot, slot.port) for slot in self._registry.ledger.slots.values() if slot.port]
            plugged = [s.id for s, port in slots if (s.seat or s.foreign) and isinstance(port.plug, BridgePlug)]
            for slot, port in slots:
                differs = isinstance(port.plug, VlanPlug) and bool(slot.foreign) != (port.plug.vlan in unrecorded_vlans)
                if differs and slot.examined and not self._registry.ledger.holder(slot):
                    self.review([slot.id])
                if slot.foreign and (slot.release or self._shows_pods_link(slot, slot.foreign)):
                    self.review([slot.id])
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
            if not held:
                self._reset(work, keep_plugged=wanted is not None)
            if wanted is not None and (held or not work.foreign):
                self._park(work, wanted, spec.gateway)
            work.failures = 0
        except Exception as error:
            work.seat, work.hindrance = None, str(error)
            work.failures = work.failures + 1 if isinstance(error, OSError) else 0
            raise
        finally:
            self._publish(slot, work, held)

    def _reset(self, work: Slot, *, keep_plugged: bool) -> None:
        """Clean a port that none of our sandboxes holds, unless something else is on it."""
        plugger = self._plugger(work.port) if work.port else self._veths
        newer = next((record for record in self._records.unreadable() if work.id in record.ids), None)
        if newer:
            work.seat, work.foreign = None, Occupant(Origin.STRANGER, f"the sandbox of the record {newer.path}")
            work.used = True
            return
        was_foreign = work.foreign is not None
        if work.listed and work.port:
            self._vacate(work, work.port)
        if not keep_plugged:
            work.seat, occupant = None, plugger.unplug(work.id)
            if not work.listed:
                work.foreign, work.objection = occupant, None
        if work.foreign:
            return
        if keep_plugged and work.port:
            plugger.scrub(work.port, used=work.used, suspect=work.suspect)
        else:
            self._records.announced.clear(work.id)
            work.announced = False
        # The link on a subport that has left the inventory may well be there still.
        self._forget_holder(work, flush=work.listed or not was_foreign)

    def _vacate(self, work: Slot, port: Port) -> None:
        """Remove a link that no record accounts for, if its pod has provably ended. Otherwise note it."""
        plugger, complained = self._plugger(port), work.objection
        work.foreign, work.objection = plugger.occupant(port), None
        if work.foreign is None:
            return
        work.seat, work.used, work.examined = None, True, True
        work.open_connections |= not plugger.forgets_connections
        with self._registry.lock:
            pods = self._registry.pods
            in_use = not self._pods_known() or pods.runs_on(port) or bool(pods.claimants(port.id))
            newly_seen = self._shows_pods_link(work, work.foreign)
        if newly_seen:
            self._records.pods_links.set(port.id, str(work.foreign.index))
            work.pods_link = work.foreign.index
        if work.open_connections:
            self._records.open_connections.set(port.id)
        self._records.used.set(port.id)
        evidence = Evidence(bool(work.release), in_use, work.pods_link)
        reason = objection(work.foreign, evidence)
        if reason is None:
            LOG.info("Port %s is released: removing %s, which is left on it", port.id, work.foreign.name)
            plugger.evict(port, evidence)
            work.foreign = plugger.occupant(port)
        elif not in_use and (work.release or work.foreign.origin is Origin.STRANGER):
            work.objection = reason
            if reason != complained:
                LOG.warning("Leaving port %s alone: %s", port.id, reason)

    def _shows_pods_link(self, slot: Slot, occupant: Occupant) -> bool:
        """Whether a running pod now shows a link of Kuryr's kind to be its own. Call with the registry's lock held."""
        is_news = occupant.origin is Origin.KURYR and occupant.index != slot.pods_link
        return is_news and slot.port is not None and self._registry.pods.runs_on(slot.port)

    def _park(self, work: Slot, port: Port, gateway: Gateway | None) -> None:
        work.seat = self._plugger(port).plug(port)
        interface = Interface(port, work.seat, "eth0", 0, gateway)
        if work.blueprint is None or work.blueprint.interface != interface:
            work.blueprint = draw(interface)
        if self._is_to_be_announced(work):
            announce(port, work.seat.parent)
            self._records.announced.set(port.id)
            work.announced = True

    def _forget_holder(self, work: Slot, *, flush: bool) -> None:
        if work.used and work.port and flush:
            with self._registry.lock:
                wires = [wire for one in self._registry.ledger.attachments.values() for wire in one.wires]
            connections.forget_in_kernel(work.port, {one.partition("/")[0] for w in wires for one in w.addresses})
        if work.used:
            self._records.used.clear(work.id)
        if work.pods_link is not None:
            self._records.pods_links.clear(work.id)
        if work.last_pod and (work.release or not work.listed):
            self._records.last_pods.clear(work.id)
            work.last_pod = None
        if work.open_connections and not work.listed:
            self._records.open_connections.clear(work.id)
        work.used, work.suspect, work.examined, work.pods_link = False, False, True, None

    def _publish(self, slot: Slot, work: Slot, held: bool) -> None:
        with self._registry.lock:
            slot.working = False
            slot.seat = work.seat if slot.port and work.port and slot.port.plug == work.port.plug else None
            slot.blueprint, slot.failures, slot.hindrance = work.blueprint, work.failures, work.hindrance
            slot.announced = work.announced
            if not held:  # A holder may have left meanwhile, and its mark must stay.
                slot.examined, slot.foreign = work.examined, work.foreign
                slot.pods_link, slot.objection = work.pods_link, work.objection
                slot.open_connections = work.open_connections
                slot.used, slot.suspect, slot.last_pod = work.used, work.suspect, work.last_pod
                if not (slot.listed or work.listed or work.hindrance or work.foreign):
                    del self._registry.ledger.slots[slot.id]
            self._registry.wake([slot.id])
        self._on_change()
