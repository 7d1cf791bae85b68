"""Series for the quotas and subnets in use."""

import heapq
from collections.abc import Iterable, Iterator
from typing import TypeVar

from prometheus_client.metrics_core import GaugeMetricFamily, Metric

from kuryr_pool.model.room import QUOTA, SUBNET, Room
from kuryr_pool.pools.rooms import Rooms

K = TypeVar("K")

_LEAST_SHOWN = 10  # the alerts need them, even where no pool is to have series
_UNLIMITED = -1


def of_each_limit(rooms: Rooms, most: int) -> Iterator[Metric]:
    """Room cannot be summed up, so past `most` of a kind the roomiest are only counted."""
    outlooks = rooms.all()
    unreported = GaugeMetricFamily(
        "kuryr_room_unreported", "Quotas and subnets in use that have no series", labels=["kind", "reason"]
    )
    shown: dict[str, list[tuple[str, Room]]] = {}
    for kind in (QUOTA, SUBNET):
        of_kind = [(limit.id, outlook.room) for limit, outlook in outlooks.items() if limit.kind == kind]
        known = [(one, room) for one, room in of_kind if room]
        shown[kind] = _tightest(known, most)
        unreported.add_metric([kind, "unknown"], len(of_kind) - len(known))
        unreported.add_metric([kind, "too_many"], len(known) - len(shown[kind]))

    labels = ["resource", "project"]
    quota_free = GaugeMetricFamily("kuryr_quota_free_count", "Free quota; -1 is unlimited", labels=labels)
    quota_size = GaugeMetricFamily("kuryr_quota_size", "The quota; -1 is unlimited", labels=labels)
    for project, room in shown[QUOTA]:
        quota_free.add_metric(["ports", project], _figure(room.free))
        quota_size.add_metric(["ports", project], _figure(room.size))
    subnet_free = GaugeMetricFamily("kuryr_port_quota_per_subnet", "Free addresses", labels=["subnet_id"])
    subnet_size = GaugeMetricFamily("kuryr_subnet_size", "Addresses in the allocation pools", labels=["subnet_id"])
    for subnet, room in shown[SUBNET]:
        subnet_free.add_metric([subnet], _figure(room.free))
        subnet_size.add_metric([subnet], _figure(room.size))
    yield from (quota_free, quota_size, subnet_free, subnet_size, *_of_each_family(rooms, most), unreported)
    yield from _of_floating_ips(rooms, most)


def _of_floating_ips(rooms: Rooms, most: int) -> Iterator[Metric]:
    free = GaugeMetricFamily("kuryr_floating_ip_quota_free", "Free quota; -1 is unlimited", labels=["project"])
    size = GaugeMetricFamily("kuryr_floating_ip_quota_size", "The quota; -1 is unlimited", labels=["project"])
    for project, room in _tightest(rooms.floating_ip_quotas().items(), most):
        free.add_metric([project], _figure(room.free))
        size.add_metric([project], _figure(room.size))
    yield from (free, size)


def _of_each_family(rooms: Rooms, most: int) -> Iterator[Metric]:
    """The alerts go by these, since a full subnet beside a roomy one holds up no pod."""
    free = GaugeMetricFamily("kuryr_addresses_free", "Free in a pool's subnets of one IP version", labels=["subnets"])
    size = GaugeMetricFamily("kuryr_addresses_size", "Addresses in their allocation pools", labels=["subnets"])
    for family, room in _tightest(rooms.families().items(), most):
        free.add_metric([",".join(family)], _figure(room.free))
        size.add_metric([",".join(family)], _figure(room.size))
    yield from (free, size)


def _tightest(rooms: Iterable[tuple[K, Room]], most: int) -> list[tuple[K, Room]]:
    return heapq.nsmallest(max(most, _LEAST_SHOWN), rooms, key=lambda pair: (*_ease(pair[1]), pair[0]))


def _ease(room: Room) -> tuple[bool, float]:
    return not room.nearly_spent, 2.0 if room.size is None else (room.free or 0) / max(1, room.size)


def _figure(count: int | None) -> float:
    return _UNLIMITED if count is None else float(count)
