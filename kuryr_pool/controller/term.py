"""All that a controller holds while it leads. Nothing of it is carried into its next time as leader."""

import logging
import math
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

from kuryr_pool.config.controller import VifPool
from kuryr_pool.config.settings import Settings
from kuryr_pool.controller.direct import DirectCallServer
from kuryr_pool.controller.gateways import Gateways
from kuryr_pool.controller.metrics import Metrics
from kuryr_pool.controller.namespaces import NamespaceNetworks
from kuryr_pool.controller.nodes import NodeHandler
from kuryr_pool.controller.pods import PodHandler
from kuryr_pool.controller.prefill import Prefiller
from kuryr_pool.controller.ranges import Ranges
from kuryr_pool.controller.service_routes import ServiceRoutes
from kuryr_pool.drivers.contracts import Context
from kuryr_pool.drivers.owners import Owners
from kuryr_pool.drivers.profiles import Profiles
from kuryr_pool.drivers.selection import choose
from kuryr_pool.kube import paths
from kuryr_pool.kube.client import KubeClient, Query
from kuryr_pool.kube.events import Events
from kuryr_pool.kube.informer import Informer, Keyed
from kuryr_pool.kube.writer import Writer
from kuryr_pool.model.attachments import AttachmentDefinition
from kuryr_pool.model.cluster import Namespace, Node, Pod
from kuryr_pool.model.inventory import Inventory
from kuryr_pool.model.inventory_format import parse_inventory
from kuryr_pool.model.proof import Gate
from kuryr_pool.model.reading import Json
from kuryr_pool.model.trouble import NotYetError, TroubleError
from kuryr_pool.neutron.api import Api
from kuryr_pool.neutron.cloud import Cloud
from kuryr_pool.neutron.mark import Mark
from kuryr_pool.neutron.transport import Transport
from kuryr_pool.pools.audit import Auditor
from kuryr_pool.pools.book import Policy
from kuryr_pool.pools.dependencies import CLUSTER, Dependencies
from kuryr_pool.pools.ledger import Ledger
from kuryr_pool.pools.naming import Namer
from kuryr_pool.pools.publish import Publisher
from kuryr_pool.pools.readiness import ReadinessPoller
from kuryr_pool.pools.recycle import Recycler
from kuryr_pool.pools.refill import Refiller
from kuryr_pool.pools.retire import Retirer
from kuryr_pool.pools.scarcity import Scarcity
from kuryr_pool.pools.tidying import tidy
from kuryr_pool.runtime.queue import Clock, WorkQueue

LOG = logging.getLogger(__name__)

T = TypeVar("T", bound=Keyed)

# A pod that stops matching arrives as deleted, which is just what its ports need.
_LIVE_PODS = {"fieldSelector": "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed"}
_PLAN_DELAY = 0.05  # gathers a burst's changes into one plan, and keeps planning out of a pod's way
_HEAD_START = 1.0  # for the first audit, which finds what pods did to their ports while nobody led


class Term:
    """To drive one by hand: `refresh` its informers, call `recover`, then `run_due` on its queues."""

    def __init__(
        self,
        settings: Settings,
        cluster_id: str,
        kube: KubeClient,
        neutron: Transport,
        check_leading: Callable[[], None],
        metrics: Metrics,
        clock: Clock = time.monotonic,
        wall_clock: Clock = time.time,
    ) -> None:
        self._settings, self._kube, self._check_leading = settings, kube, check_leading
        self._recovery = threading.Lock()
        self.recovered = self.serving = False
        self.informers: list[Informer[Any]] = []
        pods = self._informer(paths.PODS, Pod.from_json, self._on_pod, _LIVE_PODS)
        nodes = self._informer(paths.NODES, Node.from_json, self._on_node)
        namespaces = self._informer(paths.NAMESPACES, Namespace.from_json, self._on_namespace)
        self._inventories = self._informer(paths.INVENTORIES, parse_inventory, self._on_inventory)
        definitions = None
        if set(settings.kubernetes.multi_vif_drivers) - {"noop"}:
            path, parse = paths.NETWORK_ATTACHMENTS, AttachmentDefinition.from_json
            definitions = self._informer(path, parse, lambda *_: self.pods.reconsider_waiting(), optional=True)

        defaults, choice = settings.neutron_defaults, choose(settings)
        gate = Gate(self._check_may_write_to_neutron, self._check_may_delete)
        api = Api(neutron, settings.neutron.max_concurrent_requests, gate, metrics.observe_neutron)
        cloud = Cloud(api, Mark(cluster_id, defaults.resource_tags), defaults.network_device_mtu)
        self._namespace_subnets: dict[str, tuple[str, ...]] = {}
        owners = self._owners = Owners(cloud, clock, self._on_owners)
        attachments = definitions.values if definitions else tuple
        context = Context(
            settings, cloud, self._namespace_subnets, attachments, owners, nodes.values, self._vlans_in_use
        )
        policy = Policy(settings.vif_pool, settings.services.enabled, tally=metrics.tally, approved=owners.approved)
        self.ledger = Ledger(
            policy,
            clock,
            wake_pod=lambda node, pod: self.pods.queue.add((node, pod)),
            replan=lambda node: self._plans.add(node, _PLAN_DELAY),
        )
        writer = Writer(kube, Gate(check_leading))
        events = Events(writer, settings.kubernetes.use_events, clock)
        vifs = {name: driver(context) for name, driver in choice.vifs.items()}
        deps = Dependencies(
            settings, self.ledger, cloud, vifs, kube, writer, events, pods, nodes, namespaces, wall_clock
        )
        self.deps, self.profiles = deps, Profiles(choice, context)

        self._direct_calls = DirectCallServer(settings, kube, pods.get) if settings.direct_call.enabled else None
        announce = self._direct_calls.announce if self._direct_calls else None
        self.pods = PodHandler(deps, self.profiles, metrics.time_to_vif.observe, announce)
        self._nodes = NodeHandler(deps, choice, self.pods.reconsider_waiting)
        self._prefiller = Prefiller(deps, self.profiles)
        self.networks = NamespaceNetworks(
            deps, choice.namespace_project(context), self._namespace_subnets, self._usable
        )
        scarcity = Scarcity(self.ledger)
        gateways = Gateways(deps, scarcity, self.profiles.default, Ranges(settings, cloud, kube))
        self.gateways = gateways
        refiller = Refiller(deps, scarcity, audit_soon=lambda: self.auditor.soon())
        retirer = Retirer(deps, on_deleted=refiller.room_was_made)
        self.auditor: Auditor = Auditor(
            deps,
            self.profiles,
            refiller.room_was_made,
            self.networks.learn_subnets,
            lambda survey: gateways.inspect(survey.ports),
        )
        # The publisher comes last: the others may change the book.
        self._planners = (
            *(self._nodes, gateways, ServiceRoutes(deps), refiller, retirer),
            *(self.auditor, self.auditor.handouts, Recycler(deps, lambda: self.auditor.handouts.last_check)),
            *(ReadinessPoller(deps), Namer(deps), Publisher(deps)),
        )
        self._plans: WorkQueue[str] = deps.queue("plan", self._plan)
        workers = (self.pods, self.networks, self._prefiller, owners, events, *self._planners)
        self.queues: list[WorkQueue[Any]] = [self._plans, *(worker.queue for worker in workers)]

    def recover(self) -> None:
        """Rebuild the books from the pods and the inventories alone, so that pods are served with Neutron down."""
        deps = self.deps
        with self._recovery:
            for pod in deps.pods.values():
                if pod.node and pod.needs_ports and pod.vifs:
                    with self.ledger.open(pod.node) as book:
                        book.keep(pod.key, pod.port_ids)
            for inventory in self._inventories.values():
                self._restore(inventory)
            self.recovered = True
        for node in deps.nodes.values():
            self._nodes.enter(node)
        # A running pod whose annotation was removed must find its port before a new pod takes it.
        for pod in deps.pods.values():
            if pod.node and pod.needs_ports and pod.addresses and not pod.vifs:
                with self.ledger.open(pod.node) as book:
                    book.hold_back(pod.addresses)
        self.auditor.queue.add(CLUSTER)
        self.networks.survey()

    def run(self, ended: threading.Event) -> None:
        """Work until the event is set."""
        if self._direct_calls:
            self._direct_calls.start()
        try:
            for informer in self.informers:
                informer.start()
            for informer in self.informers:
                while not informer.synced.wait(0.1):
                    if ended.is_set():
                        return
                    if not informer.alive:
                        raise RuntimeError("a watch has died")  # and so does this thread, which fails liveness
            self.recover()
            for queue in self.queues:
                if queue is not self.pods.queue:
                    queue.start()
            self.auditor.tried.wait(_HEAD_START)
            self.pods.queue.start()
            self.serving = True
            LOG.info("Serving pods")
            ended.wait()
        finally:
            self.serving = False
            for queue in self.queues:
                queue.stop(patience=0)
            for part in self._parts:
                part.stop()
            if self._direct_calls:
                self._direct_calls.stop()

    @property
    def stuck(self) -> bool:
        return self.serving and not all(part.alive for part in self._parts)

    def resize(self, settings: VifPool) -> None:
        self.ledger.policy.settings = settings
        self.ledger.replan_all()

    def set_draining(self, draining: bool) -> None:
        if not draining:
            # A purge may have deleted these.
            self._namespace_subnets.clear()
            self.gateways.forget_group()
        self.ledger.policy.draining = draining
        self.networks.survey()
        self.pods.reconsider_waiting()
        self.ledger.replan_all()

    @property
    def _parts(self) -> list[Informer[Any] | WorkQueue[Any]]:
        return [*self.informers, *self.queues]

    def _check_may_write_to_neutron(self) -> None:
        self._check_leading()
        if not self.ledger.policy.cluster_id:
            trouble = self.ledger.trouble
            raise TroubleError(trouble.reason, str(trouble)) if trouble else NotYetError("Neutron has yet to be read")

    def _check_may_delete(self) -> None:
        if self.ledger.policy.settings.halt_deletes:
            raise NotYetError("[vif_pool] halt_deletes is on")

    def _vlans_in_use(self, node: str) -> set[int]:
        with self.ledger.open(node, replan=False) as book:
            return book.vlans_in_use()

    def _informer(
        self,
        path: str,
        parse: Callable[[Json], T],
        on_change: Callable[[T | None, T | None], None],
        query: Query | None = None,
        optional: bool = False,
    ) -> Informer[T]:
        informer = Informer(self._kube, self._settings.kubernetes, path, parse, query=query, optional=optional)
        informer.subscribe(on_change)
        self.informers.append(informer)
        return informer

    def _restore(self, inventory: Inventory) -> None:
        self.ledger.policy.draining |= inventory.spec.draining
        self._owners.remember(inventory.spec.approved)
        for entry in inventory.spec.ports.values():
            subnets = [address.subnet for address in entry.port.addresses]
            self.deps.cloud.subnets.remember(subnets)
            if uid := subnets[0].namespace_uid:
                self._namespace_subnets[uid] = entry.pool.profile.subnets
        with self.ledger.open(inventory.node) as book:
            book.restore(inventory)

    def _plan(self, node: str) -> None:
        if self.ledger.has(node):
            with self.ledger.open(node, replan=False) as book:
                due = tidy(book)
                for planner in self._planners:
                    planner.plan(book)
                if due < math.inf:
                    self._plans.add(node, due - book.now)

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        self.pods.on_change(old, new)

    def _on_node(self, old: Node | None, new: Node | None) -> None:
        self._nodes.on_change(old, new)

    def _on_namespace(self, old: Namespace | None, new: Namespace | None) -> None:
        self.networks.on_change(old, new)
        if new:
            self._usable(new)
        elif old:
            self._prefiller.forget(old)

    def _usable(self, namespace: Namespace) -> None:
        self.pods.reconsider_waiting()
        self._prefiller.consider(namespace)

    def _on_owners(self) -> None:
        self.pods.reconsider_waiting()
        for namespace in self.deps.namespaces.values():
            self._prefiller.consider(namespace)

    def _on_inventory(self, old: Inventory | None, new: Inventory | None) -> None:
        with self._recovery:
            if self.recovered and new:
                with self.ledger.open(new.node) as book:
                    book.observe(new)
            elif self.recovered and old and self.ledger.has(old.node):
                with self.ledger.open(old.node) as book:
                    book.stored = None
