"""Fill a namespace's pools on every schedulable node, once, before its first pod."""

import contextlib
import logging
import time

from kuryr_pool.config.kuryr import PREFILL_HANDLERS
from kuryr_pool.drivers.profiles import Profiles
from kuryr_pool.model.cluster import Namespace
from kuryr_pool.model.port import PoolKey, Profile
from kuryr_pool.model.trouble import NotYetError, TroubleError
from kuryr_pool.pools.dependencies import Dependencies
from kuryr_pool.pools.record import State

LOG = logging.getLogger(__name__)


class Prefiller:
    """It only places orders. The refills serve them after any pool that has a pod waiting."""

    def __init__(self, deps: Dependencies, profiles: Profiles) -> None:
        self._deps = deps
        self._profiles = profiles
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
        # Its pools may have been filled and have idled away since; a restart must not fill them again.
        if 0 < settings.ports_pool_idle_timeout < time.time() - namespace.created:
            return
        if not deps.ledger.cluster.surveyed:
            self.queue.add(name, 0.5)
            return
        profile = None
        with contextlib.suppress(TroubleError, NotYetError):  # it is considered again when that changes
            profile = self._profiles.main_profile(namespace)
        if profile is None:
            return
        keys = self._missing_pools(profile)
        budget = self._budget(profile) if keys else 0
        for position, key in enumerate(keys):
            # Round up, so that a budget too small for all still warms some nodes.
            count = min(max(1, settings.ports_pool_min), -(-budget // (len(keys) - position)))
            with deps.ledger.edit(key.node) as book:
                if count and key not in book.pools:
                    book.ordered(key, count)
                    budget -= count
        self._done.add(namespace.uid)

    def _missing_pools(self, profile: Profile) -> list[PoolKey]:
        keys = []
        for book in self._deps.ledger.read_all():
            node = self._deps.nodes.get(book.node)
            if node and node.schedulable and book.machine.driver and book.machine.pooled:
                key = PoolKey(book.node, book.machine.driver, profile)
                keys += [] if key in book.pools else [key]
        return keys

    def _budget(self, profile: Profile) -> int:
        """All pre-filling together takes at most half of the quota, and of the subnet, that would else be free."""
        deps = self._deps
        # Counted before Neutron is asked, so that a port made in between can only make the budget smaller.
        pools = [
            (key.profile, len(book.in_state(*State, pool=key)), pool.ordered)
            for book in deps.ledger.read_all()
            for key, pool in book.pools.items()
            if pool.prefilled
        ]
        free = {
            subnet.id: deps.cloud.subnets.free_addresses(subnet) for subnet in deps.cloud.subnets.get(profile.subnets)
        }
        if (quota := deps.cloud.free_ports(profile.project)) is not None:
            free[profile.project] = quota
        budgets = []
        for resource, left in free.items():
            sharing = [(made, ordered) for other, made, ordered in pools if resource in (other.project, *other.subnets)]
            made, ordered = sum(made for made, _ in sharing), sum(ordered for _, ordered in sharing)
            budgets.append((left + made) // 2 - made - ordered)
        return max(0, min(budgets))
