"""What the pools know of the NetworkProfiles."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from kuryr_pool.model.network_profile import PoolSizes
from kuryr_pool.model.port import Profile


@dataclass(frozen=True)
class NetworkProfiles:
    of_namespace: Mapping[str, str] = field(default_factory=dict)  # by name. One that is absent is kuryr.conf's.
    of_ports: Mapping[Profile, str] = field(default_factory=dict)  # for what its namespaces' pods are given now
    sizes: Mapping[str, PoolSizes] = field(default_factory=dict)

    def name_of(self, profile: Profile) -> str | None:
        return self.of_ports.get(profile)
