"""What is known of who owns the groups and subnets that tenants name. It is looked up off a pod's way."""

import math
import threading
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from enum import Enum

from kuryr_pool.model.trouble import NotYetError, TroubleError
from kuryr_pool.neutron.cloud import Cloud
from kuryr_pool.neutron.errors import NeutronError
from kuryr_pool.neutron.limits import IDS_A_CALL
from kuryr_pool.neutron.ownership import Ownership, Ownerships
from kuryr_pool.runtime.queue import Clock, WorkQueue

# However many ids tenants name, a minute has at most 12 calls: 4 saved up, 6 earned, and the 2 of a last look-up.
_CALL_EVERY, _CALLS_SAVED = 10.0, 4
_FURTHER_LOOKS = (10.0, 15.0, 60.0)  # at what Neutron did not list, as it may be starting
_ABSENCE_LASTS = 60.0  # after which a pod that asks has it looked up again


class Kind(Enum):
    GROUP = "Security group"
    SUBNET = "Subnet"


_LOOK_UP: Mapping[Kind, Callable[[Ownerships, Collection[str]], dict[str, Ownership]]] = {
    Kind.GROUP: Ownerships.of_groups,
    Kind.SUBNET: Ownerships.of_subnets,
}
_NOT_FOUND = {Kind.GROUP: "SecurityGroupNotFound", Kind.SUBNET: "SubnetNotFound"}

_Key = tuple[Kind, str]


@dataclass(frozen=True)
class Verdict:
    """With neither field set, it is allowed."""

    objection: str | None = None  # why it is not for tenants
    doubt: TroubleError | NotYetError | None = None  # why that is not known


class Owners:
    """A resource never changes its project, so what is found is kept. A failure or an absence is asked again."""

    def __init__(self, cloud: Cloud, clock: Clock = time.monotonic, on_news: Callable[[], None] = lambda: None) -> None:
        self._cloud, self._clock, self._on_news = cloud, clock, on_news
        self._lock = threading.Lock()
        self._found: dict[_Key, Ownership] = {}
        self._absent: dict[_Key, tuple[int, float]] = {}  # how often it was not listed, and when last
        self._wanted: dict[_Key, float] = {}  # and from when
        self._failures: dict[Kind, NeutronError] = {}
        self._next_call = -math.inf
        # The project of each id that was found fit for tenants. The inventories store it for the next leader.
        self.approved: dict[str, str] = {}
        self.queue: WorkQueue[Kind] = WorkQueue(
            "owners", self._reconcile, expected=(TroubleError,), backoff=(2.0, 15.0), clock=clock
        )

    def remember(self, approved: Mapping[str, str]) -> None:
        """Take an earlier leader's word until Neutron has answered, so that warm pools serve while it is down."""
        self.approved.update(approved)

    def judge(
        self, kind: Kind, resource: str, project: str, objection_to: Callable[[Ownership], str | None], for_pod: bool
    ) -> Verdict:
        """Say whether a tenant may use it. It must be the project's, and meet no other objection. Never waits."""
        key = kind, resource
        with self._lock:
            found = self._found.get(key)
            if found is None:
                doubt = self._order(key, for_pod)
                return Verdict(doubt=None if self.approved.get(resource) == project else doubt)
        objection = objection_to(found) if found.project == project else "belongs to another project"
        if objection:
            self.approved.pop(resource, None)
        else:
            self.approved[resource] = project
        return Verdict(objection)

    def look_up_now(self) -> None:
        """For a worker that may wait: ask about all that has never been asked about. Raises TroubleError."""
        for kind in Kind:
            while ids := self._take(kind, lambda key: key not in self._absent):
                self._look_up(kind, ids)

    def _order(self, key: _Key, for_pod: bool) -> TroubleError | NotYetError:
        (kind, resource), now = key, self._clock()
        stale = key not in self._absent or (for_pod and now - self._absent[key][1] >= _ABSENCE_LASTS)
        if stale and key not in self._wanted:
            self._wanted[key] = now
            self.queue.add(kind)
        if key in self._absent:
            return TroubleError(_NOT_FOUND[kind], f"{kind.value} {resource} does not exist, or we may not see it")
        if failure := self._failures.get(kind):
            return TroubleError(failure.reason, f"{kind.value} {resource} cannot be checked: {failure}")
        return NotYetError(f"the owner of {kind.value.lower()} {resource} is being looked up")

    def _reconcile(self, kind: Kind) -> None:
        now = self._clock()
        if now >= self._next_call and (ids := self._take(kind, lambda key: self._wanted[key] <= now)):
            self._look_up(kind, ids)
        self._plan(kind)

    def _take(self, kind: Kind, is_due: Callable[[_Key], bool]) -> list[str]:
        with self._lock:
            return [key[1] for key in self._wanted if key[0] is kind and is_due(key)][:IDS_A_CALL]

    def _look_up(self, kind: Kind, ids: Collection[str]) -> None:
        try:
            found = _LOOK_UP[kind](self._cloud.ownerships, ids)
        except NeutronError as error:
            is_news, self._failures[kind] = kind not in self._failures, error
            if is_news:
                self._on_news()
            raise
        self._failures.pop(kind, None)
        is_news = self._record(((kind, one) for one in ids), found)
        calls = 1 if kind is Kind.GROUP and found else 2  # an empty list is asked for twice
        self._next_call = max(self._next_call, self._clock() - _CALLS_SAVED * _CALL_EVERY) + calls * _CALL_EVERY
        self._plan(kind)
        if is_news:
            self._on_news()

    def _record(self, keys: Iterable[_Key], found: Mapping[str, Ownership]) -> bool:
        now, is_news = self._clock(), False
        with self._lock:
            for key in keys:
                self._wanted.pop(key, None)
                if key[1] in found:
                    self._found[key], is_news = found[key[1]], True
                    self._absent.pop(key, None)
                    continue
                misses, _ = self._absent.get(key, (0, now))
                self._absent[key], is_news = (misses + 1, now), is_news or not misses
                if misses < len(_FURTHER_LOOKS):
                    self._wanted[key] = now + _FURTHER_LOOKS[misses]
        return is_news

    def _plan(self, kind: Kind) -> None:
        with self._lock:
            times = [when for (of_kind, _), when in self._wanted.items() if of_kind is kind]
        if times:
            self.queue.add(kind, max(min(times), self._next_call) - self._clock())
