"""The PortInventory as it is stored. Pools and subnets stand once, in tables that the ports refer to."""

from collections.abc import Mapping

from kuryr_pool.model import API_VERSION
from kuryr_pool.model.addresses import IpAddress, IpRange, parse_address, parse_range
from kuryr_pool.model.inventory import Entry, Gateway, Inventory, Spec, Status
from kuryr_pool.model.port import (
    Address,
    BridgePlug,
    Plug,
    PoolKey,
    Port,
    Profile,
    Route,
    Subnet,
    Trunk,
    VlanPlug,
)
from kuryr_pool.model.reading import (
    FormatError,
    Json,
    check_version,
    mac_address,
    neutron_id,
    read,
    read_each,
    read_table,
    table,
    text,
    typed,
)

VERSION = 1
MAX_PORTS = 4096  # a full trunk; about 0.9 MB of the 1.5 MB that etcd takes


def parse_inventory(document: Json) -> Inventory:
    """Raises FormatError for a bad spec. A bad status counts as none, so that a node can spoil nothing."""
    metadata = read(document, "metadata", dict)
    node = read(metadata, "name", str)
    status = fault = None
    try:
        status = _parse_status(read(document, "status", dict)) if document.get("status") else None
    except FormatError as error:
        fault = str(error)
    spec = _parse_spec(node, read(document, "spec", dict))
    return Inventory(node, read(metadata, "resourceVersion", str), spec, status, fault)


def dump_inventory(node: str, spec: Spec, version: str | None) -> Json:
    """Return the object to create or, given the version that it replaces, to update."""
    pools = sorted({entry.pool for entry in spec.ports.values()} | spec.prefilled)
    numbers = {pool: number for number, pool in enumerate(pools)}
    ports = [entry.port for entry in spec.ports.values()] + ([spec.gateway.port] if spec.gateway else [])
    subnets = {address.subnet.id: address.subnet for port in ports for address in port.addresses}
    body = _without_defaults(
        version=VERSION,
        pools=[_dump_pool(pool, pool in spec.prefilled) for pool in pools],
        subnets=[_dump_subnet(subnet) for subnet in subnets.values()],
        ports=[
            _dump_port(entry.port) | {"pool": numbers[entry.pool]} | _without_defaults(release=entry.release)
            for entry in spec.ports.values()
        ],
        trunk=spec.trunk and {"id": spec.trunk.id, "parentMAC": spec.trunk.parent_mac},
        services=spec.services,
        gateway=spec.gateway and _dump_gateway(spec.gateway),
        draining=spec.draining,
        signingKey=spec.signing_key,
        challenge=spec.challenge,
        clusterID=spec.cluster_id,
        retired=sorted(spec.retired),
        approved=dict(spec.approved),
    )
    metadata = _without_defaults(name=node, resourceVersion=version)
    return {"apiVersion": API_VERSION, "kind": "PortInventory", "metadata": metadata, "spec": body}


def dump_status(status: Status) -> Json:
    """Return the whole status. Replace the old one with it: a merge would keep stale entries."""
    return _without_defaults(
        version=VERSION,
        free=dict(status.free),
        broken=dict(status.broken),
        held=dict(status.held),
        switchReports=status.switch_reports,
        nodeRanges=list(map(str, status.node_ranges)),
        cleaned=status.cleaned,
        challenge=status.challenge,
        otherVLANs=list(status.other_vlans),
        openConnections=list(status.open_connections),
        leftAlone=list(status.left_alone),
        features=list(status.features),
    )


def _without_defaults(**fields: object) -> Json:
    return {name: value for name, value in fields.items() if value}


def _dump_pool(pool: PoolKey, prefilled: bool) -> Json:
    return _without_defaults(
        driver=pool.driver,
        project=pool.profile.project,
        securityGroups=list(pool.profile.security_groups),
        subnets=list(pool.profile.subnets),
        prefilled=prefilled,
    )


def _dump_subnet(subnet: Subnet) -> Json:
    return _without_defaults(
        id=subnet.id,
        networkID=subnet.network_id,
        cidr=str(subnet.cidr),
        gateway=subnet.gateway and str(subnet.gateway),
        mtu=subnet.mtu,
        routes=[{"destination": str(route.destination), "nextHop": str(route.next_hop)} for route in subnet.routes],
        dns=list(map(str, subnet.dns)),
        namespaceUID=subnet.namespace_uid,
    )


def _dump_port(port: Port) -> Json:
    addresses = [{"ip": str(address.ip), "subnet": address.subnet.id} for address in port.addresses]
    common = _without_defaults(id=port.id, mac=port.mac, addresses=addresses, active=port.active)
    if isinstance(port.plug, VlanPlug):
        return common | {"vlan": port.plug.vlan}
    return common | _without_defaults(bridge=port.plug.bridge, hybrid=port.plug.hybrid, netdev=port.plug.netdev)


def _dump_gateway(gateway: Gateway) -> Json:
    return _dump_port(gateway.port) | _without_defaults(
        serviceRanges=list(map(str, gateway.service_ranges)),
        nodeRanges=list(map(str, gateway.node_ranges)),
        podRanges=list(map(str, gateway.pod_ranges)),
    )


def _parse_spec(node: str, document: Json) -> Spec:
    check_version(document, VERSION, f"the inventory of {node}")
    if len(read(document, "ports", list, [])) > MAX_PORTS:
        raise FormatError(f"an inventory holds at most {MAX_PORTS} ports")
    subnets = {subnet.id: subnet for subnet in read_each(document, "subnets", _parse_subnet)}
    stored_pools = read_each(document, "pools", table)
    pools = [_parse_pool(node, pool) for pool in stored_pools]
    entries = read_each(document, "ports", lambda port: _parse_entry(table(port), pools, subnets))
    trunk, gateway = read(document, "trunk", dict, {}), read(document, "gateway", dict, {})
    return Spec(
        ports={entry.port.id: entry for entry in entries},
        trunk=Trunk(neutron_id(trunk.get("id")), mac_address(trunk.get("parentMAC"))) if trunk else None,
        services=read(document, "services", bool, False),
        gateway=_parse_gateway(gateway, subnets) if gateway else None,
        draining=read(document, "draining", bool, False),
        signing_key=read(document, "signingKey", str, "") or None,
        challenge=read(document, "challenge", str, "") or None,
        cluster_id=read(document, "clusterID", str, "") or None,
        retired=frozenset(read_each(document, "retired", neutron_id)),
        prefilled=frozenset(pool for pool, stored in zip(pools, stored_pools, strict=True) if stored.get("prefilled")),
        approved=read_table(document, "approved", text),
    )


def _parse_pool(node: str, document: Json) -> PoolKey:
    profile = Profile(
        read(document, "project", str),
        read_each(document, "securityGroups", text),
        read_each(document, "subnets", neutron_id),
    )
    return PoolKey(node, read(document, "driver", str), profile)


def _parse_subnet(value: object) -> Subnet:
    document = table(value)
    gateway = document.get("gateway")
    return Subnet(
        id=neutron_id(document.get("id")),
        network_id=neutron_id(document.get("networkID")),
        cidr=ip_range(document.get("cidr")),
        gateway=ip_address(gateway) if gateway else None,
        mtu=read(document, "mtu", int, 0),
        routes=tuple(
            Route(ip_range(route.get("destination")), ip_address(route.get("nextHop")))
            for route in read_each(document, "routes", table)
        ),
        dns=read_each(document, "dns", ip_address),
        namespace_uid=read(document, "namespaceUID", str, "") or None,
    )


def _parse_entry(document: Json, pools: list[PoolKey], subnets: Mapping[str, Subnet]) -> Entry:
    number = read(document, "pool", int)
    if not 0 <= number < len(pools):
        raise FormatError(f"a port names pool {number}, which the inventory does not list")
    return Entry(_parse_port(document, subnets), pools[number], read(document, "release", str, "") or None)


def _parse_port(document: Json, subnets: Mapping[str, Subnet]) -> Port:
    port_id = neutron_id(document.get("id"))
    addresses = []
    for address in read_each(document, "addresses", table):
        subnet = subnets.get(read(address, "subnet", str))
        if subnet is None:
            raise FormatError(f"port {port_id} is on a subnet that the inventory does not list")
        addresses.append(Address(ip_address(address.get("ip")), subnet))
    if not addresses:
        raise FormatError(f"port {port_id} has no address")
    mac, active = mac_address(document.get("mac")), read(document, "active", bool, False)
    return Port(port_id, mac, tuple(addresses), _parse_plug(document), active)


def _parse_plug(document: Json) -> Plug:
    if "vlan" not in document:
        hybrid, netdev = read(document, "hybrid", bool, False), read(document, "netdev", bool, False)
        return BridgePlug(read(document, "bridge", str), hybrid, netdev)
    vlan = read(document, "vlan", int)
    if not 1 <= vlan <= 4094:
        raise FormatError(f"{vlan} is not a VLAN id")
    return VlanPlug(vlan)


def _parse_gateway(document: Json, subnets: Mapping[str, Subnet]) -> Gateway:
    return Gateway(
        _parse_port(document, subnets),
        service_ranges=read_each(document, "serviceRanges", ip_range),
        node_ranges=read_each(document, "nodeRanges", ip_range),
        pod_ranges=read_each(document, "podRanges", ip_range),
    )


def _parse_status(document: Json) -> Status:
    check_version(document, VERSION, "the inventory's status")
    return Status(
        free=read_table(document, "free", text),
        broken=read_table(document, "broken", text),
        held=read_table(document, "held", text),
        switch_reports=read(document, "switchReports", bool, False),
        node_ranges=read_each(document, "nodeRanges", ip_range),
        cleaned=read(document, "cleaned", bool, False),
        challenge=read(document, "challenge", str, "") or None,
        other_vlans=read_each(document, "otherVLANs", lambda vlan: typed(vlan, int, "a VLAN id")),
        open_connections=read_each(document, "openConnections", text),
        left_alone=read_each(document, "leftAlone", text),
        features=read_each(document, "features", text),
    )


def ip_address(value: object) -> IpAddress:
    return parse_address(text(value))


def ip_range(value: object) -> IpRange:
    return parse_range(text(value))
