"""Every node's book, behind one lock. No I/O happens while it is held."""

import contextlib
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

from kuryr_pool.model.port import PoolKey, Profile
from kuryr_pool.model.proof import DeletesHaltedError
from kuryr_pool.model.trouble import NotYetError, TroubleError
from kuryr_pool.pools.book import Book
from kuryr_pool.pools.cluster_state import ClusterState
from kuryr_pool.pools.index import PortIndex
from kuryr_pool.pools.network_profiles import NetworkProfiles
from kuryr_pool.pools.view import BookView
from kuryr_pool.runtime.queue import Clock


class Ledger:
    def __init__(self, cluster: ClusterState, clock: Clock, tally: Counter[str]) -> None:
        self.clock = clock
        self._cluster = cluster
        self._tally = tally
        self._lock = threading.RLock()
        self._books: dict[str, Book] = {}
        self._index = PortIndex()
        self._reserved: set[str] = set()
        self._on_pod: list[Callable[[str, str], None]] = []
        self._on_node: list[Callable[[str, bool], None]] = []

    def subscribe_to_pods(self, wake: Callable[[str, str], None]) -> None:
        """`wake(node, pod)` hears that a book has news for a pod. It must do no more than queue a key."""
        self._on_pod.append(wake)

    def subscribe_to_books(self, replan: Callable[[str, bool], None]) -> None:
        """`replan(node, at_once)` hears that a book may have changed. It must do no more than queue a key."""
        self._on_node.append(replan)

    # What all books share

    @property
    def cluster(self) -> ClusterState:
        return self._cluster

    def update(self, **changes: Any) -> None:
        """Change fields of `cluster`."""
        with self._lock:
            before, self._cluster = self._cluster, replace(self._cluster, **changes)
        if self._cluster != before:
            self.replan_all()

    def profiles_sorted(self, profiles: NetworkProfiles) -> None:
        """As `update`, but only the nodes are replanned that have a pool whose sizes change with it."""
        with self._lock:
            before, self._cluster = self._cluster.network_profiles, replace(self._cluster, network_profiles=profiles)
        if before == profiles:
            return
        resized: dict[tuple[Profile, bool], bool] = {}

        def is_resized(key: PoolKey) -> bool:
            if (found := resized.get((key.profile, key.direct))) is None:
                found = resized[key.profile, key.direct] = before.sizing_of(key) != profiles.sizing_of(key)
            return found

        for node in [book.node for book in self.read_all() if any(map(is_resized, book.pools))]:
            self.replan(node)

    def check_may_write(self) -> None:
        """To Neutron. Raises TroubleError or NotYetError."""
        if not self._cluster.cluster_id:
            trouble = self._cluster.trouble
            raise TroubleError(trouble.reason, str(trouble)) if trouble else NotYetError("Neutron has yet to be read")

    def check_may_delete(self) -> None:
        if self._cluster.settings.halt_deletes:
            raise DeletesHaltedError

    # Reading

    def nodes(self) -> list[str]:
        return list(self._books)

    def has(self, node: str) -> bool:
        return node in self._books

    @contextlib.contextmanager
    def read(self, node: str) -> Iterator[BookView]:
        """Lend a node's book, or an empty one if it has none."""
        with self._lock:
            yield self._books.get(node) or self._new_book(node)

    def read_all(self) -> Iterator[BookView]:
        """Lend each book in turn, so that pods are served in between."""
        for node in self.nodes():
            with self.read(node) as book:
                yield book

    def vlans_in_use(self, node: str) -> set[int]:
        with self.read(node) as book:
            return book.vlans_in_use()

    @property
    def port_count(self) -> int:
        return len(self._index)

    def node_of(self, port_id: str) -> str | None:
        """Return the node whose book has the port, or has retired it."""
        return self._index.node_of(port_id)

    def find(self, key: object) -> list[tuple[str, str]]:
        """Return the node and the id of each port with this id, MAC, IP address or claim."""
        with self._lock:
            return [(node, port_id) for node, port_id in self._index.find(key) if port_id in self._books[node].records]

    # Writing

    @contextlib.contextmanager
    def edit(self, node: str, *, replan: bool = True) -> Iterator[Book]:
        """Lend a node's book. Afterwards, waiting pods are served and the node's work is planned anew."""
        with self._lock:
            book = self._books.get(node) or self._books.setdefault(node, self._new_book(node))
            yield book
            woken, at_once = book.settle()
        for pod in sorted(woken):
            for wake in self._on_pod:
                wake(node, pod)
        if replan:
            self.replan(node, at_once)

    def replan(self, node: str, at_once: bool = False) -> None:
        for replan in self._on_node:
            replan(node, at_once)

    def replan_all(self) -> None:
        for node in self.nodes():
            self.replan(node)

    def drop_if_finished(self, node: str) -> None:
        with self._lock:
            if (book := self._books.get(node)) and book.finished:
                del self._books[node]
                if not book.machine.removed:
                    self._cluster = replace(self._cluster, has_orphans=True)

    @contextlib.contextmanager
    def reserve(self, port_ids: Iterable[str]) -> Iterator[set[str]]:
        """Lend those of the ports that no book has and nobody else is entering or deleting."""
        with self._lock:
            mine = {one for one in port_ids if one not in self._reserved and self._index.node_of(one) is None}
            self._reserved |= mine
        try:
            yield mine
        finally:
            with self._lock:
                self._reserved -= mine

    def _new_book(self, node: str) -> Book:
        return Book(node, lambda: self._cluster, self.clock, self._index, self._tally)
