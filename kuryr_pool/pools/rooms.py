"""What is known of the room in each quota and subnet that is in use."""

import statistics
import threading
from collections import Counter, deque
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

from kuryr_pool.model.families import Family
from kuryr_pool.model.port import Profile
from kuryr_pool.model.room import QUOTA, SUBNET, Limit, Outlook, Room, by_families, limits_of

_PACE_FROM, _PACE_OVER = 900.0, 6 * 3600.0  # seconds of readings
_SAMPLES_APART = 240.0


class Rooms:
    """Neutron is read seldom, so our own creates and deletes are counted in between."""

    def __init__(self, wanted: Callable[[], Collection[Profile]]) -> None:
        """`wanted` gives the profiles that ports are still made for."""
        self._wanted = wanted
        self._lock = threading.Lock()
        self._read: dict[Limit, Outlook] = {}
        self._drawn: Counter[Limit] = Counter()  # since its reading began
        self._samples: dict[Limit, deque[tuple[float, int]]] = {}
        self._of_floating_ips: dict[str, Room] = {}  # by project

    def follows(self, profile: Profile) -> bool:
        return all(limit in self._read for limit in limits_of(profile))

    def all(self) -> dict[Limit, Outlook]:
        with self._lock:
            return {limit: self._outlook(limit) for limit in self._read}

    def floating_ip_quotas(self) -> dict[str, Room]:
        with self._lock:
            return self._of_floating_ips.copy()

    def floating_ips_were_read(self, project: str, room: Room) -> None:
        with self._lock:
            self._of_floating_ips[project] = room

    def free(self, profile: Profile) -> int | None:
        """Return how many more ports of the profile fit, by the limits that are known."""
        rooms = [*self._known(QUOTA, [profile.project]).values(), *self._of_families(profile.subnets).values()]
        return min((room.free for room in rooms if room.free is not None), default=None)

    def families(self) -> dict[Family, Room]:
        """Return the room in each family that ports are still made on."""
        lists = {profile.subnets for profile in self._wanted()}
        return {family: room for subnets in lists for family, room in self._of_families(subnets).items()}

    def _of_families(self, subnets: Collection[str]) -> dict[Family, Room]:
        """None unless all are known: the one that is not may be of any family, and have room."""
        rooms = self._known(SUBNET, subnets)
        return by_families(subnets, rooms) if len(rooms) == len(subnets) else {}

    def is_full(self, subnets: Collection[str]) -> bool:
        """Whether any of them is known to be."""
        return any(room.free == 0 for room in self._known(SUBNET, subnets).values())

    def follow(self, limits: Collection[Limit]) -> None:
        """These, and no others."""
        with self._lock:
            self._read = {limit: self._read.get(limit) or Outlook() for limit in limits}
            self._drawn = Counter({limit: count for limit, count in self._drawn.items() if limit in self._read})
            self._samples = {limit: samples for limit, samples in self._samples.items() if limit in self._read}
            quotas = self._of_floating_ips.items()
            self._of_floating_ips = {project: room for project, room in quotas if Limit(QUOTA, project) in self._read}

    def drew(self, profile: Profile, count: int) -> None:
        """We have made so many ports, whose own profile this is. Below zero, deleted."""
        with self._lock:
            self._drawn.update(dict.fromkeys(limits_of(profile), count))

    def drawn(self) -> Mapping[Limit, int]:
        """Ask just before a reading, and pass it to `was_read`."""
        with self._lock:
            return self._drawn.copy()

    def was_read(self, limit: Limit, room: Room, when: float, drawn_before: int) -> None:
        with self._lock:
            samples = self._samples.setdefault(limit, deque())
            if not samples or when >= samples[-1][0] + _SAMPLES_APART:
                samples.append((when, room.used))
            while samples[0][0] < when - _PACE_OVER:
                samples.popleft()
            self._drawn[limit] -= drawn_before
            self._read[limit] = Outlook(room, when, _pace(samples), unknown=None)

    def was_not_read(self, limit: Limit, cause: str) -> None:
        with self._lock:
            self._read[limit] = Outlook(unknown=cause)
            self._of_floating_ips.pop(limit.id, None)

    def _known(self, kind: str, ids: Collection[str]) -> dict[str, Room]:
        with self._lock:
            limits = [limit for one in ids if (limit := Limit(kind, one)) in self._read]
            return {limit.id: room for limit in limits if (room := self._outlook(limit).room)}

    def _outlook(self, limit: Limit) -> Outlook:
        outlook, drawn = self._read[limit], self._drawn[limit]
        if outlook.room is None or not drawn:
            return outlook
        return replace(outlook, room=replace(outlook.room, used=max(0, outlook.room.used + drawn)))


def _pace(samples: deque[tuple[float, int]]) -> float | None:
    """The first is left out: a limit is first read while its first pool fills, which is no trend."""
    later = list(samples)[1:]
    if len(later) < 3 or later[-1][0] - later[0][0] < _PACE_FROM:
        return None
    return statistics.linear_regression([when for when, _ in later], [used for _, used in later]).slope
