"""Which of a profile's subnets to ask Neutron for. It would choose by itself, but among all of the network's."""

import threading
from collections.abc import Collection

from kuryr_pool.model.port import Profile
from kuryr_pool.pools.dependencies import Dependencies
from kuryr_pool.pools.rooms import Rooms

_REMEMBER = 3600.0

Choice = tuple[str, ...]  # one subnet of each family


class Supply:
    """Ports come from one choice until Neutron refuses it. Its refusal does not say which subnet is full."""

    def __init__(self, deps: Dependencies, rooms: Rooms) -> None:
        self._deps = deps
        self._rooms = rooms
        self._lock = threading.Lock()
        self._refused: dict[Choice, float] = {}  # when

    def choices(self, profile: Profile, present: Collection[str] = ()) -> list[Choice]:
        """Return all, the likeliest first. Before all go those that keep a `present` subnet. Raises TroubleError."""

        def rank(choice: Choice) -> tuple[int, bool, float]:
            return len(set(choice).difference(present)), self._rooms.is_full(choice), self._refused.get(choice, 0.0)

        return sorted(self._deps.cloud.subnets.choices(profile.subnets), key=rank)

    def refused(self, choice: Choice) -> None:
        now = self._deps.ledger.clock()
        with self._lock:
            self._refused = {one: when for one, when in self._refused.items() if when + _REMEMBER > now} | {choice: now}
