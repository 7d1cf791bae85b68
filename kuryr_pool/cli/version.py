"""kuryr-pool version: the release of this command, of the leading controller and of the daemons."""

import argparse
import functools
from dataclasses import dataclass
from typing import Any

from msgspec import UNSET, UnsetType

from kuryr_pool import __version__
from kuryr_pool.cli.errors import OK, CommandError
from kuryr_pool.cli.output import WIDE, show, table
from kuryr_pool.cli.parsing import add_command
from kuryr_pool.cli.session import Session
from kuryr_pool.management.protocol import counted, some_of
from kuryr_pool.management.results import DaemonRelease, Versions

_UNTOLD = "older"  # than the first release that tells its version
_NO_SUCH_OPERATION = "there is no operation 'version'"


@dataclass(frozen=True)
class AllVersions:
    """None stands for a release that does not tell, and what is unset was not asked or did not answer."""

    command: str
    controller: str | UnsetType | None = UNSET
    daemons: tuple[DaemonRelease, ...] | UnsetType = UNSET


def add_parser(subparsers: Any) -> None:
    meaning = "the release of this command, of the leading controller and of the daemons"
    parser = add_command(subparsers, "version", meaning, _run, "version", "version --client -o json")
    parser.add_argument("--client", action="store_true", help="only this command's; no cluster is asked")


def _run(arguments: argparse.Namespace, session: Session) -> int:
    found = AllVersions(__version__)
    try:
        if not arguments.client:
            found = _ask(session)
    finally:
        show(found, arguments.output, functools.partial(_render, wide=arguments.output == WIDE))
    return OK


def _ask(session: Session) -> AllVersions:
    try:
        cluster = session.call("version", Versions)
    except CommandError as error:
        if _NO_SUCH_OPERATION not in str(error):
            raise
        return AllVersions(__version__, controller=None)
    return AllVersions(__version__, cluster.controller, cluster.daemons)


def _render(found: AllVersions, wide: bool) -> list[str]:
    rows: list[tuple[str, str, str]] = [("command", found.command, "")]
    if found.controller is not UNSET:
        rows.append(("controller", found.controller or _UNTOLD, ""))
    for release in found.daemons or ():
        nodes = ", ".join(release.nodes) if wide else some_of(list(release.nodes))
        rows.append((counted(len(release.nodes), "daemon"), release.version or _UNTOLD, nodes))
    return table(("PART", "VERSION", "NODES"), rows)
