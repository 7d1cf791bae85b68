"""Look up what the NetworkProfiles name: at once when one changes, and again in turn."""

import logging
import math
import threading
from collections.abc import Callable

from kuryr_pool.drivers.selection import Choice
from kuryr_pool.kube.informer import Informer
from kuryr_pool.kube.service_ranges import service_ranges
from kuryr_pool.model.trouble import TroubleError
from kuryr_pool.neutron.errors import NeutronError
from kuryr_pool.pools.dependencies import Dependencies
from kuryr_pool.pools.record import State
from kuryr_pool.pools.view import BookView
from kuryr_pool.startup.ranges import pod_router
from kuryr_pool.teams.directory import Directory, Outcome
from kuryr_pool.teams.profile import NetworkProfile, ProfileSpec, Resolved
from kuryr_pool.teams.resolving import Resolver, Taken

LOG = logging.getLogger(__name__)

# A look-up takes a few calls. The pauses grow with the profiles, so that all together stay at this rate.
_SOUND_EVERY, _SOUND_GAP = 600.0, 60.0
_WRONG_AT_FIRST, _WRONG_EVERY, _WRONG_GAP = 2.0, 60.0, 5.0
_SHARED_A_NODE, _LONGEST_SHARED = 0.002, 2.0


class ProfileLookups:
    def __init__(
        self,
        deps: Dependencies,
        choice: Choice,
        stored: Informer[NetworkProfile],
        directory: Directory,
        on_news: Callable[[], None],
    ) -> None:
        self._deps = deps
        self._per_namespace = choice.subnets.per_namespace
        self._directory = directory
        self._on_news = on_news
        self._resolver = Resolver(deps.settings, deps.cloud)
        self._lock = threading.Lock()  # of two profiles that overlap, only one may pass
        self._looked_at: dict[str, float] = {}
        self._wrong: dict[str, int] = {}  # how many times in a row
        self._doubted: set[str] = set()  # sound until their last look-up
        self._of_pods: list[Taken] = []
        self._pods_read_until = -math.inf
        self.queue = deps.queue("profiles", self._look_up, workers=2, first_pause=2.0)
        stored.subscribe(self._on_change)

    def plan(self, book: BookView) -> None:
        """A pool's trouble may be that something which its profile names was deleted, or made anew."""
        for key, pool in book.pools.items():
            if pool.trouble and (name := book.cluster.network_profiles.name_of(key)):
                self.queue.add(name, self._looked_at.get(name, -math.inf) + _SOUND_GAP - book.now)

    def _on_change(self, old: NetworkProfile | None, new: NetworkProfile | None) -> None:
        if new:
            self._directory.put(new)
            outcome, rewritten = self._directory.outcome(new), old is None or old.spec != new.spec
            if outcome is None or (rewritten and not outcome.resolved):
                self._wrong.pop(new.name, None)
                self.queue.retry_now(new.name)
            elif rewritten:
                self.queue.add(new.name, _SOUND_GAP * len(self._directory.profiles()))
        elif old:
            self._directory.remove(old)
            self._wrong.pop(old.name, None)
            self._doubted.discard(old.name)
            self._looked_at.pop(old.name, None)
        if not (old and new) or (old.spec, old.selector, old.fault) != (new.spec, new.selector, new.fault):
            self._on_news()

    def _look_up(self, name: str) -> None:
        profile = self._directory.get(name)
        if profile is None or profile.spec is None:
            return
        before = self._directory.outcome(profile)
        self._looked_at[name] = self._deps.ledger.clock()
        try:
            outcome = self._resolve(profile, profile.spec)
            wrong = bool(outcome.unrouted or outcome.lack)
            self._doubted.discard(name)
        except TroubleError as trouble:
            # What has served is not given up for an outage, nor for one answer.
            if not (before and before.resolved) or (name in self._doubted and not isinstance(trouble, NeutronError)):
                self._directory.looked_up(profile, Outcome(profile.wish, trouble=trouble))
            if isinstance(trouble, NeutronError):
                raise
            self._doubted.add(name)
            wrong = True
        finally:
            if _gist(before) != _gist(after := self._directory.outcome(profile)):
                LOG.info("NetworkProfile %s: %s", name, (after and after.trouble) or "ready")
                self._on_news()
        if wrong:
            times = self._wrong[name] = min(self._wrong.get(name, 0) + 1, 10)
            peers = self._doubted if name in self._doubted else self._wrong  # One that is refused is more urgent.
            self.queue.add(name, max(min(_WRONG_AT_FIRST * 2**times, _WRONG_EVERY), _WRONG_GAP * len(peers)))
        else:
            self._wrong.pop(name, None)
            self.queue.add(name, max(_SOUND_EVERY, _SOUND_GAP * len(self._directory.profiles())))

    def _resolve(self, profile: NetworkProfile, spec: ProfileSpec) -> Outcome:
        deps = self._deps
        nodes = [address for node in deps.known_nodes.values() for address in node.own_addresses]
        before = self._directory.last_resolved().get(profile.name)
        resolved = self._resolver.resolve(spec, profile.wish, nodes, before)
        if resolved.subnet_pool and not pod_router(deps.settings, deps.cloud):
            message = (
                "The default pod subnet is on no router for its subnets to join: set [namespace_subnet] pod_router"
            )
            raise TroubleError("InvalidProfile", message)
        outcome = Outcome(profile.wish, resolved, unrouted=self._resolver.unrouted(resolved))
        with self._lock:
            if resolved != before:
                self._resolver.check_free(resolved, self._taken(profile.name, resolved))
            self._directory.looked_up(profile, outcome)
        return outcome

    def _taken(self, name: str, resolved: Resolved) -> list[Taken]:
        if not resolved.ranges:
            return []
        deps, settings = self._deps, self._deps.settings
        pools = deps.cloud.networks.subnet_pools(settings.namespace_subnet.pools if self._per_namespace else ())
        defaults = deps.cloud.subnets.get(settings.neutron_defaults.subnets)
        taken = [Taken(one.cidr, one.id, "the default pod subnet") for one in defaults]
        taken += [Taken(cidr, one.id, "the default subnet pool") for one in pools for cidr in one.prefixes]
        taken += [Taken(cidr, "", "the Services") for cidr in service_ranges(deps.kube)]
        for other, ids in self._directory.last_resolved().items():
            if other != name:
                taken += [Taken(*one, f"NetworkProfile {other}") for one in ids.sources]
        return taken + self._with_pods()

    def _with_pods(self) -> list[Taken]:
        """It reads every book, so profiles that come together share one answer."""
        deps, now = self._deps, self._deps.ledger.clock()
        if now >= self._pods_read_until:
            in_use = {
                book.subnets[one]
                for book in deps.ledger.read_all()
                for key in book.pools
                for one in key.profile.subnets
                if not key.direct and one in book.subnets and book.in_state(State.HELD, pool=key)
            }
            self._of_pods = [Taken(one.cidr, one.subnet_pool or one.id, "a subnet that pods are on") for one in in_use]
            self._pods_read_until = now + min(_SHARED_A_NODE * len(deps.ledger.nodes()), _LONGEST_SHARED)
        return self._of_pods


def _gist(outcome: Outcome | None) -> object:
    return outcome and (outcome.resolved, str(outcome.trouble), str(outcome.unrouted), outcome.hearsay)
