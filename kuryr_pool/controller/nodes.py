"""Keep each book in step with its Node."""

from collections.abc import Callable

from kuryr_pool.drivers.selection import Choice
from kuryr_pool.kube import paths
from kuryr_pool.model.cluster import Node
from kuryr_pool.model.trouble import TroubleError
from kuryr_pool.pools.book import Book
from kuryr_pool.pools.dependencies import Dependencies


class NodeHandler:
    def __init__(self, deps: Dependencies, choice: Choice, on_known: Callable[[], None]) -> None:
        self._deps = deps
        self._choice = choice
        self._on_known = on_known
        self._left_alone: dict[str, tuple[str, ...]] = {}  # by node, as last told
        self._deleted: set[str] = set()  # while we watched, knowing this cluster to be the one that the nodes follow
        self.queue = deps.queue("node", self._reconcile)

    def plan(self, book: Book) -> None:
        self._tell_left_alone(book)
        if not book.gone and self._deps.nodes.get(book.node) is None:
            self.queue.add(book.node)

    def _tell_left_alone(self, book: Book) -> None:
        left = book.status.left_alone
        if left != self._left_alone.get(book.node, ()) and (node := self._deps.nodes.get(book.node)):
            self._left_alone[book.node] = left
            if left:
                self._deps.events.warn(node, TroubleError("LeftAloneOnNode", "; ".join(left)))

    def on_change(self, old: Node | None, new: Node | None) -> None:
        if old and not new and self._deps.ledger.policy.cluster_id:
            self._deleted.add(old.name)
        if node := new or old:
            self.queue.add(node.name)

    def enter(self, node: Node) -> None:
        driver, trouble = None, None
        try:
            driver = self._choice.vif_for(node)
        except TroubleError as error:
            trouble = error
            self._deps.events.warn(node, error)
        with self._deps.ledger.open(node.name) as book:
            if driver != book.driver or trouble:
                book.trouble = trouble
                book.woken.update(book.waiting)
            book.driver, book.gone, book.removed = driver, False, False
            book.pooled = self._choice.pooled.get(driver or "", book.pooled)
        self._on_known()

    def _reconcile(self, name: str) -> None:
        deps = self._deps
        if node := deps.nodes.get(name):
            self._deleted.discard(name)
            self.enter(node)
        # Its ports are about to be deleted, so a cache's word is not enough.
        elif deps.kube.find(paths.named(paths.NODES, name)) is not None:
            self.queue.add(name, 1.0)
        elif deps.ledger.has(name):
            with deps.ledger.open(name) as book:
                book.driver, book.gone = None, True
                book.removed |= name in self._deleted
                book.woken.update(book.waiting)
            self._deleted.discard(name)
