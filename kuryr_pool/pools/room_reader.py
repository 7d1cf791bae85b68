"""Read the room in each quota and subnet that is in use, a few at a turn."""

import logging
import math
from collections.abc import Callable, Iterator, Mapping, Sequence

from kuryr_pool.model.port import Profile
from kuryr_pool.model.room import QUOTA, SUBNET, Limit, Room, limits_of
from kuryr_pool.model.trouble import TroubleError
from kuryr_pool.neutron.errors import NeutronError
from kuryr_pool.neutron.limits import PAGE_SIZE
from kuryr_pool.pools.dependencies import CLUSTER, Dependencies
from kuryr_pool.pools.record import State
from kuryr_pool.pools.rooms import Rooms
from kuryr_pool.pools.view import BookView

LOG = logging.getLogger(__name__)

_AUDITS_APART = 5  # between two readings of one limit
_SECONDS_A_LIMIT = 1.5  # so that very many are each read less often
_QUOTAS_A_TURN = 10  # a call each
_SUBNETS_A_TURN = 50  # two lists for all
_LEAST_GAP = 10.0  # between turns
_MOST_BUSY = 0.05  # the share of its time that it may spend reading, since a large subnet's list is long
_RETRY_AFTER = 60.0
_FEW_LIMITS = 20


class RoomReader:
    """What cannot be read is noted as not known, and holds up nothing else."""

    def __init__(self, deps: Dependencies, default: Profile) -> None:
        self._deps = deps
        self._default = default
        self._tried: dict[Limit, float] = {}
        self._failed: set[Limit] = set()
        self._stale_before = -math.inf
        self._rested = -math.inf
        self._turns = 0
        self.rooms = Rooms(self._wanted)
        self.queue = deps.queue("room", self._take_turn)

    def plan(self, book: BookView) -> None:
        profiles = (self._default, *_drawing(book))
        if book.cluster.surveyed and not all(map(self.rooms.follows, profiles)):
            self._next_turn()

    def refresh(self) -> Callable[[], bool]:
        """Have all read again, where that is cheap and was not just done. What is returned says if that has ended."""
        ledger, turns = self._deps.ledger, self._turns
        now = ledger.clock()
        if now < self._rested or len(self._tried) > _FEW_LIMITS or ledger.port_count > PAGE_SIZE:
            return lambda: True
        self._stale_before = now
        self._next_turn()
        return lambda: self._turns > turns

    def _next_turn(self, not_before: float = -math.inf) -> None:
        self.queue.add(CLUSTER, max(0.0, max(not_before, self._rested) - self._deps.ledger.clock()))

    def _take_turn(self, _: str) -> None:
        cloud, clock = self._deps.cloud, self._deps.ledger.clock
        if (began := clock()) < self._rested:
            self._next_turn()
            return
        limits = self._in_use()
        self.rooms.follow(limits)
        self._tried = {limit: self._tried.get(limit, -math.inf) for limit in limits}
        self._failed &= limits
        due = sorted((limit for limit in limits if self._due(limit) <= began), key=lambda one: (self._tried[one], one))
        projects = [limit.id for limit in due if limit.kind == QUOTA][:_QUOTAS_A_TURN]
        subnets = [limit.id for limit in due if limit.kind == SUBNET][:_SUBNETS_A_TURN]
        for project in projects:
            if clock() < began + _LEAST_GAP:  # A Neutron that hangs gets no more.
                self._read(QUOTA, [project], self._quota)
        if subnets:
            self._read(SUBNET, subnets, lambda ids: cloud.subnets.rooms(ids, self._default.project))
        if due:
            waited_in_vain = not self._failed.isdisjoint(due)
            self._rested = began + max(_LEAST_GAP, 0.0 if waited_in_vain else (clock() - began) / _MOST_BUSY)
        self._turns += 1
        self._next_turn(min(map(self._due, limits)))

    def _wanted(self) -> set[Profile]:
        ledger = self._deps.ledger
        of_pools = {key.profile for book in ledger.read_all() for key, pool in book.pools.items() if pool.open}
        return {self._default, *ledger.cluster.network_profiles.of_ports, *of_pools}

    def _in_use(self) -> set[Limit]:
        ledger = self._deps.ledger
        profiles = {self._default, *ledger.cluster.network_profiles.of_ports}
        for book in ledger.read_all():
            profiles.update(_drawing(book))
        return {limit for profile in profiles for limit in limits_of(profile)}

    def _due(self, limit: Limit) -> float:
        tried, audit_interval = self._tried[limit], self._deps.ledger.cluster.settings.audit_interval
        period = max(_AUDITS_APART * audit_interval, _SECONDS_A_LIMIT * len(self._tried))
        if tried < self._stale_before:
            return -math.inf
        return tried + (min(period, _RETRY_AFTER) if limit in self._failed else period)

    def _quota(self, projects: Sequence[str]) -> dict[str, Room]:
        """The same answer tells of floating IPs."""
        (project,) = projects
        found = self._deps.cloud.quotas(project, "port", "floatingip")
        self.rooms.floating_ips_were_read(project, found["floatingip"])
        return {project: found["port"]}

    def _read(self, kind: str, ids: Sequence[str], ask: Callable[[Sequence[str]], Mapping[str, Room]]) -> None:
        when, drawn, limits = self._deps.ledger.clock(), self.rooms.drawn(), [Limit(kind, one) for one in ids]
        self._tried |= dict.fromkeys(limits, when)
        self._failed.difference_update(limits)
        try:
            found, cause = ask(ids), "it does not exist, or we may not see it"
        except TroubleError as error:
            LOG.warning("Cannot read the room in a %s: %s", kind, error)
            found, cause = {}, str(error)
            if isinstance(error, NeutronError) and error.outage:  # A refusal would only be repeated.
                self._failed.update(limits)
        for limit in limits:
            if room := found.get(limit.id):
                self.rooms.was_read(limit, room, when, drawn.get(limit, 0))
            else:
                self.rooms.was_not_read(limit, cause)


def _drawing(book: BookView) -> Iterator[Profile]:
    """A pool that is being drained may list a subnet that has no port left, and has been deleted."""
    for key, pool in book.pools.items():
        if pool.open or len(key.profile.subnets) == 1:
            yield key.profile
        else:
            yield from (record.own_profile for record in book.in_state(*State, pool=key))
