"""Keep each book in step with its Node."""

from collections.abc import Callable

from kuryr_pool.drivers.selection import Choice
from kuryr_pool.kube import paths
from kuryr_pool.model.cluster import Node
from kuryr_pool.model.trouble import TroubleError
from kuryr_pool.pools.dependencies import Dependencies
from kuryr_pool.pools.view import BookView


class NodeHandler:
    def __init__(self, deps: Dependencies, choice: Choice, on_known: Callable[[], None]) -> None:
        self._deps = deps
        self._choice = choice
        self._on_known = on_known
        self._deleted: set[str] = set()  # while we watched, knowing this cluster to be the one that the nodes follow
        self._told: dict[str, dict[str, str]] = {}  # by node and reason, what its last Events said
        self.queue = deps.queue("node", self._reconcile)
        deps.nodes.subscribe(self._on_change)

    def plan(self, book: BookView) -> None:
        if node := self._deps.nodes.get(book.node):
            self._tell(node, book)
        elif not book.machine.gone:
            self.queue.add(book.node)

    def enter(self, node: Node) -> None:
        with self._deps.ledger.edit(node.name) as book:
            book.node_is_server(node.server)
            book.node_cordoned(node.cordoned)
            book.node_out_of_service(node.out_of_service)
            try:
                driver = self._choice.vif_for(node)
                book.node_seen(driver, self._choice.pooled[driver], self._choice.vifs[driver].uses_trunk)
            except TroubleError as error:
                book.node_refused(error)
        self._on_known()

    def _tell(self, node: Node, book: BookView) -> None:
        troubles = [book.trouble, book.silence if book.stored and book.stored.status_fault else None]
        news = {trouble.reason: str(trouble) for trouble in troubles if trouble}
        news |= book.status.troubles
        news |= {"LeftAloneOnNode": "; ".join(book.status.left_alone)} if book.status.left_alone else {}
        for reason, message in news.items() - self._told.pop(node.name, {}).items():
            self._deps.events.warn(node, TroubleError(reason, message))
        if news:
            self._told[node.name] = news

    def _on_change(self, old: Node | None, new: Node | None) -> None:
        if old and not new and self._deps.ledger.cluster.cluster_id:
            self._deleted.add(old.name)
        if node := new or old:
            self.queue.add(node.name)

    def _reconcile(self, name: str) -> None:
        deps = self._deps
        if node := deps.nodes.get(name):
            self._deleted.discard(name)
            self.enter(node)
        # Its ports are about to be deleted, so a cache's word is not enough.
        elif deps.kube.find(paths.named(paths.NODES, name)) is not None:
            self.queue.add(name, 1.0)
        elif deps.ledger.has(name):
            with deps.ledger.edit(name) as book:
                book.node_deleted(witnessed=name in self._deleted)
            self._told.pop(name, None)
            self._deleted.discard(name)
