"""The command line and the table."""

import argparse
import signal
import sys
from collections import Counter
from dataclasses import dataclass
from typing import Any

from kuryr_pool.cli.connectivity.outcome import FAILS, PASSES, Outcome
from kuryr_pool.cli.errors import FAILED, OK
from kuryr_pool.cli.output import JSON, YAML, say, show
from kuryr_pool.cli.parsing import add_command, add_namespace, comma_separated
from kuryr_pool.cli.session import Session
from kuryr_pool.management.results import UNCHECKED

_IMAGE = "busybox:1.37"
_CHECK_WIDTH = 20
_STARTS_WITHIN, _MOST_SECONDS = 40, 200  # a whole trial must fit in its pods' lifetime


@dataclass(frozen=True)
class ConnectivityReport:
    checks: list[Outcome]


def add_parser(subparsers: Any) -> None:
    parser = add_command(
        subparsers,
        "connectivity",
        "send real packets between pods; exit with 1 if any is lost",
        _run,
        "connectivity",
        "connectivity node1 node2 -n shop",
    )
    several: dict[str, Any] = {"action": "extend", "type": lambda word: comma_separated(word.lower()), "default": []}
    parser.add_argument("nodes", nargs="*", type=str.lower, metavar="NODE", help="default: up to 5, of every kind")
    parser.add_argument("--node", dest="more_nodes", metavar="NODE", help="the same as NODE", **several)
    parser.add_argument("--image", default=_IMAGE, type=str.strip, help=f"one with busybox; default: {_IMAGE}")
    slow = f"how long a pod may take to start; default: {_STARTS_WITHIN}"
    parser.add_argument("--start-within", type=_patience, default=_STARTS_WITHIN, metavar="SECONDS", help=slow)
    add_namespace(parser, "try this namespace's network; default: a new one's")


def _patience(word: str) -> int:
    if not (word.strip().isdecimal() and len(word) < 9 and 0 < int(word) <= _MOST_SECONDS):
        raise argparse.ArgumentTypeError(f"{word!r:.40} is not a number of seconds from 1 to {_MOST_SECONDS}")
    return int(word)


def _run(arguments: argparse.Namespace, session: Session) -> int:
    from kuryr_pool.cli.connectivity.trial import Trial

    trial = Trial(session, arguments.image, arguments.nodes + arguments.more_nodes, arguments.start_within)
    width, outcomes = max(len("FROM"), *(len(node.name) for node in trial.nodes)), []

    def show_row(check: str, source: str, target: str, result: str, cause: str | None = None) -> None:
        if arguments.output not in (JSON, YAML):
            say(
                f"{check:{_CHECK_WIDTH}}  {source:{width}}  {target:{width}}  {result}",
                *filter(None, [cause and f"  {cause}"]),
            )
            sys.stdout.flush()

    before = signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it cleans up as after Ctrl-C
    try:
        with trial.set_up(arguments.namespace and arguments.namespace.strip().lower()):
            show_row("CHECK", "FROM", "TO", "RESULT")
            for one in trial.run():
                outcomes.append(one)
                show_row(
                    one.check,
                    one.source,
                    one.target,
                    one.result.upper() if one.result == FAILS else one.result,
                    one.cause,
                )
    finally:
        signal.signal(signal.SIGTERM, before)
    results = Counter(one.result for one in outcomes)
    unchecked = f", {results[UNCHECKED]} not checked" if results[UNCHECKED] else ""
    summary = f"{results[PASSES]} passed, {results[FAILS]} failed{unchecked}."
    show(ConnectivityReport(outcomes), arguments.output, lambda _: [summary])
    return FAILED if results[FAILS] else OK
