"""Kuryr's four routes, and the words of its replies. A trunk's IP is the address, or the name, of any node."""

import json
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from http import HTTPStatus
from typing import cast

from kuryr_pool.management.protocol import OperationError
from kuryr_pool.management.results import Pools, PoolView
from kuryr_pool.model.reading import FormatError, Json, read

Call = Callable[[str, Json], object]  # runs an operation to its end; raises FormatError or OperationError
Answer = tuple[str, HTTPStatus]


@dataclass(frozen=True)
class KuryrRoute:
    method: str
    answer: Callable[[Call, Json], Answer]


def _populate(call: Call, body: Json) -> Answer:
    trunks, count = body.get("trunks"), read(body, "num_ports", int, 1)
    if not trunks:
        return "Trunk port IP(s) missing.", HTTPStatus.BAD_REQUEST
    try:
        call("pools.create", {"nodes": trunks, "count": count})
    except OperationError as error:
        return f"Error while populating pool {trunks} with {count} ports.\n{error}", HTTPStatus.CONFLICT
    return f"Ports pool at {trunks} was populated with {count} ports.", HTTPStatus.OK


def _free(call: Call, body: Json) -> Answer:
    if unknown := body.keys() - {"trunks"}:
        raise FormatError(f"it has the unknown field {min(unknown)!r:.60}")
    trunks = body.get("trunks")
    try:
        call("pools.free", {"nodes": trunks})
    except OperationError as error:
        return f"Error freeing ports pool: {trunks or 'all'}.\n{error}", HTTPStatus.CONFLICT
    return f"Ports pool belonging to {trunks or 'all'} was freed.", HTTPStatus.OK


def _pools(call: Call, operation: str, arguments: Json) -> tuple[PoolView, ...]:
    return cast(Pools, call(operation, arguments)).pools


def _list(call: Call, body: Json) -> Answer:
    # Kuryr's key names no subnet, so several of our pools may share one.
    sizes: Counter[str] = Counter()
    for pool in _pools(call, "pools.list", {}):
        host = pool.node_address if pool.trunk else pool.node
        sizes[json.dumps([host, pool.project, pool.security_groups])] += pool.available
    lines = [f"{key} has {size} ports" for key, size in sizes.items()]
    return "\n".join(["Pools:", *(lines or ["There are no pools"])]), HTTPStatus.OK


def _show(call: Call, body: Json) -> Answer:
    key = read(body, "pool_key", list, [])
    if len(key) != 3:
        raise FormatError("'pool_key' must be [trunk IP, project, [security groups]]")
    host, project, groups = key
    pools = _pools(call, "pools.show", {"nodes": [host], "project": project, "security_groups": groups})
    port_ids = [port.id for pool in pools for port in pool.ports or () if port.state == "available"]
    title = f"Pool {(host, project, tuple(sorted(groups or ())))} ports are:"
    return "\n".join([title, *(port_ids or ["Empty pool"])]), HTTPStatus.OK


ROUTES = {
    "/populatePool": KuryrRoute("POST", _populate),
    "/freePool": KuryrRoute("POST", _free),
    "/listPools": KuryrRoute("GET", _list),
    "/showPool": KuryrRoute("GET", _show),
}
