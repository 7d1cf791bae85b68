"""Every node's book, behind one lock. No I/O happens while it is held."""

import contextlib
import threading
from collections.abc import Callable, Iterable, Iterator

from kuryr_pool.model.trouble import TroubleError
from kuryr_pool.pools.book import Book, Policy
from kuryr_pool.runtime.queue import Clock


class Ledger:
    def __init__(
        self, policy: Policy, clock: Clock, wake_pod: Callable[[str, str], None], replan: Callable[[str], None]
    ) -> None:
        """`wake_pod(node, pod)` and `replan(node)` must do no more than queue a key."""
        self.policy = policy
        self.clock = clock
        self._wake_pod = wake_pod
        self.replan = replan
        self._lock = threading.RLock()
        self._books: dict[str, Book] = {}
        self._reserved: set[str] = set()
        self.surveyed = False  # until the books have been compared with Neutron, nothing is created or deleted
        self.trouble: TroubleError | None = None  # what keeps that from happening
        self.dead_hosts: frozenset[str] = frozenset()  # on an operator's word, while their request runs

    @contextlib.contextmanager
    def open(self, node: str, *, replan: bool = True) -> Iterator[Book]:
        """Lend a node's book. Afterwards, waiting pods are served and the node's work is planned anew."""
        with self._lock:
            book = self._books.get(node) or self._books.setdefault(node, Book(node, self.policy))
            book.now = self.clock()
            yield book
            book.settle()
            woken, book.woken = book.woken, set()
        for pod in sorted(woken):
            self._wake_pod(node, pod)
        if replan:
            self.replan(node)

    def books(self, *, replan: bool = False) -> Iterator[Book]:
        """Lend each book in turn, so that pods are served in between. Do not leave the loop early."""
        for node in list(self._books):
            with self.open(node, replan=replan) as book:
                yield book

    def replan_all(self) -> None:
        for node in list(self._books):
            self.replan(node)

    def has(self, node: str) -> bool:
        return node in self._books

    def drop(self, node: str) -> None:
        with self._lock:
            self._books.pop(node, None)

    @contextlib.contextmanager
    def reserve(self, port_ids: Iterable[str]) -> Iterator[set[str]]:
        """Lend those of the ports that no book has and nobody else is entering or deleting."""
        with self._lock:
            mine = set(port_ids) - self._reserved
            for book in self._books.values():
                mine -= {*(mine & book.records.keys()), *(mine & book.retired)}
                if book.gateway:
                    mine.discard(book.gateway.port.id)
            self._reserved |= mine
        try:
            yield mine
        finally:
            with self._lock:
                self._reserved -= mine
