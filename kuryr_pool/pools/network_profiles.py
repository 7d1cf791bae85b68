"""What the pools know of the NetworkProfiles."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from kuryr_pool.model.port import Profile
from kuryr_pool.teams.profile import PoolSpec


@dataclass(frozen=True)
class NetworkProfiles:
    of_namespace: Mapping[str, str] = field(default_factory=dict)  # by name. One that is absent is kuryr.conf's.
    of_ports: Mapping[Profile, str] = field(default_factory=dict)  # for what its namespaces' pods are given now
    sizes: Mapping[str, PoolSpec] = field(default_factory=dict)
    prefilled: Mapping[Profile, list[PoolSpec]] = field(default_factory=dict)  # and who asks for that

    @classmethod
    def of(
        cls,
        of_namespace: Mapping[str, str],
        due: Mapping[str, Profile],
        sizes: Mapping[str, PoolSpec],
        default_min: int,
    ) -> "NetworkProfiles":
        """Namespaces whose ports are alike share pools. These go by the largest minimum, so none starves another."""

        def rank(namespace: str) -> tuple[int, bool, str]:
            name = of_namespace.get(namespace, "")
            pool = sizes.get(name, PoolSpec())
            return min(default_min, pool.max or default_min) if pool.min is None else pool.min, not name, name

        winners = {due[namespace]: of_namespace.get(namespace) for namespace in sorted(due, key=rank)}
        prefilled: dict[Profile, list[PoolSpec]] = {}
        for profile, name in dict.fromkeys((due[one], name) for one, name in of_namespace.items() if one in due):
            if name in sizes and sizes[name].prefill:
                prefilled.setdefault(profile, []).append(sizes[name])
        return cls(of_namespace, {profile: name for profile, name in winners.items() if name}, sizes, prefilled)

    def name_of(self, profile: Profile) -> str | None:
        return self.of_ports.get(profile)
