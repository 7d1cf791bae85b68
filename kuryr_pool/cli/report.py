"""kuryr-pool report: one archive for a bug report, with no secret in it."""

import argparse
import os
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from kuryr_pool.cli.errors import OK, CommandError
from kuryr_pool.cli.output import show
from kuryr_pool.cli.parsing import add_command, comma_separated
from kuryr_pool.cli.session import Session
from kuryr_pool.management.protocol import counted


@dataclass(frozen=True)
class Written:
    file: str
    parts: list[str]
    missing: list[str]


def add_parser(subparsers: Any) -> None:
    parser = add_command(
        subparsers, "report", "write one archive for a bug report, with no secret in it", _run, "report --node node1"
    )
    parser.add_argument("file", nargs="?", metavar="FILE", help="a new one; default: kuryr-pool-report-TIME.tar.gz")
    several: dict[str, Any] = {"action": "extend", "type": lambda word: comma_separated(word.lower()), "default": []}
    parser.add_argument(
        "--node", dest="nodes", metavar="NODE", help="whose links, rules and log; default: all", **several
    )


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
    show(Written(path, archive.parts, archive.missing), arguments.output, _render)
    return OK


def _render(written: Written) -> Iterator[str]:
    yield from (f"! Missing: {what}" for what in written.missing)
    yield f"Wrote {written.file}, with {counted(len(written.parts), 'file')}. It has no secret, but names your pods."
