"""What time, the size limits and a node's fate do to its book."""

import math

from kuryr_pool.model.port import VlanPlug
from kuryr_pool.pools.book import Book
from kuryr_pool.pools.pool import Pool
from kuryr_pool.pools.record import IDLE, Record, State
from kuryr_pool.pools.sizing import NO_POOL
from kuryr_pool.pools.view import BookView

_LAST_ANSWER = 10.0  # for the daemon of a Node that vanished while nobody led


def tidy(book: Book) -> float:
    """Close idle pools, discard surplus ports and retire those that are free. Return when more will be due."""
    book.forget_ended_troubles()
    if book.machine.is_replaced and not book.exchange.unreadable:
        book.machine_replaced()
    if book.cluster.settings.halt_deletes or book.exchange.unreadable:
        return math.inf
    due = min((_tidy_pool(book, pool) for pool in list(book.pools.values())), default=math.inf)
    for record in book.claimed if book.cluster.draining else ():
        book.unclaimed(record.id)
    for record in book.in_state(State.RECYCLABLE):
        if record.surplus and book.is_free(record):
            book.retire(record.id)
        elif book.machine.gone and book.now >= record.since + _LAST_ANSWER:
            book.lost(record.id)  # the audit deletes it once Neutron shows it unused
        elif book.machine.gone:
            due = min(due, record.since + _LAST_ANSWER)
    if gateway := book.gateway:
        _tidy_gateway(book, gateway)
    book.forget_the_past()
    return due


def room(book: BookView, pool: Pool) -> float:
    """Return how many more ports the pool may have available; below zero, it has too many."""
    sizes = book.sizes(pool)
    limit = 0 if sizes is NO_POOL else max(sizes.maximum or math.inf, pool.granted)
    return limit + book.wanted(pool.key) - len(book.in_state(*IDLE, pool=pool.key))


def _tidy_gateway(book: Book, gateway: Record) -> None:
    cluster, machine, port = book.cluster, book.machine, gateway.port
    if machine.gone and not machine.removed:
        if not book.bookings and len(book.records) == 1:
            book.lost(port.id)
        return
    # A Node that is deleted under its pods may register again.
    unwanted = not cluster.services or ((machine.gone or cluster.draining) and not book.bookings)
    unfit = (
        cluster.gateways
        and book.wants_gateway
        and (
            isinstance(port.plug, VlanPlug) != machine.uses_trunk
            or port.addresses[0].subnet.network_id != cluster.gateways.network_id
        )
    )
    if unwanted or unfit:
        book.retire(port.id)


def _tidy_pool(book: Book, pool: Pool) -> float:
    key, timeout, machine = pool.key, book.cluster.settings_for(pool.key).ports_pool_idle_timeout, book.machine
    due = math.inf
    if pool.open and timeout and not (book.wanted(key) or book.in_state(State.HELD, pool=key)):
        due = pool.last_used + timeout
    if machine.gone or book.cluster.draining or machine.driver not in (None, key.driver) or due <= book.now:
        book.close(key)
        pool, due = book.pool(key), math.inf

    idle = sorted(book.in_state(*IDLE, pool=key), key=lambda record: record.since)
    for _ in range(int(max(0, -room(book, pool)))):
        book.discard(idle.pop().id)
    if not (machine.pooled and pool.open):
        for record in book.in_state(State.RECYCLABLE, pool=key):
            book.discard(record.id)
    return min(due, _shrink(book, pool, idle))


def _shrink(book: Book, pool: Pool, oldest_first: list[Record]) -> float:
    settings = book.cluster.settings_for(pool.key)
    limits = (settings.ports_pool_idle_timeout, settings.ports_pool_demand_window)
    patience = min((limit for limit in limits if limit), default=math.inf)
    keep = book.sizes(pool).minimum + book.wanted(pool.key)
    _, peak_ends = book.peak(pool.key)
    for record in oldest_first[: max(0, len(oldest_first) - keep)]:
        # A refill's batch must not push out the older ports, or the next pod would cause another.
        if (due := max(record.since, pool.refilled_at) + patience) > book.now:
            return min(due, peak_ends or math.inf)
        book.discard(record.id)
    return peak_ends or math.inf
