"""What time and the size limits do to a book."""

import math

from kuryr_pool.pools.book import Book
from kuryr_pool.pools.pool import Pool
from kuryr_pool.pools.record import Record, State
from kuryr_pool.pools.sizing import NO_POOL

_LAST_ANSWER = 10.0  # for the daemon of a Node that vanished while nobody led
_REMEMBER_LOST = 3600.0  # long enough for any pod that named the port to have been given another


def tidy(book: Book) -> float:
    """Close idle pools, discard surplus ports and retire the doomed. Return when more will be due."""
    book.lost = {port_id: when for port_id, when in book.lost.items() if when + _REMEMBER_LOST > book.now}
    book.lost_vlans = {port_id: vlan for port_id, vlan in book.lost_vlans.items() if port_id in book.lost}
    if book.policy.settings.halt_deletes:
        return math.inf
    due = min((_tidy_pool(book, pool) for pool in list(book.pools.values())), default=math.inf)
    for record in book.in_state(State.RECYCLABLE):
        if record.doomed and book.is_free(record):
            book.retire(record.port.id)
        elif book.gone and book.now >= record.since + _LAST_ANSWER:
            book.lose(record.port.id)  # the audit deletes it once Neutron shows it unused
        elif book.gone:
            due = min(due, record.since + _LAST_ANSWER)
    in_use = {record.pool for record in book.records.values()}
    for key, pool in list(book.pools.items()):
        if not (pool.open or pool.creating or key in in_use or book.wanted(key)):
            del book.pools[key]
    return due


def room(book: Book, pool: Pool) -> float:
    """Return how many more ports the pool may have available; below zero, it has too many."""
    sizes = pool.sizes(book.policy.settings, book.pooled, book.now)
    limit = 0 if sizes is NO_POOL else max(sizes.maximum or math.inf, pool.granted)
    return limit + book.wanted(pool.key) - len(book.in_state(State.CREATING, State.AVAILABLE, pool=pool.key))


def _tidy_pool(book: Book, pool: Pool) -> float:
    settings, now = book.policy.settings, book.now
    due = math.inf
    if book.gone or book.policy.draining or book.driver not in (None, pool.key.driver):
        book.close(pool.key)
    elif pool.open and settings.ports_pool_idle_timeout:
        busy = book.wanted(pool.key) or book.in_state(State.HELD, pool=pool.key)
        due = math.inf if busy else pool.last_used + settings.ports_pool_idle_timeout
        if due <= now:
            book.close(pool.key)
            due = math.inf

    idle = sorted(book.in_state(State.CREATING, State.AVAILABLE, pool=pool.key), key=lambda record: record.since)
    for _ in range(int(max(0, -room(book, pool)))):
        book.discard(idle.pop())
    if not (book.pooled and pool.open):
        for record in book.in_state(State.RECYCLABLE, pool=pool.key):
            book.discard(record)
    return min(due, _shrink(book, pool, idle))


def _shrink(book: Book, pool: Pool, oldest_first: list[Record]) -> float:
    settings, now = book.policy.settings, book.now
    limits = (settings.ports_pool_idle_timeout, settings.ports_pool_demand_window)
    patience = min((limit for limit in limits if limit), default=math.inf)
    keep = pool.sizes(settings, book.pooled, now).minimum + book.wanted(pool.key)
    _, peak_ends = pool.demand.peak(now, settings.ports_pool_demand_window)
    for record in oldest_first[: max(0, len(oldest_first) - keep)]:
        # A refill's batch must not push out the older ports, or the next pod would cause another.
        if (due := max(record.since, pool.refilled_at) + patience) > now:
            return min(due, peak_ends or math.inf)
        book.discard(record)
    return peak_ends or math.inf
