"""kuryr-pool report: one archive for a bug report, with no secret in it."""

import argparse
import os
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from kuryr_pool.cli.errors import OK, CommandError
from kuryr_pool.cli.output import print_json, say
from kuryr_pool.cli.pools import comma_separated
from kuryr_pool.cli.session import Session
from kuryr_pool.management.protocol import counted


@dataclass(frozen=True)
class Written:
    file: str
    parts: list[str]
    missing: list[str]


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser("report", help="write one archive for a bug report, with no secret in it")
    parser.add_argument("file", nargs="?", metavar="FILE", help="a new one; default: kuryr-pool-report-TIME.tar.gz")
    several: dict[str, Any] = {"action": "extend", "type": lambda word: comma_separated(word.lower()), "default": []}
    parser.add_argument(
        "--node", dest="nodes", metavar="NODE", help="whose links, rules and log; default: all", **several
    )
    parser.set_defaults(run=_run)


def _run(arguments: argparse.Namespace, session: Session) -> int:
    from kuryr_pool.cli.report_parts import Archive, collect

    name = f"kuryr-pool-report-{datetime.now(UTC):%Y%m%dT%H%M%SZ}"
    path = arguments.file or f"{name}.tar.gz"
    try:
        with open(path, "xb", opener=lambda file, flags: os.open(file, flags, 0o600)) as file:
            try:
                with Archive(file, name) as archive:
                    collect(session, archive, arguments.nodes)
            except BaseException:
                os.unlink(path)
                raise
    except OSError as error:
        raise CommandError(f"Cannot write {path}: {error.strerror or error}") from None
    if arguments.output == "json":
        print_json(Written(path, archive.parts, archive.missing))
    else:
        say(*(f"! Missing: {what}" for what in archive.missing))
        say(f"Wrote {path}, with {counted(len(archive.parts), 'file')}. It has no secret, but names your pods.")
    return OK
