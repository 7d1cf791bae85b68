"""Create the ports that pools are short of. The queue runs one refill of a pool at a time: that is its lock."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from kuryr_pool.model.inventory_format import MAX_PORTS
from kuryr_pool.model.port import Plug, PoolKey, Trunk
from kuryr_pool.model.trouble import TroubleError
from kuryr_pool.neutron.errors import NeutronError
from kuryr_pool.neutron.ports import NeutronPort
from kuryr_pool.pools.dependencies import Dependencies
from kuryr_pool.pools.desired import Desired, desired_when_new
from kuryr_pool.pools.pace import SLOW, Pace
from kuryr_pool.pools.pool import Pool
from kuryr_pool.pools.record import IDLE, Purpose
from kuryr_pool.pools.scarcity import Scarcity
from kuryr_pool.pools.shortfall import BINDING_FAILED, next_refill, room_in_inventory
from kuryr_pool.pools.unanswered import UnansweredCreate
from kuryr_pool.pools.view import BookView

LOG = logging.getLogger(__name__)

_LOOK_EVERY = 2.0  # at a create that may be under way


class _Ref(NamedTuple):
    key: PoolKey
    purpose: Purpose

    def __str__(self) -> str:
        return str(self.key) if self.purpose is Purpose.POOLED else f"the gateway of {self.key.node}"


@dataclass
class _Batch:
    ref: _Ref
    desired: Desired
    trunk: Trunk | None = None
    network_id: str = ""
    unanswered: UnansweredCreate | None = None


class Refiller:
    def __init__(self, deps: Dependencies, audit_soon: Callable[[], None]) -> None:
        self._deps = deps
        self._audit_soon = audit_soon
        self._scarcity = Scarcity(deps.ledger)
        self._pace = Pace(deps.settings.neutron.timeout, deps.ledger.clock)
        self._starved: set[_Ref] = set()
        self._batches: dict[_Ref, _Batch] = {}  # that have begun and not ended
        # Not every slot: the deletes that end a shortage need some too.
        self.queue = deps.queue("refill", self._refill, deps.share_of_calls(3 / 4))

    def plan(self, book: BookView) -> None:
        for pool in filter(None, [book.gateway_pool, *book.pools.values()]):
            count, when = self._next(book, pool)
            if when is not None and not pool.creating:
                awaited = pool.purpose is Purpose.GATEWAY or book.wanted(pool.key)
                self.queue.add(_Ref(pool.key, pool.purpose), when - book.now, urgent=bool(count and awaited))

    def room_was_made(self) -> None:
        for ref in list(self._starved):
            self._starved.discard(ref)
            self.queue.retry_now(ref)

    def _next(self, book: BookView, pool: Pool) -> tuple[int, float | None]:
        return next_refill(book, pool, self._scarcity.ends(pool.key.profile))

    def _refill(self, ref: _Ref) -> None:
        try:
            if ref not in self._batches:
                self._begin(ref)
            if (batch := self._batches.get(ref)) and batch.unanswered:
                self._look_for(batch, batch.unanswered)
        except TroubleError as trouble:
            self._fail(ref, trouble)
            raise
        finally:
            if (batch := self._batches.get(ref)) and not batch.unanswered:
                del self._batches[ref]
                with self._deps.ledger.edit(ref.key.node) as book:
                    book.refill_ended(*ref)

    def _begin(self, ref: _Ref) -> None:
        deps, node = self._deps, ref.key.node
        if not deps.ledger.has(node):
            return
        with deps.ledger.edit(node) as book:
            exists = ref.purpose is Purpose.GATEWAY or ref.key in book.pools
            wanted, room = self._next(book, book.pool(*ref))[0] if exists else 0, room_in_inventory(book)
            if (count := min(wanted, room, self._pace.limit)) > 0:
                book.refill_began(*ref, count)
                self._batches[ref] = _Batch(ref, desired_when_new(book, *ref, deps.pooled_name))
        if count > 0:
            self._create(self._batches[ref], count)
        elif wanted:
            raise TroubleError(
                "NodeFull", f"A node can have at most {MAX_PORTS} ports: run kuryr-pool pools free {node}"
            )

    def _create(self, batch: _Batch, count: int) -> None:
        deps, key, clock = self._deps, batch.ref.key, self._deps.ledger.clock
        driver = deps.vifs[key.driver]
        deps.cloud.check_project(key.profile.project)
        batch.trunk = deps.trunk_of(key.node, key.driver)
        count = driver.room(batch.trunk, count)
        batch.network_id = deps.cloud.subnets.get(key.profile.subnets)[0].network_id
        fields = batch.desired.create_fields | driver.create_fields(key.node)
        while True:
            sent = clock()
            try:
                ports = deps.cloud.ports.create(key.profile, batch.network_id, count, fields)
                break
            except NeutronError as error:
                if error.shortage and count > 1:
                    count //= 2
                    continue
                if not error.unclear:
                    raise
                if error.may_be_under_way:
                    self._pace.unanswered(count, clock() - sent)
                batch.unanswered = UnansweredCreate(error, count, "binding:host_id" in fields, sent, clock())
                return
        self._pace.answered(count, clock() - sent)
        self._enter(batch, ports)

    def _look_for(self, batch: _Batch, create: UnansweredCreate) -> None:
        """To send the create again could double it."""
        deps, key, desired = self._deps, batch.ref.key, batch.desired
        placing = deps.vifs[key.driver].create_fields(key.node)
        filters = {"network_id": batch.network_id, "device_owner": desired.owner, "name": desired.name, **placing}
        alike = [
            port
            for port in deps.cloud.ports.ours({name: value for name, value in filters.items() if value})
            if port.profile == key.profile and port.host == placing.get("binding:host_id", "")
            if deps.ledger.node_of(port.id) is None
        ]
        if not create.has_ended(alike, deps.ledger.clock()):
            self.queue.add(batch.ref, _LOOK_EVERY)
            return
        batch.unanswered = None
        self._audit_soon()  # for what may land later still
        if not self._enter(batch, alike, found=True):
            raise create.error

    def _enter(self, batch: _Batch, ports: Sequence[NeutronPort], found: bool = False) -> int:
        """Attach those of the ports that nobody has booked yet, and book them. Return how many."""
        deps, (key, purpose) = self._deps, batch.ref
        with deps.ledger.reserve(port.id for port in ports) as mine:
            ports = [port for port in ports if port.id in mine]
            plugs = self._attach(batch, ports)
            usable = {port.id: deps.cloud.subnets.describe(port, plugs[port.id]) for port in ports if port.id in plugs}
            with deps.ledger.edit(key.node) as book:
                for port in ports:
                    if port.id not in usable:
                        book.retire(port.id)
                    elif found:
                        book.found(usable[port.id], key, purpose, port.name)
                    else:
                        book.created(usable[port.id], key, purpose, port.name, batch.desired.ranges)
                if usable:
                    book.refilled(key, purpose, len(usable))
        if usable:
            LOG.info("Added %d ports to pool %s", len(usable), batch.ref)
        if unusable := [port for port in ports if port.id not in usable]:
            raise _unusable(key, unusable[0])
        for port in ports:
            deps.cloud.ports.tag(port)
        return len(usable)

    def _attach(self, batch: _Batch, ports: Sequence[NeutronPort]) -> Mapping[str, Plug]:
        deps, key, sent = self._deps, batch.ref.key, self._deps.ledger.clock()
        whole = [port for port in ports if port.profile == key.profile]
        try:
            return deps.vifs[key.driver].attach(key.node, batch.trunk, whole) if whole else {}
        except TroubleError as error:
            took = deps.ledger.clock() - sent
            if isinstance(error, NeutronError) and error.may_be_under_way and took >= SLOW:
                # It may be under way. The audit takes in those that get there, and deletes the rest.
                self._pace.unanswered(len(ports), took)
                self._audit_soon()
                raise
            with deps.ledger.edit(key.node) as book:
                for port in ports:
                    book.retire(port.id)
            raise

    def _fail(self, ref: _Ref, trouble: TroubleError) -> None:
        deps, (key, purpose) = self._deps, ref
        for_pods = purpose is Purpose.POOLED
        with deps.ledger.edit(key.node) as book:
            if trouble.reason == "TrunkNotFound":
                book.trunk_found(None)
            message = f"No port for {key}: {trouble}" if for_pods else str(trouble)
            book.refill_failed(key, purpose, TroubleError(trouble.reason, message))
            unserved = book.wanted(key) - len(book.in_state(*IDLE, pool=key)) if for_pods else 1
        if not for_pods:
            deps.tell_of_trouble(key.node)
        if isinstance(trouble, NeutronError) and trouble.shortage:
            self._starved.add(ref)
            self._scarcity.relieve(key.profile, trouble, max(0, unserved))


def _unusable(key: PoolKey, port: NeutronPort) -> TroubleError:
    if unasked := set(port.profile.subnets) - set(key.profile.subnets):
        message = f"Neutron puts each port on subnet {min(unasked)} too: name that one as well"
    elif port.profile != key.profile:
        message = f"Neutron made port {port.id} without the addresses or groups that we asked for"
    else:
        message = (
            f"Neutron could not bind port {port.id} (binding:vif_type is {port.vif_type or 'hidden from us'}): check "
            f"that an Open vSwitch agent or OVN chassis is alive under the host name {key.node}"
        )
    return TroubleError(BINDING_FAILED, message)
