"""kuryr-pool doctor: what is wrong or will go wrong, and how to fix it."""

import argparse
from collections import Counter
from collections.abc import Iterator
from typing import Any

from kuryr_pool.cli.errors import FAILED, OK, UnreachableError
from kuryr_pool.cli.output import Names, show
from kuryr_pool.cli.parsing import add_command
from kuryr_pool.cli.session import Session, add_cloud_options
from kuryr_pool.management.protocol import counted
from kuryr_pool.management.results import ERROR, UNCHECKED, WARNING, DoctorReport

PREFLIGHT_OPTIONS = ("preflight", "os_cloud", "clouds_file", "project", "subnets", "groups", "node_subnets", "nodes")


def add_parser(subparsers: Any) -> None:
    meaning = "check the cloud and the cluster, before or after installing"
    before_installing = "doctor --os-cloud openstack"
    examples = "doctor", before_installing, f"{before_installing} --subnet pods --security-group pods --nodes 20"
    parser = add_command(subparsers, "doctor", meaning, _run, *examples)
    before = parser.add_argument_group(
        "before installing", "With any of these, the checks are made from here. They win over kuryr.conf."
    )
    before.add_argument("--preflight", action="store_true", help="ask no controller")
    add_cloud_options(before)
    ids: dict[str, Any] = {"action": "extend", "type": _list, "metavar": "NAME_OR_ID"}
    before.add_argument("--subnet", dest="subnets", help="the pods' subnet", **ids)
    before.add_argument("--security-group", dest="groups", help="the pods' security groups", **ids)
    before.add_argument("--project", metavar="NAME_OR_ID", type=str.strip, help="default: the subnet's")
    before.add_argument("--node-subnet", dest="node_subnets", help="the nodes are VMs on trunks, on this subnet", **ids)
    before.add_argument("--nodes", type=_positive, metavar="N", help="plan for so many; default: the cluster's, or 1")


def _list(word: str) -> list[str]:
    words = [one.strip() for one in word.split(",") if one.strip()]
    if not words:
        raise argparse.ArgumentTypeError("it is empty")
    return words


def _positive(word: str) -> int:
    if not word.strip().isdecimal() or len(word) > 6 or not int(word):
        raise argparse.ArgumentTypeError(f"{word!r:.40} is not a number of nodes")
    return int(word)


def _run(arguments: argparse.Namespace, session: Session) -> int:
    report = _examine(arguments, session)
    show(report, arguments.output, render)
    return FAILED if any(finding.level == ERROR for finding in report.findings) else OK


def _examine(arguments: argparse.Namespace, session: Session) -> DoctorReport:
    unreachable = None
    if not any(getattr(arguments, name) for name in PREFLIGHT_OPTIONS):
        try:
            return session.call("doctor", DoctorReport)
        except UnreachableError as error:
            unreachable = error
    from kuryr_pool.cli.preflight import examine

    return examine(arguments, session, unreachable)


def render(report: DoctorReport) -> Iterator[str]:
    findings, names = report.findings, Names(report)
    width, margin = max(len(one.check) for one in findings), max(len(WARNING), *(len(one.level) for one in findings))
    for finding in findings:
        level = finding.level.upper() if finding.level in (ERROR, WARNING) else finding.level
        yield f"{level:{margin}}  {finding.check:{width}}  {names.within(finding.message)}"
        if finding.fix:
            yield f"{'':{margin}}  {'':{width}}  Fix: {finding.fix}"
    levels = Counter(finding.level for finding in findings)
    unchecked = f", {levels[UNCHECKED]} not checked" if levels[UNCHECKED] else ""
    yield f"{counted(levels[ERROR], 'error')}, {counted(levels[WARNING], 'warning')}{unchecked}."
