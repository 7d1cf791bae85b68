"""Store the PeerSets, in batches, and free a port once no node can take its address for a peer's."""

import enum
import math
import threading
from collections import Counter
from collections.abc import Callable, Hashable

from kuryr_pool.kube import paths
from kuryr_pool.kube.client import KubeError
from kuryr_pool.kube.informer import Informer
from kuryr_pool.kube.writer import Unchanged
from kuryr_pool.model.addresses import IpAddress
from kuryr_pool.model.peer_set import Member, PeerSet, dump_peer_set, parse_peer_set
from kuryr_pool.model.trouble import TroubleError
from kuryr_pool.policy.membership import Entry, Membership
from kuryr_pool.pools.dependencies import Dependencies

_BATCH, _LEAST_GAP = 0.1, 0.4  # before a set is written, and between two of its writes
_CHURN_ENDS = 1.0  # after a set's gap
_BATCH_IN_CHURN = 0.7  # as long as leaves a new pod admitted within a second
_LONGEST_WAIT = 5.0


class Cause(enum.Enum):
    """It decides how long a write may wait for others to join it."""

    CHANGE = enum.auto()  # of a policy, a label or a node
    POD_STARTS = enum.auto()
    POD_ENDED = enum.auto()  # It sends nothing, so its rights need only be gone before its port has rested.


class PeerSets:
    def __init__(self, deps: Dependencies, stored: Informer[PeerSet], on_left: Callable[[IpAddress], None]) -> None:
        """`on_left` hears that a stored set has lost an address."""
        self._deps = deps
        self._stored = stored
        self._on_left = on_left
        self._lock = threading.Lock()
        self._membership = Membership()
        self._restored: list[str] = []
        self._written: dict[str, str | None] = {}  # the version that a write made, or None if that is not known
        self._rested: dict[str, float] = {}
        self._refused: set[str] = set()
        self.queue = deps.queue("peer-set", self._store, workers=4, first_pause=0.1)
        stored.subscribe(self._on_stored)

    def restore(self) -> set[IpAddress]:
        """Return the addresses that an earlier leader stored. They stay until `end_restore`."""
        stored = self._stored.values()
        with self._lock:
            for peer_set in stored:
                self._membership.restore(peer_set)
        self._restored = [peer_set.name for peer_set in stored]
        return {member.address for peer_set in stored for member in peer_set.members}

    def end_restore(self) -> None:
        for name in self._restored:
            self.hold(name, frozenset())
            self.queue.add(name)

    def hold(self, holder: Hashable, entries: frozenset[Entry], cause: Cause = Cause.CHANGE) -> None:
        with self._lock:
            gained, lost = self._membership.hold(holder, entries)
        ledger = self._deps.ledger
        for name in sorted(gained | lost):
            if cause is Cause.POD_ENDED:
                self._review(name, min(_LONGEST_WAIT, ledger.cluster.settings.ports_pool_update_frequency / 4))
            else:
                churning = (
                    cause is Cause.POD_STARTS and ledger.clock() < self._rested.get(name, -math.inf) + _CHURN_ENDS
                )
                self._review(name, _BATCH_IN_CHURN if churning and name not in lost else 0.0)

    def sizes(self) -> Counter[str]:
        with self._lock:
            return self._membership.sizes.copy()

    @property
    def is_empty(self) -> bool:
        return not self._membership.sizes

    def lists(self, address: IpAddress) -> bool:
        with self._lock:
            return self._membership.lists(address)

    def _on_stored(self, old: PeerSet | None, new: PeerSet | None) -> None:
        if (changed := new or old) and self._written.get(changed.name) != (new.version if new else ""):
            self._review(changed.name, 0.0)

    def _review(self, name: str, delay: float) -> None:
        self.queue.add(name, max(delay, _BATCH, self._rested.get(name, -math.inf) - self._deps.ledger.clock()))

    def _store(self, name: str) -> None:
        with self._lock:
            wanted = self._membership.write_began(name)
        stored = self._stored.get(name)
        is_unsure = self._written.get(name, "") is None
        if name in self._written and self._written[name] != (stored.version if stored else ""):
            document = self._deps.kube.find(paths.named(paths.PEER_SETS, name))
            stored = parse_peer_set(document) if document else None
        present = stored.members if stored else frozenset()
        # After a write with no answer, only a newer version keeps that write from landing later.
        if wanted != present or (stored and (is_unsure or not wanted)):
            self._written[name] = None
            try:
                self._written[name] = self._write(name, wanted, stored)
            except KubeError as error:
                if error.refused and (error.status or 0) < 500 and not is_unsure:
                    self._written[name] = stored.version if stored else ""
                    self._was_refused(name, present, error)
                raise
        self._refused.discard(name)
        self._was_stored(name, wanted)
        if not (wanted or stored):
            self._written.pop(name, None)
            self._rested.pop(name, None)

    def _write(self, name: str, members: frozenset[Member], stored: PeerSet | None) -> str:
        writer, path = self._deps.writer, paths.named(paths.PEER_SETS, name)
        self._rested[name] = self._deps.ledger.clock() + _LEAST_GAP
        if stored is None:
            answer = writer.create(paths.PEER_SETS, dump_peer_set(name, members))
        elif members:
            answer = writer.replace(path, dump_peer_set(name, members), Unchanged(version=stored.version))
        else:
            writer.delete(path, Unchanged(version=stored.version))
            self._review(name, _LONGEST_WAIT)  # to forget it
            return ""
        return str(answer["metadata"]["resourceVersion"])

    def _was_refused(self, name: str, present: frozenset[Member], error: KubeError) -> None:
        if error.status == 409:  # What we took for stored is not.
            self._written[name] = None
        elif name in self._refused:  # One refusal is not believed.
            self._was_stored(name, present)
            message = f"NetworkPolicies admit no new pods; check the chart's CRDs and RBAC: {error}"
            self._deps.events.warn_cluster(TroubleError("KubernetesRefused", message))
        self._refused.add(name)

    def _was_stored(self, name: str, members: frozenset[Member]) -> None:
        with self._lock:
            left = self._membership.was_stored(name, members)
        for address in sorted(left, key=str):
            self._on_left(address)
