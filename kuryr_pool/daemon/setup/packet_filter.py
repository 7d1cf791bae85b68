"""Keeps our nftables tables as the node's ports and the cluster's addresses ask."""

import threading
from collections.abc import Callable
from dataclasses import dataclass

from kuryr_pool.daemon.errors import NodeError
from kuryr_pool.daemon.guard import forwarding
from kuryr_pool.daemon.kernel import netns, nft_netlink, nftables
from kuryr_pool.daemon.links.numbering import Numbering
from kuryr_pool.daemon.setup import direct_pods, filter_rules, ipvs, kernel_needs
from kuryr_pool.daemon.setup.filter_rules import Elements, Owner
from kuryr_pool.daemon.setup.flush_guard import FlushGuard
from kuryr_pool.daemon.state.shared import SharedState
from kuryr_pool.model.address_set import CLOUD, NODES
from kuryr_pool.model.addresses import IpRange
from kuryr_pool.model.inventory import Gateway, Spec
from kuryr_pool.model.port import BridgePlug, Port


@dataclass(frozen=True, slots=True)
class _Wanted:
    owners: frozenset[Owner]
    nodes: tuple[IpRange, ...]
    cloud: frozenset[IpRange]
    gateway: Gateway | None
    ipvs: bool
    hybrid: bool  # a port has that plug


class PacketFilter:
    """Any thread may call. Both IP versions have a table, since a pod can forge packets of either."""

    def __init__(
        self,
        state: SharedState,
        numbering: Numbering,
        address_sets_known: Callable[[], bool],
        restore_policies: Callable[[], str],
    ) -> None:
        self._restore_policies = restore_policies
        self._guard = FlushGuard(numbering.by_node)
        self._last_look: int | None = None
        self._state = state
        self._numbering = numbering
        self._address_sets_known = address_sets_known
        self._lock = threading.Lock()
        self._wanted: _Wanted | None = None  # as installed, like the next two
        self._bodies: dict[int, str] = {}
        self._elements: dict[int, Elements] = {}
        self._generation: int | None = None  # the last at which the tables are known to have been right
        self._listing: str | None = None  # how they read then
        self.stops_ipvs = False

    def admit(self, port: Port) -> None:
        """Return once a pod on the port would pass."""
        if not (self._wanted and _owner(port) in self._wanted.owners):
            self.ensure()

    def ensure(self) -> None:
        if not self._address_sets_known():
            raise NodeError("the Kubernetes API has not shown the AddressSets")
        with self._lock:
            wanted, intact = self._read_wanted(), self._is_intact()
            if wanted != self._wanted or not intact:
                self._install(wanted, intact=intact)
            self._guard.ensure()
            gateway = wanted.gateway.port.addresses if wanted.gateway else ()
            addresses = [one for owner in wanted.owners for one in owner.addresses] + [one.ip for one in gateway]
            forwarding.enable({address.version for address in addresses})

    def undo_flush(self) -> None:
        """One thread calls it, often. It starts no program unless a table has lost its rules."""
        if self._bodies and (generation := nftables.generation()) != self._last_look:
            self._restore_policies()
            with nft_netlink.connect() as netlink:
                tables = (nft_netlink.Table(nftables.FAMILY[one], forwarding.TABLE) for one in self._bodies)
                flushed = not all(table.count_rules(netlink) for table in tables)
            if flushed:
                self.ensure()
            self._last_look = generation

    def stop(self) -> None:
        with self._lock:
            self._guard.remove()

    def remove(self) -> None:
        with self._lock:
            self._guard.remove()
            self._bodies, self.stops_ipvs = {}, False
            self._wanted = self._generation = self._listing = None
            forwarding.replace_tables(dict.fromkeys(_versions()))

    def _read_wanted(self) -> _Wanted:
        with self._state.lock:
            spec, sets = self._state.ports.spec or Spec(), self._state.address_sets
            ports = [local.port for local in self._state.ports.by_id.values() if local.port]
            extra = {local.id for local in self._state.ports.by_id.values() if not self._state.wants_routed(local)}
            links = [link for link in self._state.ports.pod_links() if link.routed]
        owners = {port.id: _owner(port) for port in ports}
        # A running pod keeps what it was given, whatever has become of its port.
        owners |= {one.port_id: Owner(one.port_id, one.mac, tuple(a.ip for a in one.layout.addresses)) for one in links}
        ports += [spec.gateway.port] if spec.gateway else []
        # An extra interface's subnet may be cut off from the router, and overlap anything.
        cloud = {address.subnet.cidr for port in ports if port.id not in extra for address in port.addresses}
        cloud.update(sets.get(CLOUD, ()), spec.gateway.pod_ranges if spec.gateway else ())
        nodes = sets[NODES] if NODES in sets else direct_pods.node_ranges(spec)
        hybrid = any(isinstance(port.plug, BridgePlug) and port.plug.hybrid for port in ports)
        return _Wanted(frozenset(owners.values()), nodes, frozenset(cloud), spec.gateway, ipvs.is_in_use(), hybrid)

    def _is_intact(self) -> bool:
        generation = nftables.generation()
        if generation != self._generation and self._listing and self._listing == self._list():
            self._generation = generation
        return generation == self._generation

    def _list(self) -> str:
        tables = (f"list table {nftables.FAMILY[version]} {forwarding.TABLE}" for version in _versions())
        return "".join(nftables.nft(table, check=False) for table in tables)  # nft 1.0 finds only one of them a run

    def _install(self, wanted: _Wanted, *, intact: bool) -> None:
        # After a flush, the guard lets packets pass again as soon as this table is back.
        with_policies = self._restore_policies()
        numbering, before = self._numbering, nftables.generation()
        bodies = {one: _body(one, numbering, wanted) for one in _versions()}
        elements = {
            one: filter_rules.elements(one, numbering, wanted.owners, wanted.nodes, wanted.cloud) for one in bodies
        }
        afresh = not intact or before != self._generation or bodies != self._bodies
        filling = "".join(
            _changes(version, name, None if afresh else self._elements[version][name], members)
            for version, sets in elements.items()
            for name, members in sets.items()
        )
        listing, self._wanted, self._generation, self._listing = self._listing, None, None, None
        if afresh:
            try:
                forwarding.replace_tables(bodies, filling + with_policies)
            except NodeError:
                kernel_needs.require_for_filter()
                raise
        elif filling:
            nftables.nft(filling)
        listing = self._list() if filling else listing
        self._wanted, self._bodies, self._elements = wanted, bodies, elements
        self.stops_ipvs = wanted.ipvs
        if nftables.generation() == before + bool(filling):  # or another's change might be taken for ours
            self._generation, self._listing = before + bool(filling), listing


def _body(version: int, numbering: Numbering, wanted: _Wanted) -> str:
    forwarded, chains = direct_pods.rules(version, wanted.gateway)
    chains += ipvs.chain(version, numbering.by_node) if wanted.ipvs else ""
    chains += filter_rules.hybrid_plug_chains(version) if wanted.hybrid else ""
    return filter_rules.table(version, numbering, forwarded, chains)


def _owner(port: Port) -> Owner:
    return Owner(port.id, port.mac, tuple(address.ip for address in port.addresses))


def _versions() -> tuple[int, ...]:
    return (4,) if netns.sysctl("ipv6/conf/all/forwarding") is None else (4, 6)


def _changes(version: int, kind_and_name: str, present: frozenset[str] | None, wanted: frozenset[str]) -> str:
    """`present` is None if it is not known."""
    kind, name = kind_and_name.split()
    place = f"{nftables.FAMILY[version]} {forwarding.TABLE} {name}"
    script = f"flush {kind} {place}\n" if present is None else ""
    if present and (gone := present - wanted):
        script += f"delete element {place} {{ {', '.join(one.partition(' : ')[0] for one in gone)} }}\n"
    if new := wanted.difference(present or ()):
        script += f"add element {place} {{ {', '.join(new)} }}\n"
    return script
