"""The only writer of one node's records. Others tell it what happened, and it decides. It does no I/O."""

import itertools
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from typing import Any

from kuryr_pool.model.addresses import IpAddress, IpRange, in_order
from kuryr_pool.model.claim import ClaimId
from kuryr_pool.model.families import Family, has_one_of_each
from kuryr_pool.model.inventory import Inventory, Spec
from kuryr_pool.model.port import PoolKey, Port, Profile, Subnet, Trunk, VlanPlug
from kuryr_pool.model.trouble import TroubleError
from kuryr_pool.old_pods.needs import Pairs
from kuryr_pool.pools.cluster_state import ClusterState
from kuryr_pool.pools.gateway import Ranges
from kuryr_pool.pools.index import PortIndex
from kuryr_pool.pools.pool import Pool
from kuryr_pool.pools.record import IDLE, Purpose, Record, State
from kuryr_pool.pools.sizing import BURST_SPAN, NO_POOL, Demand
from kuryr_pool.pools.track import Miss, Track
from kuryr_pool.pools.view import BookView, Wish

_PAUSE_AFTER_BROKEN_PORT = 10.0
_REMEMBER_LOST = 3600.0  # long enough for any pod that named the port to have been given another
_REMEMBER_TRACK = 86400.0  # of a pool that has gone, since its next pod misses for that very reason


class Book(BookView):
    """A method that is given a port's id does nothing if the port has left the book meanwhile."""

    def __init__(
        self,
        node: str,
        cluster: Callable[[], ClusterState],
        clock: Callable[[], float],
        index: PortIndex,
        tally: Counter[str],
    ) -> None:
        """`tally` counts "hit", "miss" and "broken"."""
        super().__init__(node, cluster, clock, index)
        self._tally = tally
        self._woken: set[str] = set()
        self._pressing = False
        self._left: set[str] = set()  # claims' ports, until the stored inventory lists them no more

    def settle(self) -> tuple[set[str], bool]:
        """Make available what has arrived, and serve the pods that wait.

        Return the pods that have news, and whether one may be waiting for what follows: a claim's port has changed.
        """
        listed = self.stored.spec.ports if self.stored else {}
        arrived = False
        for record in self.in_state(State.CREATING):
            entry = listed.get(record.id)
            # A subport needs no plugging, so it can be ACTIVE beforehand.
            if entry and not entry.release and (entry.port.active or not isinstance(entry.port.plug, VlanPlug)):
                self._records.move(record.id, State.AVAILABLE, self.now)
                arrived = True
        if arrived:
            self._woken.update([pod for pod in list(self._waiting) if self._serve(pod)])
        news, self._woken, self._pressing = (self._woken, self._pressing), set(), False
        return news

    def forget_the_past(self) -> None:
        """Drop closed pools that have nothing left, and what no pod can still ask about."""
        now = self.now
        self._lost = {port_id: lost for port_id, lost in self._lost.items() if lost[0] + _REMEMBER_LOST > now}
        for pool in [pool for pool in self.pools.values() if not (pool.open or pool.creating)]:
            if not (self.in_state(*State, pool=pool.key) or self.wanted(pool.key)):
                del self._pools[Purpose.POOLED][pool.key]
                self._demand.pop(pool.key, None)
        for key in [key for key, track in self._tracks.items() if track.last_used + _REMEMBER_TRACK < now]:
            if key not in self.pools:
                del self._tracks[key]
        for pool in [pool for pool in self.pools.values() if pool.emptied and not self._machine.cordoned]:
            if len(self.in_state(*IDLE, pool=pool.key)) >= self.sizes(pool).minimum:
                self._change(pool, emptied=False)
        current = None if self.gateway else self.gateway_pool
        pools = self._pools[Purpose.GATEWAY]
        self._pools[Purpose.GATEWAY] = {key: pool for key, pool in pools.items() if pool.creating or pool == current}

    def forget_ended_troubles(self) -> None:
        """A pool that wants no refill would never learn that the cause of its last failure is gone."""
        for pool in [pool for pool in self.pools.values() if pool.trouble and not self.is_short(pool)]:
            self._change(pool, trouble=None)

    # The node

    def node_seen(self, driver: str, pooled: bool, uses_trunk: bool) -> None:
        if driver != self._machine.driver:
            self._woken.update(self._waiting)
            unknown = not self._records and self.cluster.has_orphans
            self._note(awaits_audit=self._machine.awaits_audit or unknown)
        self._note(driver=driver, pooled=pooled, uses_trunk=uses_trunk, trouble=None, gone=False, removed=False)

    def node_is_server(self, server: str) -> None:
        self._note(server=server)

    def machine_replaced(self) -> None:
        """Its ports are on the last machine's trunk. The audit deletes them once Neutron shows them unused."""
        for port_id in list(self._records):
            self.lost(port_id)
        self._note(trunk=None, awaits_audit=True)

    def node_cordoned(self, cordoned: bool) -> None:
        """Its pools stay open, so that they fill again when the cordon is lifted."""
        if cordoned and not self._machine.cordoned:
            for pool in list(self.pools.values()):
                self._change(pool, emptied=pool.open, ordered=0, granted=0, owed=0)
        self._note(cordoned=cordoned)

    def node_out_of_service(self, out_of_service: bool) -> None:
        self._note(out_of_service=out_of_service)

    def node_refused(self, trouble: TroubleError) -> None:
        self._note(driver=None, trouble=trouble, gone=False, removed=False)
        self._woken.update(self._waiting)

    def node_deleted(self, witnessed: bool) -> None:
        self._note(driver=None, gone=True, removed=self._machine.removed or witnessed)
        self._woken.update(self._waiting)

    def trunk_found(self, trunk: Trunk | None) -> None:
        self._note(trunk=trunk)

    def audited(self, must_look_again: bool) -> None:
        self._note(awaits_audit=must_look_again)

    def challenged(self, challenge: str) -> None:
        self._exchange = replace(self._exchange, challenge=challenge)

    def held_up(self) -> None:
        """The waiting pods have a new cause to be told of."""
        self._woken.update(self._waiting)

    def _note(self, **changes: Any) -> None:
        self._machine = replace(self._machine, **changes)

    # Pods

    def pod_names(self, pod: str, port_ids: tuple[str, ...], running: bool = False) -> bool:
        """Book the ports in a pod's annotation. If it cannot keep them all, say so and book nothing."""
        if not all(self._usable(port_id, pod, running) for port_id in port_ids):
            return False
        if self._bookings.get(pod) != port_ids:
            self.pod_ended(pod)
            self._assign(pod, port_ids)
        return True

    def pod_mentions(self, pod: str, ids: Collection[str]) -> None:
        """Its annotation cannot be read, so keep for it those of the ids that are ports which no other pod has."""
        unheld = [record.id for record in self._known(ids) if record.purpose is Purpose.POOLED and not record.holders]
        if unheld:
            self._assign(pod, (*self._bookings.get(pod, ()), *unheld))

    def pod_asks(self, pod: str, wish: Wish) -> list[Port] | None:
        """Return the pod's ports, all or none. With none it waits, and is woken when it has them."""
        booked = self._bookings.get(pod, ())
        if not self._fulfil(booked, pod, wish):
            new = self._waiting.get(pod) != wish
            if booked:
                self.pod_ended(pod)
            self._waiting[pod] = wish
            served = self._serve(pod)
            if new and wish.from_pools:
                self._tally["hit" if served else "miss"] += 1
                for key in wish.from_pools:
                    self._asked(key, served)
        return [self._records[port_id].port for port_id in self._bookings[pod]] if pod in self._bookings else None

    def pod_refused(self, pod: str) -> None:
        self._waiting.pop(pod, None)

    def pod_runs_on(self, addresses: Collection[IpAddress]) -> None:
        """Its annotation was removed. No new pod must take its port before it has found that again."""
        for record in self.in_state(*IDLE):
            if record.port.addresses[0].ip in addresses:
                self.suspected(record.id)

    def pod_runs_elsewhere(self, pod: str) -> None:
        """It never had the ports that it named, so it has no right to get them back."""
        named = self._known(self._bookings.get(pod, ()))
        self.pod_ended(pod)
        for record in named:
            self._records.change(record.id, last_holder=record.last_holder)

    def pod_ended(self, pod: str) -> None:
        self._waiting.pop(pod, None)
        for record in self._known(self._bookings.pop(pod, ())):
            if others := tuple(holder for holder in record.holders if holder != pod):
                self._records.change(record.id, holders=others)
                continue
            self._handouts.discard(record.id)
            changes = {"handed_out": None} if record.claim else self._returns_to_pool(record)
            self._records.move(record.id, State.RECYCLABLE, self.now, holders=(), last_holder=pod, **changes)
            self._pressing |= record.claim is not None

    def _returns_to_pool(self, record: Record) -> dict[str, Any]:
        """Return how its record is to change."""
        track, held = self._tracks.get(record.pool, Track()), len(self.in_state(State.HELD, pool=record.pool))
        self._tracks[record.pool] = replace(track, last_used=self.now, peak=max(track.peak, held))
        self._change(self.pool(record.pool), last_used=self.now)
        rested = self.now + self.cluster.settings.ports_pool_update_frequency
        return {"rests_until": rested, "surplus": record.fault is not None}

    def _asked(self, key: PoolKey, served: bool) -> None:
        """A pod has come for a port of this pool."""
        pool, now, track = self.pool(key), self.now, self._tracks.get(key, Track())
        opens = key not in self.pools or not pool.open
        track = replace(track, last_used=now, cold_until=now + BURST_SPAN if opens else track.cold_until)
        changes = {"granted": max(0, pool.granted - 1), "emptied": pool.emptied or self._machine.cordoned}
        self._change(pool, open=True, prefilled=False, last_used=now, **changes)
        self._demand.setdefault(key, Demand()).count(now)
        lacking = 0 if served else self.wanted(key) - len(self.in_state(State.AVAILABLE, pool=key))
        self._tracks[key] = self._missed(track, self.pools[key], lacking) if lacking > 0 else track

    def _missed(self, track: Track, pool: Pool, lacking: int) -> Track:
        sizes, burst = self.sizes(pool), self._demand[pool.key].burst
        hindered = pool.trouble or self.trouble or self.cluster.trouble or self.silence
        spared = pool.sparing and self.in_state(State.RECYCLABLE, pool=pool.key)
        if hindered or spared or sizes is NO_POOL or self._machine.cordoned:
            return track.missed(Miss.HELD_BACK, 0)
        if self.now < track.cold_until:
            return track.missed(Miss.COLD, max(burst, lacking))
        # A pool at rest has its minimum for the burst. Where refills lag longer than that, it needs what it lacked.
        return track.missed(Miss.SMALL, max(burst, sizes.minimum + lacking))

    def _usable(self, port_id: str, pod: str, running: bool = False) -> bool:
        # A pod that is wired to a broken port keeps it: it may yet come up, and no other can take its place.
        record, wired_to = self._records.get(port_id), self.status.held.get(port_id)
        # The node says so only of the ports that it finds broken itself.
        runs_on = running and record and record.holders == (pod,) and not (wired_to or record.node_fault)
        return bool(record and (wired_to == pod or runs_on)) or self.complaint(pod, [port_id]) is None

    def _fulfil(self, port_ids: tuple[str, ...], pod: str, wish: Wish) -> bool:
        records = [record for record in self._known(port_ids) if self._usable(record.id, pod)]
        # What is due may change while a pod waits. One that runs keeps what it has.
        if len(records) != len(wish.pools):
            return False
        main, pooled = records[0], records[1:] if wish.claimed else records
        as_claimed = not wish.claimed or (main.id == wish.claimed and main.is_as_due(wish.pools[0]))
        as_pooled = all(map(Record.is_of, pooled, wish.from_pools))
        just_claimed = wish.for_claim and main.claim is not None
        return main.port.addresses[0].ip in wish.addresses or just_claimed or (as_claimed and as_pooled)

    def _serve(self, pod: str) -> bool:
        wish = self._waiting[pod]
        chosen = [one.id for one in self._known([wish.claimed or ""]) if self.is_ready_for(one, pod, wish)]
        if wish.claimed and not chosen:
            return False
        # A static pod's next mirror, or a pod whose annotation was removed, is wired to a port already.
        own = [
            record
            for record in self.in_state(State.RECYCLABLE, *(IDLE if wish.addresses else ()))
            if (record.last_holder == pod and record.release) or record.port.addresses[0].ip in wish.addresses
            if self._usable(record.id, pod) and not record.claim
        ]
        available = self.in_state(State.AVAILABLE)
        for key in wish.from_pools:
            # An earlier release kept both kinds in one pool.
            of_other_kind = [one for one in own if one.pool == replace(key, direct=False)] if key.direct else []
            choices = (*(one for one in own if one.pool == key), *of_other_kind)
            fitting = itertools.chain(choices, (one for one in available if one.is_of(key)))
            if not (port_id := next((one.id for one in fitting if one.id not in chosen), None)):
                return False
            chosen.append(port_id)
        self._assign(pod, tuple(chosen))
        return True

    def _assign(self, pod: str, port_ids: tuple[str, ...]) -> None:
        self._waiting.pop(pod, None)
        self._bookings[pod] = port_ids
        for record in self._known(port_ids):
            if record.holders:
                self._records.change(record.id, holders=tuple(sorted({*record.holders, pod})))
            elif record.claim:
                self._records.move(record.id, State.HELD, self.now, holders=(pod,), unchecked=True)
                self._handouts.add(record.id)
                self._pressing = True
            elif record.state is State.AVAILABLE:
                self._records.move(record.id, State.HELD, self.now, holders=(pod,), handed_out=self.now, unchecked=True)
                self._handouts.add(record.id)
            else:
                self._records.move(record.id, State.HELD, self.now, holders=(pod,))

    # Ports

    def created(self, port: Port, key: PoolKey, purpose: Purpose, name: str, ranges: Ranges | None = None) -> None:
        """Nothing has ever used it."""
        if purpose is Purpose.GATEWAY and self.gateway:
            self.retire(port.id)  # a node uses only the one that its inventory lists
            return
        state = State.HELD if purpose is Purpose.GATEWAY else State.CREATING
        self._enter(Record(port, key, purpose, state, self.now, name=name, ranges=ranges))
        if purpose is Purpose.POOLED:
            self._change(self.pool(key))

    def _enter(self, record: Record) -> None:
        self._lost.pop(record.id, None)
        self._records.add(record)
        self.subnets_seen(address.subnet for address in record.port.addresses)
        if record.purpose is not Purpose.GATEWAY:
            for pod in self.pods_on(record.id):
                self._assign(pod, self._bookings[pod])
                self._woken.add(pod)
            if self.cluster.reserved and self.has_rights(record):
                self.suspected(record.id)

    def found(self, port: Port, key: PoolKey, purpose: Purpose, name: str, pairs: Iterable[IpRange] = ()) -> None:
        """It was in Neutron and in no book, so anything may have used it."""
        self.created(port, key, purpose, name)
        self.suspected(port.id)
        if self.gateway and self.gateway.id == port.id:
            self._records.change(port.id, found_pairs=in_order(pairs))

    def seen(self, port_id: str, name: str, fault: str | None, read_at: float) -> None:
        """Neutron shows a held port so, and its filters are right."""
        for record in self._known([port_id]):
            if fault:
                self.found_broken(port_id, fault)
            unchecked = record.unchecked and record.since >= read_at
            self._records.change(port_id, name=name, neutron_fault=fault, unchecked=unchecked)

    def handouts_checked(self, port_ids: Collection[str]) -> None:
        self._handouts.difference_update(port_ids)

    def named(self, port_id: str, name: str) -> None:
        for record in self._known([port_id]):
            self._records.change(record.id, name=name)

    def became_active(self, port_id: str) -> None:
        for record in self._known([port_id]):
            self._records.change(record.id, port=replace(record.port, active=True))

    def subnets_seen(self, subnets: Iterable[Subnet]) -> None:
        """Their routes, DNS servers or MTU may have changed."""
        news = {subnet.id: subnet for subnet in subnets if self._subnets.setdefault(subnet.id, subnet) != subnet}
        self._subnets |= news
        for record in list(self._records.values()) if news else ():
            addresses = tuple(replace(one, subnet=news.get(one.subnet.id, one.subnet)) for one in record.port.addresses)
            self._records.change(record.id, port=replace(record.port, addresses=addresses))

    def gateway_mended(self, port: Port, key: PoolKey, name: str, ranges: Ranges) -> None:
        """Its addresses may have changed too."""
        if (gateway := self.gateway) and gateway.id == port.id:
            self._records.remove(port.id)
            self.created(replace(port, active=gateway.port.active), key, Purpose.GATEWAY, name, ranges)

    def exposed(self, port_id: str) -> None:
        """A floating IP leads to it."""
        for record in self._known([port_id]):
            self._records.change(record.id, exposed=True)
            self.discard(record.id)

    def became_peer(self, port_id: str) -> None:
        """Its address is, or is about to be, in a PeerSet."""
        for record in self._known([port_id]):
            if record.purpose is not Purpose.GATEWAY and not record.is_peer:
                self._records.change(record.id, is_peer=True)
                self.suspected(record.id)

    def ceased_to_be_peer(self, port_id: str) -> None:
        for record in self._known([port_id]):
            self._records.change(record.id, is_peer=False)

    def suspected(self, port_id: str) -> None:
        """Have an idle port confirmed free by the node and checked against Neutron before its next pod."""
        for record in self._known([port_id]):
            if record.state in IDLE:
                self._records.move(record.id, State.RECYCLABLE, self.now)

    def found_broken(self, port_id: str, fault: str) -> None:
        for record in self._known([port_id]):
            self._records.change(record.id, neutron_fault=fault)
            if not record.fault:
                self._broke(record, fault)

    def recycled(self, port_id: str, release: str | None, name: str) -> None:
        """Neutron shows nothing of the holder that `release` ended."""
        for record in self._known([port_id]):
            if record.release == release and not (record.surplus or record.claim):
                self._records.move(record.id, State.CREATING, self.now, name=name, wired_to=None, handed_out=None)

    def recycling_failed(self, port_id: str, retry_after: float) -> None:
        for record in self._known([port_id]):
            self._records.change(record.id, rests_until=self.now + retry_after)

    def discard(self, port_id: str) -> None:
        """Delete a port that no pod and no claim has, once the node agrees."""
        for record in self._known([port_id]):
            if not record.claim:
                self._give_up(port_id)

    def _give_up(self, port_id: str) -> None:
        self.suspected(port_id)
        for record in self._known([port_id]):
            if record.state is State.RECYCLABLE and not record.surplus:
                self._records.change(record.id, surplus=True)

    def lost(self, port_id: str) -> None:
        """It is not there, or no longer ours. Its pods get another."""
        vlan = None
        for record in self._known([port_id]):
            self._records.remove(port_id)
            if record.purpose is Purpose.GATEWAY:
                self._note(gateway_addresses=record.port.addresses)
            elif isinstance(record.port.plug, VlanPlug) and not self.is_free(record):
                vlan = record.port.plug.vlan
        self._lost[port_id] = (self.now, vlan)
        self._woken.update(self.pods_on(port_id))

    def retire(self, port_id: str) -> None:
        """No sandbox can be using it. It is deleted once the stored inventory says so."""
        self.lost(port_id)
        self._retired.add(port_id)
        self._index.add(self.node, port_id)

    def deleted(self, port_ids: Iterable[str]) -> None:
        for port_id in self._retired.intersection(port_ids):
            self._retired.remove(port_id)
            self._index.remove(self.node, port_id)

    def _broke(self, record: Record, fault: str) -> None:
        """Replace it, and slow down: the next may fare no better."""
        self._tally["broken"] += 1
        self._woken.update(record.holders)
        if record.claim:
            return  # No other can take its place.
        if record.purpose is Purpose.GATEWAY:
            self.retire(record.id)
        self.discard(record.id)
        self._change(self.pool(record.pool, record.purpose), paused_until=self.now + _PAUSE_AFTER_BROKEN_PORT)
        trouble = TroubleError("PortNotReady", f"Port {record.id} does not work: {fault}")
        self.refill_failed(record.pool, record.purpose, trouble)

    def _known(self, port_ids: Iterable[str]) -> list[Record]:
        return [self._records[port_id] for port_id in port_ids if port_id in self._records]

    # Claims

    def given_to_claim(self, port_id: str, claim: ClaimId) -> None:
        """It leaves its pool for good."""
        for record in self._known([port_id]):
            if record.purpose is Purpose.POOLED:
                self._records.claim(port_id, claim)
                self._records.change(port_id, surplus=False, rests_until=self.now)
                self.suspected(port_id)

    def arrived(self, port: Port, key: PoolKey, claim: ClaimId, name: str | None) -> None:
        """A claim's port has been put on the node."""
        self._enter(Record(port, key, Purpose.CLAIMED, State.CREATING, self.now, name=name, claim=claim))
        self._pressing = True

    def leaves(self, port_id: str) -> bool:
        """A claim's port is wanted elsewhere. Return whether the node has let go of it."""
        if not any(record.claim and not record.surplus and self.is_free(record) for record in self._known([port_id])):
            return False
        self.lost(port_id)
        self._left.add(port_id)
        self._pressing = True
        return True

    def unclaimed(self, port_id: str) -> None:
        """Delete it once its pod has ended. No pool may have it: others still know its address."""
        self._give_up(port_id)

    # Pools

    def ordered(self, key: PoolKey, count: int) -> None:
        """This many more ports are to be made for a pool, even past its maximum."""
        pool = self.pool(key)
        prefilled, ordered = pool.prefilled or key not in self.pools or not pool.open, pool.ordered + count
        granted = ordered + len(self.in_state(*IDLE, pool=key))
        changes = {"prefilled": prefilled, "ordered": ordered, "granted": granted}
        self._change(pool, open=True, last_used=self.now, trouble=None, **changes)

    def order_cancelled(self, key: PoolKey, count: int) -> None:
        if pool := self.pools.get(key):
            self._change(pool, ordered=max(0, pool.ordered - count))

    def close(self, key: PoolKey) -> None:
        if pool := self.pools.get(key):
            self._change(pool, open=False, prefilled=False, emptied=False, ordered=0, granted=0, owed=0)

    def only_for_extras(self, key: PoolKey) -> None:
        """No main interface can ask for this pool's ports but extra ones can, so they pass to the direct pool."""
        pool, direct = self.pools.get(key), replace(key, direct=True)
        mains = {port_ids[0] for port_ids in self._bookings.values() if port_ids}
        moving = [record for record in self.in_state(*State, pool=key) if record.id not in mains]
        if pool and moving:
            self._change(self.pools.get(direct) or replace(pool, key=direct, creating=0, owed=0))
            for record in moving:
                self._records.change(record.id, pool=direct)
            self._woken.update(self._waiting)
        self.close(key)

    def succeeded(self, key: PoolKey, profile: Profile, families: Collection[Family]) -> None:
        """Pods now ask for other subnets. Their pool takes over from this one, with the ports that fit."""
        pool, heir = self.pools.get(key), replace(key, profile=profile)
        moving = [one for one in self.in_state(*State, pool=key) if has_one_of_each(one.port.subnets, families)]
        if pool is None or not (pool.open or moving):
            return
        if heir not in self.pools or (pool.open and not self.pools[heir].open):
            self._change(replace(pool, key=heir, creating=self.pool(heir).creating, owed=0, trouble=None))
        if key in self._demand:
            self._demand.setdefault(heir, self._demand.pop(key))
        if key in self._tracks:
            self._tracks.setdefault(heir, self._tracks.pop(key))
        for record in moving:
            self._records.change(record.id, pool=heir)
        self._woken.update(self._waiting)
        self.close(key)

    def limits_seen(self, key: PoolKey, near: bool) -> None:
        if (pool := self.pools.get(key)) and pool.sparing != near:
            self._change(pool, sparing=near)

    def refill_began(self, key: PoolKey, purpose: Purpose, count: int, owed: int) -> None:
        pool = self.pool(key, purpose)
        since = pool.creating_since if pool.creating else self.now
        self._change(pool, creating=pool.creating + count, creating_since=since, owed=owed)

    def refilled(self, key: PoolKey, purpose: Purpose, count: int) -> None:
        pool = self.pool(key, purpose)
        self._change(pool, ordered=max(0, pool.ordered - count), refilled_at=self.now, trouble=None)

    def refill_failed(self, key: PoolKey, purpose: Purpose, trouble: TroubleError) -> None:
        self._change(self.pool(key, purpose), trouble=trouble, troubled_at=self.now, owed=0)
        self._woken.update(pod for pod, wish in self._waiting.items() if key in wish.pools)

    def refill_ended(self, key: PoolKey, purpose: Purpose, count: int) -> None:
        pool = self.pool(key, purpose)
        self._change(pool, creating=pool.creating - count)

    def _change(self, pool: Pool, **changes: Any) -> None:
        self._pools[pool.purpose][pool.key] = replace(pool, **changes) if changes else pool

    # The inventory

    def restored(self, inventory: Inventory) -> None:
        """Start from what the last leader stored. Book the pods' annotations first."""
        spec = inventory.spec
        self._note(trunk=spec.trunk)
        self._exchange = replace(self._exchange, challenge=spec.challenge)
        for port_id in spec.retired - self._records.keys():
            self.retire(port_id)
        if (gateway := spec.gateway) and not self.gateway:
            subnets = tuple(address.subnet.id for address in gateway.port.addresses)
            ranges = Ranges(gateway.pod_ranges, Pairs(gateway.service_ranges, gateway.node_ranges))
            self.created(
                gateway.port,
                PoolKey(self.node, "", Profile("", gateway.security_groups, subnets)),
                Purpose.GATEWAY,
                "",
                ranges,
            )
        for entry in spec.ports.values():
            if entry.claim and not self._index.node_of(entry.port.id):
                self.arrived(entry.port, entry.pool, entry.claim, None)
                for record in self._known([entry.port.id]):
                    if not record.holders:
                        self.suspected(record.id)
                        self._records.change(record.id, **({"release": entry.release} if entry.release else {}))
            elif not (entry.claim or self.knows(entry.port.id)):
                self.created(entry.port, entry.pool, Purpose.POOLED, "")
                self._records.change(entry.port.id, name=None)
        rested = self.now + self.cluster.settings.ports_pool_update_frequency
        for record in self._used(spec):
            release = {"release": token} if (token := spec.ports[record.id].release) else {}
            self._records.move(record.id, State.RECYCLABLE, self.now, rests_until=rested, **release)
        for key in spec.prefilled:
            self._change(self.pool(key), prefilled=True)
        for key in spec.emptied:
            self._change(self.pool(key), emptied=True)
        self.inventory_seen(inventory, replaces=self.stored)

    def inventory_seen(self, inventory: Inventory, replaces: Inventory | None = None) -> None:
        """The answer to a write `replaces` what the write was based on whatever its version: etcd may be restored."""
        before = self._exchange
        if not (before.is_news(inventory) or before.stored is replaces):
            return
        self._exchange = before.with_stored(inventory, self.now)
        if before.unreadable or self._exchange.signing_key != before.signing_key:
            self._woken.update(self._bookings, self._waiting)
        broken, held = self.status.broken, self.status.held
        for record in self._known(sorted({*broken, *before.status.broken})):
            if record.purpose is not Purpose.GATEWAY and record.node_fault != (fault := broken.get(record.id)):
                self._records.change(record.id, node_fault=fault)
                if fault and not record.fault:
                    self._broke(record, fault)
        for record in self._known(before.status.held.keys() - held.keys()):
            if record.fault:
                self._woken.update(record.holders)  # no longer wired, so free to take another
        for record in self._records.claimed:
            if record.release and self.status.free.get(record.id) == record.release:
                self._records.change(record.id, wired_to=None)
                self._pressing |= before.status.free.get(record.id) != record.release
        # A claim's port that has left moves on once that is stored.
        self._pressing |= bool(self._left)
        self._left.intersection_update(inventory.spec.ports)
        for record in self._known(held):
            self._records.change(record.id, wired_to=held[record.id])
            self.suspected(record.id)
            self._woken.update(holder for holder in record.holders if holder != held[record.id])

    def inventory_missing(self) -> None:
        self._exchange = replace(self._exchange, stored=None, unreadable=None)

    def inventory_unreadable(self, cause: str) -> None:
        self._exchange = replace(self._exchange, unreadable=cause)
        self._woken.update(self._waiting)

    def _used(self, spec: Spec) -> list[Record]:
        """Return the idle ports that a pod has had: those released, and those in line before one that is now held."""
        used, passed = [], set()
        for record in reversed(self._known(spec.ports)):
            entry = spec.ports[record.id]
            if entry.claim:
                continue
            if record.holders and not entry.release and spec.signing_key:  # the last release kept no order
                passed.add(record.pool)
            elif record.state is State.CREATING and (entry.release or record.pool in passed):
                used.append(record)
        return used[::-1]
