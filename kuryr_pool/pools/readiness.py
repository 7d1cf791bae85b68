"""Learn from Neutron which ports have become ACTIVE, where the node's switch cannot tell. One list serves all."""

from kuryr_pool.model.port import VlanPlug
from kuryr_pool.pools.book import Book
from kuryr_pool.pools.dependencies import CLUSTER, Dependencies
from kuryr_pool.pools.record import Purpose, Record, State
from kuryr_pool.pools.view import BookView

_QUICKEST, _SLOWEST = 0.25, 10.0


class ReadinessPoller:
    def __init__(self, deps: Dependencies) -> None:
        self._deps = deps
        self._first_seen: dict[str, float] = {}
        self._last_poll = 0.0
        self.queue = deps.queue("readiness", self._poll)

    def plan(self, book: BookView) -> None:
        if awaited := _awaited(book):
            age = book.now - max(self._first_seen.get(port.id, book.now) for port in awaited)
            self.queue.add(CLUSTER, self._last_poll + min(max(age / 4, _QUICKEST), _SLOWEST) - book.now)

    def _poll(self, _: str) -> None:
        ledger = self._deps.ledger
        awaited = {book.node: _awaited(book) for book in ledger.read_all()}
        now = self._last_poll = ledger.clock()
        self._first_seen = {
            one.id: self._first_seen.get(one.id, now) for records in awaited.values() for one in records
        }
        active = self._deps.cloud.ports.active_among(self._first_seen)
        for node, records in awaited.items():
            if records and ledger.has(node):
                with ledger.edit(node) as book:
                    for record in records:
                        self._note(book, record, record.id in active)

    def _note(self, book: Book, record: Record, active: bool) -> None:
        patience = self._deps.settings.cni_daemon.port_ready_timeout
        # Any other port is DOWN until its node plugs it, so only the node can say that it is late.
        pooled_subport = isinstance(record.port.plug, VlanPlug) and record.purpose is Purpose.POOLED
        if active:
            book.became_active(record.id)
        elif pooled_subport and book.now - self._first_seen[record.id] > patience:
            book.found_broken(record.id, f"it was not ACTIVE {patience} s after it joined its trunk")


def _awaited(book: BookView) -> list[Record]:
    node_asks = book.exchange.answered and not book.status.switch_reports
    return [
        record
        for record in book.records.values()
        if not (record.port.active or record.fault or record.state is State.RECYCLABLE)
        if node_asks or isinstance(record.port.plug, VlanPlug)
    ]
