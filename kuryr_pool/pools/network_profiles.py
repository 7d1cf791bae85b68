"""What the pools know of the NetworkProfiles."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from kuryr_pool.drivers.combinations import Combinations
from kuryr_pool.model.port import PoolKey, Profile
from kuryr_pool.teams.profile import PoolSpec

_NO_SIZES = PoolSpec()


@dataclass(frozen=True)
class NetworkProfiles:
    of_namespace: Mapping[str, str] = field(default_factory=dict)  # by name. One that is absent is kuryr.conf's.
    of_ports: Mapping[Profile, str] = field(default_factory=dict)  # for what its namespaces' pods are given now
    sizes: Mapping[str, PoolSpec] = field(default_factory=dict)
    prefilled: Mapping[Profile, list[PoolSpec]] = field(default_factory=dict)  # and who asks for that
    combinations: Combinations = field(default_factory=Combinations)  # by profile's name, or "" for kuryr.conf
    # The subnets of the namespaces that have this project and these groups. Empty in a cluster with no profile.
    usual: Mapping[tuple[str, tuple[str, ...]], set[tuple[str, ...]]] = field(default_factory=dict)
    default_min: int = 0

    @classmethod
    def of(
        cls,
        of_namespace: Mapping[str, str],
        due: Mapping[str, Profile],
        widest: Mapping[str, Profile],
        sizes: Mapping[str, PoolSpec],
        default_min: int,
    ) -> "NetworkProfiles":
        """Namespaces whose ports are alike share pools. These go by the largest minimum, so none starves another."""
        in_order = sorted(due, key=lambda namespace: _rank(of_namespace.get(namespace, ""), sizes, default_min))
        winners = {due[namespace]: of_namespace.get(namespace) for namespace in in_order}
        prefilled: dict[Profile, list[PoolSpec]] = {}
        for profile, name in dict.fromkeys((due[one], name) for one, name in of_namespace.items() if one in due):
            if name in sizes and sizes[name].prefill:
                prefilled.setdefault(profile, []).append(sizes[name])
        usual: dict[tuple[str, tuple[str, ...]], set[tuple[str, ...]]] = {}
        for profile in winners:
            usual.setdefault((profile.project, profile.security_groups), set()).add(profile.subnets)
        combinations = Combinations.of((profile, of_namespace.get(one, "")) for one, profile in widest.items())
        of_ports = {profile: name for profile, name in winners.items() if name}
        return cls(of_namespace, of_ports, sizes, prefilled, combinations, usual, default_min)

    def name_of(self, key: PoolKey) -> str | None:
        """Name the one whose sizes hold for a pool."""
        if not self.is_rare(key):
            return self.of_ports.get(key.profile)
        names = self.combinations.users(key.profile, key.direct)
        return max(names, key=lambda name: _rank(name, self.sizes, self.default_min), default="") or None

    def sizing_of(self, key: PoolKey) -> tuple[PoolSpec | None, bool, bool]:
        """All that a pool takes from here: its profile's sizes, whether it is rare, and whether pods may choose it."""
        return self.sizes.get(self.name_of(key) or ""), self.is_rare(key), self.was_chosen(key)

    def is_rare(self, key: PoolKey) -> bool:
        """Whether no namespace has these ports for its pods, so that at most some pods choose them."""
        subnets = self.usual.get((key.profile.project, key.profile.security_groups), ())
        return bool(self.usual) and not (subnets and (key.direct or key.profile.subnets in subnets))

    def was_chosen(self, key: PoolKey) -> bool:
        return self.is_rare(key) and bool(self.combinations.users(key.profile, key.direct))


def _rank(name: str, sizes: Mapping[str, PoolSpec], default_min: int) -> tuple[int, bool, str]:
    pool = sizes.get(name, _NO_SIZES)
    return min(default_min, pool.max or default_min) if pool.min is None else pool.min, not name, name
