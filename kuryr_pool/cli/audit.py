"""kuryr-pool audit: Neutron, Kubernetes and the pools compared."""

import argparse
from collections.abc import Iterator
from typing import Any

from kuryr_pool.cli import consent
from kuryr_pool.cli.errors import FAILED, OK
from kuryr_pool.cli.output import show, table
from kuryr_pool.cli.parsing import add_command, comma_separated
from kuryr_pool.cli.session import Session
from kuryr_pool.management.protocol import counted
from kuryr_pool.management.results import AuditReport


def add_parser(subparsers: Any) -> None:
    meaning = "compare Neutron, Kubernetes and the pools; exit with 1 if they differ"
    parser = add_command(subparsers, "audit", meaning, _run, "audit", "audit --fix --dry-run")
    parser.add_argument("--fix", action="store_true", help="also mend what can be mended; without it, nothing changes")
    consent.add_safeguards(parser)
    add_dead_hosts(parser)


def add_dead_hosts(parser: Any) -> None:
    meaning = "your word that this machine is off for good, so that its ports may be deleted although they are ACTIVE"
    several: dict[str, Any] = {"action": "extend", "type": lambda word: comma_separated(word.lower()), "default": []}
    parser.add_argument("--dead-host", dest="dead_hosts", metavar="NAME", help=meaning, **several)


def _run(arguments: argparse.Namespace, session: Session) -> int:
    if arguments.fix and consent.should_ask(arguments):
        session.name_cluster()
        consent.ask("Mend all that can be mended in this cluster? That may delete ports and networks.")
    # The last release's controller refuses an argument that it does not know, even when it is false.
    asked = {name: value for name in ("fix", "dry_run", "dead_hosts") if (value := getattr(arguments, name))}
    result = session.call("audit", AuditReport, asked)
    show(result, arguments.output, lambda _: [*_render(result), *([consent.DRY_RUN] if arguments.dry_run else [])])
    return FAILED if result.findings else OK


def _render(result: AuditReport) -> Iterator[str]:
    findings, fixed = result.findings, result.fixed
    rows = [
        *((one.kind, one.subject, one.node, one.detail, "(fixed)") for one in fixed),
        *((one.kind, one.subject, one.node, one.detail, one.fix) for one in findings),
    ]
    if rows:
        yield from table(("FINDING", "SUBJECT", "NODE", "DETAIL", "FIX"), rows)
    for one in result.left_alone:
        yield f"Port {one.port} on {one.node} is not ours, and was not adopted: {one.reason}."
    verdict = counted(len(findings), "finding") if findings else "Neutron, Kubernetes and the pools agree"
    yield f"{counted(result.ports, 'port')} compared: {verdict}" + (f"; {len(fixed)} fixed." if fixed else ".")
    if findings and result.halt_deletes:
        yield "halt_deletes is on, so nothing is deleted."
