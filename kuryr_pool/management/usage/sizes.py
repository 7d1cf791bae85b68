"""Each pool's peak and misses, and the sizes that would have avoided them."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from kuryr_pool.management.usage.results import Advice, Misses, PoolUsage
from kuryr_pool.management.usage.snapshot import Service
from kuryr_pool.management.usage.users import Users
from kuryr_pool.management.views import pool_name
from kuryr_pool.model.port import PoolKey

_MOST_POOLS = 1000  # a result must fit a Kubernetes object

Services = Sequence[tuple[PoolKey, Service]]


def pool_usages(services: Services, users: Users) -> tuple[PoolUsage, ...]:
    shown = heapq.nsmallest(_MOST_POOLS, services, key=lambda pair: (-_missed(pair[1]), -pair[1].peak, pair[0].node))
    return tuple(
        PoolUsage(
            **vars(pool_name(key)),
            profile=users.sized_by(key),
            peak=service.peak,
            misses=service.misses,
            min=service.minimum,
            enough_min=service.enough or None,
        )
        for key, service in shown
    )


def all_misses(services: Iterable[Service]) -> Misses:
    found = [service.misses for service in services]
    return Misses(sum(one.cold for one in found), sum(one.small for one in found), sum(one.held_back for one in found))


def advice(services: Services, users: Users) -> Iterator[Advice]:
    """Sizes are set for a profile, so its neediest pool decides. What has been raised since needs no advice."""
    wanting: dict[str, list[Service]] = defaultdict(list)
    for key, service in services:
        if service.misses.cold or service.enough > service.minimum:
            wanting[users.sized_by(key)].append(service)
    for profile, found in sorted(wanting.items()):
        misses, minimum = all_misses(found), max(max(one.enough, one.minimum) for one in found)
        capped = any(0 < one.maximum < minimum for one in found)
        yield Advice(profile, misses.cold + misses.small, minimum, minimum if capped else None, bool(misses.cold))


def _missed(service: Service) -> int:
    return service.misses.cold + service.misses.small + service.misses.held_back
