"""kuryr-pool explain: a pod's port and what it waits for, or who has an address."""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from msgspec import UNSET

from kuryr_pool.cli import history
from kuryr_pool.cli.errors import OK
from kuryr_pool.cli.output import Names, facts, not_checked, print_json, say
from kuryr_pool.cli.pools import describe_pool
from kuryr_pool.cli.session import Session
from kuryr_pool.management.results import DIRECT, Explanation


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser("explain", help="a pod's port and what it waits for, or who has an address")
    parser.add_argument("subject", metavar="NAMESPACE/POD | IP | MAC | PORT_ID")
    history.add_at(parser)
    parser.set_defaults(run=_run)


def _run(arguments: argparse.Namespace, session: Session) -> int:
    if arguments.at:
        return history.explain_at(arguments, session)
    answer = session.call("explain", Explanation, {"subject": arguments.subject})
    if arguments.output == "json":
        print_json(answer)
    else:
        say(*_render(answer))
    return OK


def _render(answer: Explanation) -> Iterator[str]:
    names = Names(answer)
    yield f"{answer.subject}: {names.within(answer.summary)}"
    if answer.link:
        yield f"Its link is {answer.link}{'; recreate it to have it routed' if answer.link == DIRECT else ''}."
    for policy in answer.policies:
        remark = f"; {policy.remark}" if policy.remark else ""
        yield f"NetworkPolicy {policy.name} isolates its {' and '.join(policy.isolates)}{remark}."
    for trouble in answer.troubles:
        yield f"! {names.within(trouble)}"
    yield from map(not_checked, answer.unchecked)
    for port in answer.ports:
        since = f" for {port.seconds_in_state} s" if port.seconds_in_state is not UNSET else ""
        yield ""
        yield from facts(
            Port=port.id,
            Address=", ".join(port.addresses),
            MAC=port.mac,
            VLAN=port.vlan,
            State=port.state + since,
            Pod=port.pod,
            Previous=port.previous_pod,
        )
    for pool in answer.pools:
        yield ""
        yield from describe_pool(replace(pool, trouble=None) if answer.troubles else pool, names)
