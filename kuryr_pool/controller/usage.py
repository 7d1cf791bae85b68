"""The books as `usage` sees them."""

from collections import Counter
from dataclasses import replace

from kuryr_pool.config.controller import VifPool
from kuryr_pool.management.usage.results import Misses
from kuryr_pool.management.usage.snapshot import Service, Stock, UsageSnapshot
from kuryr_pool.model.port import PoolKey, Profile
from kuryr_pool.pools.ledger import Ledger
from kuryr_pool.pools.record import IDLE, Record, State
from kuryr_pool.pools.rooms import Rooms
from kuryr_pool.pools.track import Track
from kuryr_pool.pools.view import BookView

_UNUSED = Track()


def take_usage(ledger: Ledger, rooms: Rooms, default: Profile, began: float) -> UsageSnapshot:
    cluster = ledger.cluster
    stocks: list[tuple[PoolKey, Stock]] = []
    services: list[tuple[PoolKey, Service]] = []
    gateways: dict[str, Profile] = {}
    sizes: dict[Profile, VifPool] = {}
    for book in ledger.read_all():
        held: Counter[PoolKey] = Counter()
        for key, stock in _stocks(book):
            stocks.append((key, stock))
            if stock.holders:
                held[key] += len(stock.holders)
        for key in {**held, **book.tracks}:
            settings = sizes.get(key.profile) or sizes.setdefault(key.profile, cluster.settings_for(key))
            services.append((key, _service(book.tracks.get(key, _UNUSED), held.get(key, 0), settings)))
        if gateway := book.gateway:  # An inventory does not store its project.
            gateways[book.node] = replace(gateway.own_profile, project=gateway.pool.profile.project or default.project)
    profiles = cluster.network_profiles
    counted_for = ledger.clock() - began
    return UsageSnapshot(
        stocks, services, gateways, rooms.all(), profiles.of_namespace, profiles.name_of, counted_for, rooms.families()
    )


def _stocks(book: BookView) -> list[tuple[PoolKey, Stock]]:
    stocks: dict[tuple[PoolKey, tuple[str, ...]], Stock] = {}

    def of(record: Record) -> Stock:
        listed = record.pool.profile.subnets
        place = (record.pool, listed if len(listed) == 1 else record.port.subnets)
        return stocks.get(place) or stocks.setdefault(place, Stock(place[1]))

    for record in _pooled(book, State.HELD):
        of(record).holders.append(record.holders[0])
    for record in _pooled(book, *IDLE):
        of(record).idle += 1
    for record in _pooled(book, State.RECYCLABLE):
        of(record).resting += 1
    return [(key, stock) for (key, _), stock in stocks.items()]


def _pooled(book: BookView, *states: State) -> list[Record]:
    return [record for record in book.in_state(*states) if not record.claim]


def _service(track: Track, held: int, settings: VifPool) -> Service:
    misses = Misses(track.cold, track.small, track.held_back)
    return Service(max(track.peak, held), misses, track.enough, settings.ports_pool_min, settings.ports_pool_max)
