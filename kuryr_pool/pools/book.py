"""One node's ports, and which pod has which. A port never changes node, so each book stands alone."""

import dataclasses
import secrets
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from kuryr_pool.config.controller import VifPool
from kuryr_pool.model.addresses import IpAddress
from kuryr_pool.model.inventory import Entry, Gateway, Inventory, Spec, Status
from kuryr_pool.model.port import PoolKey, Port, Trunk, VlanPlug
from kuryr_pool.model.trouble import TroubleError
from kuryr_pool.pools.pool import Pool
from kuryr_pool.pools.record import Record, State

_PAUSE_AFTER_BROKEN_PORT = 10.0
_MOST_UNANSWERED = 10  # releases; past that, the node gets no new ports


@dataclass
class Policy:
    """What all books share."""

    settings: VifPool
    services: bool = False
    draining: bool = False
    cluster_id: str | None = None  # once it is shown to be this cluster's
    tally: Counter[str] = dataclasses.field(default_factory=Counter)  # of "hit", "miss" and "broken"
    approved: Mapping[str, str] = dataclasses.field(default_factory=dict)  # as in Spec; the drivers keep it


@dataclass(frozen=True, slots=True)
class Wish:
    pools: tuple[PoolKey, ...]  # one for each interface
    addresses: tuple[IpAddress, ...] = ()  # that the pod has already


class Book:
    """Does no I/O and reads no clock: the ledger sets `now` when it opens the book."""

    def __init__(self, node: str, policy: Policy) -> None:
        self.node = node
        self.policy = policy
        self.now = 0.0
        self.driver: str | None = None  # None while the Node is unknown, or asks for a driver that we lack
        self.pooled = True
        self.gone = False  # the API server has confirmed that the Node is deleted
        self.removed = False  # and we saw that happen, so it is the operator's word that the machine is out of use
        self.trouble: TroubleError | None = None  # with the node's driver or gateway, which holds up all its pods
        self.trunk: Trunk | None = None
        self.gateway: Gateway | None = None
        self.pools: dict[PoolKey, Pool] = {}
        self.records: dict[str, Record] = {}
        self.bookings: dict[str, tuple[str, ...]] = {}  # pod key: port ids, which we may not know yet
        self.waiting: dict[str, Wish] = {}
        self.retired: set[str] = set()
        self.lost: dict[str, float] = {}  # ports that turned out not to be there, and when
        self.lost_vlans: dict[str, int] = {}  # of those that a sandbox may still be wired to
        self.signing_key = secrets.token_hex(16)
        self.challenge: str | None = None
        self.handouts_unchecked = False
        self.spares_unjudged = False  # its trunk has subports that may be for us, but its daemon has yet to answer
        self.stored: Inventory | None = None
        self.status = Status()
        self._releases_heard: set[str] = set()  # the tokens that were stored when the node last wrote
        self.woken: set[str] = set()  # pods for which something has changed; the ledger empties it

    # Pods

    def keep(self, pod: str, port_ids: tuple[str, ...]) -> bool:
        """Book the ports that a pod's annotation names. If it cannot keep them all, say so and book nothing."""
        if not all(self._usable(port_id, pod) for port_id in port_ids):
            return False
        if self.bookings.get(pod) != port_ids:
            self.release(pod)
            self._assign(pod, port_ids)
        return True

    def acquire(self, pod: str, wish: Wish) -> list[Port] | None:
        """Return the pod's ports, all or none. With none it waits, and is woken when it has them."""
        booked = self.bookings.get(pod, ())
        if not self._fulfil(booked, pod, wish):
            new = self.waiting.get(pod) != wish
            if booked:
                self.release(pod)
            self.waiting[pod] = wish
            served = self._serve(pod)
            if new:
                self.policy.tally["hit" if served else "miss"] += 1
                for key in wish.pools:
                    self.pool(key).count_pod(self.now)
        return [self.records[port_id].port for port_id in self.bookings[pod]] if pod in self.bookings else None

    def release(self, pod: str) -> None:
        self.waiting.pop(pod, None)
        for port_id in self.bookings.pop(pod, ()):
            if record := self.records.get(port_id):
                record.holders.discard(pod)
                if not record.holders:
                    record.move(State.RECYCLABLE, self.now)
                    record.last_holder = pod
                    record.rests_until = self.now + self.policy.settings.ports_pool_update_frequency
                    self.pool(record.pool).last_used = self.now

    def complaint(self, pod: str, port_ids: Iterable[str]) -> TroubleError | None:
        """Say what is wrong with one of these ports, for this pod."""
        for port_id in port_ids:
            record = self.records.get(port_id)
            if port_id in self.lost or port_id in self.retired:
                return TroubleError("PortLost", f"Port {port_id} is gone from Neutron, or from this node")
            if self.status.held.get(port_id, record and record.owner) not in (None, pod):
                return TroubleError("PortTaken", f"Port {port_id} still belongs to another pod")
            if record and record.fault:
                return TroubleError("PortNotReady", f"Port {port_id} does not work: {record.fault}")
        return None

    def _usable(self, port_id: str, pod: str) -> bool:
        # A pod that is wired to a broken port keeps it: it may yet come up, and no other can take its place.
        wired = port_id in self.records and self.status.held.get(port_id) == pod
        return wired or self.complaint(pod, [port_id]) is None

    def _fulfil(self, port_ids: tuple[str, ...], pod: str, wish: Wish) -> bool:
        records = [self.records[one] for one in port_ids if one in self.records and self._usable(one, pod)]
        # What is due may change while a pod waits. One that runs keeps what it has.
        running = bool(records) and records[0].port.addresses[0].ip in wish.addresses
        return len(records) == len(wish.pools) and (running or tuple(one.pool for one in records) == wish.pools)

    def _assign(self, pod: str, port_ids: tuple[str, ...]) -> None:
        self.waiting.pop(pod, None)
        self.bookings[pod] = port_ids
        for port_id in port_ids:
            if record := self.records.get(port_id):
                if record.state is State.AVAILABLE:
                    record.handed_out, record.unchecked, self.handouts_unchecked = self.now, True, True
                if not record.holders:
                    record.move(State.HELD, self.now)
                record.holders.add(pod)

    def _serve(self, pod: str) -> bool:
        wish = self.waiting[pod]
        chosen: list[str] = []
        for key in wish.pools:
            candidates = [record for record in self.records.values() if record.pool == key and not record.holders]
            candidates = [record for record in candidates if record.port.id not in chosen]
            # A static pod's next mirror, or a pod whose annotation was removed, is wired to a port already.
            own = [
                record
                for record in candidates
                if (record.last_holder == pod and record.state is State.RECYCLABLE)
                or record.port.addresses[0].ip in wish.addresses
                if self._usable(record.port.id, pod)
            ]
            choices = own or [record for record in candidates if record.state is State.AVAILABLE]
            if not choices:
                return False
            chosen.append(min(choices, key=lambda record: record.since).port.id)
        self._assign(pod, tuple(chosen))
        return True

    # Ports

    def pool(self, key: PoolKey) -> Pool:
        if key not in self.pools:
            self.pools[key] = Pool(key, self.now)
        return self.pools[key]

    def in_state(self, *states: State, pool: PoolKey | None = None) -> list[Record]:
        return [one for one in self.records.values() if one.state in states and (pool is None or one.pool == pool)]

    def wanted(self, key: PoolKey) -> int:
        return sum(wish.pools.count(key) for wish in self.waiting.values())

    def knows(self, port_id: str) -> bool:
        is_gateway = self.gateway is not None and self.gateway.port.id == port_id
        return is_gateway or port_id in self.records or port_id in self.retired

    def pods_on(self, port_id: str) -> list[str]:
        return [pod for pod, port_ids in self.bookings.items() if port_id in port_ids]

    def admit(self, port: Port, key: PoolKey, name: str | None) -> Record:
        """Enter a port. Unless it is brand new, `recall` it next."""
        self.pool(key)
        self.lost.pop(port.id, None)
        record = self.records[port.id] = Record(port, key, State.CREATING, self.now, name=name)
        for pod in self.pods_on(port.id):
            self._assign(pod, self.bookings[pod])
            self.woken.add(pod)
        return record

    def recall(self, record: Record) -> None:
        """Have an idle port confirmed free by the node and checked against Neutron before its next pod."""
        if record.state in (State.CREATING, State.AVAILABLE):
            record.move(State.RECYCLABLE, self.now)

    def hold_back(self, addresses: tuple[IpAddress, ...]) -> None:
        """Keep the port with one of these addresses from new pods: an unannotated pod is running on it."""
        for record in self.in_state(State.CREATING, State.AVAILABLE):
            if record.port.addresses[0].ip in addresses:
                self.recall(record)

    def discard(self, record: Record) -> None:
        """Delete a port that no pod has, once the node agrees."""
        self.recall(record)
        record.surplus = record.state is State.RECYCLABLE

    def condemn(self, record: Record, fault: str) -> None:
        """Replace a port that does not work, and slow down: the next may fare no better."""
        record.fault = fault
        self.policy.tally["broken"] += 1
        self.woken |= record.holders
        self.recall(record)
        self.pool(record.pool).paused_until = self.now + _PAUSE_AFTER_BROKEN_PORT
        self.report(record.pool, TroubleError("PortNotReady", f"Port {record.port.id} does not work: {fault}"))

    def report(self, key: PoolKey, trouble: TroubleError | None) -> None:
        pool = self.pool(key)
        pool.trouble, pool.troubled_at = trouble, self.now
        self.woken.update(pod for pod, wish in self.waiting.items() if trouble and key in wish.pools)

    def is_free(self, record: Record) -> bool:
        """Whether it is certain that no sandbox holds a recyclable port, nor can get it."""
        return record.release is not None and (self.removed or self.status.free.get(record.port.id) == record.release)

    @property
    def answered(self) -> bool:
        return self.stored is not None and self.stored.status is not None

    @property
    def silence(self) -> TroubleError | None:
        """Ports that a silent node is given never come back, so it must not use up what other nodes need."""
        if self.stored is None or self.stored.status is None:
            cause = "has never answered"
        else:
            stored = {entry.release for entry in self.stored.spec.ports.values() if entry.release}
            if len(stored - self._releases_heard) < _MOST_UNANSWERED:
                return None
            cause = "has stopped confirming that released ports are free"
        return TroubleError("NodeNotAnswering", f"No port is made for node {self.node}, as its kuryr-daemon {cause}")

    def vlans_in_use(self) -> set[int]:
        """A link may outlast its subport, and would get the traffic of a new one with its VLAN id."""
        listed = (record.port.plug for record in self.records.values())
        return {
            *self.status.other_vlans,
            *self.lost_vlans.values(),
            *(p.vlan for p in listed if isinstance(p, VlanPlug)),
        }

    def lose(self, port_id: str) -> None:
        """Strike out a port that is not there. Its pods get another."""
        record = self.records.pop(port_id, None)
        if record and isinstance(record.port.plug, VlanPlug) and not self.is_free(record):
            self.lost_vlans[port_id] = record.port.plug.vlan
        self.lost[port_id] = self.now
        self.woken.update(self.pods_on(port_id))
        if self.gateway and self.gateway.port.id == port_id:
            self.gateway = None

    def retire(self, port_id: str) -> None:
        """Strike out a port that no sandbox can be using. It is deleted once the stored inventory says so."""
        self.lose(port_id)
        self.retired.add(port_id)

    @property
    def deletable(self) -> set[str]:
        return self.retired & self.stored.spec.retired if self.stored else set()

    def order(self, key: PoolKey, count: int) -> None:
        """Have this many more ports made for a pool, even past its maximum."""
        unused = key not in self.pools or not self.pools[key].open
        pool = self.pool(key)
        pool.open, pool.prefilled, pool.last_used = True, pool.prefilled or unused, self.now
        pool.ordered += count
        pool.granted = pool.ordered + len(self.in_state(State.CREATING, State.AVAILABLE, pool=key))
        pool.trouble = None

    def close(self, key: PoolKey) -> None:
        pool = self.pool(key)
        pool.open, pool.prefilled, pool.ordered, pool.granted = False, False, 0, 0

    # The inventory

    def restore(self, inventory: Inventory) -> None:
        """Start from what the last leader stored. Book the pods' annotations first."""
        spec = inventory.spec
        self.trunk, self.gateway, self.retired = spec.trunk, spec.gateway, set(spec.retired)
        self.challenge = spec.challenge
        for entry in spec.ports.values():
            record = self.admit(entry.port, entry.pool, None)
            if entry.release and not record.holders:
                self.recall(record)
                record.release = entry.release
                record.rests_until = self.now + self.policy.settings.ports_pool_update_frequency
        for key in spec.prefilled:
            self.pool(key).prefilled = True
        self.observe(inventory)

    def observe(self, inventory: Inventory) -> None:
        """Take note of the stored inventory, from a watch or from the reply to a write, whichever is first."""
        if self.stored is None or int(inventory.version) > int(self.stored.version):
            held_before, before = self.status.held, self.stored
            self.stored, self.status = inventory, inventory.status or Status()
            if inventory.status != (before and before.status):
                answered = (before or inventory).spec.ports.values()
                self._releases_heard = {
                    *self.status.free.values(),
                    *(one.release for one in answered if before and one.release),
                }
            if inventory.spec.signing_key not in (None, self.signing_key):
                self.signing_key = str(inventory.spec.signing_key)
                self.woken.update(self.bookings)
            for port_id in self.status.broken.keys() & self.records.keys():
                if not self.records[port_id].fault:
                    self.condemn(self.records[port_id], self.status.broken[port_id])
                elif port_id in held_before and port_id not in self.status.held:
                    self.woken |= self.records[port_id].holders  # no longer wired, so free to take another
            for port_id in self.status.held.keys() & self.records.keys():
                record = self.records[port_id]
                record.owner = self.status.held[port_id]
                self.recall(record)
                self.woken |= record.holders - {record.owner}

    def spec(self) -> Spec:
        named = {one for key in self.pools for one in (*key.profile.security_groups, *key.profile.subnets)}
        return Spec(
            ports={port_id: Entry(one.port, one.pool, one.release) for port_id, one in self.records.items()},
            trunk=self.trunk,
            services=self.policy.services,
            gateway=self.gateway,
            draining=self.policy.draining,
            signing_key=self.signing_key,
            challenge=self.challenge,
            cluster_id=self.policy.cluster_id or (self.stored.spec.cluster_id if self.stored else None),
            retired=frozenset(self.retired),
            prefilled=frozenset(key for key, pool in self.pools.items() if pool.prefilled),
            approved={one: project for one in named if (project := self.policy.approved.get(one))},
        )

    def settle(self) -> None:
        """Make available what has arrived, and serve the pods that wait, oldest first."""
        listed = self.stored.spec.ports if self.stored else {}
        arrived = False
        for record in self.in_state(State.CREATING):
            entry = listed.get(record.port.id)
            # A subport needs no plugging, so it can be ACTIVE beforehand.
            if entry and not entry.release and (entry.port.active or not isinstance(entry.port.plug, VlanPlug)):
                record.move(State.AVAILABLE, self.now)
                arrived = True
        if arrived:
            self.woken.update(pod for pod in list(self.waiting) if self._serve(pod))
