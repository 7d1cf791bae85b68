"""Pools and ports as results show them."""

from collections import Counter
from dataclasses import replace

from msgspec import UNSET

from kuryr_pool.management.leader import Leader
from kuryr_pool.management.results import CLAIMED, DELETING, DIRECT, GATEWAY, ROUTED, PoolName, PoolView, PortView
from kuryr_pool.management.snapshot import NodeSnapshot, PooledState, PortSnapshot
from kuryr_pool.model.port import PoolKey, Port, VlanPlug


def pool_name(key: PoolKey) -> PoolName:
    profile, link = key.profile, DIRECT if key.direct else ROUTED
    return PoolName(key.node, key.driver, profile.project, profile.subnets, profile.security_groups, link=link)


def pool_view(leader: Leader, node: NodeSnapshot, key: PoolKey) -> PoolView:
    pool, known = node.pools[key], leader.node_cache.get(node.name)
    counts = Counter(map(_state, node.ports_of(key)))
    return PoolView(
        **vars(pool_name(key)),
        node_address=str(known.addresses[0]) if known and known.addresses else None,
        trunk=node.trunk_id,
        creating=counts[PooledState.CREATING] + max(pool.creating, pool.ordered),
        available=counts[PooledState.AVAILABLE],
        held=counts[PooledState.HELD],
        recyclable=counts[PooledState.RECYCLABLE],
        deleting=counts[DELETING],
        waiting_pods=pool.wanted,
        min=pool.minimum,
        max=pool.maximum,
        trouble=pool.trouble,
    )


def gateway_view(port: Port) -> PortView:
    return _view(port, GATEWAY)


def port_view(leader: Leader, pooled: PortSnapshot) -> PortView:
    return replace(
        _view(pooled.port, _state(pooled)),
        seconds_in_state=round(pooled.seconds_in_state),
        pod=", ".join(sorted(map(leader.pod_name, pooled.holders))) or None,
        previous_pod=leader.pod_name(pooled.last_holder) if pooled.last_holder else None,
        fault=pooled.fault,
        claim=found.claim.key if pooled.claim and (found := leader.claim(pooled.claim)) else UNSET,
    )


def _view(port: Port, state: str) -> PortView:
    vlan = port.plug.vlan if isinstance(port.plug, VlanPlug) else None
    return PortView(port.id, port.mac, tuple(str(address.ip) for address in port.addresses), vlan, state)


def _state(pooled: PortSnapshot) -> str:
    if pooled.doomed and not pooled.holders:
        return DELETING
    return CLAIMED if pooled.claim else pooled.state.value
