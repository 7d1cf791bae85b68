"""What a node's gateway port should be."""

from dataclasses import dataclass

from kuryr_pool.model.addresses import IpRange
from kuryr_pool.model.port import Profile
from kuryr_pool.old_pods.needs import Pairs


@dataclass(frozen=True, slots=True)
class Ranges:
    pods: tuple[IpRange, ...]  # beyond the gateway's own subnets
    pairs: Pairs


@dataclass(frozen=True)
class InUse:
    """What pods have, or may have, beyond what kuryr.conf names. An option may have changed under them."""

    ranges: tuple[IpRange, ...] = ()
    gateway_groups: frozenset[str] = frozenset()  # those that the gateways were in, and that pods still are in


@dataclass(frozen=True)
class GatewayTemplate:
    """What all gateways have in common."""

    profile: Profile
    network_id: str
    subnet_ranges: tuple[IpRange, ...]
    namespace_ranges: tuple[IpRange, ...]  # in the families of those subnets
    group: str | None  # the gateways' own, which is in the profile too
    routed: tuple[IpRange, ...] = ()  # all that pods can be on, but for a family's only subnet

    @property
    def pod_ranges(self) -> tuple[IpRange, ...]:
        return self.subnet_ranges + self.namespace_ranges
