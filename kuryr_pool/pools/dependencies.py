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
from kuryr_pool.model.claim import PortClaim
from kuryr_pool.model.cluster import Namespace, Node, Pod
from kuryr_pool.model.port import Trunk
from kuryr_pool.model.reading import FormatError
from kuryr_pool.model.trouble import NotYetError, TroubleError
from kuryr_pool.neutron.cloud import Cloud
from kuryr_pool.neutron.ports import POOLED_NAME
from kuryr_pool.policy.policies import NetworkPolicy
from kuryr_pool.pools.known_nodes import KnownNodes
from kuryr_pool.pools.ledger import Ledger
from kuryr_pool.runtime.queue import Clock, WorkQueue

K = TypeVar("K", bound=Hashable)

CLUSTER = "cluster"  # the only key of a worker that treats all nodes in one batch
BY_NAMESPACE = "namespace"  # an index of the pods, the policies and the claims
BY_CLAIM = "claim"  # of the pods, by the key of the claim that they ask for
BY_ID = "id"  # of the claims, by their own id and by their port's


@dataclass(frozen=True)
class Dependencies:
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
    policies: Informer[NetworkPolicy]
    claims: Informer[PortClaim]
    wall_clock: Clock
    known_nodes: KnownNodes  # in place of `nodes`, wherever their addresses matter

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

    def wall_time(self, when: float) -> float:
        """Turn a time of the ledger's clock into seconds since the epoch."""
        return self.wall_clock() - (self.ledger.clock() - when)

    def share_of_calls(self, share: float) -> int:
        """How many workers take up this share of the Neutron calls that may be under way at once."""
        return max(1, int(self.settings.neutron.max_concurrent_requests * share))

    def trunk_of(self, node_name: str, driver: str) -> Trunk | None:
        """Return a node's trunk, asking Neutron only the first time. Raises TroubleError or NotYetError."""
        with self.ledger.read(node_name) as view:
            if view.machine.trunk:
                return view.machine.trunk
        node = self.nodes.get(node_name)
        if node is None:
            raise NotYetError(f"there is no node {node_name}")
        if trunk := self.vifs[driver].trunk_of(node):
            with self.ledger.edit(node_name) as book:
                book.trunk_found(trunk)
        return trunk

    def tell_of_trouble(self, node_name: str) -> None:
        """Give the node, and its pods that have yet to start, an Event for whatever holds them all up."""
        with self.ledger.read(node_name) as book:
            trouble, pods = book.trouble, [*book.bookings, *book.waiting]
        starting = [pod for pod in map(self.pods.get, pods) if pod and not pod.addresses]
        for subject in filter(None, [self.nodes.get(node_name), *starting]):
            if trouble:
                self.events.warn(subject, trouble)
