"""What the workers around the ledger have in common."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import TypeVar

from kuryr_pool.config.settings import Settings
from kuryr_pool.drivers.contracts import VifDriver
from kuryr_pool.kube.client import KubeClient, KubeError
from kuryr_pool.kube.events import Events
from kuryr_pool.kube.informer import Informer
from kuryr_pool.kube.writer import Writer
from kuryr_pool.model.cluster import Namespace, Node, Pod
from kuryr_pool.model.port import Trunk
from kuryr_pool.model.reading import FormatError
from kuryr_pool.model.trouble import NotYetError, TroubleError
from kuryr_pool.neutron.cloud import Cloud
from kuryr_pool.neutron.ports import POOLED_NAME
from kuryr_pool.pools.ledger import Ledger
from kuryr_pool.runtime.queue import Clock, WorkQueue

K = TypeVar("K", bound=Hashable)

CLUSTER = "cluster"  # the only key of a worker that treats all nodes in one batch


@dataclass(frozen=True)
class Dependencies:
    """A worker has a `queue`, and a `plan(book)` that only decides what to put on it and when."""

    settings: Settings
    ledger: Ledger
    cloud: Cloud
    vifs: Mapping[str, VifDriver]
    kube: KubeClient
    writer: Writer
    events: Events
    pods: Informer[Pod]
    nodes: Informer[Node]
    namespaces: Informer[Namespace]
    wall_clock: Clock

    @property
    def pooled_name(self) -> str:
        return POOLED_NAME if self.settings.kubernetes.port_debug else ""

    def queue(
        self, name: str, reconcile: Callable[[K], None], workers: int = 1, first_pause: float = 1.0
    ) -> WorkQueue[K]:
        expected = (TroubleError, NotYetError, KubeError, FormatError)
        return WorkQueue(
            name, reconcile, workers=workers, expected=expected, backoff=(first_pause, 15.0), clock=self.ledger.clock
        )

    def share_of_calls(self, share: float) -> int:
        """How many workers take up this share of the Neutron calls that may be under way at once."""
        return max(1, int(self.settings.neutron.max_concurrent_requests * share))

    def trunk_of(self, node_name: str, driver: str) -> Trunk | None:
        """Return a node's trunk, asking Neutron only the first time. Raises TroubleError or NotYetError."""
        with self.ledger.open(node_name, replan=False) as book:
            if book.trunk:
                return book.trunk
        node = self.nodes.get(node_name)
        if node is None:
            raise NotYetError(f"there is no node {node_name}")
        trunk = self.vifs[driver].trunk_of(node)
        with self.ledger.open(node_name, replan=trunk is not None) as book:
            book.trunk = trunk
        return trunk

    def forget_trunk(self, node_name: str) -> None:
        with self.ledger.open(node_name) as book:
            book.trunk = None
