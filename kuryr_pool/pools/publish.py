"""Write each node's book to its PortInventory."""

import dataclasses
import math

from kuryr_pool.kube import paths
from kuryr_pool.kube.client import KubeError
from kuryr_pool.kube.writer import Unchanged
from kuryr_pool.model.inventory_format import dump_inventory, parse_inventory
from kuryr_pool.pools.book import Book
from kuryr_pool.pools.dependencies import Dependencies
from kuryr_pool.pools.record import State


class Publisher:
    def __init__(self, deps: Dependencies) -> None:
        self._deps = deps
        self.queue = deps.queue("inventory", self._publish, workers=4, first_pause=0.05)

    def plan(self, book: Book) -> None:
        if (due := _due(book)) < math.inf:
            self.queue.add(book.node, due - book.now, urgent=bool(book.waiting))

    def _publish(self, node: str) -> None:
        deps, path = self._deps, paths.named(paths.INVENTORIES, node)
        if not deps.ledger.has(node):
            return
        with deps.ledger.open(node, replan=False) as book:
            if _due(book) > book.now:
                self.plan(book)
                return
            stored, spec = book.stored, None if _finished(book) else book.spec()
            if spec is None and stored is None:
                deps.ledger.drop(node)
                return
        answer, failure = None, None
        try:
            if spec is None:
                deps.writer.delete(path, Unchanged(version=stored.version if stored else None))
            elif stored is None:
                answer = deps.writer.create(paths.INVENTORIES, dump_inventory(node, spec, None))
            else:
                answer = deps.writer.replace(path, dump_inventory(node, spec, None), Unchanged(version=stored.version))
        except KubeError as error:
            if not error.outdated:
                self._tell_waiting_pods(node, error)
                raise
            answer = deps.kube.find(path)
            # A node's answer often comes in between. Only a refusal with no such cause is a failure.
            if (answer and answer["metadata"]["resourceVersion"]) == (stored and stored.version):
                failure = error
        inventory = parse_inventory(answer) if answer else None
        with deps.ledger.open(node) as book:
            # Unless the watch has brought more, the answer counts whatever its version: etcd may have been restored.
            if inventory is None or book.stored is stored:
                book.stored = None
            if inventory:
                book.observe(inventory)
        if failure:
            self._tell_waiting_pods(node, failure)
            raise failure

    def _tell_waiting_pods(self, node: str, error: KubeError) -> None:
        """No new port is handed out until the inventory lists it."""
        with self._deps.ledger.open(node, replan=False) as book:
            waiting = list(book.waiting) if error.status else []
        for pod in filter(None, map(self._deps.pods.get, waiting)):
            self._deps.events.warn(pod, error.as_trouble())


def _finished(book: Book) -> bool:
    return book.gone and not (
        book.records or book.pools or book.gateway or book.retired or book.bookings or book.waiting
    )


def _due(book: Book) -> float:
    if _finished(book):
        return book.now
    spec = book.spec()
    if book.stored is None:
        return book.now if book.driver or spec.ports or spec.retired else math.inf
    # A release is no reason to write until the port has rested. By then, others have joined it.
    stored = book.stored.spec
    resting = {
        record.port.id: record.rests_until
        for record in book.in_state(State.RECYCLABLE)
        if not record.doomed and (entry := stored.ports.get(record.port.id)) and not entry.release
    }
    rest = dataclasses.replace(spec, ports={**spec.ports, **{port_id: stored.ports[port_id] for port_id in resting}})
    return book.now if rest != stored else min(resting.values(), default=math.inf)
