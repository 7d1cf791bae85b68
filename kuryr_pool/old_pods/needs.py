"""The ranges for which one gateway needs address pairs. What one node reports changes no other's."""

import functools
from dataclasses import dataclass

from kuryr_pool.model.addresses import IpRange, in_order
from kuryr_pool.model.inventory import ROUTED_LINK, Status

_MAX_ADDRESS_PAIRS = 10  # Neutron's default limit for one port


@dataclass(frozen=True, slots=True)
class Pairs:
    services: tuple[IpRange, ...] = ()
    nodes: tuple[IpRange, ...] = ()
    unsorted: tuple[IpRange, ...] = ()  # those of a gateway that was found in Neutron, and in no inventory

    @property
    def all(self) -> tuple[IpRange, ...]:
        return self.services + self.nodes + self.unsorted


def is_old_daemon(status: Status) -> bool:
    return ROUTED_LINK not in status.features


def has_old_pods(status: Status) -> bool:
    return is_old_daemon(status) or bool(status.direct_ports)


@dataclass(frozen=True, slots=True)
class Needs:
    """What the cluster's old pods need. A new leader starts from the defaults, under which nothing is taken away."""

    services: tuple[IpRange, ...] | None = None  # the Service ranges, once the gateways' group admits old pods
    of_every_gateway: bool = True  # the router may lead Services to any

    def pairs(
        self, status: Status, present: Pairs, own: tuple[IpRange, ...], pods: tuple[IpRange, ...]
    ) -> Pairs | None:
        """`own` are the gateway's subnets, and `pods` the other pod ranges. None while it is too early to say."""
        if not (self.of_every_gateway or has_old_pods(status)):
            return Pairs()
        # An old daemon would start pods with no Service routes, and such pods never get any.
        starts_anew = is_old_daemon(status) or bool(present.unsorted)
        if starts_anew and self.services is None and not present.services:
            return None
        services = self.services if starts_anew or self.of_every_gateway else None
        return _widened(present, services or (), status.node_ranges if starts_anew else (), own, pods)


@functools.lru_cache(maxsize=256)
def _widened(
    present: Pairs,
    services: tuple[IpRange, ...],
    nodes: tuple[IpRange, ...],
    own: tuple[IpRange, ...],
    pods: tuple[IpRange, ...],
) -> Pairs:
    """What is present stays, since running pods route to it."""
    families = {cidr.version for cidr in own}
    chosen = [cidr for cidr in present.services + present.nodes if cidr.version in families]
    for cidr in (*present.unsorted, *services, *nodes):
        apart = not any(cidr.overlaps(other) for other in (*chosen, *own, *pods))
        if cidr.version in families and apart and len(chosen) < _MAX_ADDRESS_PAIRS:
            chosen.append(cidr)
    of_services = {*present.services, *services}.difference(present.nodes)
    return Pairs(in_order(of_services.intersection(chosen)), in_order(set(chosen) - of_services))
