"""What a node's gateway port should be. What one node reports changes no other's."""

import functools
from dataclasses import dataclass

from kuryr_pool.model.addresses import IpRange, in_order
from kuryr_pool.model.port import Profile

_MAX_ADDRESS_PAIRS = 10  # Neutron's default limit for one port


@dataclass(frozen=True, slots=True)
class Ranges:
    services: tuple[IpRange, ...]
    nodes: tuple[IpRange, ...]
    pods: tuple[IpRange, ...]  # beyond the gateway's own subnets

    @property
    def address_pairs(self) -> tuple[IpRange, ...]:
        """Replies come from these ranges, and port security would drop them."""
        return self.services + self.nodes


@dataclass(frozen=True)
class GatewayTemplate:
    """What all gateways have in common."""

    profile: Profile
    network_id: str
    subnet_ranges: tuple[IpRange, ...]
    ranges: Ranges  # with the nodes' only if the options list them


@functools.lru_cache(maxsize=256)
def ranges_of(template: GatewayTemplate, reported: tuple[IpRange, ...], present: tuple[IpRange, ...]) -> Ranges:
    """`reported` are the networks that the node says it is on. It keeps those `present`: running pods route to them."""
    families = {cidr.version for cidr in template.subnet_ranges}

    def usable(ranges: tuple[IpRange, ...]) -> tuple[IpRange, ...]:
        return tuple(cidr for cidr in ranges if cidr.version in families)

    common = template.ranges
    services, nodes = usable(common.services), usable(common.nodes)
    if not common.nodes:
        taken = (*services, *template.subnet_ranges, *common.pods)
        apart = [one for one in usable(present + reported) if not any(one.overlaps(other) for other in taken)]
        nodes = in_order(list(dict.fromkeys(apart))[: max(0, _MAX_ADDRESS_PAIRS - len(services))])
    return Ranges(services, nodes, usable(common.pods))
