"""When a quota or all subnets of a family run out, what is left goes to the pods that wait."""

from collections.abc import Mapping

from kuryr_pool.model.port import PoolKey, Profile
from kuryr_pool.neutron.errors import OVER_QUOTA, NeutronError
from kuryr_pool.neutron.subnets import Subnets
from kuryr_pool.pools.ledger import Ledger
from kuryr_pool.pools.record import State
from kuryr_pool.pools.rooms import Rooms
from kuryr_pool.pools.view import BookView

_LASTS = 30.0  # since Neutron last refused even one port
_STAYS_NEAR = 300.0  # since it last refused a batch, by when the room has been read again


class Scarcity:
    def __init__(self, ledger: Ledger, rooms: Rooms, subnets: Subnets) -> None:
        self._subnets = subnets
        self._ledger = ledger
        self._rooms = rooms
        self._near: dict[str, float] = {}  # by project or subnet, until when
        self._ends: dict[str, float] = {}  # by project or subnet

    def ends(self, profile: Profile) -> float:
        """Until then, a pool may only create ports for pods that wait. Else it would take back what it gave up."""
        return self._until(self._ends, profile)

    def is_near(self, book: BookView, key: PoolKey) -> bool:
        """Whether a batch for the pool would leave no room for another. It matters only while some ports rest."""
        profile = key.profile
        if not book.in_state(State.RECYCLABLE, pool=key):
            return False
        until = max(self.ends(profile), self._until(self._near, profile))
        free = self._rooms.free(profile)
        return book.now < until or (free is not None and free < 2 * book.cluster.settings_for(key).ports_pool_batch)

    def refused_a_batch(self, profile: Profile, error: NeutronError) -> None:
        self._near |= dict.fromkeys(_scarce(profile, error), self._ledger.clock() + _STAYS_NEAR)

    def relieve(self, profile: Profile, error: NeutronError, needed: int) -> None:
        """Take note of a shortage, and discard up to `needed` idle ports that draw on the same thing."""
        scarce = _scarce(profile, error)
        self._ends |= dict.fromkeys(scarce, self._ledger.clock() + _LASTS)
        if not needed or self._ledger.cluster.settings.halt_deletes:
            return
        idle = []
        for book in self._ledger.read_all():
            for key in book.pools:
                if not book.wanted(key) and not scarce.isdisjoint((key.profile.project, *key.profile.subnets)):
                    spare = [
                        one
                        for one in book.in_state(State.AVAILABLE, State.RECYCLABLE, pool=key)
                        if not one.surplus and not scarce.isdisjoint((key.profile.project, *one.port.subnets))
                    ]
                    idle += [(rank, book.node, record.id) for rank, record in enumerate(spare)]
        # The fullest pools give first.
        for _, node, port_id in sorted(idle, key=lambda entry: -entry[0])[:needed]:
            with self._ledger.edit(node) as book:
                book.discard(port_id)

    def _until(self, times: Mapping[str, float], profile: Profile) -> float:
        """Another profile may have run out of a subnet that this one lists beside others."""
        families = self._subnets.families(profile.subnets) if times else ()
        return max([times.get(profile.project, 0.0), *(min(times.get(one, 0.0) for one in ids) for ids in families)])


def _scarce(profile: Profile, error: NeutronError) -> set[str]:
    return {profile.project} if error.kind == OVER_QUOTA else set(profile.subnets)
