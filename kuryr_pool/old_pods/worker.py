"""Keep what old pods need for as long as one can exist, and then take it away."""

from dataclasses import dataclass, replace

from kuryr_pool.kube.client import KubeError
from kuryr_pool.kube.service_ranges import service_ranges
from kuryr_pool.model.addresses import IpRange, in_order
from kuryr_pool.model.inventory import Gateway
from kuryr_pool.model.proof import Proof
from kuryr_pool.model.trouble import TroubleError
from kuryr_pool.old_pods.needs import Needs, has_old_pods, is_old_daemon
from kuryr_pool.old_pods.routes import ServiceRoutes
from kuryr_pool.pools.dependencies import CLUSTER, Dependencies
from kuryr_pool.pools.gateway import GatewayTemplate
from kuryr_pool.pools.ledger import Ledger
from kuryr_pool.pools.view import BookView

_CHECK_EVERY = 300.0
_GATHER = 0.2


def _may_have_old_pods(book: BookView) -> bool:
    """A node's last answer stands while it is down, and one that is lost or unreadable proves nothing."""
    if book.machine.removed or (book.machine.gone and not book.records):
        return False
    if book.exchange.unreadable or (book.stored and book.stored.status_fault):
        return True
    return has_old_pods(book.status) if book.exchange.answered else bool(book.gateway or book.bookings)


@dataclass(frozen=True)
class NoOldPods(Proof):
    """Every node that has had pods says that none of them has the direct link."""

    ledger: Ledger

    def objection(self) -> str | None:
        node = next((book.node for book in self.ledger.read_all() if _may_have_old_pods(book)), None)
        return f"Node {node} may have pods with the direct link" if node else None


@dataclass(frozen=True)
class _Node:
    """All of a book that matters here."""

    may_have_old_pods: bool = False
    starts_anew: bool = False  # its gateway's ranges cannot be taken from its inventory alone
    gateway: Gateway | None = None  # if it has Service ranges
    ready: bool = False


class OldPods:
    """It says what the gateways need, and the pools' workers make them so."""

    def __init__(self, deps: Dependencies, per_namespace: bool) -> None:
        self._deps = deps
        self._routes = ServiceRoutes(deps) if per_namespace else None
        self._planned: dict[str, _Node] = {}
        self._began: tuple[bool, GatewayTemplate | None] | None = None
        self.queue = deps.queue("old-pods", self._reconcile)
        deps.ledger.update(old_pods=Needs(of_every_gateway=per_namespace))

    def plan(self, book: BookView) -> None:
        for gateway in (book.stored.spec.gateway if book.stored else None, book.listed_gateway):
            if gateway and self._routes:
                self._routes.remember(gateway)
        node, began = self._read(book), (book.cluster.surveyed, book.cluster.gateways)
        if node != self._planned.pop(book.node, _Node()) or began != self._began:
            self.queue.add(CLUSTER, _GATHER)
        self._began = began
        if node != _Node():
            self._planned[book.node] = node

    def _read(self, book: BookView) -> _Node:
        gateway, known = book.listed_gateway, self._deps.nodes.get(book.node)
        gateway = gateway if gateway and gateway.service_ranges else None
        found = bool(book.gateway and book.gateway.found_pairs)
        starts_anew = book.wants_gateway and (is_old_daemon(book.status) or found)
        return _Node(_may_have_old_pods(book), starts_anew, gateway, bool(gateway and known and known.ready))

    def _reconcile(self, _: str) -> None:
        ledger = self._deps.ledger
        if not ledger.cluster.surveyed:
            return
        nodes = [self._read(book) for book in ledger.read_all()]
        try:
            if any(node.may_have_old_pods for node in nodes):
                self._provide(nodes)
            else:
                self._take_away()
        except (TroubleError, KubeError) as error:
            if ledger.cluster.old_pods.services is None and any(node.starts_anew for node in nodes):
                trouble = error.as_trouble() if isinstance(error, KubeError) else error
                message = f"Daemons of an earlier release get no Service ranges: {trouble}"
                self._deps.events.warn_cluster(TroubleError(trouble.reason, message))
            raise

    def _provide(self, nodes: list[_Node]) -> None:
        ledger, template = self._deps.ledger, self._deps.ledger.cluster.gateways
        if template:
            services, anew = self._service_ranges(nodes), any(node.starts_anew for node in nodes)
            admitted = bool(services or anew)
            if template.group and admitted:
                self._deps.cloud.security_groups.admit(template.group, template.profile.project, template.pod_ranges)
            ledger.update(old_pods=Needs(services if admitted else None, of_every_gateway=self._routes is not None))
        if self._routes:
            # When no node is Ready, it is more likely their heartbeats than their gateways that have failed.
            ready = [node.gateway for node in nodes if node.gateway and node.ready]
            self._routes.lead_to(ready or [node.gateway for node in nodes if node.gateway])
        self.queue.add(CLUSTER, _CHECK_EVERY)

    def _service_ranges(self, nodes: list[_Node]) -> tuple[IpRange, ...]:
        """Pods that Kuryr wired need only what is there already: without it, they still use Octavia."""
        deps = self._deps
        stored = in_order(cidr for node in nodes if node.gateway for cidr in node.gateway.service_ranges)
        if not any(node.starts_anew for node in nodes):
            return stored
        told: tuple[IpRange, ...] = ()
        try:
            told = service_ranges(deps.kube)
        except KubeError:
            if not stored:
                raise
        if not told:
            self.queue.add(CLUSTER, deps.ledger.cluster.settings.audit_interval)
        if not (told or stored):
            message = (
                "The cluster does not tell its Service ranges, so the pods of an earlier release's kuryr-daemon "
                "reach no Service: upgrade the daemons, or run that release's controller"
            )
            deps.events.warn_cluster(TroubleError("ServiceRangesUnknown", message))
        return in_order((*stored, *told))

    def _take_away(self) -> None:
        deps, template = self._deps, self._deps.ledger.cluster.gateways
        # Their rules are about to go, so a daemon that is rolled back must wait for new ones.
        deps.ledger.update(old_pods=replace(deps.ledger.cluster.old_pods, services=None))
        # Routes first: only the ranges in the inventories tell the next leader which are ours.
        if self._routes:
            self._routes.lead_to(())
        deps.ledger.update(old_pods=Needs(of_every_gateway=False))
        if template and template.group and deps.ledger.cluster.settings.halt_deletes:
            self.queue.add(CLUSTER, _CHECK_EVERY)
        elif template and template.group:
            deps.cloud.security_groups.stop_admitting(template.group, template.pod_ranges, NoOldPods(deps.ledger))
