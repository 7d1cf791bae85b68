"""Create the ports that pools are short of. A pool has one request under way, or a few while its pods wait."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from http import HTTPStatus
from typing import NamedTuple

from kuryr_pool.model.addresses import IpAddress, addresses_among
from kuryr_pool.model.claim import ClaimState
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
from kuryr_pool.pools.rooms import Rooms
from kuryr_pool.pools.scarcity import Scarcity
from kuryr_pool.pools.shortfall import BINDING_FAILED, next_refill, request_size, room_in_inventory
from kuryr_pool.pools.supply import Supply
from kuryr_pool.pools.unanswered import UnansweredCreate
from kuryr_pool.pools.view import BookView

LOG = logging.getLogger(__name__)

_LOOK_EVERY = 2.0  # at a create that may be under way
_LANES = 3


class _Ref(NamedTuple):
    key: PoolKey
    purpose: Purpose

    def __str__(self) -> str:
        return str(self.key) if self.purpose is Purpose.POOLED else f"the gateway of {self.key.node}"


class _Lane(NamedTuple):
    """One of a pool's places for a request. Only the first looks for unanswered ones, and tries again after trouble."""

    ref: _Ref
    number: int = 0

    def __str__(self) -> str:
        return str(self.ref)


@dataclass
class _Batch:
    ref: _Ref
    count: int  # as booked in the pool's `creating`
    desired: Desired
    trunk: Trunk | None = None
    network_id: str = ""
    unanswered: UnansweredCreate | None = None


class Refiller:
    def __init__(self, deps: Dependencies, rooms: Rooms, supply: Supply, audit_soon: Callable[[], None]) -> None:
        self._deps = deps
        self._audit_soon = audit_soon
        self._rooms = rooms
        self._scarcity = Scarcity(deps.ledger, rooms, deps.cloud.subnets)
        self._supply = supply
        self._pace = Pace(deps.settings.neutron.timeout, deps.ledger.clock)
        self._starved: set[_Ref] = set()
        self._unanswered: dict[_Ref, _Batch] = {}  # changed under the ledger's lock
        # Not every slot: the deletes that end a shortage need some too.
        self.queue = deps.queue("refill", self._refill, deps.share_of_calls(3 / 4))

    def plan(self, book: BookView) -> None:
        for pool in filter(None, [book.gateway_pool, *book.pools.values()]):
            count, when = self._next(book, pool)
            if when is not None:
                urgent = bool(count and (pool.purpose is Purpose.GATEWAY or book.wanted(pool.key)))
                for number in range(_LANES if pool.creating else 1):
                    self.queue.add(_Lane(_Ref(pool.key, pool.purpose), number), when - book.now, urgent=urgent)

    def room_was_made(self) -> None:
        for ref in list(self._starved):
            self._starved.discard(ref)
            self.queue.retry_now(_Lane(ref))

    def _next(self, book: BookView, pool: Pool) -> tuple[int, float | None]:
        if (pool.key, pool.purpose) in self._unanswered or (pool.creating and self._pace.struggles):
            return 0, None
        return next_refill(book, pool, self._scarcity.ends(pool.key.profile), self._scarcity.is_near(book, pool.key))

    def _refill(self, lane: _Lane) -> None:
        ref, batch = lane.ref, None
        try:
            if lane.number == 0 and (batch := self._unanswered.get(ref)):
                self._look_for(batch)
            elif batch := self._begin(lane):
                self._create(batch)
        except TroubleError as trouble:
            self._fail(ref, trouble)
            raise
        finally:
            if batch:
                self._settle(batch)

    def _begin(self, lane: _Lane) -> _Batch | None:
        deps, ref, node = self._deps, lane.ref, lane.ref.key.node
        if not deps.ledger.has(node):
            return None
        with deps.ledger.edit(node) as book:
            pool = book.pool(*ref)
            if (ref.purpose is Purpose.POOLED and ref.key not in book.pools) or (lane.number and pool.trouble):
                return None
            book.limits_seen(ref.key, self._scarcity.is_near(book, ref.key))
            wanted, room = self._next(book, pool)[0], room_in_inventory(book)
            if (due := min(wanted, room, self._pace.limit)) > 0:
                batch_size = min(due, pool.owed or (0 if pool.creating else book.sizes(pool).batch))
                count = request_size(book, pool, due, self._pace.quick_size)
                book.refill_began(*ref, count, owed=0 if pool.ordered else max(0, batch_size - count))
                return _Batch(ref, count, desired_when_new(book, *ref, deps.pooled_name))
        if wanted:
            raise TroubleError(
                "NodeFull", f"A node can have at most {MAX_PORTS} ports: run kuryr-pool pools free {node}"
            )
        return None

    def _settle(self, batch: _Batch) -> None:
        """End the batch, or keep it for the first lane to look for."""
        ref = batch.ref
        with self._deps.ledger.edit(ref.key.node) as book:
            earlier = self._unanswered.get(ref)
            if not batch.unanswered:
                book.refill_ended(*ref, batch.count)
                if earlier is batch:
                    del self._unanswered[ref]
            elif earlier is not batch:
                if earlier and earlier.unanswered:
                    earlier.count += batch.count
                    earlier.unanswered.include(batch.unanswered)
                else:
                    self._unanswered[ref] = batch
                self.queue.add(_Lane(ref))

    def _create(self, batch: _Batch) -> None:
        deps, key, clock = self._deps, batch.ref.key, self._deps.ledger.clock
        driver = deps.vifs[key.driver]
        deps.cloud.check_project(key.profile.project)
        batch.trunk = deps.trunk_of(key.node, key.driver)
        count = driver.room(batch.trunk, batch.count)
        batch.network_id = deps.cloud.subnets.get(key.profile.subnets)[0].network_id
        placing = driver.create_fields(key.node) | deps.cloud.subnets.port_fields(batch.network_id)
        desired = batch.desired
        if any(self._a_claim_waits_for(one.ip) for one in desired.addresses):
            desired = replace(desired, addresses=())
        untried = choices = self._supply.choices(key.profile, [one.subnet.id for one in desired.addresses])
        while True:
            sent, waits, asked = clock(), deps.cloud.waits, replace(key.profile, subnets=untried[0])
            fields = replace(desired, subnets=asked.subnets).create_fields | placing
            try:
                ports = deps.cloud.ports.create(asked, batch.network_id, count, fields)
                break
            except NeutronError as error:
                if error.subnet_is_unusable:
                    self._supply.refused(asked.subnets)
                    if not error.shortage:  # It is gone, which must not hide how the others fare.
                        choices = [one for one in choices if one != untried[0]]
                    if untried := untried[1:] or ([] if error.shortage else choices):
                        continue
                if error.shortage and count > 1:
                    self._scarcity.refused_a_batch(key.profile, error)
                    count, untried = count // 2, untried or choices
                    continue
                # On another project's network, a member may not choose an address.
                if (error.address_taken or error.status == HTTPStatus.FORBIDDEN) and desired.addresses:
                    desired = replace(desired, addresses=())
                    continue
                if not error.unclear:
                    raise
                if error.may_be_under_way:
                    self._pace.unanswered(count, clock() - sent)
                batch.unanswered = UnansweredCreate(error, count, "binding:host_id" in fields, sent, clock())
                return
        if deps.cloud.waits == waits:  # Else it would answer a rate limit with more and smaller requests.
            self._pace.answered(count, clock() - sent)
        self._rooms.drew(asked, len(ports))
        self._enter(batch, ports)

    def _a_claim_waits_for(self, address: IpAddress) -> bool:
        """Its port was deleted, and a gateway got the address. The next gateway must not take it again."""
        failed = (one.status for one in self._deps.claims.values() if one.status.state == ClaimState.FAILED)
        return any(address in addresses_among(status.addresses) for status in failed)

    def _look_for(self, batch: _Batch) -> None:
        """To send the create again could double it."""
        deps, key, desired, create = self._deps, batch.ref.key, batch.desired, batch.unanswered
        assert create is not None
        with deps.ledger.read(key.node) as book:
            if book.pool(*batch.ref).creating > batch.count:  # Another request's ports would pass for its own.
                self.queue.add(_Lane(batch.ref), _LOOK_EVERY)
                return
        placing = deps.vifs[key.driver].create_fields(key.node)
        filters = {"network_id": batch.network_id, "device_owner": desired.owner, "name": desired.name, **placing}
        alike = [
            port
            for port in deps.cloud.ports.ours({name: value for name, value in filters.items() if value})
            if deps.cloud.subnets.fits(port.profile, key.profile) and port.host == placing.get("binding:host_id", "")
            if deps.ledger.node_of(port.id) is None
        ]
        if not create.has_ended(alike, deps.ledger.clock()):
            self.queue.add(_Lane(batch.ref), _LOOK_EVERY)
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
            raise _unusable(key, unusable[0], deps.cloud.subnets.fits(unusable[0].profile, key.profile))
        for port in ports:
            deps.cloud.ports.tag(port)
        return len(usable)

    def _attach(self, batch: _Batch, ports: Sequence[NeutronPort]) -> Mapping[str, Plug]:
        deps, key, sent = self._deps, batch.ref.key, self._deps.ledger.clock()
        whole = [port for port in ports if deps.cloud.subnets.fits(port.profile, key.profile)]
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


def _unusable(key: PoolKey, port: NeutronPort, fits: bool) -> TroubleError:
    if unasked := set(port.profile.subnets) - set(key.profile.subnets):
        message = f"Neutron puts each port on subnet {min(unasked)} too: name that one as well"
    elif not fits:
        message = f"Neutron made port {port.id} without the addresses or groups that we asked for"
    else:
        message = (
            f"Neutron could not bind port {port.id} (binding:vif_type is {port.vif_type or 'hidden from us'}): check "
            f"that an Open vSwitch agent or OVN chassis is alive under the host name {key.node}"
        )
    return TroubleError(BINDING_FAILED, message)
