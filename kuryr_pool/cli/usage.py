"""kuryr-pool usage: who uses how many ports, how many more fit, and whether the pools are large enough."""

import argparse
from collections.abc import Iterator
from typing import Any

from kuryr_pool.cli import candidates
from kuryr_pool.cli.addresses import subnet_notes
from kuryr_pool.cli.errors import OK
from kuryr_pool.cli.output import WIDE, Names, show, table
from kuryr_pool.cli.parsing import add_command, word
from kuryr_pool.cli.pools import node_of
from kuryr_pool.cli.session import Session
from kuryr_pool.management.protocol import counted
from kuryr_pool.management.usage.results import (
    GROUPINGS,
    NAMESPACE,
    NO_PROFILE,
    PROJECT,
    SUBNET,
    Advice,
    Counts,
    RoomView,
    Usage,
)

_MOST_POOLS = 20  # unless the table is wide
_COUNTLESS = 10**9  # as an IPv6 subnet's addresses are
_UNITS = (("d", 86400), ("h", 3600), ("min", 60))
_YEAR = 365 * 86400


def add_parser(subparsers: Any) -> None:
    meaning = "the ports in use, the room in each quota and subnet, and the pools' peaks and misses"
    parser = add_command(subparsers, "usage", meaning, _run, "usage", "usage --by profile", "usage --pools-on node1")
    parser.add_argument("--by", type=str.lower, choices=GROUPINGS, default=NAMESPACE, help="default: namespace")
    pools_on = parser.add_argument(
        "--pools-on", action="append", type=word, metavar="NODE", help="peaks and misses of this node's pools only"
    )
    candidates.offer(candidates.nodes, pools_on)


def _run(arguments: argparse.Namespace, session: Session) -> int:
    usage = session.call("usage", Usage, {"by": arguments.by, "pools_on": arguments.pools_on})
    show(usage, arguments.output, lambda one: render(one, arguments.output == WIDE))
    return OK


def render(usage: Usage, wide: bool) -> list[str]:
    names = Names(usage)
    floating = [*_floating_ips(usage, names, wide), ""] if usage.floating_ips else []
    return [*_ports(usage, names, wide), "", *_room(usage, names, wide), "", *floating, *_pools(usage, names, wide)]


def _ports(usage: Usage, names: Names, wide: bool) -> list[str]:
    columns = ("held", "idle", "resting", *(["claimed"] if usage.total.claimed else ()), "gateways", "total")

    def cells(counts: Counts) -> tuple[int, ...]:
        return tuple(getattr(counts, column) for column in columns)

    by_id = usage.by in (PROJECT, SUBNET)
    rows = [(_called(row.name, names, wide) if by_id else row.name, *cells(row)) for row in usage.rows]
    headings = (usage.by.upper(), *map(str.upper, columns))
    return table(headings, [*rows, ("Total", *cells(usage.total))])


def _room(usage: Usage, names: Names, wide: bool) -> Iterator[str]:
    rows = [(f"{one.kind} {_called(one.id, names, wide)}", one.ours, *_figures(one)) for one in usage.room]
    yield from table(("ROOM IN", "OURS", "USED", "SIZE", "FREE", "RUNS OUT", "READ"), rows)
    causes: dict[str, list[RoomView]] = {}
    for one in usage.room:
        if one.nearly_spent and not (one.kind == SUBNET and usage.nearly_full):
            yield f"! The {one.kind} {_called(one.id, names, wide)} is nearly spent"
        if one.unknown:
            causes.setdefault(one.unknown, []).append(one)
    yield from subnet_notes(usage.nearly_full, usage.left_behind, names)
    for cause, (first, *others) in causes.items():
        subject = f"{first.kind} {_called(first.id, names, wide)}{f' and {len(others)} more' if others else ''}"
        yield f"? Not known: {subject}: {cause}"


def _floating_ips(usage: Usage, names: Names, wide: bool) -> Iterator[str]:
    rows = [
        (
            *(_called(one.project, names, wide), one.allocated, one.borrowed, one.waiting, one.used),
            *("not known" if one.unknown else "no limit" if one.size is None else one.size, one.free),
        )
        for one in usage.floating_ips
    ]
    yield from table(("FLOATING IPS OF", "ALLOCATED", "BORROWED", "WAITING", "USED", "QUOTA", "FREE"), rows)
    for cause in dict.fromkeys(one.unknown for one in usage.floating_ips if one.unknown):
        yield f"? Not known: the quota of floating IPs: {cause}"


def _figures(room: RoomView) -> tuple[object, ...]:
    if room.age_seconds is None:
        return None, None, "not known", None, None
    read = f"{_duration(room.age_seconds)} ago"
    if room.size is None or room.free is None:
        return room.used, "no limit", None, None, read
    return room.used, _amount(room.size), f"{'at most ' * room.partial}{_amount(room.free)}", _runs_out(room), read


def _runs_out(room: RoomView) -> str:
    if room.free == 0:
        return "now"
    if room.ports_an_hour is None:
        return "no pace yet"
    if room.runs_out_in_seconds is None:
        return "not growing"
    when = "over a year" if room.runs_out_in_seconds > _YEAR else _duration(room.runs_out_in_seconds)
    return f"in {when}, at {room.ports_an_hour:g} an hour"


def _pools(usage: Usage, names: Names, wide: bool) -> Iterator[str]:
    misses, shown = usage.misses, usage.pools if wide else usage.pools[:_MOST_POOLS]
    missed = counted(misses.cold + misses.small + misses.held_back, "pod")
    yield f"In the {_duration(usage.counted_for_seconds)} that this controller has led, {missed} found a pool empty"
    rows = [
        (
            *(node_of(pool), pool.profile, names.short(pool.subnets), names.short(pool.security_groups), pool.peak),
            *(pool.misses.cold + pool.misses.small + pool.misses.held_back, pool.min, pool.enough_min),
        )
        for pool in shown
    ]
    if rows:
        yield from table(("NODE", "PROFILE", "SUBNETS", "GROUPS", "PEAK", "MISSES", "MIN", "ENOUGH"), rows)
    if more := len(usage.pools) - len(shown) + usage.pools_left_out:
        yield f"and {counted(more, 'more pool')}: see {'' if wide else '-o wide, or '}--pools-on NODE"
    yield from map(_advice, usage.advice)
    if misses.held_back:
        yield f"No size would have helped {counted(misses.held_back, 'pod')}, held back by a limit, a fault or a cordon"


def _advice(advice: Advice) -> str:
    own = advice.profile != NO_PROFILE
    where, prefix = (f"NetworkProfile {advice.profile}", "pool.") if own else ("kuryr.conf", "ports_pool_")
    sizes = [f"{prefix}{name} {size}" for name, size in (("min", advice.min), ("max", advice.max)) if size]
    sizes += ["pools filled before their first pod"] * advice.prefill
    return f"{where}: {' and '.join(sizes)} would have served {counted(advice.misses, 'more pod')} at once"


def _called(one: str, names: Names, wide: bool) -> str:
    return names.within(one) if wide else names.short([one])


def _amount(count: int) -> str:
    return str(count) if count < _COUNTLESS else f"{count:.0e}"


def _duration(seconds: int) -> str:
    return next((f"{seconds // length} {unit}" for unit, length in _UNITS if seconds >= 2 * length), f"{seconds} s")
