"""kuryr-pool history, and explain --at: who had an address, and what a pod had."""

import argparse
from collections.abc import Iterable, Iterator
from typing import Any

from kuryr_pool.cli import candidates
from kuryr_pool.cli.errors import FAILED, OK
from kuryr_pool.cli.output import facts, show, table
from kuryr_pool.cli.parsing import add_command, add_namespace
from kuryr_pool.cli.session import Session
from kuryr_pool.management.history_results import MAX_LIMIT, USUAL_LIMIT, GapView, HeldAt, Holdings
from kuryr_pool.model.holding_view import HoldingView
from kuryr_pool.model.reading import FormatError
from kuryr_pool.model.times import parse_time

_TIME = "RFC 3339, or an age such as 90m"
_HEADINGS = ("FROM", "UNTIL", "POD", "INTERFACE", "ADDRESS", "NODE", "UID", "PORT")


def add_parser(subparsers: Any) -> None:
    meaning = "the pods that have had an address, or the addresses that a pod has had"
    parser = add_command(subparsers, "history", meaning, _run, "history 10.10.3.157 --since 2h", "history web -n shop")
    subject = parser.add_argument(
        "subject", metavar="SUBJECT", help="[NAMESPACE/]POD or its UID, claim:NAME, or a port's address, MAC or id"
    )
    candidates.offer(candidates.pods, subject)
    add_namespace(parser)
    parser.add_argument("--since", type=_time, metavar="TIME", help=_TIME)
    parser.add_argument("--until", type=_time, metavar="TIME", help=_TIME)
    parser.add_argument("--limit", type=_limit, metavar="N", help=f"show the last so many ({USUAL_LIMIT})")


def add_at(explain: argparse.ArgumentParser) -> None:
    explain.add_argument("--at", type=_time, metavar="TIME", help=f"say who had it then: {_TIME}")


def explain_at(arguments: argparse.Namespace, session: Session) -> int:
    """It fails if the history has nothing to say of that time, so that no script takes silence for "nobody"."""
    subject = session.qualified(arguments.subject, arguments.namespace)
    answer = session.call("history.at", HeldAt, {"subject": subject, "at": arguments.at})
    show(answer, arguments.output, _render_at)
    return OK if answer.certain or answer.holdings else FAILED


def _run(arguments: argparse.Namespace, session: Session) -> int:
    question = {name: getattr(arguments, name) for name in ("since", "until", "limit")}
    question["subject"] = session.qualified(arguments.subject, arguments.namespace)
    show(session.call("history", Holdings, question), arguments.output, _render)
    return OK


def _render(answer: Holdings) -> Iterator[str]:
    headings = (*_HEADINGS, "CLAIM") if any(one.claim for one in answer.holdings) else _HEADINGS
    rows = [
        (_began(one), _ended(one), _pod(one), one.interface, one.addresses, one.node, one.uid, one.port, one.claim)[
            : len(headings)
        ]
        for one in answer.holdings
    ]
    yield from table(headings, rows) if rows else [f"The history has nothing of {answer.subject}."]
    if answer.more:
        yield f"These are the last {len(rows)}; for earlier ones, use --until or --limit."
    yield from _gaps(answer.gaps)


def _render_at(answer: HeldAt) -> Iterator[str]:
    yield f"{answer.subject}: {answer.summary}"
    yield from _gaps(answer.gaps)
    if last := answer.previous:
        yield f"Its last holder before that was {_pod(last)}, until {_ended(last)}."
    for one in answer.holdings:
        yield ""
        yield from facts(
            Pod=_pod(one),
            UID=one.uid,
            Node=one.node,
            From=_began(one),
            Until=_ended(one),
            Address=", ".join(one.addresses) + (f" on {one.interface}" if one.interface else ""),
            MAC=one.mac,
            Port=one.port,
            Claim=one.claim,
            Network=one.network,
        )


def _gaps(gaps: Iterable[GapView]) -> Iterator[str]:
    return (f"? Holders may be missing {gap}" for gap in gaps)


def _pod(holding: HoldingView) -> str:
    return f"{holding.namespace}/{holding.pod}"


def _began(holding: HoldingView) -> str:
    return f"{holding.began}..{holding.began_by}" if holding.began_by else holding.began


def _ended(holding: HoldingView) -> str:
    return f"{holding.ended_after}..{holding.ended}" if holding.ended_after else holding.ended or "now"


def _time(word: str) -> str:
    """It is only checked here: an age counts from the controller's clock, by which the history is kept."""
    try:
        parse_time(word, now=0)
    except FormatError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    return word


def _limit(word: str) -> int:
    if word.isascii() and word.isdecimal() and 1 <= int(word) <= MAX_LIMIT:
        return int(word)
    raise argparse.ArgumentTypeError(f"{word!r:.60} is not a number from 1 to {MAX_LIMIT}")
