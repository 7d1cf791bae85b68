"""kuryr-pool reach: whether a connection would pass, and which rule decides at each end."""

import argparse
from collections.abc import Iterator
from typing import Any

from kuryr_pool.cli.errors import FAILED, OK, CommandError, UsageError
from kuryr_pool.cli.output import Names, print_json, say, table
from kuryr_pool.cli.session import Session
from kuryr_pool.management.results import Reach


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser("reach", help="whether a connection would pass, and why; exit with 1 if not")
    parser.add_argument("source", metavar="FROM", help="NAMESPACE/POD, or an address")
    parser.add_argument("destination", metavar="TO:PORT[/PROTOCOL]", help="TO may also be svc/NAMESPACE/NAME")
    parser.set_defaults(run=_run)


def _run(arguments: argparse.Namespace, session: Session) -> int:
    try:
        answer = session.call("reach", Reach, {"source": arguments.source, "destination": arguments.destination})
    except CommandError as error:
        if error.exit_status != FAILED:
            raise
        raise UsageError(str(error)) from None  # 1 means "denied" and nothing else
    if arguments.output == "json":
        print_json(answer)
    else:
        say(*_render(answer))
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
