"""Name held ports after their pods. It is the least urgent work, and a short-lived pod never causes any."""

from collections.abc import Iterator

from kuryr_pool.neutron.errors import NeutronError
from kuryr_pool.pools.dependencies import Dependencies
from kuryr_pool.pools.proofs import Recorded
from kuryr_pool.pools.record import Record, State
from kuryr_pool.pools.view import BookView


class Namer:
    def __init__(self, deps: Dependencies) -> None:
        self._deps = deps
        self.queue = deps.queue("name", self._name_one, deps.share_of_calls(1 / 8))

    def plan(self, book: BookView) -> None:
        if due := [when for when, _, _ in self._unnamed(book)]:
            self.queue.add(book.node, min(due) - book.now)

    def _unnamed(self, book: BookView) -> Iterator[tuple[float, Record, str]]:
        deps = self._deps
        if deps.settings.kubernetes.port_debug and book.cluster.surveyed and not book.refills:
            for record in book.in_state(State.HELD):
                pod = deps.pods.get(min(record.holders))
                if pod and record.name != pod.name:
                    yield record.since + book.cluster.settings.ports_pool_update_frequency, record, pod.name

    def _name_one(self, node: str) -> None:
        with self._deps.ledger.read(node) as view:
            due = [(record, name) for when, record, name in self._unnamed(view) if when <= view.now]
            if not due:
                self.plan(view)
        if not due:
            return
        record, name = due[0]
        try:
            self._deps.cloud.ports.update(record.port.id, {"name": name}, Recorded(self._deps, node, record.port.id))
        except NeutronError as error:
            if not error.refused_for_good:
                raise
        with self._deps.ledger.edit(node) as book:
            book.named(record.id, name)
