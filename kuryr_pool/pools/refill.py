"""Create ports for the pools that are short. The queue runs one refill of a pool at a time: that is its lock."""

import logging
from collections.abc import Callable, Sequence

from kuryr_pool.model.port import PoolKey, Trunk, VlanPlug
from kuryr_pool.model.trouble import TroubleError
from kuryr_pool.neutron.errors import NeutronError
from kuryr_pool.neutron.ports import POD_OWNER, NeutronPort
from kuryr_pool.pools.book import Book
from kuryr_pool.pools.dependencies import Dependencies
from kuryr_pool.pools.pool import Pool
from kuryr_pool.pools.record import State
from kuryr_pool.pools.recycle import wave_ends
from kuryr_pool.pools.scarcity import Scarcity, is_shortage
from kuryr_pool.pools.sizing import shortfall

LOG = logging.getLogger(__name__)

_REQUEST_SIZES = (20, 50)  # a request may hold a whole batch, within these bounds; Neutron takes 0.5 s a port
_RETRY_WITHOUT_PODS = 30.0
_NODE_ANSWERS_WITHIN = 3.0
_NEW_PORT_TAKES = 2.0
_UNUSABLE = "PortBindingFailed"


class Refiller:
    def __init__(self, deps: Dependencies, scarcity: Scarcity, audit_soon: Callable[[], None]) -> None:
        self._deps = deps
        self._audit_soon = audit_soon
        self._scarcity = scarcity
        self._starved: set[PoolKey] = set()
        # Not every slot: the deletes that end a shortage need some too.
        self.queue = deps.queue("refill", self._refill, deps.share_of_calls(3 / 4))

    def plan(self, book: Book) -> None:
        for key, pool in book.pools.items():
            count, when = self._order(book, pool)
            if when is not None and not pool.creating:
                self.queue.add(key, when - book.now, urgent=bool(count and book.wanted(key)))

    def room_was_made(self) -> None:
        for key in list(self._starved):
            self._starved.discard(key)
            self.queue.retry_now(key)

    def _order(self, book: Book, pool: Pool) -> tuple[int, float | None]:
        """Return how many ports to create now, and when to do so or to look again."""
        key, settings, now = pool.key, book.policy.settings, book.now
        if not self._deps.ledger.surveyed or book.driver != key.driver or book.gone or book.policy.draining:
            return 0, None
        if _stillborn(book, key) or book.silence or book.spares_unjudged:
            return 0, None
        waiting = book.wanted(key)
        returning = _returning(book, key)
        stock = len(book.in_state(State.CREATING, State.AVAILABLE, pool=key)) + returning
        count = 0 if pool.prefilled else shortfall(pool.sizes(settings, book.pooled, now), stock, waiting)
        count = max(count, pool.ordered)
        if not count:
            return 0, now + _NODE_ANSWERS_WITHIN if returning else None
        start, scarce_until = pool.paused_until, self._scarcity.ends(key.profile)
        if waiting <= stock:
            start = max(start, scarce_until, pool.troubled_at + _RETRY_WITHOUT_PODS if pool.trouble else 0.0)
        elif now < scarce_until:
            count = waiting - stock
        if stock - waiting >= settings.ports_pool_batch and not pool.ordered:
            # With a batch in hand, let the pods start first: new ports make work for their node and its switch.
            start = max(start, pool.demand.rush_ends)
        if start > now:
            return 0, start
        if pool.trouble and pool.trouble.reason == _UNUSABLE:
            return 1, now  # one is enough to learn whether it works again
        least, most = _REQUEST_SIZES
        return min(count, max(settings.ports_pool_batch, least), most), now

    def _refill(self, key: PoolKey) -> None:
        ledger = self._deps.ledger
        with ledger.open(key.node) as book:
            pool = book.pools.get(key)
            count = self._order(book, pool)[0] if pool else 0
            if not (pool and count):
                return
            pool.creating, pool.creating_since = count, book.now
        try:
            self._fill(key, count)
        except TroubleError as trouble:
            self._fail(key, trouble)
            raise
        finally:
            with ledger.open(key.node):
                pool.creating = 0

    def _fill(self, key: PoolKey, count: int) -> None:
        deps, driver = self._deps, self._deps.vifs[key.driver]
        deps.cloud.check_project(key.profile.project)
        trunk = deps.trunk_of(key.node, key.driver)
        count = driver.room(trunk, count)
        network_id = deps.cloud.subnets.get(key.profile.subnets)[0].network_id
        fields = {"name": deps.pooled_name, "device_owner": POD_OWNER, **driver.create_fields(key.node)}
        while True:
            try:
                ports = deps.cloud.ports.create(key.profile, network_id, count, fields)
                break
            except NeutronError as error:
                if is_shortage(error) and count > 1:
                    count //= 2
                    continue
                if error.unclear and self._adopt_what_was_made(key, trunk, network_id):
                    return
                raise
        self._enter(key, trunk, ports)

    def _adopt_what_was_made(self, key: PoolKey, trunk: Trunk | None, network_id: str) -> int:
        """A create that timed out may have been done, or be done yet. Sending it again could double it."""
        self._audit_soon()
        deps, driver = self._deps, self._deps.vifs[key.driver]
        filters = {"network_id": network_id, "device_owner": POD_OWNER, **driver.create_fields(key.node)}
        host = filters.get("binding:host_id", "")
        alike = [port for port in deps.cloud.ports.ours(filters) if port.profile == key.profile and port.host == host]
        return self._enter(key, trunk, alike, found=True)

    def _enter(self, key: PoolKey, trunk: Trunk | None, ports: Sequence[NeutronPort], found: bool = False) -> int:
        """Attach those of the ports that nobody has booked yet, and book them. Return how many."""
        deps = self._deps
        with deps.ledger.reserve(port.id for port in ports) as mine:
            ports = [port for port in ports if port.id in mine]
            whole = [port for port in ports if port.profile == key.profile]
            try:
                plugs = deps.vifs[key.driver].attach(key.node, trunk, whole) if whole else {}
            except TroubleError:
                with deps.ledger.open(key.node) as book:
                    for port in ports:
                        book.retire(port.id)
                raise
            described = {
                port.id: deps.cloud.subnets.describe(port, plugs[port.id]) for port in ports if port.id in plugs
            }
            with deps.ledger.open(key.node) as book:
                for port in ports:
                    if port.id not in described:
                        book.retire(port.id)
                    elif found:
                        book.recall(book.admit(described[port.id], key, port.name))
                    else:
                        book.admit(described[port.id], key, port.name)
                pool = book.pool(key)
                pool.ordered = max(0, pool.ordered - len(described))
                if described:
                    pool.refilled_at = book.now
                    book.report(key, None)
        if described:
            LOG.info("Added %d ports to pool %s", len(described), key)
        if unusable := [port for port in ports if port.id not in described]:
            raise _unusable(key, unusable[0])
        for port in ports:
            deps.cloud.ports.tag(port)
        return len(described)

    def _fail(self, key: PoolKey, trouble: TroubleError) -> None:
        if trouble.reason == "TrunkNotFound":
            self._deps.forget_trunk(key.node)
        message = f"No port for {key}: {trouble}"
        with self._deps.ledger.open(key.node) as book:
            book.report(key, TroubleError(trouble.reason, message))
            unserved = book.wanted(key) - len(book.in_state(State.CREATING, State.AVAILABLE, pool=key))
        if isinstance(trouble, NeutronError) and is_shortage(trouble):
            self._starved.add(key)
            self._scarcity.relieve(key.profile, trouble, max(0, unserved))


def _stillborn(book: Book, key: PoolKey) -> bool:
    """Whether subports failed to come up and their node is silent. A VM that is off would pile up batch after batch."""
    return any(
        record.fault and isinstance(record.port.plug, VlanPlug) and not record.port.active
        for record in book.in_state(State.RECYCLABLE, pool=key)
        if not book.is_free(record) and record.port.id not in book.status.held
    )


def _returning(book: Book, key: PoolKey) -> int:
    """Return how many recyclable ports will be back in the pool sooner than new ones."""
    soon = book.now + _NEW_PORT_TAKES
    rested = [
        record.rests_until
        for record in book.in_state(State.RECYCLABLE, pool=key)
        if not record.doomed and (book.is_free(record) or book.now < record.rests_until + _NODE_ANSWERS_WITHIN)
    ]
    # Unless a pod waits, they come back with their wave. To count them sooner would let the pool run dry.
    if rested and not book.wanted(key) and wave_ends(book, rested) > soon:
        return 0
    return sum(when <= soon for when in rested)


def _unusable(key: PoolKey, port: NeutronPort) -> TroubleError:
    if unasked := set(port.profile.subnets) - set(key.profile.subnets):
        return TroubleError(_UNUSABLE, f"Neutron puts each port on subnet {min(unasked)} too: name that one as well")
    if port.profile != key.profile:
        return TroubleError(_UNUSABLE, f"Neutron made port {port.id} without the addresses or groups that we asked for")
    return TroubleError(
        _UNUSABLE,
        f"Neutron could not bind port {port.id} (binding:vif_type is {port.vif_type or 'hidden from us'}): check that "
        f"an Open vSwitch agent or OVN chassis is alive under the host name {key.node}",
    )
