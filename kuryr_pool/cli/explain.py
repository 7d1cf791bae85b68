"""kuryr-pool explain: a pod's port and what it waits for, or who has an address."""

import argparse
from collections.abc import Iterator
from typing import Any

from msgspec import UNSET

from kuryr_pool.cli import candidates, history
from kuryr_pool.cli.errors import OK, NoRoleError
from kuryr_pool.cli.output import Names, facts, not_checked, show
from kuryr_pool.cli.parsing import add_command, add_namespace
from kuryr_pool.cli.pools import describe_pool
from kuryr_pool.cli.session import Session
from kuryr_pool.management.results import DIRECT, ClaimView, Explanation, OwnExplanation


def add_parser(subparsers: Any) -> None:
    meaning = "a pod's port and what it waits for, or who has an address"
    parser = add_command(subparsers, "explain", meaning, _run, "explain web -n shop", "explain 10.10.0.5 --at 90m")
    subject = parser.add_argument(
        "subject", metavar="SUBJECT", help="[NAMESPACE/]POD, claim:[NAMESPACE/]NAME, or a port's address, MAC or id"
    )
    candidates.offer(candidates.pods, subject)
    add_namespace(parser)
    history.add_at(parser)


def _run(arguments: argparse.Namespace, session: Session) -> int:
    if arguments.at:
        return history.explain_at(arguments, session)
    subject = session.qualified(arguments.subject, arguments.namespace)
    answer: Explanation | OwnExplanation
    try:
        answer = session.call("explain", Explanation, {"subject": subject})
    except NoRoleError as error:
        answer = session.ask_about_pod(subject, error)
    show(answer, arguments.output, _render)
    return OK


def _of_claim(claim: ClaimView | str) -> str:
    if isinstance(claim, str):
        return f"It asks for PortClaim {claim}."
    line = f"; in line for it: {', '.join(claim.waiting)}" if claim.waiting else ""
    return f"PortClaim {claim.name} is {claim.state}{line}."


def _render(answer: Explanation | OwnExplanation) -> Iterator[str]:
    names = Names(answer)
    yield f"{answer.subject}: {names.within(answer.summary)}"
    if answer.claim:
        yield _of_claim(answer.claim)
    if answer.link:
        yield f"Its link is {answer.link}{'; recreate it to have it routed' if answer.link == DIRECT else ''}."
    if answer.floating_ip:
        yield f"The floating IP {answer.floating_ip} leads to it."
    if isinstance(answer, Explanation):
        yield from (f"NetworkProfile {name} selects its namespace." for name in answer.network_profiles)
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
            Claim=port.claim,
            Pod=port.pod,
            Previous=port.previous_pod,
        )
    for pool in answer.pools:
        yield ""
        yield from describe_pool(pool, names, with_trouble=not answer.troubles)
