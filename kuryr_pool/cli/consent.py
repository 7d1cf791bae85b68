"""--dry-run, --yes and the question, for the commands that delete."""

import argparse
import sys

from kuryr_pool.cli.errors import CommandError

DRY_RUN = "This was a dry run: nothing was changed."


def add_safeguards(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--dry-run", action="store_true", help="show what would be done, and change nothing")
    parser.add_argument("-y", "--yes", action="store_true", help="do not ask")


def should_ask(arguments: argparse.Namespace) -> bool:
    """Only someone who would both see the question and be able to answer it is asked."""
    return not (arguments.yes or arguments.dry_run) and all(one and one.isatty() for one in (sys.stdin, sys.stderr))


def ask(question: str, otherwise: str = "Nothing was changed. To go on without being asked, use --yes") -> None:
    """Raises CommandError unless the answer is yes."""
    sys.stdout.flush()
    print(f"{question} Type yes: ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise CommandError(otherwise)
