"""Learn from Neutron which ports have become ACTIVE, where the node's switch cannot tell. One list serves all."""

import dataclasses

from kuryr_pool.model.port import Port, VlanPlug
from kuryr_pool.pools.book import Book
from kuryr_pool.pools.dependencies import CLUSTER, Dependencies
from kuryr_pool.pools.record import State

_QUICKEST, _SLOWEST = 0.25, 10.0


class ReadinessPoller:
    def __init__(self, deps: Dependencies) -> None:
        self._deps = deps
        self._first_seen: dict[str, float] = {}
        self._last_poll = 0.0
        self.queue = deps.queue("readiness", self._poll)

    def plan(self, book: Book) -> None:
        if awaited := _awaited(book):
            age = book.now - max(self._first_seen.get(port.id, book.now) for port in awaited)
            self.queue.add(CLUSTER, self._last_poll + min(max(age / 4, _QUICKEST), _SLOWEST) - book.now)

    def _poll(self, _: str) -> None:
        ledger = self._deps.ledger
        awaited = {book.node: [port.id for port in _awaited(book)] for book in ledger.books()}
        now = self._last_poll = ledger.clock()
        self._first_seen = {one: self._first_seen.get(one, now) for port_ids in awaited.values() for one in port_ids}
        active = self._deps.cloud.ports.active_among(self._first_seen)
        for node, port_ids in awaited.items():
            if port_ids:
                with ledger.open(node) as book:
                    for port_id in port_ids:
                        self._note(book, port_id, port_id in active)

    def _note(self, book: Book, port_id: str, active: bool) -> None:
        record, patience = book.records.get(port_id), self._deps.settings.cni_daemon.port_ready_timeout
        if active and book.gateway and book.gateway.port.id == port_id:
            book.gateway = dataclasses.replace(book.gateway, port=dataclasses.replace(book.gateway.port, active=True))
        elif active and record:
            record.port = dataclasses.replace(record.port, active=True)
        # Any other port is DOWN until its node plugs it, so only the node can say that it is late.
        elif record and isinstance(record.port.plug, VlanPlug) and book.now - self._first_seen[port_id] > patience:
            book.condemn(record, f"it was not ACTIVE {patience} s after it joined its trunk")


def _awaited(book: Book) -> list[Port]:
    ports = [one.port for one in book.records.values() if one.state is not State.RECYCLABLE and not one.fault]
    node_asks = book.stored is not None and book.stored.status is not None and not book.status.switch_reports
    return [
        port
        for port in (*ports, *([book.gateway.port] if book.gateway else []))
        if not port.active and (node_asks or isinstance(port.plug, VlanPlug))
    ]
