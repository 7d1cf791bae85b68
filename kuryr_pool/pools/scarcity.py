"""When a quota or a subnet has run out, what is left goes to the pods that wait."""

from kuryr_pool.model.port import Profile
from kuryr_pool.neutron.errors import OVER_QUOTA, NeutronError
from kuryr_pool.pools.ledger import Ledger
from kuryr_pool.pools.record import State

_LASTS = 30.0  # since Neutron last refused even one port


class Scarcity:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._ends: dict[str, float] = {}  # by project or subnet

    def ends(self, profile: Profile) -> float:
        """Until then, a pool may only create ports for pods that wait. Else it would take back what it gave up."""
        return max(self._ends.get(resource, 0.0) for resource in (profile.project, *profile.subnets))

    def relieve(self, profile: Profile, error: NeutronError, needed: int) -> None:
        """Take note of a shortage, and discard up to `needed` idle ports that draw on the same thing."""
        scarce = {profile.project} if error.kind == OVER_QUOTA else set(profile.subnets)
        self._ends |= dict.fromkeys(scarce, self._ledger.clock() + _LASTS)
        if not needed or self._ledger.cluster.settings.halt_deletes:
            return
        idle = []
        for book in self._ledger.read_all():
            for key in book.pools:
                if not book.wanted(key) and not scarce.isdisjoint((key.profile.project, *key.profile.subnets)):
                    spare = [
                        one for one in book.in_state(State.AVAILABLE, State.RECYCLABLE, pool=key) if not one.surplus
                    ]
                    idle += [(rank, book.node, record.id) for rank, record in enumerate(spare)]
        # The fullest pools give first.
        for _, node, port_id in sorted(idle, key=lambda entry: -entry[0])[:needed]:
            with self._ledger.edit(node) as book:
                book.discard(port_id)
