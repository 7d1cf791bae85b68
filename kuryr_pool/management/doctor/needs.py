"""How many more ports a cluster is about to need."""

from collections import Counter
from collections.abc import Iterable

from kuryr_pool.config.settings import Settings
from kuryr_pool.drivers.profiles import default_profile
from kuryr_pool.management.snapshot import NodeSnapshot, PoolSnapshot
from kuryr_pool.model.port import Profile
from kuryr_pool.pools.sizing import Sizes, shortfall

Needs = Counter[Profile]


def of_new_nodes(settings: Settings, count: int) -> Needs:
    """Each gets a gateway, and with its first pod a pool."""
    return Counter({default_profile(settings): count * (_first_fill(settings) + settings.services.enabled)})


def of_nodes(settings: Settings, nodes: Iterable[NodeSnapshot]) -> Needs:
    needs = Counter({default_profile(settings): 0})
    for node in nodes:
        if node.driver:
            needs[default_profile(settings)] += settings.services.enabled and node.gateway is None
        for key, pool in node.pools.items():
            if pool.open or pool.wanted:  # Else it is being drained, and may be as full as it likes.
                needs[key.profile] += of_pool(node, pool)
    return needs


def of_pool(node: NodeSnapshot, pool: PoolSnapshot) -> int:
    idle = [one for one in node.ports_of(pool.key) if not (one.holders or one.doomed)]
    return max(pool.ordered, (0 if pool.prefilled else pool.minimum) + pool.wanted - len(idle))


def _first_fill(settings: Settings) -> int:
    pools = settings.vif_pool
    return shortfall(Sizes(pools.ports_pool_min, pools.ports_pool_batch, pools.ports_pool_max), stock=0, waiting=1)
