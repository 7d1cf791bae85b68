"""Wires together all that a controller holds while it leads. Nothing is carried into its next time as leader."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from kuryr_pool.claims.keeper import Keeper
from kuryr_pool.claims.releasing import Releaser
from kuryr_pool.config.settings import Settings
from kuryr_pool.controller.address_sets import AddressSets
from kuryr_pool.controller.claims import ClaimReader
from kuryr_pool.controller.direct import DirectCallServer
from kuryr_pool.controller.gateways import GatewayTemplates
from kuryr_pool.controller.group_changes import GroupChanges
from kuryr_pool.controller.growth import Growth
from kuryr_pool.controller.history import Recorder
from kuryr_pool.controller.in_use import InUseTracker
from kuryr_pool.controller.inventories import InventoryHandler
from kuryr_pool.controller.metrics import Metrics
from kuryr_pool.controller.names import NameReader
from kuryr_pool.controller.namespaces import NamespaceNetworks
from kuryr_pool.controller.nodes import NodeHandler
from kuryr_pool.controller.peers import Peers
from kuryr_pool.controller.pods import PodHandler
from kuryr_pool.controller.policy_events import PolicyEvents
from kuryr_pool.controller.prefill import NamespacePrefiller, NodePrefiller, ProfilePrefiller
from kuryr_pool.controller.profile_lookups import ProfileLookups
from kuryr_pool.controller.profile_status import ProfileStatuses
from kuryr_pool.controller.stray_annotations import StrayAnnotations
from kuryr_pool.controller.watches import Watches
from kuryr_pool.drivers.contracts import Context, NetworkKey
from kuryr_pool.drivers.owners import Owners
from kuryr_pool.drivers.profiles import Profiles
from kuryr_pool.drivers.selection import choose
from kuryr_pool.floating.worker import FloatingIpWorker
from kuryr_pool.kube.client import KubeClient
from kuryr_pool.kube.events import Events
from kuryr_pool.kube.informer import Informer
from kuryr_pool.kube.writer import Writer
from kuryr_pool.management.daemons import Daemons
from kuryr_pool.model.cluster import Namespace, Pod
from kuryr_pool.model.inventory import Inventory
from kuryr_pool.model.proof import Gate
from kuryr_pool.model.trouble import TroubleError
from kuryr_pool.neutron.api import Api
from kuryr_pool.neutron.cloud import Cloud
from kuryr_pool.neutron.mark import Mark
from kuryr_pool.neutron.names import Names
from kuryr_pool.neutron.transport import Transport
from kuryr_pool.old_pods.kuryr_rules import KuryrRules
from kuryr_pool.old_pods.worker import OldPods
from kuryr_pool.pools.cluster_state import ClusterState
from kuryr_pool.pools.dependencies import CLUSTER, Dependencies
from kuryr_pool.pools.known_nodes import KnownNodes
from kuryr_pool.pools.ledger import Ledger
from kuryr_pool.pools.succession import pass_on
from kuryr_pool.pools.survey import Survey
from kuryr_pool.pools.workers import Worker, Workers
from kuryr_pool.runtime.queue import Clock, WorkQueue
from kuryr_pool.runtime.tasks import Tasks
from kuryr_pool.teams.directory import Directory

LOG = logging.getLogger(__name__)

_HEAD_START = 1.0  # for the first audit, which finds what pods did to their ports while nobody led
_HAND_OVER_WITHIN = 1.0
_ERRANDS_AT_ONCE = 2  # calls to the cloud for an operator, who does not wait long for them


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
        self.serving = False
        self.began = clock()
        choice, defaults = choose(settings), settings.neutron_defaults
        watches = Watches(kube, settings, any(driver.reads_definitions for driver in choice.multi_vifs))
        self.informers, self._needed, self.inventories = watches.all, watches.needed, watches.inventories
        self.ledger = ledger = Ledger(ClusterState(settings.vif_pool, settings.services.enabled), clock, metrics.tally)

        gate = Gate(check_leading, ledger.check_may_write, check_may_delete=ledger.check_may_delete)
        api = Api(neutron, settings.neutron.max_concurrent_requests, gate, metrics.observe_neutron)
        cloud = Cloud(api, Mark(cluster_id, defaults.resource_tags), defaults.network_device_mtu)
        writer = Writer(kube, Gate(check_leading))
        self.names = Names(cloud.catalogue, clock)
        events = Events(writer, settings.kubernetes.use_events, clock, self.names.mention)

        self._owners = Owners(cloud, clock, self._on_owners)
        ledger.update(approved=self._owners.approved)
        subnets: dict[NetworkKey, tuple[str, ...]] = {}
        without_subnets: dict[NetworkKey, TroubleError] = {}
        teams = Directory()
        nodes = KnownNodes(watches.nodes, ledger, settings.pod_vif_nested.worker_nodes_subnets)
        context = Context(
            settings,
            cloud,
            subnets,
            watches.definitions.values,
            self._owners,
            nodes.values,
            ledger.vlans_in_use,
            without_subnets,
            teams,
            watches.namespaces.get,
        )
        vifs = {name: driver(context) for name, driver in choice.vifs.items()}
        caches = (watches.pods, watches.nodes, watches.namespaces, watches.policies, watches.claims)
        self.deps = deps = Dependencies(settings, ledger, cloud, vifs, kube, writer, events, *caches, wall_clock, nodes)
        self.profiles = Profiles(choice, context)

        self._direct_calls = (
            DirectCallServer(settings, kube, watches.pods.get) if settings.direct_call.enabled else None
        )
        announce = self._direct_calls.announce if self._direct_calls else None
        self.peers = Peers(deps, watches.peer_sets)
        self.history = history = Recorder(deps, watches.inventories, announce)
        self.teams = teams
        self.floating_ips = floating = FloatingIpWorker(deps, self.profiles, teams, history.floating_ip_seen)
        self.claims = claims = Keeper(deps, self.profiles, teams, floating, self._wake, metrics.claim_moves.observe)
        self.claim_reader = ClaimReader(deps, claims)
        self.pods = PodHandler(
            deps,
            self.profiles,
            claims.requests,
            floating.wishes,
            metrics.time_to_vif.observe,
            self._on_ports,
            history.annotated,
        )
        watches.definitions.subscribe(lambda *_: self.pods.reconsider_waiting())
        self._nodes = NodeHandler(deps, choice, self.pods.reconsider_waiting)
        self._prefiller = NamespacePrefiller(deps, self.profiles, teams)
        self._team_prefiller = ProfilePrefiller(deps)
        self.networks = NamespaceNetworks(
            deps, choice, context, subnets, without_subnets, self._on_network, self._pass_pools_on
        )
        self._in_use = in_use = InUseTracker(deps, teams)
        self._gateways = GatewayTemplates(deps, choice, self.profiles.default, in_use, teams)
        self._inventories = InventoryHandler(deps, watches.inventories, self._learn)
        self.address_sets = AddressSets(deps, choice, watches.address_sets, in_use)

        others: list[Worker] = [self._nodes, in_use, self._gateways, self.address_sets, self.peers, history]
        others += [OldPods(deps, choice.subnets.per_namespace), PolicyEvents(deps, self.pods.reconsider_waiting)]
        others += [NodePrefiller(deps, self.profiles), self._team_prefiller, claims, claims.mover, Releaser(deps)]
        others.append(Growth(deps, self.networks))
        others += [floating, ProfileLookups(deps, choice, watches.network_profiles, teams, self._on_profiles)]
        self.profile_statuses = ProfileStatuses(deps, watches.network_profiles, teams, self.profiles, self._on_sorted)
        for_audits = (self.networks.learn_subnets, self._gateways.prepare)
        self._workers = Workers(deps, self.profiles, others, *for_audits, history.journal, self._on_survey, floating)
        self.auditor, self.mender = self._workers.auditor, self._workers.mender
        self.room_reader = self._workers.room_reader
        self.measured = ledger, self.auditor, self.room_reader.rooms, floating, self.claim_reader
        self.name_reader = NameReader(deps, self.names)
        self.errands = Tasks("errand", _ERRANDS_AT_ONCE, clock)
        self.daemons = Daemons(settings)
        self.group_changes = GroupChanges(deps, self.profiles)
        handlers: list[Any] = [self.pods, self.networks, self._prefiller, self._owners, self.peers.sets]
        handlers += [self.profile_statuses, StrayAnnotations(deps, choice, teams), self.group_changes]
        handlers += [KuryrRules(deps), events, self.name_reader, self.errands]
        self.queues: list[WorkQueue[Any]] = [*self._workers.queues, *(handler.queue for handler in handlers)]

    @property
    def recovered(self) -> bool:
        return self._inventories.recovered

    @property
    def stuck(self) -> bool:
        return self.serving and not all(part.alive for part in self._parts)

    def failures(self) -> Iterator[tuple[str, Exception]]:
        """Name each watch and worker that keeps failing, with the cause. Pools and pods tell their own troubles."""
        told_otherwise = (self._workers.refills, self.name_reader.queue, self.claims.queue, self.claims.mover.queue)
        for informer in self.informers:
            if error := informer.failing.cause():
                yield "the watches", error
        yield from self.claim_reader.failures()
        for queue in self.queues:
            if queue not in told_otherwise:
                failures = queue.failures().items()
                yield from (
                    (f"the {queue.name} worker", error) for key, error in failures if key not in self.pods.refused
                )

    def recover(self) -> None:
        self._inventories.recover()
        for node in self.deps.nodes.values():
            self._nodes.enter(node)
        self.profile_statuses.sort_namespaces()  # or a team's pools would be cut to the default size
        self.claims.recover()
        self.group_changes.recover()
        self.peers.recover()
        self.history.recover()
        self.auditor.queue.add(CLUSTER)
        self.networks.survey()
        self.address_sets.refresh()
        self.name_reader.begin()

    def run(self, ended: threading.Event) -> None:
        """Work until the event is set."""
        if self._direct_calls:
            self._direct_calls.start()
        try:
            for informer in self.informers:
                informer.start()
            for informer in self._needed:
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

    def hand_over(self) -> None:
        """Before a clean stop, store what the next leader should know."""
        self.ledger.update(stopping=True)
        deadline = time.monotonic() + _HAND_OVER_WITHIN
        writers = (self._workers.publisher, self.history)
        while self.serving and any(one.is_behind() for one in writers) and time.monotonic() < deadline:
            time.sleep(0.02)

    def set_draining(self, draining: bool) -> None:
        self.ledger.update(draining=draining)
        self._gateways.draining_changed()
        self.networks.draining_changed()
        self.address_sets.refresh()
        self.floating_ips.reconsider(doubting=True)
        self.pods.reconsider_waiting()
        self.claims.reconsider()

    @property
    def _parts(self) -> list[Informer[Any] | WorkQueue[Any]]:
        return [*self.informers, *self.queues]

    def _learn(self, inventory: Inventory) -> None:
        self._owners.remember(inventory.spec.approved)
        self.networks.remember(inventory)

    def _wake(self, pod: Pod) -> None:
        self.pods.queue.add((str(pod.node), pod.key), urgent=True)

    def _on_survey(self, survey: Survey) -> None:
        self.claims.mover.surveyed(survey)
        self.claim_reader.surveyed(survey)

    def _on_ports(self, pod: str) -> None:
        self.peers.ports_changed(pod)
        self.history.ports_changed(pod)

    def _on_network(self, namespace: Namespace) -> None:
        self.pods.reconsider_waiting()
        self._prefiller.consider(namespace)
        self.profile_statuses.review()

    def _on_profiles(self) -> None:
        self.floating_ips.reconsider()
        self.pods.reconsider_waiting()
        self.profile_statuses.review()

    def _on_sorted(self, with_other_choices: set[str]) -> None:
        """The namespaces have their profiles. What follows waits for that, as many may change at once."""
        self._pass_pools_on()
        self.networks.consider_all()
        self._in_use.review()
        self._gateways.profiles_changed()
        self._prefiller.consider_all()
        self._team_prefiller.consider()
        self.claims.reconsider(only_chosen=True)
        self.group_changes.reconsider(with_other_choices)

    def _pass_pools_on(self) -> None:
        if self.ledger.cluster.surveyed:  # Until then, the audit does.
            pass_on(self.deps, self.profiles.possible_profiles(self.deps.namespaces.values()))

    def _on_owners(self) -> None:
        self.pods.reconsider_waiting()
        self._prefiller.consider_all()
