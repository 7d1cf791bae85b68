"""How many more ports a cluster is about to need."""

from collections import Counter
from collections.abc import Iterable

from kuryr_pool.config.settings import Settings
from kuryr_pool.model.port import Profile
from kuryr_pool.pools.book import Book
from kuryr_pool.pools.record import State
from kuryr_pool.pools.sizing import Sizes, shortfall

Needs = Counter[Profile]


def of_new_nodes(settings: Settings, count: int) -> Needs:
    """Each gets a gateway, and with its first pod a pool."""
    return Counter({_default(settings): count * (_first_fill(settings) + settings.services.enabled)})


def of_books(settings: Settings, books: Iterable[Book]) -> Needs:
    needs = Counter({_default(settings): 0})
    for book in books:
        if book.driver:
            needs[_default(settings)] += book.policy.services and book.gateway is None
        for key, pool in book.pools.items():
            minimum = 0 if pool.prefilled else pool.sizes(book.policy.settings, book.pooled, book.now).minimum
            idle = book.in_state(State.ARRIVING, State.AVAILABLE, State.RECYCLABLE, pool=key)
            needs[key.profile] += max(0, minimum + book.wanted(key) - len(idle))
    return needs


def _first_fill(settings: Settings) -> int:
    pools = settings.vif_pool
    return shortfall(Sizes(pools.ports_pool_min, pools.ports_pool_batch, pools.ports_pool_max), stock=0, waiting=1)


def _default(settings: Settings) -> Profile:
    defaults = settings.neutron_defaults
    return Profile(defaults.project, defaults.pod_security_groups, defaults.subnets)
