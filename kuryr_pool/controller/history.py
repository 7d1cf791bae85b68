"""Tell the journal and the log of each take and release, once it has happened, and have the journal stored."""

import json
import logging
import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator

import msgspec
from msgspec.structs import replace

from kuryr_pool.history.archive import Archive
from kuryr_pool.history.journal import Journal
from kuryr_pool.history.search import Search
from kuryr_pool.kube.informer import Informer
from kuryr_pool.model.addresses import address_text
from kuryr_pool.model.cluster import Pod
from kuryr_pool.model.holding import FLOATING, Holding, Note, parse_note
from kuryr_pool.model.holding_view import HoldingView
from kuryr_pool.model.inventory import Inventory
from kuryr_pool.model.reading import FormatError
from kuryr_pool.pools.dependencies import BY_ID, Dependencies
from kuryr_pool.pools.record import Record
from kuryr_pool.pools.view import BookView

LOG = logging.getLogger(__name__)

LOG_PREFIX = "port-history"
_LOG, _NOTES, _PAGES = "log", "notes", "pages"  # the worker's keys
_OUT_OF_THE_WAY = 0.1  # by then the pod has its network
_NOTES_FIRST = 0.3  # before a stop, so that the last page can say that nothing is missing


class Recorder:
    """Make it before the pods' handler, so that it hears of a pod's end first."""

    def __init__(
        self, deps: Dependencies, inventories: Informer[Inventory], announce: Callable[[Pod], None] | None
    ) -> None:
        """`announce` gets each pod that has been annotated, before anything is recorded."""
        self._deps = deps
        self._inventories = inventories
        self._announce = announce
        self.journal = Journal(deps.wall_clock)
        self._archive = Archive(deps.settings.history, deps.kube, deps.writer, self.journal)
        self.search = Search(self.journal, self._archive)
        self._node_of: dict[str, str] = {}  # by key, of the pods that have holdings
        self._unlogged: deque[Holding] = deque()
        self._leaving: set[str] = set()  # deleted nodes, whose inventories will soon keep nothing
        self._recovered = False
        self._stopped = False  # the last page of this term is written
        self.queue = deps.queue("history", self._work, workers=2)
        deps.pods.subscribe(self._on_pod)

    def recover(self) -> None:
        """Go on from the inventories' notes. The books must have been rebuilt."""
        deps = self._deps
        notes: dict[str, Note | None] = dict.fromkeys(self._inventories.unreadable)
        notes |= {inventory.node: _note_of(inventory) for inventory in self._inventories.values()}
        pods = {pod.uid: pod for pod in deps.pods.values() if pod.node and pod.needs_ports}
        notes |= {pod.node: None for pod in pods.values() if pod.node and pod.vifs and pod.node not in notes}

        def key_of(holding: Holding) -> str | None:
            pod = pods.get(holding.uid)
            with deps.ledger.read(holding.node) as book:
                return pod.key if pod and holding.port in book.bookings.get(pod.key, ()) else None

        self._unlogged.extend(self.journal.restore(notes, key_of))
        self._recovered = True
        for pod in pods.values():
            note = notes.get(str(pod.node))
            self._follow(str(pod.node), pod.key, pod, not_before=note.written if note else 0)
        for key in (_LOG, _NOTES, _PAGES):
            self.queue.add(key)

    # Takes and releases

    def annotated(self, pod: Pod) -> None:
        if self._announce:
            self._announce(pod)
        self._follow(str(pod.node), pod.key, pod, just_given=not pod.addresses)

    def ports_changed(self, key: str) -> None:
        pod = self._deps.pods.get(key)
        if node := self._node_of.get(key) or (pod and pod.node):
            self._follow(node, key, pod)

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        # The answer to its patch was lost, and it has ended before its next turn.
        if old and not new and old.node and old.vifs and old.key not in self._node_of:
            self._follow(old.node, old.key, old)

    def _follow(self, node: str, key: str, pod: Pod | None, not_before: int = 0, just_given: bool = False) -> None:
        """A pod holds the ports that are booked to it, from when its annotation names them too.

        The annotation alone would not do, since whoever may edit the pod can write one.
        """
        if not self._recovered:
            return
        with self._deps.ledger.read(node) as book:  # whose lock keeps two threads from recording one change
            records = {one: book.records[one] for one in book.bookings.get(key, ()) if one in book.records}
            held = self.journal.held_by(node, key)
            # A static pod keeps its ports when its mirror is replaced, but is then known by another UID.
            ended = [one for one in held if one.port not in records or (pod and pod.uid != one.uid)]
            kept = {one.port for one in held if one not in ended and one.interface != FLOATING}
            taken = [
                self._holding(node, pod, records[port_id], interface, not_before, just_given)
                for port_id, interface in _interfaces(pod)
                if pod and port_id in records and port_id not in kept and not _runs_elsewhere(pod, records.values())
            ]
            if ended:
                self._unlogged.extend(self.journal.released(node, key, ended, others_wait=bool(book.waiting)))
            if taken:
                self.journal.took(node, key, taken)
                self._unlogged.extend(taken)
            if kept or taken:
                self._node_of[key] = node
            else:
                self._node_of.pop(key, None)
        self._changed(ended, taken)

    def floating_ip_seen(self, pod: Pod, address: str | None, since: float) -> None:
        """It has a holding of its own, as it may come and go while the pod runs."""
        node = str(pod.node)
        self._follow(node, pod.key, pod)
        with self._deps.ledger.read(node) as book:
            held = self.journal.held_by(node, pod.key)
            floating = [one for one in held if one.interface == FLOATING]
            if ended := [one for one in floating if one.addresses != (address,)]:
                self._unlogged.extend(self.journal.released(node, pod.key, ended, others_wait=bool(book.waiting)))
            main = next((one for one in held if one.interface != FLOATING and (one.port,) == pod.port_ids[:1]), None)
            taken = []
            if main and address and floating == ended:
                # A holding is known by its port, its pod and its beginning.
                began = max(min(int(since * 1000), self.journal.now()), *(one.began + 1 for one in held))
                by = main.began_by if main.began_by and main.began_by > began else None
                taken = [replace(main, addresses=(address,), interface=FLOATING, began=began, began_by=by)]
                self.journal.took(node, pod.key, taken)
                self._unlogged.extend(taken)
        self._changed(ended, taken)

    def _changed(self, ended: list[Holding], taken: list[Holding]) -> None:
        if ended or taken:
            self.queue.add(_LOG, _OUT_OF_THE_WAY)
            self.queue.add(_NOTES, _OUT_OF_THE_WAY)
        if ended and self.journal.has_a_batch:
            self.queue.add(_PAGES, _OUT_OF_THE_WAY)

    def _holding(
        self, node: str, pod: Pod, record: Record, interface: str, not_before: int, just_given: bool
    ) -> Holding:
        port, created = record.port, max(0, int(pod.created * 1000))
        booked = int(self._deps.wall_time(record.since) * 1000)
        # Unless this leader took the port from the pool or the claim for it, the pod may have had it before.
        seen = record.handed_out is not None and record.handed_out >= record.since
        seen |= just_given and record.claim is not None
        if pod.config_hash:  # Its mirror may be younger than the booking.
            booked = max(booked, min(created, self.journal.now()))
        return Holding(
            port=port.id,
            mac=port.mac,
            addresses=tuple(address_text(address.ip) for address in port.addresses),
            network=port.addresses[0].subnet.network_id,
            node=node,
            namespace=pod.namespace,
            pod=pod.name,
            uid=pod.uid,
            interface=interface,
            began=booked if seen else min(booked, max(created, not_before)),
            began_by=None if seen else booked,
            claim=self._claim_of(record) or (pod.claim.partition("/")[2] if record.claim and pod.claim else None),
        )

    def _claim_of(self, record: Record) -> str | None:
        """None too while the watch has yet to show a new one."""
        return next((claim.name for claim in self._deps.claims.by(BY_ID, record.claim)), None)

    # The worker

    def plan(self, book: BookView) -> None:
        for record in (one for one in book.claimed if one.holders):
            if (name := self._claim_of(record)) and self.journal.claimed(book.node, record.holders[0], record.id, name):
                self.queue.add(_NOTES, _OUT_OF_THE_WAY)
        if book.machine.gone and self.journal.has_unfiled(book.node):
            self._leaving.add(book.node)
            self.queue.add(_PAGES, _OUT_OF_THE_WAY)
        if book.cluster.stopping and not self._stopped:
            self.queue.add(_PAGES, 0 if self.journal.is_noted else _NOTES_FIRST)

    def is_behind(self) -> bool:
        """Whether a controller that is stopping has more to write."""
        return bool(self._unlogged) or not (self._stopped or self._archive.failure)

    def _work(self, key: str) -> None:
        {_LOG: self._log, _NOTES: self._hurry_notes, _PAGES: self._keep_pages}[key]()

    def _log(self) -> None:
        while self._unlogged:
            holding = self._unlogged.popleft()
            fields = msgspec.to_builtins(HoldingView.of(holding))
            line = {"event": "take" if holding.ended is None else "release"}
            line |= {name: value for name, value in fields.items() if value is not None}
            LOG.info("%s %s", LOG_PREFIX, json.dumps(line, separators=(",", ":")))

    def _hurry_notes(self) -> None:
        nodes, pause = self.journal.hurry()
        for node in nodes:
            self._deps.ledger.replan(node)
        if pause < math.inf:
            self.queue.add(_NOTES, pause)

    def _keep_pages(self) -> None:
        self._archive.load()
        stopping, leaving = self._deps.ledger.cluster.stopping, self._leaving.copy()
        if (stopping and not self._stopped) or self._archive.must_begin_anew:
            self._archive.file()
        while self.journal.has_a_batch or any(map(self.journal.has_unfiled, leaving)):
            self._archive.file()
        self._stopped = stopping
        self._leaving -= leaving
        if (pause := self._archive.expire()) < math.inf:
            self.queue.add(_PAGES, pause)


def _interfaces(pod: Pod | None) -> Iterator[tuple[str, str]]:
    """Yield each port that the annotation names, with its interface. A later release's does not tell us that."""
    if pod:
        yield from {**dict.fromkeys(pod.newer_port_ids, ""), **{vif.port_id: vif.name for vif in pod.vifs}}.items()


def _runs_elsewhere(pod: Pod, records: Iterable[Record]) -> bool:
    """A new leader books ports on an annotation's word, until it has compared them with the pod's addresses."""
    given = {address.ip for record in records for address in record.port.addresses}
    return bool(pod.addresses) and given.isdisjoint(pod.addresses)


def _note_of(inventory: Inventory) -> Note | None:
    """None if an earlier release wrote the inventory, or the note cannot be read."""
    try:
        return parse_note(inventory.spec.history) if inventory.spec.history else None
    except FormatError as error:
        LOG.warning("The history in the PortInventory of %s counts as a gap: %s", inventory.node, error)
        return None
