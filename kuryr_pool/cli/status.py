"""kuryr-pool status: every pool as a bar."""

import argparse
import math
import sys
import time
from collections.abc import Iterator
from typing import Any

from kuryr_pool.cli.addresses import subnet_notes
from kuryr_pool.cli.errors import OK, CommandError
from kuryr_pool.cli.output import JSON, WIDE, YAML, Names, not_checked, print_json, show, table
from kuryr_pool.cli.parsing import add_command
from kuryr_pool.cli.pools import NO_POOLS, WIDE_HEADINGS, node_of, wide_cells
from kuryr_pool.cli.session import Session
from kuryr_pool.management.protocol import Failed, counted, some_of
from kuryr_pool.management.results import ClusterStatus

_MARKS = {"held": "#", "available": "=", "recyclable": "~", "creating": "."}
_BAR_WIDTH = 40
_WATCH_EVERY = 1.0


def add_parser(subparsers: Any) -> None:
    meaning = "every pool's held, available and recyclable ports, as bars"
    parser = add_command(subparsers, "status", meaning, _run, "status", "status --watch -o wide")
    parser.add_argument("-w", "--watch", action="store_true", help="show each change until interrupted")


def _run(arguments: argparse.Namespace, session: Session) -> int:
    status = session.call("status", ClusterStatus)
    if arguments.watch:
        _watch(status, session, arguments.output)
    else:
        _show(status, arguments.output)
    return OK


def _show(status: ClusterStatus | Failed, output: str) -> None:
    show(status, output, lambda one: [one.error] if isinstance(one, Failed) else render(one, output == WIDE))


def _watch(status: ClusterStatus | Failed, session: Session, output: str) -> None:
    shown = None
    while True:
        if status != shown:
            if output == JSON:
                print_json(status, indent=None)
            else:
                between = "\x1b[H\x1b[2J" if sys.stdout.isatty() else "\n" if shown else ""
                sys.stdout.write("---\n" if output == YAML else between)
                _show(status, output)
            sys.stdout.flush()
            shown = status
        time.sleep(_WATCH_EVERY)
        try:
            status = session.call("status", ClusterStatus)
        except CommandError as error:  # a fail-over is just what one may be watching
            status = Failed(str(error))


def render(status: ClusterStatus, wide: bool = False) -> list[str]:
    pools, names = status.pools, Names(status)
    largest = max((sum(getattr(pool, state) for state in _MARKS) for pool in pools), default=0)
    scale = min(1.0, _BAR_WIDTH / max(1, largest))
    headings = ("NODE", "SUBNETS", "GROUPS", *(f"{state.upper()} {mark}" for state, mark in _MARKS.items()))
    headings += (*(WIDE_HEADINGS if wide else ()), "")
    rows = [
        (
            *(node_of(pool), names.short(pool.subnets), names.short(pool.security_groups)),
            *(getattr(pool, state) for state in _MARKS),
            *(wide_cells(pool) if wide else ()),
            "[" + "".join(mark * math.ceil(getattr(pool, state) * scale) for state, mark in _MARKS.items()) + "]",
        )
        for pool in pools
    ]
    title = f"Cluster {status.cluster_id}: {counted(len(status.nodes), 'node')}, {counted(len(pools), 'pool')}"
    notes = [*(f"! {names.within(note)}" for note in _notes(status))]
    notes += [*subnet_notes(status.nearly_full, status.left_behind, names), *map(not_checked, status.unchecked)]
    states = ", ".join(f"{count} {state}" for state, count in status.claims.items())
    claims = [f"Claims, whose ports are in no pool: {states}"] if states else []
    return [title, *(table(headings, rows) if pools else [NO_POOLS]), *claims, *notes]


def _notes(status: ClusterStatus) -> Iterator[str]:
    if status.draining:
        yield "A purge has begun, so pods get no ports. To undo that: kuryr-pool purge --cancel"
    if status.halt_deletes:
        yield "halt_deletes is on, so nothing is deleted in Neutron"
    if waiting := status.refused_pods + sum(node.waiting_pods for node in status.nodes):
        yield f"{counted(waiting, 'pod')} without a port; see kuryr-pool explain NAMESPACE/POD"
    if silent := [node.node for node in status.nodes if not node.daemon_answered]:
        yield f"No daemon has answered on {some_of(silent)}"
    # The last release's controller tells only these.
    of_parts = (status.trouble, *(node.trouble for node in status.nodes), *(pool.trouble for pool in status.pools))
    yield from map(str, status.troubles or filter(None, of_parts))
