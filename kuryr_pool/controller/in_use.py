"""Follow which ranges and groups the pods' main interfaces are in, so that a change of options cuts none off."""

import math
import threading
from typing import NamedTuple

from kuryr_pool.model.addresses import IpRange, outermost
from kuryr_pool.pools.dependencies import CLUSTER, Dependencies
from kuryr_pool.pools.gateway import InUse
from kuryr_pool.pools.record import State
from kuryr_pool.pools.view import BookView
from kuryr_pool.startup.ranges import pod_ranges
from kuryr_pool.teams.directory import Directory

_GATHER = 0.1
# A new range is an audit and a write for every node, so the pause between two changes grows with the cluster.
_PAUSE_A_NODE, _LONGEST_PAUSE = 0.03, 30.0


class _OfNode(NamedTuple):
    ranges: frozenset[IpRange] = frozenset()
    groups: frozenset[str] = frozenset()
    gateway_groups: tuple[str, ...] = ()


class InUseTracker:
    def __init__(self, deps: Dependencies, teams: Directory) -> None:
        self._deps = deps
        self._teams = teams
        self._lock = threading.Lock()
        self._configured: tuple[IpRange, ...] | None = None
        self._gained: set[IpRange] = set()  # by kuryr.conf's subnet pools, since those were first read
        self._nodes: dict[str, _OfNode] = {}
        self._rested = -math.inf
        self.queue = deps.queue("in-use", self._sum_up)

    def plan(self, book: BookView) -> None:
        if self._note(book):
            self.review(_GATHER)

    def review(self, delay: float = 0.0) -> None:
        self.queue.add(CLUSTER, max(delay, self._rested - self._deps.ledger.clock()))

    def learn(self, configured: tuple[IpRange, ...] | None = None) -> None:
        """Make the ledger's `in_use` true now, given the ranges that kuryr.conf names. Raises TroubleError."""
        self._configured = self._configured or configured or pod_ranges(self._deps.settings, self._deps.cloud)
        if configured:  # The gateways' template keeps the first reading.
            self._gained = set(configured).difference(self._configured)
        for book in self._deps.ledger.read_all():
            self._note(book)
        self._sum_up(CLUSTER)

    def _note(self, book: BookView) -> bool:
        """Return whether that is news."""
        mains = [record for record in book.in_state(*State) if not record.pool.direct]
        profiles = {record.pool.profile for record in mains}
        subnets = {address.subnet.id: address.subnet for record in mains for address in record.port.addresses}
        gateway = book.gateway
        now = _OfNode(
            frozenset(subnet.cidr for subnet in subnets.values()),
            frozenset(group for profile in profiles for group in profile.security_groups),
            gateway.pool.profile.security_groups if gateway and gateway.ranges else (),  # not as someone left it
        )
        before = self._nodes.get(book.node, _OfNode())
        if now == _OfNode():
            self._nodes.pop(book.node, None)
        else:
            self._nodes[book.node] = now
        return now != before

    def _sum_up(self, _: str) -> None:
        if (configured := self._configured) is None:
            return
        ledger = self._deps.ledger
        with self._lock:
            nodes = set(self._nodes.copy().values())
            used = {cidr for node in nodes for cidr in node.ranges}
            groups = {group for node in nodes for group in node.groups}
            groups &= {group for node in nodes for group in node.gateway_groups}
            groups -= set(self._deps.settings.neutron_defaults.pod_security_groups)
            # A team's are known before its first pod, and its subnet pool stands for all its namespaces.
            of_teams = {cidr for ids in self._teams.last_resolved().values() for cidr, _ in ids.sources}
            others = (cidr for cidr in used | of_teams if not any(map(cidr.overlaps, configured)))
            if (in_use := InUse(outermost((*others, *self._gained)), frozenset(groups))) != ledger.cluster.in_use:
                self._rested = ledger.clock() + min(_PAUSE_A_NODE * len(ledger.nodes()), _LONGEST_PAUSE)
                ledger.update(in_use=in_use)
