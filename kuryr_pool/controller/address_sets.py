"""Keep the two AddressSets true: the Nodes' own addresses, and what a pod's port is known to reach."""

import contextlib
import logging
import math
from ipaddress import ip_network

from kuryr_pool.controller.in_use import InUseTracker
from kuryr_pool.drivers.selection import Choice
from kuryr_pool.kube import paths
from kuryr_pool.kube.client import KubeError
from kuryr_pool.kube.informer import Informer
from kuryr_pool.kube.writer import Unchanged
from kuryr_pool.model.address_set import NAMES, NODES, AddressSet, dump_address_set, is_newer, parse_address_set
from kuryr_pool.model.addresses import IpAddress, IpRange, in_order, outermost
from kuryr_pool.model.cluster import Node
from kuryr_pool.model.reading import FormatError
from kuryr_pool.model.trouble import TroubleError
from kuryr_pool.pools.dependencies import Dependencies
from kuryr_pool.pools.record import State
from kuryr_pool.pools.view import BookView
from kuryr_pool.startup.ranges import pod_ranges

LOG = logging.getLogger(__name__)

_NEUTRON = "neutron"  # the key under which it is read, beside those of the sets
_HEAD_START = 1.0  # for Neutron; after that, a missing set is made from what the inventories tell
_FIND_ROUTERS_EVERY = 5  # readings; a subnet seldom changes its router
_MOST_OF_A_NODE = 32  # so that no one Node makes the set too large to store
# Every node is sent every write whole, so the pause between two grows with the cluster.
_LEAST_PAUSE, _PAUSE_A_NODE, _LONGEST_PAUSE = 2.0, 0.01, 30.0


class AddressSets:
    def __init__(self, deps: Dependencies, choice: Choice, stored: Informer[AddressSet], in_use: InUseTracker) -> None:
        self._deps = deps
        self._in_use = in_use
        self._used: tuple[IpRange, ...] = ()  # as last planned
        self._stored = stored
        self._pod_router = deps.settings.namespace_subnet.pod_router if choice.subnets.per_namespace else None
        # As Neutron last showed them.
        self._pod_ranges: tuple[IpRange, ...] | None = None
        self._cloud_ranges: tuple[IpRange, ...] | None = None
        self._routers: set[str] = set()
        self._until_routers = 0
        self._neutron_tried = False
        self._head_start_ends = math.inf
        self._node_addresses: frozenset[IpAddress] = frozenset()
        self._rested = dict.fromkeys(NAMES, -math.inf)  # when each may be written again
        self._refused: set[str] = set()
        self.queue = deps.queue("address-sets", self._reconcile, workers=2)  # one may wait for Neutron
        deps.nodes.subscribe(self._on_node)
        stored.subscribe(self._on_stored)
        stored.subscribe_unreadable(lambda name, _: self._review(name))

    def refresh(self) -> None:
        self._until_routers = 0
        self._head_start_ends = min(self._head_start_ends, self._deps.ledger.clock() + _HEAD_START)
        for key in (_NEUTRON, *NAMES):
            self.queue.add(key)

    def plan(self, book: BookView) -> None:
        """Only an extra interface's port can have an address outside the pod ranges."""
        if book.cluster.in_use.ranges != self._used:
            self._used = book.cluster.in_use.ranges
            for name in NAMES:
                self._review(name)
        extra = (record for key in book.pools if key.direct for record in book.in_state(*State, pool=key))
        if any(address.ip in self._node_addresses for record in extra for address in record.port.addresses):
            self._review(NODES)

    def _on_node(self, old: Node | None, new: Node | None) -> None:
        if (old and old.addresses) != (new and new.addresses):
            self._review(NODES)

    def _on_stored(self, old: AddressSet | None, new: AddressSet | None) -> None:
        if changed := new or old:
            self._review(changed.name)

    def _review(self, name: str) -> None:
        if name in NAMES:
            self.queue.add(name, self._rested[name] - self._deps.ledger.clock())

    def _reconcile(self, key: str) -> None:
        if self._deps.ledger.cluster.draining:
            return  # the purge deletes them
        if key == _NEUTRON:
            self._read_neutron()
            return
        if not self._neutron_tried and self._deps.ledger.clock() < self._head_start_ends:
            self.queue.add(key, _HEAD_START)
            return
        try:
            self._store(key)
        except KubeError as error:
            # One refusal is not believed.
            if key in self._refused and error.refused:
                message = f"The AddressSet {key} cannot be written; check the chart's CRDs and RBAC: {error}"
                self._deps.events.warn_cluster(TroubleError("KubernetesRefused", message))
            self._refused.add(key)
            raise
        self._refused.discard(key)

    def _read_neutron(self) -> None:
        settings, cloud = self._deps.settings, self._deps.cloud
        try:
            self._pod_ranges = pod_ranges(settings, cloud)
            self._in_use.learn(self._pod_ranges)
            vms = cloud.subnets.get(settings.pod_vif_nested.worker_nodes_subnets)
            named = (*self._pod_ranges, *(subnet.cidr for subnet in vms))
            self._cloud_ranges = outermost((*named, *cloud.routers.ranges_beyond(self._pods_routers(), named)))
        finally:
            self._neutron_tried = True
            for name in NAMES:
                self._review(name)
        self.queue.add(_NEUTRON, self._deps.ledger.cluster.settings.audit_interval)

    def _pods_routers(self) -> set[str]:
        cloud = self._deps.cloud
        if self._until_routers <= 0:
            self._routers = cloud.routers.serving(cloud.subnets.get(self._deps.settings.neutron_defaults.subnets))
            self._until_routers = _FIND_ROUTERS_EVERY
        self._until_routers -= 1
        return self._routers | {self._pod_router} if self._pod_router else self._routers

    def _store(self, name: str) -> None:
        deps, path = self._deps, paths.named(paths.ADDRESS_SETS, name)
        wanted_for = self._of_nodes if name == NODES else self._of_cloud
        cached = None if name in self._stored.unreadable else self._stored.get(name)
        if cached and wanted_for(cached.ranges) == cached.ranges:
            return
        # Pods do not wait for this watch, so its cache may not be filled yet.
        document, stored = deps.kube.find(path), None
        if document and is_newer(document):
            return
        with contextlib.suppress(FormatError):
            stored = parse_address_set(document).ranges if document else None
        wanted = wanted_for(stored)
        if wanted is None or wanted == stored:
            return
        if document:
            proof = Unchanged(version=document["metadata"]["resourceVersion"])
            deps.writer.replace(path, dump_address_set(name, wanted), proof)
        else:
            deps.writer.create(paths.ADDRESS_SETS, dump_address_set(name, wanted))
        pause = min(max(_LEAST_PAUSE, _PAUSE_A_NODE * len(deps.nodes.values())), _LONGEST_PAUSE)
        self._rested[name] = deps.ledger.clock() + pause
        LOG.info("Wrote the AddressSet %s, with %d ranges", name, len(wanted))

    def _of_nodes(self, stored: tuple[IpRange, ...] | None) -> tuple[IpRange, ...] | None:
        """A cloud provider lists a VM's subports among its addresses, and no node may claim a pod's."""
        nodes, ledger = self._deps.known_nodes.values(), self._deps.ledger
        if stored is not None and not (self._neutron_tried and nodes):
            return stored
        pods = (*self._pod_ranges, *ledger.cluster.in_use.ranges) if self._pod_ranges else self._of_gateways()

        def own(node: Node) -> list[IpAddress]:
            # A port of another node may be on a network that only overlaps the nodes'.
            unclaimed = (one for one in node.addresses if all(home != node.name for home, _ in ledger.find(one)))
            return [one for one in unclaimed if not any(one in cidr for cidr in pods)]

        self._node_addresses = frozenset(address for node in nodes for address in own(node)[:_MOST_OF_A_NODE])
        return in_order(map(ip_network, self._node_addresses))

    def _of_cloud(self, stored: tuple[IpRange, ...] | None) -> tuple[IpRange, ...] | None:
        if self._cloud_ranges:
            return outermost((*self._cloud_ranges, *self._deps.ledger.cluster.in_use.ranges))
        return stored or outermost(self._pod_ranges or self._of_gateways()) or None

    def _of_gateways(self) -> set[IpRange]:
        """The pod ranges as far as the inventories tell them, for a leader that has yet to hear from Neutron."""
        gateways = [gateway for book in self._deps.ledger.read_all() if (gateway := book.listed_gateway)]
        return {cidr for one in gateways for cidr in (*one.pod_ranges, *(at.subnet.cidr for at in one.port.addresses))}
