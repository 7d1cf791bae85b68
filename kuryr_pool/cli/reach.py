"""kuryr-pool reach: whether a connection would pass, and which rule decides at each end."""

import argparse
from collections.abc import Iterator
from typing import Any

from kuryr_pool.cli import candidates
from kuryr_pool.cli.errors import FAILED, OK, CommandError, UsageError
from kuryr_pool.cli.output import Names, show, table
from kuryr_pool.cli.parsing import add_command, add_namespace
from kuryr_pool.cli.session import Session
from kuryr_pool.management.results import Reach


def add_parser(subparsers: Any) -> None:
    meaning = "whether a connection would pass, and why; exit with 1 if not"
    examples = "reach shop/web shop/db:5432", "reach web svc/kube-system/kube-dns:53/udp -n shop"
    parser = add_command(subparsers, "reach", meaning, _run, *examples)
    source = parser.add_argument("source", metavar="FROM", help="[NAMESPACE/]POD, or an address")
    to = parser.add_argument("destination", metavar="TO:PORT[/PROTOCOL]", help="TO may also be svc/NAMESPACE/NAME")
    for end in (source, to):
        candidates.offer(candidates.pods, end)
    add_namespace(parser)


def _run(arguments: argparse.Namespace, session: Session) -> int:
    to, colon, port = arguments.destination.rpartition(":")
    source, to = (session.qualified(end, arguments.namespace) for end in (arguments.source, to))
    try:
        answer = session.call("reach", Reach, {"source": source, "destination": to + colon + port})
    except CommandError as error:
        if error.exit_status != FAILED:
            raise
        raise UsageError(str(error)) from None  # 1 means "denied" and nothing else
    show(answer, arguments.output, _render)
    return OK if answer.allowed else FAILED


def _render(answer: Reach) -> Iterator[str]:
    names = Names(answer)
    yield answer.summary
    for path in answer.paths:
        yield from ("", f"From {path.source} to {path.destination}, {path.protocol} port {path.port}:")
        rows = [
            (one.end, one.filter, one.direction, "pass" if one.allowed else "DROP", names.within(one.reason))
            for one in path.steps
        ]
        yield from table(("AT", "FILTER", "DIRECTION", "VERDICT", "BECAUSE"), rows)
    if fixes := dict.fromkeys(step.fix for path in answer.paths for step in path.steps if step.fix):
        yield from ("", "This would let it pass:")
        for fix in fixes:
            yield "---" if "\n" in fix else ""
            yield from fix.splitlines()
