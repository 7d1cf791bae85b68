"""From the stored PortInventory to values, and back. Pools and subnets are stored once, and ports refer to them."""

import contextlib
import functools
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

import msgspec
from msgspec import field

from kuryr_pool.model import API_VERSION
from kuryr_pool.model.addresses import address_text, parse_address, parse_range
from kuryr_pool.model.claim import ClaimId
from kuryr_pool.model.inventory import Entry, Gateway, Inventory, Spec, Status
from kuryr_pool.model.port import Address, BridgePlug, PoolKey, Port, Profile, Route, Subnet, Trunk, VlanPlug
from kuryr_pool.model.reading import FormatError, Json
from kuryr_pool.model.stored import NeutronId, dump, load, load_version
from kuryr_pool.model.stored_inventory import (
    MAX_PORTS,
    MAX_SPEC_BYTES,
    VERSION,
    StoredAddress,
    StoredClaim,
    StoredEntry,
    StoredGateway,
    StoredPool,
    StoredPort,
    StoredRoute,
    StoredSpec,
    StoredStatus,
    StoredSubnet,
    StoredSummary,
    StoredTrouble,
    StoredTrunk,
)

__all__ = ["MAX_PORTS", "dump_inventory", "dump_status", "parse_inventory"]

P = TypeVar("P", bound=StoredPort)

_bridge_plug = functools.lru_cache(maxsize=16)(BridgePlug)  # nearly all ports share one


def parse_inventory(document: Json) -> Inventory:
    """Raises FormatError if the spec as a whole cannot be read. A malformed part spoils only the ports that need it."""
    metadata = load(document.get("metadata"), _Metadata, "the metadata")
    spec = load_version(document.get("spec"), _SpecInParts, VERSION, f"the inventory of {metadata.name}")
    status = fault = None
    try:
        status = _parse_status(document["status"]) if document.get("status") else None
    except FormatError as error:
        fault = str(error)
    return Inventory(metadata.name, metadata.resource_version, _SpecReader(metadata.name, spec).read(), status, fault)


def dump_inventory(node: str, spec: Spec, version: str | None) -> Json:
    """Return the object to create or, given the version that it replaces, to update.

    Raises FormatError for a spec that would not read back equal, or that etcd would not take.
    """
    _check_count(len(spec.ports))
    pools = sorted({entry.pool for entry in spec.ports.values()} | spec.prefilled | spec.emptied)
    if any(pool.node != node for pool in pools):
        raise FormatError(f"the inventory of {node} cannot hold another node's pool")
    numbers = {pool: number for number, pool in enumerate(pools)}
    ports = [entry.port for entry in spec.ports.values()] + ([spec.gateway.port] if spec.gateway else [])
    stored = StoredSpec(
        version=VERSION,
        pools=[_store_pool(pool, spec) for pool in pools],
        subnets=[_store_subnet(subnet) for subnet in _subnets_of(ports)],
        ports=[_store_entry(entry, numbers[entry.pool]) for entry in spec.ports.values()],
        trunk=StoredTrunk(spec.trunk.id, spec.trunk.parent_mac, spec.trunk.server) if spec.trunk else None,
        services=spec.services,
        gateway=_store_gateway(spec.gateway) if spec.gateway else None,
        draining=spec.draining,
        signing_key=spec.signing_key or "",
        challenge=spec.challenge or "",
        cluster_id=spec.cluster_id or "",
        retired=sorted(spec.retired),
        approved=dict(spec.approved),
        summary=StoredSummary(len(pools), len(spec.ports), sum(bool(entry.release) for entry in spec.ports.values())),
    )
    if (size := len(msgspec.json.encode(stored))) > MAX_SPEC_BYTES:
        raise FormatError(f"the inventory of {node} would take {size} bytes, and at most {MAX_SPEC_BYTES} fit etcd")
    if size + len(spec.history) <= MAX_SPEC_BYTES:  # Ports go first.
        stored.history = spec.history
    metadata = {"name": node} | ({"resourceVersion": version} if version else {})
    return {"apiVersion": API_VERSION, "kind": "PortInventory", "metadata": metadata, "spec": dump(stored)}


def dump_status(status: Status) -> Json:
    """Return the whole status. Replace the old one with it: a merge would keep stale entries."""
    stored = StoredStatus(
        version=VERSION,
        free=dict(status.free),
        broken=dict(status.broken),
        held=dict(status.held),
        switch_reports=status.switch_reports,
        node_ranges=_texts(status.node_ranges),
        cleaned=status.cleaned,
        challenge=status.challenge or "",
        other_vlans=list(status.other_vlans),
        open_connections=list(status.open_connections),
        left_alone=list(status.left_alone),
        direct_ports=list(status.direct_ports),
        refused_policies=dict(status.refused_policies),
        closed_ports=list(status.closed_ports),
        features=list(status.features),
        troubles=[StoredTrouble(reason, message) for reason, message in status.troubles.items()],
        release=status.release or "",
    )
    return dump(stored)


def _check_count(ports: int) -> None:
    if ports > MAX_PORTS:
        raise FormatError(f"an inventory holds at most {MAX_PORTS} ports")


# Writing


def _texts(values: Iterable[object]) -> list[str]:
    return list(map(str, values))


def _subnets_of(ports: Iterable[Port]) -> Iterable[Subnet]:
    subnets: dict[str, Subnet] = {}
    for subnet in (address.subnet for port in ports for address in port.addresses):
        first = subnets.setdefault(subnet.id, subnet)
        if first is not subnet and first != subnet:
            raise FormatError(f"an inventory cannot hold two versions of subnet {subnet.id}")
    return subnets.values()


def _store_pool(pool: PoolKey, spec: Spec) -> StoredPool:
    profile = pool.profile
    groups, subnets = list(profile.security_groups), list(profile.subnets)
    return StoredPool(
        pool.driver, profile.project, groups, subnets, pool in spec.prefilled, pool.direct, pool in spec.emptied
    )


def _store_subnet(subnet: Subnet) -> StoredSubnet:
    return StoredSubnet(
        id=subnet.id,
        network_id=subnet.network_id,
        cidr=str(subnet.cidr),
        gateway=str(subnet.gateway or ""),
        mtu=subnet.mtu,
        routes=[StoredRoute(str(route.destination), str(route.next_hop)) for route in subnet.routes],
        dns=_texts(subnet.dns),
        namespace_uid=subnet.namespace_uid or "",
        subnet_pool=subnet.subnet_pool,
    )


def _store_port(kind: type[P], port: Port, **more: Any) -> P:
    addresses = [StoredAddress(address_text(address.ip), address.subnet.id) for address in port.addresses]
    plug = port.plug
    if isinstance(plug, VlanPlug):
        return kind(port.id, port.mac, addresses, port.active, plug.vlan, **more)
    return kind(port.id, port.mac, addresses, port.active, None, plug.bridge, plug.hybrid, plug.netdev, **more)


def _store_entry(entry: Entry, pool: int) -> StoredEntry:
    claim = StoredClaim(*entry.claim) if entry.claim else None
    return _store_port(StoredEntry, entry.port, pool=pool, release=entry.release or "", claim=claim)


def _store_gateway(gateway: Gateway) -> StoredGateway:
    return _store_port(
        StoredGateway,
        gateway.port,
        service_ranges=_texts(gateway.service_ranges),
        node_ranges=_texts(gateway.node_ranges),
        pod_ranges=_texts(gateway.pod_ranges),
        security_groups=list(gateway.security_groups),
    )


# Reading


class _Metadata(msgspec.Struct, rename="camel"):
    name: str
    resource_version: str


class _SpecInParts(StoredSpec):
    """The spec with the parts left unchecked that can fail one by one."""

    pools: list[Any] = field(default_factory=list)
    subnets: list[Any] = field(default_factory=list)
    ports: list[Any] = field(default_factory=list)
    retired: list[Any] = field(default_factory=list)
    trunk: Any = None
    gateway: Any = None
    history: Any = None
    summary: Any = None


class _SpecReader:
    def __init__(self, node: str, stored: _SpecInParts) -> None:
        _check_count(len(stored.ports))
        self._stored = stored
        self._pools: dict[int, PoolKey] = {}
        self._prefilled: set[PoolKey] = set()
        self._emptied: set[PoolKey] = set()
        self._subnets: dict[str, Subnet] = {}
        self._trunk: Trunk | None = None
        # The ports that need a malformed one of these will be named.
        for number, row in enumerate(stored.pools):
            with contextlib.suppress(FormatError):
                pool = load(row, StoredPool, "a pool")
                profile = Profile(pool.project, tuple(pool.security_groups), tuple(pool.subnets))
                self._pools[number] = PoolKey(node, pool.driver, profile, pool.direct)
                if pool.prefilled:
                    self._prefilled.add(self._pools[number])
                if pool.emptied:
                    self._emptied.add(self._pools[number])
        for row in stored.subnets:
            with contextlib.suppress(FormatError):
                subnet = _parse_subnet(row)
                self._subnets[subnet.id] = subnet
        if stored.trunk:
            with contextlib.suppress(FormatError):
                trunk = load(stored.trunk, StoredTrunk, "the trunk")
                self._trunk = Trunk(trunk.id, trunk.parent_mac, trunk.server)

    def read(self) -> Spec:
        stored, entries, unreadable, gateway = self._stored, {}, {}, None
        for position, row in enumerate(stored.ports):
            try:
                entry = self._entry(row)
                entries[entry.port.id] = entry
            except FormatError as error:
                unreadable[_id_in(row) or f"ports[{position}]"] = str(error)
        try:
            gateway = self._gateway(stored.gateway) if stored.gateway else None
        except FormatError as error:
            unreadable[_id_in(stored.gateway) or "gateway"] = str(error)
        return Spec(
            ports=entries,
            trunk=self._trunk,
            services=stored.services,
            gateway=gateway,
            draining=stored.draining,
            signing_key=stored.signing_key or None,
            challenge=stored.challenge or None,
            cluster_id=stored.cluster_id or None,
            retired=frozenset(_ids_among(stored.retired)),
            prefilled=frozenset(self._prefilled),
            emptied=frozenset(self._emptied),
            approved=stored.approved,
            history=stored.history if isinstance(stored.history, str) else "",
            unreadable_ports={port_id: cause for port_id, cause in unreadable.items() if port_id not in entries},
        )

    def _entry(self, row: object) -> Entry:
        stored = load(row, StoredEntry, "the port")
        if stored.pool not in self._pools:
            raise FormatError(f"its pool, number {stored.pool}, is malformed or not listed")
        claim = ClaimId(stored.claim.namespace, stored.claim.uid) if stored.claim else None
        return Entry(self._port(stored), self._pools[stored.pool], stored.release or None, claim)

    def _gateway(self, row: object) -> Gateway:
        stored = load(row, StoredGateway, "the gateway")
        ranges = stored.service_ranges, stored.node_ranges, stored.pod_ranges
        services, nodes, pods = (tuple(map(parse_range, texts)) for texts in ranges)
        return Gateway(self._port(stored), services, nodes, pods, tuple(stored.security_groups))

    def _port(self, stored: StoredPort) -> Port:
        try:
            addresses = tuple([Address(parse_address(one.ip), self._subnets[one.subnet]) for one in stored.addresses])
        except KeyError as error:
            raise FormatError(f"its subnet {error!s:.60} is malformed or not listed") from None
        if stored.vlan is None:
            plug = _bridge_plug(stored.bridge, stored.hybrid, stored.netdev)
            return Port(stored.id, stored.mac, addresses, plug, stored.active)
        if self._stored.trunk and not self._trunk:
            raise FormatError("its trunk is malformed")
        return Port(stored.id, stored.mac, addresses, VlanPlug(stored.vlan), stored.active)


def _ids_among(values: Iterable[object]) -> Iterator[str]:
    for value in values:
        with contextlib.suppress(FormatError):
            yield load(value, NeutronId, "an id")


def _id_in(row: object) -> str | None:
    return next(_ids_among([row.get("id")]), None) if isinstance(row, dict) else None


def _parse_subnet(row: object) -> Subnet:
    stored = load(row, StoredSubnet, "a subnet")
    return Subnet(
        id=stored.id,
        network_id=stored.network_id,
        cidr=parse_range(stored.cidr),
        gateway=parse_address(stored.gateway) if stored.gateway else None,
        mtu=stored.mtu,
        routes=tuple(Route(parse_range(one.destination), parse_address(one.next_hop)) for one in stored.routes),
        dns=tuple(map(parse_address, stored.dns)),
        namespace_uid=stored.namespace_uid or None,
        subnet_pool=stored.subnet_pool,
    )


def _parse_status(document: object) -> Status:
    stored = load_version(document, StoredStatus, VERSION, "the inventory's status")
    return Status(
        free=stored.free,
        broken=stored.broken,
        held=stored.held,
        switch_reports=stored.switch_reports,
        node_ranges=tuple(map(parse_range, stored.node_ranges)),
        cleaned=stored.cleaned,
        challenge=stored.challenge or None,
        other_vlans=tuple(stored.other_vlans),
        open_connections=tuple(stored.open_connections),
        left_alone=tuple(stored.left_alone),
        direct_ports=tuple(stored.direct_ports),
        refused_policies=stored.refused_policies,
        closed_ports=tuple(stored.closed_ports),
        features=tuple(stored.features),
        troubles={one.reason: one.message for one in stored.troubles},
        release=stored.release or None,
    )
