"""What can be asked of one node's book. Asking changes nothing, and every answer is immutable."""

from collections.abc import Callable, Iterable, Mapping
from collections.abc import Set as AbstractSet
from dataclasses import dataclass

from kuryr_pool.model.addresses import IpAddress
from kuryr_pool.model.inventory import Entry, Gateway, Inventory, Spec, Status
from kuryr_pool.model.port import Address, PoolKey, Subnet, Trunk, VlanPlug
from kuryr_pool.model.trouble import TroubleError
from kuryr_pool.old_pods.needs import Pairs
from kuryr_pool.pools.cluster_state import ClusterState
from kuryr_pool.pools.exchange import Exchange
from kuryr_pool.pools.gateway import Ranges
from kuryr_pool.pools.index import PortIndex
from kuryr_pool.pools.pool import Pool
from kuryr_pool.pools.record import IDLE, Purpose, Record, State
from kuryr_pool.pools.records import RecordTable
from kuryr_pool.pools.sizing import NO_POOL, Demand, Sizes
from kuryr_pool.pools.track import Track

_NO_DEMAND = Demand()


@dataclass(frozen=True, slots=True)
class Wish:
    pools: tuple[PoolKey, ...]  # one for each interface
    addresses: tuple[IpAddress, ...] = ()  # that the pod has already
    claimed: str | None = None  # the port that its claim keeps for its main interface
    for_claim: bool = False  # its claim has none yet, and is to get the one that it takes

    @property
    def from_pools(self) -> tuple[PoolKey, ...]:
        return self.pools[1:] if self.claimed else self.pools


@dataclass(frozen=True, slots=True)
class Machine:
    """The node, as far as its ports are concerned."""

    driver: str | None = None  # None while the Node is unknown, or asks for a driver that we lack
    trouble: TroubleError | None = None  # which says the latter
    pooled: bool = True
    uses_trunk: bool = False
    cordoned: bool = False  # it keeps no idle port
    out_of_service: bool = False  # an operator vouches that it is off
    server: str = ""  # as the Node's providerID says
    trunk: Trunk | None = None
    gone: bool = False  # the API server has confirmed that the Node is deleted
    removed: bool = False  # and we saw that happen, so it is the operator's word that the machine is out of use
    awaits_audit: bool = False  # Neutron may have ports for it, so none is made before an audit has looked
    gateway_addresses: tuple[Address, ...] = ()  # of a gateway that was lost: the next one is to have them

    @property
    def is_replaced(self) -> bool:
        """A providerID cannot change, so the Node that the trunk was found for has been deleted, seen or unseen."""
        return bool(self.server and self.trunk and self.trunk.server not in ("", self.server))


class BookView:
    """Each book stands alone: a port leaves one before it enters another. The ledger lends it under its lock."""

    def __init__(
        self, node: str, cluster: Callable[[], ClusterState], clock: Callable[[], float], index: PortIndex
    ) -> None:
        self.node = node
        self._cluster = cluster
        self._clock = clock
        self._index = index
        self._machine = Machine()
        self._exchange = Exchange()
        self._records = RecordTable(node, index)
        self._pools: dict[Purpose, dict[PoolKey, Pool]] = {purpose: {} for purpose in Purpose}
        self._demand: dict[PoolKey, Demand] = {}
        self._tracks: dict[PoolKey, Track] = {}
        self._bookings: dict[str, tuple[str, ...]] = {}
        self._waiting: dict[str, Wish] = {}
        self._retired: set[str] = set()
        self._lost: dict[str, tuple[float, int | None]] = {}  # when, and the VLAN id if a sandbox may still be on it
        self._handouts: set[str] = set()
        self._subnets: dict[str, Subnet] = {}  # one version of each, as an inventory can store no more

    @property
    def now(self) -> float:
        return self._clock()

    @property
    def cluster(self) -> ClusterState:
        return self._cluster()

    # The node

    @property
    def machine(self) -> Machine:
        return self._machine

    @property
    def exchange(self) -> Exchange:
        return self._exchange

    @property
    def stored(self) -> Inventory | None:
        return self._exchange.stored

    @property
    def status(self) -> Status:
        return self._exchange.status

    @property
    def trouble(self) -> TroubleError | None:
        """What holds up all of the node's pods."""
        if cause := self._exchange.unreadable:
            message = f"The PortInventory of node {self.node} is left as it is, with its ports: {cause}"
            return TroubleError("UnreadableInventory", message)
        if self._machine.trouble or self.gateway or not self.wants_gateway:
            return self._machine.trouble
        causes = (self.cluster.gateway_trouble, *(pool.trouble for pool in self._pools[Purpose.GATEWAY].values()))
        if why := next(filter(None, causes), None):
            return TroubleError(why.reason, f"Node {self.node} has no gateway port: {why}")
        return None

    @property
    def silence(self) -> TroubleError | None:
        """Ports that a silent node is given never come back, so it must not use up what other nodes need."""
        if cause := self._exchange.silence:
            return TroubleError(
                "NodeNotAnswering", f"No port is made for node {self.node}, as its kuryr-daemon {cause}"
            )
        return None

    @property
    def finished(self) -> bool:
        """Nothing is left of a deleted node."""
        left = (self._records, self.pools, self.refills, self._retired, self._bookings, self._waiting)
        return self._machine.gone and not any(left)

    # Pods

    @property
    def bookings(self) -> Mapping[str, tuple[str, ...]]:
        """By pod key, the ids of its ports, which we may not know yet."""
        return self._bookings

    @property
    def waiting(self) -> Mapping[str, Wish]:
        return self._waiting

    @property
    def starting(self) -> int:
        """How many of the pods that wait have no network. The others may be on a node of another plugin."""
        return sum(not wish.addresses for wish in self._waiting.values())

    @property
    def handouts(self) -> AbstractSet[str]:
        """The ports that pods have got from the pools, and that have yet to be checked in Neutron."""
        return self._handouts

    def pods_on(self, port_id: str) -> list[str]:
        return [pod for pod, port_ids in self._bookings.items() if port_id in port_ids]

    def main_port_of(self, pod: str) -> Record | None:
        """None unless it is certain that no other pod sends from it."""
        record = self._records.get(next(iter(self._bookings.get(pod, ())), ""))
        if record is None:
            return None
        wired_to = self.status.held.get(record.id)
        return record if wired_to == pod or (wired_to is None and record.holders == (pod,)) else None

    def is_an_extra(self, port_id: str) -> bool:
        """Whether a pod has it for an extra interface."""
        return any(port_id in port_ids[1:] for port_ids in self._bookings.values())

    def wanted(self, key: PoolKey) -> int:
        return sum(wish.from_pools.count(key) for wish in self._waiting.values())

    def complaint(self, pod: str, port_ids: Iterable[str]) -> TroubleError | None:
        """Say what is wrong with one of these ports, for this pod."""
        for port_id in port_ids:
            record = self._records.get(port_id)
            if port_id in self._lost or port_id in self._retired or (record and record.purpose is Purpose.GATEWAY):
                return TroubleError("PortLost", f"Port {port_id} is gone from Neutron, or from this node")
            if self.status.held.get(port_id, record and record.wired_to) not in (None, pod):
                return TroubleError("PortTaken", f"Port {port_id} still belongs to another pod")
            if record and record.fault:
                return TroubleError("PortNotReady", f"Port {port_id} does not work: {record.fault}")
        return None

    # Ports

    @property
    def records(self) -> Mapping[str, Record]:
        """Of every purpose."""
        return self._records

    @property
    def subnets(self) -> Mapping[str, Subnet]:
        """By id, at least those of its ports."""
        return self._subnets

    @property
    def retired(self) -> AbstractSet[str]:
        return self._retired

    @property
    def deletable(self) -> set[str]:
        return self._retired & self.stored.spec.retired if self.stored else set()

    @property
    def claimed(self) -> list[Record]:
        return self._records.claimed

    def in_state(self, *states: State, pool: PoolKey | None = None) -> list[Record]:
        """Return a pool's ports, or all that are for pods: in each state, first the one that has been in it longest."""
        return self._records.in_state(*states, pool=pool)

    def knows(self, port_id: str) -> bool:
        return port_id in self._records or port_id in self._retired

    def has_lost(self, port_id: str) -> bool:
        return port_id in self._lost

    def is_free(self, record: Record) -> bool:
        """Whether it is certain that no sandbox holds a recyclable port, nor can get it, and that it has no rights."""
        machine = self._machine
        vouched_for = machine.removed or (record.claim is not None and (machine.gone or machine.out_of_service))
        confirmed = vouched_for or self.status.free.get(record.id) == record.release
        return record.release is not None and confirmed and not self.has_rights(record)

    def is_ready_for(self, record: Record, pod: str, wish: Wish) -> bool:
        """Whether the pod may have a claim's port now."""
        if record.surplus or not set(record.holders) <= {pod} or wish.pools[0].node != self.node:
            return False
        if record.port.addresses[0].ip in wish.addresses and self.status.held.get(record.id, pod) == pod:
            return True  # It runs on it already.
        vacant = record.state is not State.RECYCLABLE or record.last_holder == pod or self.is_free(record)
        return vacant and record.is_as_due(wish.pools[0]) and not self.complaint(pod, [record.id])

    def has_rights(self, record: Record) -> bool:
        """Whether a NetworkPolicy may still admit the port's address, for its last pod's sake."""
        reserved = self.cluster.reserved
        return record.is_peer or reserved is None or any(one.ip in reserved for one in record.port.addresses)

    def vlans_in_use(self) -> set[int]:
        """A link may outlast its subport, and would get the traffic of a new one with its VLAN id."""
        plugs = (record.port.plug for record in self._records.values())
        listed = {plug.vlan for plug in plugs if isinstance(plug, VlanPlug)}
        return listed.union(self.status.other_vlans, (vlan for _, vlan in self._lost.values() if vlan))

    # Pools

    @property
    def pools(self) -> Mapping[PoolKey, Pool]:
        """Those for pods."""
        return self._pools[Purpose.POOLED]

    @property
    def tracks(self) -> Mapping[PoolKey, Track]:
        """Of the pools that pods have used, which may have gone since."""
        return self._tracks

    @property
    def refills(self) -> list[Pool]:
        """The pools, of any purpose, for which Neutron is making ports."""
        return [pool for pools in self._pools.values() for pool in pools.values() if pool.creating]

    def pool(self, key: PoolKey, purpose: Purpose = Purpose.POOLED) -> Pool:
        """Return it as it is, or as it would begin."""
        return self._pools[purpose].get(key) or Pool(key, purpose, self.now)

    def peak(self, key: PoolKey) -> tuple[int, float | None]:
        """Return the pool's largest recent burst of pods, and when that will no longer count."""
        return self._demand.get(key, _NO_DEMAND).peak(self.now, self.cluster.settings_for(key).ports_pool_demand_window)

    def is_short(self, pool: Pool) -> bool:
        """Whether it still wants a refill."""
        wanted = self.wanted(pool.key) + (self.sizes(pool).minimum if pool.keeps_minimum else 0)
        return bool(pool.creating or pool.ordered) or len(self.in_state(*IDLE, pool=pool.key)) < wanted

    def rush_ends(self, key: PoolKey) -> float:
        return self._demand.get(key, _NO_DEMAND).rush_ends

    def sizes(self, pool: Pool) -> Sizes:
        if not (self._machine.pooled and pool.open):
            return NO_POOL
        if self._machine.cordoned:  # It keeps only what an operator has ordered since.
            return Sizes(minimum=0, batch=1, maximum=pool.granted) if pool.granted else NO_POOL
        settings, (peak, _) = self.cluster.settings_for(pool.key), self.peak(pool.key)
        if self.cluster.network_profiles.is_rare(pool.key):
            if not self.cluster.network_profiles.was_chosen(pool.key):
                # Its profile or its subnets have just changed. It stays as it is until it is sorted, or closed.
                return Sizes(minimum=len(self.in_state(*IDLE, pool=pool.key)), batch=1, maximum=0)
            # Combinations times nodes is too many for a batch each, so it keeps only what its own pods have needed.
            batch = max(1, min(peak, settings.ports_pool_batch))
            return Sizes(min(peak, settings.ports_pool_min), batch, settings.ports_pool_max)
        minimum = max(settings.ports_pool_min, min(peak, settings.ports_pool_max or peak))
        return Sizes(minimum, settings.ports_pool_batch, settings.ports_pool_max)

    # The gateway

    @property
    def gateway(self) -> Record | None:
        return self._records.gateway

    @property
    def listed_gateway(self) -> Gateway | None:
        """A gateway that was found is listed once it is what it should be in Neutron."""
        gateway = self.gateway
        ranges = gateway.ranges if gateway else None
        if not (gateway and ranges):
            return None
        return Gateway(
            gateway.port, ranges.pairs.services, ranges.pairs.nodes, ranges.pods, gateway.pool.profile.security_groups
        )

    @property
    def wants_gateway(self) -> bool:
        """Only a node with a daemon has a use for one."""
        return (
            self.cluster.services
            and not self.cluster.draining
            and self._exchange.answered
            and bool(self._machine.driver)
        )

    @property
    def gateway_pool(self) -> Pool | None:
        """Where the node's gateway is to come from, if it wants one and we know of what kind."""
        template, driver = self.cluster.gateways, self._machine.driver
        if not (template and driver and self.wants_gateway and self.gateway_ranges):
            return None
        return self.pool(PoolKey(self.node, driver, template.profile), Purpose.GATEWAY)

    @property
    def gateway_ranges(self) -> Ranges | None:
        """Those that its gateway should have, if that is known yet."""
        template, gateway = self.cluster.gateways, self.gateway
        if template is None:
            return None
        present = Pairs()
        if gateway:
            present = gateway.ranges.pairs if gateway.ranges else Pairs(unsorted=gateway.found_pairs)
        pairs = self.cluster.old_pods.pairs(self.status, present, template.subnet_ranges, template.namespace_ranges)
        return Ranges(template.routed, pairs) if pairs else None

    # The inventory

    def spec(self) -> Spec:
        """The ports stand in the order of their use, from which the next leader learns which have been used."""
        cluster, exchange = self.cluster, self._exchange
        records = self.in_state(State.HELD, State.RECYCLABLE, State.AVAILABLE, State.CREATING)
        named = {one for key in self.pools for one in (*key.profile.security_groups, *key.profile.subnets)}
        return Spec(
            ports={record.id: Entry(record.port, record.pool, record.release, record.claim) for record in records},
            trunk=self._machine.trunk,
            services=cluster.services,
            gateway=self.listed_gateway,
            draining=cluster.draining,
            signing_key=exchange.signing_key,
            challenge=exchange.challenge,
            cluster_id=cluster.cluster_id or (exchange.stored.spec.cluster_id if exchange.stored else None),
            retired=frozenset(self._retired),
            prefilled=frozenset(key for key, pool in self.pools.items() if pool.prefilled),
            emptied=frozenset(key for key, pool in self.pools.items() if pool.emptied),
            approved={one: project for one in named if (project := cluster.approved.get(one))},
        )
