"""Write each node's book to its PortInventory."""

import dataclasses
import math

from kuryr_pool.history.journal import Journal
from kuryr_pool.kube import paths
from kuryr_pool.kube.client import KubeError
from kuryr_pool.kube.writer import Unchanged
from kuryr_pool.model.holding import dump_note
from kuryr_pool.model.inventory_format import dump_inventory, parse_inventory
from kuryr_pool.model.reading import FormatError
from kuryr_pool.model.trouble import TroubleError
from kuryr_pool.pools.dependencies import Dependencies
from kuryr_pool.pools.record import State
from kuryr_pool.pools.view import BookView

_GATHER_RELEASES = 0.2


class Publisher:
    def __init__(self, deps: Dependencies, journal: Journal) -> None:
        self._deps = deps
        self._journal = journal
        self.queue = deps.queue("inventory", self._publish, workers=4, first_pause=0.05)

    def plan(self, book: BookView) -> None:
        if (due := self._due(book)) < math.inf:
            self.queue.add(book.node, due - book.now, urgent=bool(book.waiting or book.claimed))

    def is_behind(self) -> bool:
        return any(self._due(book) < math.inf for book in self._deps.ledger.read_all())

    def _due(self, book: BookView) -> float:
        writable = book.stored and not book.exchange.unreadable
        return book.now if writable and self._journal.wants_a_write(book.node, book.cluster.stopping) else _due(book)

    def _publish(self, node: str) -> None:
        deps, path = self._deps, paths.named(paths.INVENTORIES, node)
        with deps.ledger.read(node) as view:
            if self._due(view) > view.now:
                self.plan(view)
                return
            stored, spec = view.stored, None if view.finished else view.spec()
        draft = self._journal.draft(node)
        spec = spec and dataclasses.replace(spec, history=dump_note(draft.note))
        answer, failure = None, None
        try:
            if spec and stored:
                answer = deps.writer.replace(path, dump_inventory(node, spec, None), Unchanged(version=stored.version))
            elif spec:
                answer = deps.writer.create(paths.INVENTORIES, dump_inventory(node, spec, None))
            elif stored:
                deps.writer.delete(path, Unchanged(version=stored.version))
            else:
                deps.ledger.drop_if_finished(node)
                self._journal.node_is_gone(node)
                return
            self._journal.noted(draft)
        except FormatError as error:
            self._tell_waiting_pods(node, TroubleError("NodeFull", f"The node's ports cannot be stored: {error}"))
            raise
        except KubeError as error:
            if not error.outdated:
                if error.refused:
                    self._tell_waiting_pods(node, error.as_trouble())
                raise
            answer = deps.kube.find(path)
            # A node's answer often comes in between. Only a refusal with no such cause is a failure.
            if (answer and answer["metadata"]["resourceVersion"]) == (stored and stored.version):
                failure = error
        inventory = parse_inventory(answer) if answer else None
        with deps.ledger.edit(node) as book:
            if inventory is None:
                book.inventory_missing()
            else:
                book.inventory_seen(inventory, replaces=stored)
        if failure:
            self._tell_waiting_pods(node, failure.as_trouble())
            raise failure

    def _tell_waiting_pods(self, node: str, trouble: TroubleError) -> None:
        """No new port is handed out until the inventory lists it."""
        with self._deps.ledger.read(node) as book:
            waiting = list(book.waiting)
        for pod in filter(None, map(self._deps.pods.get, waiting)):
            self._deps.events.warn(pod, trouble)


def _due(book: BookView) -> float:
    if book.exchange.unreadable:
        return math.inf
    if book.finished:
        return book.now
    spec = book.spec()
    if book.stored is None:
        return book.now if book.machine.driver or spec.ports or spec.retired else math.inf
    stored = book.stored.spec
    resting = [
        record
        for record in book.in_state(State.RECYCLABLE)
        if not (record.surplus or record.claim) and (entry := stored.ports.get(record.id)) and not entry.release
    ]
    rest = dataclasses.replace(spec, ports={**spec.ports, **{one.id: stored.ports[one.id] for one in resting}})
    if rest != stored or (resting and book.cluster.stopping):
        return book.now
    # A release is stored at once, for the next leader. Those that follow it wait, to share one write.
    earliest = book.exchange.last_release_stored + book.cluster.settings.ports_pool_update_frequency
    return min((min(one.rests_until, max(one.since + _GATHER_RELEASES, earliest)) for one in resting), default=math.inf)
