"""How many more ports a cluster is about to need."""

from collections import Counter
from collections.abc import Iterable

from kuryr_pool.config.settings import Settings
from kuryr_pool.drivers.profiles import default_profile
from kuryr_pool.model.port import Profile
from kuryr_pool.pools.book import Book
from kuryr_pool.pools.pool import Pool
from kuryr_pool.pools.sizing import Sizes, shortfall

Needs = Counter[Profile]


def of_new_nodes(settings: Settings, count: int) -> Needs:
    """Each gets a gateway, and with its first pod a pool."""
    return Counter({default_profile(settings): count * (_first_fill(settings) + settings.services.enabled)})


def of_books(settings: Settings, books: Iterable[Book]) -> Needs:
    needs = Counter({default_profile(settings): 0})
    for book in books:
        if book.driver:
            needs[default_profile(settings)] += book.policy.services and book.gateway is None
        for key, pool in book.pools.items():
            needs[key.profile] += of_pool(book, pool)
    return needs


def of_pool(book: Book, pool: Pool) -> int:
    minimum = 0 if pool.prefilled else pool.sizes(book.policy.settings, book.pooled, book.now).minimum
    idle = [one for one in book.records.values() if one.pool == pool.key and not (one.holders or one.doomed)]
    return max(pool.ordered, minimum + book.wanted(pool.key) - len(idle))


def _first_fill(settings: Settings) -> int:
    pools = settings.vif_pool
    return shortfall(Sizes(pools.ports_pool_min, pools.ports_pool_batch, pools.ports_pool_max), stock=0, waiting=1)
