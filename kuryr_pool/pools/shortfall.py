"""How many ports a pool should have made now."""

from kuryr_pool.model.inventory_format import MAX_PORTS
from kuryr_pool.model.port import PoolKey, VlanPlug
from kuryr_pool.pools.pool import Pool
from kuryr_pool.pools.record import IDLE, Purpose, State
from kuryr_pool.pools.sizing import shortfall
from kuryr_pool.pools.view import BookView

BINDING_FAILED = "PortBindingFailed"
_REQUEST_SIZES = (20, 50)  # a request may hold a whole batch, within these bounds; Neutron takes 0.5 s a port
_RETRY_WITHOUT_PODS = 30.0
_NODE_ANSWERS_WITHIN = 3.0
_NEW_PORT_TAKES = 2.0
_WORTH_WAITING = 60.0  # for a resting port, near a limit


def next_refill(book: BookView, pool: Pool, scarce_until: float, near_limit: bool) -> tuple[int, float | None]:
    """Return how many ports to create now, and when to do so or to look again."""
    cluster, machine, key, now = book.cluster, book.machine, pool.key, book.now
    if not cluster.surveyed or cluster.draining or machine.driver != key.driver or machine.awaits_audit:
        return 0, None
    if book.exchange.unreadable or book.exchange.silence:
        return 0, None
    if pool.purpose is Purpose.GATEWAY:
        current = book.gateway_pool
        if book.gateway or pool.creating or current is None or current.key != key:
            return 0, None
        return (1, now) if pool.paused_until <= now else (0, pool.paused_until)
    if _stillborn(book, key):
        return 0, None
    settings, waiting, returning = cluster.settings_for(key), book.wanted(key), _returning(book, key)
    resting = _resting(book, key) if near_limit else 0
    returning = max(returning, resting)
    stock = _stock(book, pool, returning)
    if pool.creating and (waiting <= stock or pool.trouble):  # Only pods that wait get requests side by side.
        return 0, None
    sizes = book.sizes(pool)
    due = shortfall(sizes, stock, waiting, pool.owed) if pool.keeps_minimum else 0
    if resting or pool.prefilled:  # No whole batch, but only what is missing.
        due = min(due, max(0, sizes.minimum + waiting - stock))
    count = max(due, pool.ordered - pool.creating)
    if not count:
        return 0, now + _NODE_ANSWERS_WITHIN if returning else None
    start = pool.paused_until
    if waiting <= stock:
        start = max(start, scarce_until, pool.troubled_at + _RETRY_WITHOUT_PODS if pool.trouble else 0.0)
    elif now < scarce_until:
        count = waiting - stock
    if stock - waiting >= settings.ports_pool_batch and not pool.ordered:
        # With a batch in hand, let the pods start first: new ports make work for their node and its switch.
        start = max(start, book.rush_ends(key))
    if start > now:
        return 0, start
    if pool.trouble and pool.trouble.reason == BINDING_FAILED:
        return 1, now  # one is enough to learn whether it works again
    least, most = _REQUEST_SIZES
    return min(count, max(settings.ports_pool_batch, least), most), now


def request_size(book: BookView, pool: Pool, due: int, quick_size: int) -> int:
    """Return how many of the ports that are due go into the next request."""
    waiting, stock = book.wanted(pool.key), _stock(book, pool, _returning(book, pool.key))
    if pool.purpose is Purpose.GATEWAY or waiting <= stock:
        return due
    if not (stock or pool.owed):
        return min(due, 1)
    return min(due, quick_size, waiting - stock)


def room_in_inventory(book: BookView) -> int:
    return MAX_PORTS - len(book.records) - sum(pool.creating for pool in book.refills)


def wave_ends(book: BookView, rested: list[float]) -> float:
    """While no pod waits, ports wait for the rest of their wave, so that it takes one call. But not for ever."""
    return min(max(rested), min(rested) + book.cluster.settings.ports_pool_update_frequency)


def _stock(book: BookView, pool: Pool, returning: int) -> int:
    """Return how many ports are available, or soon will be."""
    return len(book.in_state(*IDLE, pool=pool.key)) + returning + pool.creating


def _stillborn(book: BookView, key: PoolKey) -> bool:
    """Whether subports failed to come up and their node is silent. A VM that is off would pile up batch after batch."""
    return any(
        record.fault and isinstance(record.port.plug, VlanPlug) and not record.port.active
        for record in book.in_state(State.RECYCLABLE, pool=key)
        if not book.is_free(record) and record.id not in book.status.held
    )


def _resting(book: BookView, key: PoolKey) -> int:
    """Return how many recyclable ports will be back once their rest is over. One that is overdue may never be."""
    now, longest = book.now, 2 * book.cluster.settings.ports_pool_update_frequency + _NODE_ANSWERS_WITHIN
    return sum(
        not record.surplus and record.rests_until <= now + _WORTH_WAITING and now < record.since + longest
        for record in book.in_state(State.RECYCLABLE, pool=key)
        if book.is_free(record) or now < record.rests_until + _NODE_ANSWERS_WITHIN
    )


def _returning(book: BookView, key: PoolKey) -> int:
    """Return how many recyclable ports will be back in the pool sooner than new ones."""
    now = book.now
    rested = [
        record.rests_until
        for record in book.in_state(State.RECYCLABLE, pool=key)
        if not record.surplus and (book.is_free(record) or now < record.rests_until + _NODE_ANSWERS_WITHIN)
    ]
    # Unless a pod waits, they come back with their wave. To count them sooner would let the pool run dry.
    if rested and not book.wanted(key) and wave_ends(book, rested) > now + _NEW_PORT_TAKES:
        return 0
    return sum(when <= now + _NEW_PORT_TAKES for when in rested)
