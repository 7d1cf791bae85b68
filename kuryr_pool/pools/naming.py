"""Name held ports after their pods. It is the least urgent work, and a short-lived pod never causes any."""

from collections.abc import Iterator

from kuryr_pool.neutron.errors import NeutronError
from kuryr_pool.pools.book import Book
from kuryr_pool.pools.dependencies import Dependencies
from kuryr_pool.pools.proofs import Recorded
from kuryr_pool.pools.record import Record, State


class Namer:
    def __init__(self, deps: Dependencies) -> None:
        self._deps = deps
        self.queue = deps.queue("name", self._name_one, deps.share_of_calls(1 / 8))

    def plan(self, book: Book) -> None:
        if due := [when for when, _, _ in self._unnamed(book)]:
            self.queue.add(book.node, min(due) - book.now)

    def _unnamed(self, book: Book) -> Iterator[tuple[float, Record, str]]:
        deps = self._deps
        refilling = any(pool.creating for pool in book.pools.values())
        if deps.settings.kubernetes.port_debug and deps.ledger.surveyed and not refilling:
            for record in book.in_state(State.HELD):
                pod = deps.pods.get(min(record.holders))
                if pod and record.name != pod.name:
                    yield record.since + book.policy.settings.ports_pool_update_frequency, record, pod.name

    def _name_one(self, node: str) -> None:
        with self._deps.ledger.open(node) as book:
            due = [(record, name) for when, record, name in self._unnamed(book) if when <= book.now]
        if not due:
            return
        record, name = due[0]
        try:
            self._deps.cloud.ports.update(record.port.id, {"name": name}, Recorded(self._deps, node, record.port.id))
        except NeutronError as error:
            if not error.refused_for_good:
                raise
        with self._deps.ledger.open(node):
            record.name = name
