"""Whose a pool's ports are. An idle one is the pool's, and several namespaces may share a pool."""

import contextlib
from collections import defaultdict

from kuryr_pool.drivers.combinations import Combinations
from kuryr_pool.management.leader import Leader
from kuryr_pool.management.usage.results import NO_PROFILE, NOBODY, SHARED
from kuryr_pool.management.usage.snapshot import UsageSnapshot
from kuryr_pool.model.port import PoolKey, Profile
from kuryr_pool.model.trouble import NotYetError, TroubleError


class Users:
    def __init__(self, leader: Leader, snapshot: UsageSnapshot) -> None:
        self._pods = leader.pod_cache
        self._snapshot = snapshot
        self._of_mains: dict[Profile, list[str]] = defaultdict(list)
        # An extra interface has the main one's project and groups, and any subnets.
        self._of_extras: dict[tuple[str, tuple[str, ...]], list[str]] = defaultdict(list)
        self._profiles: dict[tuple[Profile, bool], str] = {}
        self._choosers: dict[tuple[Profile, bool], list[str]] = {}
        widest = []
        for namespace in leader.namespace_cache.values():
            with contextlib.suppress(TroubleError, NotYetError):  # Its pods get no ports now.
                main = leader.profiles.main_profile(namespace)
                self._of_mains[main].append(namespace.name)
                self._of_extras[main.project, main.security_groups].append(namespace.name)
                if found := leader.profiles.widest_profile(namespace, main):
                    widest.append((found, namespace.name))
        self._combinations = Combinations.of(widest)

    def namespace_of_pod(self, key: str) -> str:
        pod = self._pods.get(key)
        return pod.namespace if pod else NOBODY

    def profile_of_pod(self, key: str) -> str:
        namespace = self.namespace_of_pod(key)
        return NOBODY if namespace == NOBODY else self._profile_of(namespace)

    def namespace_of_pool(self, key: PoolKey) -> str:
        namespaces = self._namespaces(key)
        return SHARED if len(namespaces) > 1 else namespaces[0] if namespaces else NOBODY

    def profile_of_pool(self, key: PoolKey) -> str:
        if (name := self._profiles.get((key.profile, key.direct))) is None:
            names = set(map(self._profile_of, self._namespaces(key)))
            name = SHARED if len(names) > 1 else next(iter(names), self._snapshot.profile_of_pool(key))
            self._profiles[key.profile, key.direct] = name = name or NOBODY
        return name

    def sized_by(self, key: PoolKey) -> str:
        """Return the NetworkProfile whose sizes hold for the pool."""
        return self._snapshot.profile_of_pool(key) or NO_PROFILE

    def _profile_of(self, namespace: str) -> str:
        return self._snapshot.profile_of_namespace.get(namespace, NO_PROFILE)

    def _namespaces(self, key: PoolKey) -> list[str]:
        profile = key.profile
        found = self._of_extras.get((profile.project, profile.security_groups)) if key.direct else None
        if found := found or ([] if key.direct else self._of_mains.get(profile, [])):
            return found
        if (profile, key.direct) not in self._choosers:
            self._choosers[profile, key.direct] = list(self._combinations.users(profile, key.direct))
        return self._choosers[profile, key.direct]
