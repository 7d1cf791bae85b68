"""Fill pools once, before their first pod: a new node's default pool, and a new namespace's on every node."""

import contextlib
import math
import time
from collections.abc import Iterable, Iterator, Sequence

from kuryr_pool.config.kuryr import PREFILL_HANDLERS
from kuryr_pool.drivers.profiles import Profiles
from kuryr_pool.model.cluster import Namespace, Node
from kuryr_pool.model.port import PoolKey, Profile
from kuryr_pool.model.trouble import NotYetError, TroubleError
from kuryr_pool.neutron.errors import NeutronError
from kuryr_pool.pools.dependencies import CLUSTER, Dependencies
from kuryr_pool.pools.record import State
from kuryr_pool.pools.view import BookView
from kuryr_pool.teams.directory import Directory

_COUNT_HOLDS = 300.0
_GATHER = 0.2


class NodePrefiller:
    def __init__(self, deps: Dependencies, profiles: Profiles) -> None:
        self._deps = deps
        self._profiles = profiles
        self._silent: set[str] = set()  # nodes whose daemons have yet to answer, or that are cordoned
        self._due: set[str] = set()
        self._left, self._counted_at = 0, -math.inf
        self.queue = deps.queue("node-prefill", self._prefill)

    def plan(self, book: BookView) -> None:
        if book.machine.gone:
            self._silent.discard(book.node)
        elif not book.exchange.answered or book.machine.cordoned:
            self._silent.add(book.node)
        elif book.node in self._silent and _may_prefill(book):
            self._silent.remove(book.node)
            self._due.add(book.node)
            self.queue.add(CLUSTER)

    def _prefill(self, _: str) -> None:
        deps, profile, cluster = self._deps, self._profiles.default, self._deps.ledger.cluster
        nodes, size = sorted(self._due.copy()), cluster.settings.ports_pool_min
        wanted = cluster.settings.ports_pool_prefill and size and not cluster.draining
        if wanted and any(_main_profile(self._profiles, one) == profile for one in deps.namespaces.values()):
            keys = list(_missing_pools(deps, profile, nodes))
            # To count takes a list of the subnet's ports, which a growing cluster must not ask for at every node.
            if keys and (self._left < size * len(keys) or deps.ledger.clock() > self._counted_at + _COUNT_HOLDS):
                self._left, self._counted_at = _budget(deps, profile), deps.ledger.clock()
            self._left = _order(deps, keys, size, self._left)
        self._due.difference_update(nodes)


class NamespacePrefiller:
    def __init__(self, deps: Dependencies, profiles: Profiles, teams: Directory) -> None:
        self._deps = deps
        self._profiles = profiles
        self._teams = teams
        self._enabled = not PREFILL_HANDLERS.isdisjoint(deps.settings.kubernetes.enabled_handlers)
        self._done: set[str] = set()
        self.queue = deps.queue("prefill", self._prefill)
        deps.namespaces.subscribe(self._on_change)

    def consider(self, namespace: Namespace) -> None:
        if self._enabled and namespace.uid not in self._done:
            self.queue.add(namespace.name)

    def consider_all(self) -> None:
        for namespace in self._deps.namespaces.values():
            self.consider(namespace)

    def _on_change(self, old: Namespace | None, new: Namespace | None) -> None:
        if new:
            self.consider(new)
        elif old:
            self._done.discard(old.uid)

    def _prefill(self, name: str) -> None:
        deps, namespace = self._deps, self._deps.namespaces.get(name)
        settings = deps.ledger.cluster.settings
        if namespace is None or namespace.terminating or namespace.uid in self._done or deps.ledger.cluster.draining:
            return
        if any(one.spec and one.spec.pool.prefill is not None for one in self._teams.selecting(namespace)):
            return  # Its profile decides.
        # Its pools may have been filled and have idled away since; a restart must not fill them again.
        if 0 < settings.ports_pool_idle_timeout < time.time() - namespace.created:
            return
        if not deps.ledger.cluster.surveyed:
            self.queue.add(name, 0.5)
            return
        if profile := _main_profile(self._profiles, namespace):  # Or else it is considered again when that changes.
            _fill(deps, profile, deps.nodes.values())
            self._done.add(namespace.uid)


class ProfilePrefiller:
    """For each NetworkProfile with pool.prefill, once on each node that it selects, whenever that joins."""

    def __init__(self, deps: Dependencies) -> None:
        self._deps = deps
        self._ready: set[str] = set()  # nodes whose daemons have answered
        self._done: dict[Profile, set[str]] = {}  # and on which nodes
        self.queue = deps.queue("profile-prefill", self._prefill)
        deps.nodes.subscribe(lambda old, new: self.consider() if old != new else None)

    def plan(self, book: BookView) -> None:
        if book.machine.gone:
            self._ready.discard(book.node)
        elif book.node not in self._ready and _may_prefill(book):
            self._ready.add(book.node)
            self.consider()

    def consider(self) -> None:
        if self._deps.ledger.cluster.network_profiles.prefilled:
            self.queue.add(CLUSTER, _GATHER)

    def _prefill(self, _: str) -> None:
        deps, cluster = self._deps, self._deps.ledger.cluster
        wanted = {} if cluster.draining else cluster.network_profiles.prefilled
        ready = [node for node in deps.nodes.values() if node.schedulable and node.name in self._ready]
        self._done = {profile: done for profile, done in self._done.items() if profile in wanted}
        failures = []
        for profile, pools in wanted.items():
            nodes = [node for node in ready if any(pool.selects(node.labels) for pool in pools)]
            try:
                _fill(deps, profile, [node for node in nodes if node.uid not in self._done.get(profile, ())])
                self._done[profile] = {node.uid for node in nodes}
            except TroubleError as error:  # One team's must not hold up the next.
                failures.append(error)
        if failures:
            raise failures[0]


def _may_prefill(book: BookView) -> bool:
    return book.exchange.answered and book.cluster.surveyed and not book.machine.awaits_audit


def _fill(deps: Dependencies, profile: Profile, nodes: Iterable[Node]) -> None:
    if keys := list(_missing_pools(deps, profile, [node.name for node in nodes if node.schedulable])):
        size = max(1, deps.ledger.cluster.settings_for(keys[0]).ports_pool_min)
        _order(deps, keys, size, _budget(deps, profile))


def _main_profile(profiles: Profiles, namespace: Namespace) -> Profile | None:
    with contextlib.suppress(TroubleError, NotYetError):
        return profiles.main_profile(namespace) if namespace.runs_pods else None
    return None


def _order(deps: Dependencies, keys: Sequence[PoolKey], size: int, budget: int) -> int:
    """Return what is left of the budget. The refills serve these orders after any pool that has a pod waiting."""
    for position, key in enumerate(keys):
        # Round up, so that a budget too small for all still warms some nodes.
        count = min(size, -(-budget // (len(keys) - position)))
        with deps.ledger.edit(key.node) as book:
            if count and key not in book.pools:
                book.ordered(key, count)
                budget -= count
    return budget


def _missing_pools(deps: Dependencies, profile: Profile, nodes: Iterable[str]) -> Iterator[PoolKey]:
    for node in nodes:
        with deps.ledger.read(node) as book:
            key = PoolKey(node, book.machine.driver or "", profile)
            missing = key.driver and book.machine.pooled and not book.machine.cordoned and key not in book.pools
        if missing:
            yield key


def _budget(deps: Dependencies, profile: Profile) -> int:
    """All pre-filling together takes at most half of the quota, and of the subnets, that would else be free."""
    # Counted before Neutron is asked, so that a port made in between can only make the budget smaller.
    pools = [
        (key.profile, len(book.in_state(*State, pool=key)), pool.ordered)
        for book in deps.ledger.read_all()
        for key, pool in book.pools.items()
        if pool.prefilled
    ]
    deps.cloud.subnets.get(profile.subnets)
    rooms = deps.cloud.subnets.rooms(profile.subnets)
    free = {
        family: sum(rooms[one].free or 0 for one in family if one in rooms)
        for family in deps.cloud.subnets.families(profile.subnets)
    }
    try:
        if (quota := deps.cloud.free_ports(profile.project)) is not None:
            free[(profile.project,)] = quota
    except NeutronError as error:
        # A member reads only its own project's.
        if error.reason != "NeutronForbidden" or profile.project == deps.settings.neutron_defaults.project:
            raise
    budgets = []
    for ids, left in free.items():
        sharing = [(made, ordered) for other, made, ordered in pools if {other.project, *other.subnets} & set(ids)]
        made, ordered = sum(made for made, _ in sharing), sum(ordered for _, ordered in sharing)
        budgets.append((left + made) // 2 - made - ordered)
    return max(0, min(budgets))
