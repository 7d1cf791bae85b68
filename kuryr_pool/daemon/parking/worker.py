"""Brings each port of the inventory to the state PARKED, and removes what is left of the others."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from kuryr_pool.daemon.errors import NodeError
from kuryr_pool.daemon.guard.occupants import Origin
from kuryr_pool.daemon.links.kinds import LinkKinds
from kuryr_pool.daemon.links.plan import PodInterface
from kuryr_pool.daemon.parking.resetting import Resetter
from kuryr_pool.daemon.state.port import LocalPort, PortState
from kuryr_pool.daemon.state.records import Records
from kuryr_pool.daemon.state.shared import LULL, SharedState
from kuryr_pool.model.inventory import Spec
from kuryr_pool.model.port import Port
from kuryr_pool.runtime.queue import WorkQueue


class ParkingWorker:
    """Reconciles ports by id, on one thread."""

    def __init__(
        self,
        state: SharedState,
        records: Records,
        kinds: LinkKinds,
        admit: Callable[[Port], None],
        pods_known: Callable[[], bool],
        on_change: Callable[[], None],
    ) -> None:
        """`admit` returns once the node's filter knows the port."""
        self._admit = admit
        self._state = state
        self._records = records
        self._kinds = kinds
        self._resetter = Resetter(state, records, kinds, pods_known)
        self._on_change = on_change
        self.queue = WorkQueue(
            "port", self._reconcile, expected=(NodeError, OSError), backoff=(0.1, 3.0), clock=state.clock
        )

    def review(self, port_ids: Iterable[str], delay: float = 0.0) -> None:
        """Call with the state's lock held."""
        for port_id in port_ids:
            awaited = self._is_pressing(port_id)
            self.queue.add(port_id, 0.0 if awaited else delay, urgent=awaited)

    def hasten(self, port_ids: Iterable[str]) -> None:
        """Put first the ports that an ADD waits for, if work on them is due. Call with the state's lock held."""
        ports = self._state.ports
        for local in filter(None, map(ports.by_id.get, port_ids)):
            idle = local.listed and not (ports.is_in_work(local.id) or local.occupant or local.release or local.holder)
            fits = local.lower is not None and local.lower.routed == self._state.wants_routed(local)
            if idle and (local.state is not PortState.PARKED or not fits or self._is_to_be_announced(local)):
                self.queue.add(local.id, urgent=True)

    def review_all(self) -> None:
        """Look at every port again, and at what is left on the node of ports that are no longer listed."""
        found = self._kinds.known_ports()
        with self._state.lock:
            if self._state.ports.spec is not None:
                self.review(found | self._state.ports.by_id.keys())

    def switch_changed(self, port_ids: Iterable[str]) -> None:
        """Call with the state's lock held."""
        ports = self._state.ports
        for local in filter(None, map(ports.by_id.get, port_ids)):
            if local.port and not self._kinds.of(local.port).is_attached(local.port):
                ports.lost_plug(local.id)
                self.review([local.id])
            elif (local.lower is None and not ports.is_in_work(local.id)) or self._is_to_be_announced(local):
                self.review([local.id])

    def notice_changes(self) -> None:
        """Review the ports for which something has changed that nobody announces, as when a pod of Kuryr's ends."""
        for local, port in self._known():
            kind, occupant = self._kinds.of(port), local.occupant
            changed = (local.lower or occupant) and kind.has_changed(port, occupied=bool(occupant))
            with self._state.lock:
                if changed or (occupant and (local.release or self._resetter.shows_pods_link(local, occupant))):
                    self.review([local.id])

    def note_overdue(self, timeout: float) -> None:
        """Mark the ports that have been plugged for `timeout` seconds without being ready."""
        for local, port in self._known():
            kind, now = self._kinds.of(port), self._state.clock()
            since, overdue = None, None
            if local.lower and not kind.is_ready(port):
                cause, overdue = kind.blame(port), local.health.overdue
                since = (local.health.unready_since or now) if cause else None  # The switch's down time does not count.
                if since and now - since >= timeout and not overdue:
                    overdue = f"not ready {timeout:.0f} s after it was plugged: {cause}"
            with self._state.lock:
                self._state.ports.saw_readiness(local.id, since, overdue)

    def _is_pressing(self, port_id: str) -> bool:
        """A claim's next pod gets no other port, and gets this one only once it is reset."""
        spec = self._state.ports.spec
        entry = spec.ports.get(port_id) if spec else None
        return self._state.is_awaited(port_id) or bool(entry and entry.claim)

    def _known(self) -> list[tuple[LocalPort, Port]]:
        with self._state.lock:
            return [(local, local.port) for local in self._state.ports.by_id.values() if local.port]

    def _is_to_be_announced(self, local: LocalPort) -> bool:
        port = local.port
        return not local.history.announced and port is not None and self._kinds.of(port).is_ready(port)

    def _reconcile(self, port_id: str) -> None:
        state = self._state
        with state.lock:
            spec = state.ports.spec
            if spec is None or port_id in spec.unreadable_ports:
                return
            if state.in_burst and not self._is_pressing(port_id):
                self.queue.add(port_id, LULL)
                return
            local = state.ports.begin_work(port_id)
            routed = state.wants_routed(local)
        try:
            self._work_on(local, spec, routed=routed)
        except Exception as error:
            self._end_work(port_id, error)
            raise
        self._end_work(port_id, None)

    def _work_on(self, local: LocalPort, spec: Spec, *, routed: bool) -> None:
        wanted = local.port if local.listed and (local.holder or not spec.draining) else None
        usable = bool(local.link) if local.holder else self._resetter.reset(local, unplug=wanted is None)
        if wanted and usable:
            self._park(local, wanted, routed=routed)
        elif wanted and self._has_lost_record(local.id):
            self._admit(wanted)
            self._kinds.of(wanted).plug(wanted, routed=True)

    def _has_lost_record(self, port_id: str) -> bool:
        """Whether a routed link of ours occupies the port. Its pod may run, and needs the port's side kept."""
        with self._state.lock:
            occupant = self._state.ports.by_id[port_id].occupant
        return occupant is not None and occupant.routed and occupant.origin is Origin.OURS

    def _park(self, local: LocalPort, port: Port, *, routed: bool) -> None:
        kind = self._kinds.of(port)
        if routed:
            self._admit(port)
        interface = PodInterface(port, kind.plug(port, routed=routed), "eth0" if routed else "eth1")
        if routed and local.holder and local.link and (local.lower is None or local.lower.mtu != interface.lower.mtu):
            self._kinds.pod_side(local.link).follow_mtu(local.link, local.holder.netns, interface.lower.mtu)
        is_planned = local.plan and local.plan.interface == interface
        plan = local.plan if local.plan and is_planned else self._kinds.pod_side(interface.lower).plan(interface)
        announcing = self._is_to_be_announced(local)
        if announcing:
            kind.announce(port, interface.lower)
            self._records.update(port.id, local.history, replace(local.history, announced=True))
        with self._state.lock:
            self._state.ports.was_plugged(plan)
            if announcing:
                self._state.ports.was_announced(port.id)

    def _end_work(self, port_id: str, error: Exception | None) -> None:
        with self._state.lock:
            self._state.ports.end_work(error)
            self._state.wake([port_id])
        self._on_change()
