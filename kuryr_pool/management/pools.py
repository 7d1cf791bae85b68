"""List, show, fill and empty pools."""

from dataclasses import replace
from typing import Any

from msgspec import UNSET, UnsetType

from kuryr_pool.management.claims import claimed_ports
from kuryr_pool.management.leader import Leader
from kuryr_pool.management.protocol import OperationError, Steps, counted, pause_after, some_of
from kuryr_pool.management.results import (
    DIRECT,
    ROUTED,
    Created,
    FilledPool,
    Freed,
    Pools,
    PoolView,
)
from kuryr_pool.management.selection import PoolFilter, select
from kuryr_pool.management.snapshot import NodeSnapshot, PooledState
from kuryr_pool.management.views import pool_name, pool_view, port_view
from kuryr_pool.model.port import PoolKey, Profile


def list_pools(leader: Leader, **which: Any) -> Pools:
    selection = select(leader, **which)
    pools = tuple(pool_view(leader, node, key) for node, key in selection.pools(leader))
    return Pools(pools, _claimed(leader, selection))


def show(leader: Leader, **which: Any) -> Pools:
    return Pools(tuple(_with_ports(leader, node, key) for node, key in select(leader, **which).pools(leader)))


def create(leader: Leader, count: int = 1, **which: Any) -> Steps[Created]:
    """Add ports to one pool on each node. If this ends early, what was made stays and the rest is not made."""
    selection = select(leader, **which)
    if leader.cluster().draining:
        raise OperationError("The cluster is being purged, so no port is made: see kuryr-pool purge --cancel")
    keys = _pools_to_fill(leader, selection, *_usable_profile(leader, selection))
    for key in keys:
        leader.order_ports(key, count)
    missing, total = dict.fromkeys(keys, count), count * len(keys)
    unfinished = list(keys)
    try:
        while True:
            arriving, obstacles, of_cluster = 0, [], leader.cluster().trouble
            for key in list(unfinished):
                node = leader.node(key.node)
                if not (node and (pool := node.pools.get(key)) and pool.open):
                    obstacles.append(f"The pool on {key.node} was freed meanwhile")
                    continue
                missing[key] = min(missing[key], pool.ordered)
                on_the_way = len(node.ports_of(key, PooledState.CREATING))
                arriving += on_the_way
                if not (missing[key] or on_the_way):
                    unfinished.remove(key)
                elif trouble := pool.trouble or of_cluster or node.silence:
                    obstacles.append(str(trouble))
            made = f"Made {total - sum(missing.values())} of {counted(total, 'port')}"
            if obstacles:
                raise OperationError(f"{made}. {obstacles[0]}")
            if not unfinished:
                return Created(total, tuple(FilledPool(**vars(pool_name(key)), created=count) for key in keys))
            yield from pause_after(len(unfinished), f"{made}; {arriving} not yet ready" if arriving else made)
    finally:
        for key, left in missing.items():
            if left:
                leader.cancel_order(key, left)


def free(leader: Leader, dry_run: bool = False, **which: Any) -> Steps[Freed]:
    """Delete the idle ports. Each goes only once its node has confirmed that no sandbox holds it."""
    selection = select(leader, **which)
    check_may_delete(leader)
    selected = selection.pools(leader)
    keys, claimed = [key for _, key in selected], _claimed(leader, selection)
    if dry_run:
        states = [one.state for node, key in selected for one in node.ports_of(key)]
        in_use = states.count(PooledState.HELD)
        return Freed(len(states) - in_use, in_use, tuple(map(pool_name, keys)), claimed)
    for key in keys:
        leader.close_pool(key)
    chosen: dict[PoolKey, set[str]] = {key: set() for key in keys}
    deleted, held, unfinished = dict.fromkeys(keys, 0), dict.fromkeys(keys, 0), list(keys)
    while True:
        for key in list(unfinished):
            chosen[key] |= leader.discard_idle_ports(key)  # each time, since a refill may have been under way
            node = leader.node(key.node)
            deleted[key] = sum(not (node and node.knows(port_id)) for port_id in chosen[key])
            held[key] = len(node.ports_of(key, PooledState.HELD)) if node else 0
            if not (node and _is_being_freed(node, key, chosen[key])):
                unfinished.remove(key)
        if not unfinished:
            return Freed(sum(deleted.values()), sum(held.values()), tuple(map(pool_name, keys)), claimed)
        check_may_delete(leader)
        done = f"Deleted {sum(deleted.values())} of {counted(sum(map(len, chosen.values())), 'port')}"
        busy = some_of(sorted({key.node for key in unfinished}))
        yield from pause_after(len(unfinished), f"{done}; waiting for Neutron and the daemon on {busy}")


def _claimed(leader: Leader, selection: PoolFilter) -> int | UnsetType:
    return sum(1 for _ in claimed_ports(leader, selection)) or UNSET


def _is_being_freed(node: NodeSnapshot, key: PoolKey, chosen: set[str]) -> bool:
    if any(one in node.retired or (one in node.ports and node.ports[one].surplus) for one in chosen):
        return True
    pool = node.pools.get(key)
    if pool is None or pool.open or pool.wanted:  # a new pod opens it again
        return False
    return bool(pool.creating) or any(not one.holders and one.port.id not in chosen for one in node.ports_of(key))


def check_may_delete(leader: Leader) -> None:
    if leader.settings.vif_pool.halt_deletes:
        raise OperationError("[vif_pool] halt_deletes is on, so nothing is deleted: turn it off and send SIGHUP")
    if trouble := leader.cluster().trouble:
        raise OperationError(f"Nothing is deleted until Neutron can be read. {trouble}")


def _with_ports(leader: Leader, node: NodeSnapshot, key: PoolKey) -> PoolView:
    ports = sorted((port_view(leader, one) for one in node.ports_of(key)), key=lambda port: (port.state, port.id))
    return replace(pool_view(leader, node, key), ports=tuple(ports))


def _usable_profile(leader: Leader, selection: PoolFilter) -> tuple[Profile, bool]:
    """Return it with whether its pools are direct. Where both kinds are possible, that must be asked for."""
    due = leader.profiles.verified_main_profile(selection.namespace) if selection.namespace else leader.profiles.default
    profile = selection.narrow(due)
    possible = leader.profiles.possible_profiles(leader.namespace_cache.values())
    direct = profile in possible.only_for_extras if selection.direct is None else selection.direct
    if not possible.include(profile, direct):
        kind = "" if selection.direct is None else f"{DIRECT if direct else ROUTED} "
        raise OperationError(
            f"No pod could use {kind}ports of project {profile.project}, subnets "
            f"{','.join(profile.subnets) or '(none)'} and security groups {','.join(profile.security_groups)}: "
            "choose the pods with --namespace"
        )
    return profile, direct


def _pools_to_fill(leader: Leader, selection: PoolFilter, profile: Profile, direct: bool) -> list[PoolKey]:
    keys = []
    for name in selection.nodes or sorted(node.name for node in leader.node_cache.values() if node.schedulable):
        node = leader.node(name)
        if node and node.driver and node.pooled:
            keys.append(PoolKey(name, node.driver, profile, direct))
        elif selection.nodes:
            cause = node.trouble.message if node and node.trouble else "it is not in the cluster"
            if node and node.driver:
                cause = "its pool driver is noop"
            raise OperationError(f"Node {name} keeps no pool: {cause}")
    if not keys:
        raise OperationError("No schedulable node keeps a pool: name a node, and check [kubernetes] vif_pool_driver")
    return keys
