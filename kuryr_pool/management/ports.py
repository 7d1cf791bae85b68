"""List ports, whichever pools they are in."""

import ipaddress
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from kuryr_pool.management.claims import claimed_ports
from kuryr_pool.management.leader import Leader
from kuryr_pool.management.protocol import OperationError
from kuryr_pool.management.results import PORT_STATES, ListedPort, Ports
from kuryr_pool.management.selection import PoolFilter, is_in, select
from kuryr_pool.management.views import gateway_view, pool_name, port_view


def list_ports(
    leader: Leader, states: tuple[str, ...] = (), pod: str = "", addresses: tuple[str, ...] = (), **which: Any
) -> Ports:
    """`pod` is NAMESPACE/POD, and each of `addresses` is an address or a range. A namespace means its own ports."""
    if unknown := set(states) - set(PORT_STATES):
        raise OperationError(f"There is no state {min(unknown)!r:.60}; the states are {', '.join(PORT_STATES)}")
    try:
        ranges = [ipaddress.ip_network(word, strict=False) for word in addresses]
    except ValueError as error:
        raise OperationError(str(error)) from None
    selection = select(leader, **which)
    found = [*_pooled(leader, selection, pod), *claimed_ports(leader, selection, pod)]
    found += () if pod else _gateways(leader, selection)
    chosen = (
        one
        for one in found
        if (not states or one.state in states)
        and (not ranges or any(ipaddress.ip_address(ip) in within for ip in one.addresses for within in ranges))
    )
    return Ports(tuple(sorted(chosen, key=_order)))


def _pooled(leader: Leader, selection: PoolFilter, pod: str) -> Iterator[ListedPort]:
    namespace = selection.namespace
    for node, key in replace(selection, namespace=None).pools(leader):
        for port in node.ports_of(key):
            if namespace and not any(is_in(leader, holder, namespace) for holder in port.holders):
                continue
            if not pod or pod in map(leader.pod_name, port.holders):
                yield ListedPort(**vars(port_view(leader, port)), node=node.name, pool=pool_name(key))


def _gateways(leader: Leader, selection: PoolFilter) -> Iterator[ListedPort]:
    """They are in no pool, so any filter but the nodes leaves them out."""
    if selection == PoolFilter(selection.nodes):
        for node in selection.snapshots(leader):
            if node.gateway:
                yield ListedPort(**vars(gateway_view(node.gateway)), node=node.name, pool=None)


def _order(port: ListedPort) -> tuple[object, ...]:
    return port.node, [ipaddress.get_mixed_type_key(ipaddress.ip_address(ip)) for ip in port.addresses], port.id
