"""The options that commands share, and the one way to add a command with its examples."""

import argparse
import textwrap
from collections.abc import Callable, Sequence
from typing import Any

from kuryr_pool.cli import candidates
from kuryr_pool.cli.output import FORMATS, TABLE
from kuryr_pool.cli.session import DEFAULT_CONFIG_FILE, Session

Run = Callable[[argparse.Namespace, Session], int]  # returns the exit status

_DEFAULTS = {"output": TABLE, "config_file": None, "kubeconfig": None, "context": None, "timeout": 180.0}
_HELP_WIDTH = 78


class Parser(argparse.ArgumentParser):
    """Takes the common options at every level, so that they may stand before or after a subcommand."""

    def __init__(self, *, description: str = "", examples: Sequence[str] = (), **settings: Any) -> None:
        """Each example is a command line without the program's name."""
        super().__init__(
            description=textwrap.fill(description, _HELP_WIDTH),
            formatter_class=argparse.RawDescriptionHelpFormatter,
            **settings,
        )
        if examples:
            self.epilog = "\n  ".join(["examples:", *(f"{_program(self.prog)} {words}" for words in examples)])
        common = self.add_argument_group("common options", argument_default=argparse.SUPPRESS)
        common.add_argument("-o", "--output", type=str.lower, choices=FORMATS, help=f"default: {TABLE}")
        meaning = f"default: $KURYR_CONFIG_FILE, then {DEFAULT_CONFIG_FILE} if it exists"
        common.add_argument("--config-file", metavar="FILE", help=meaning)
        meaning = "as for kubectl; the local socket is then not used"
        common.add_argument("--kubeconfig", metavar="FILE", help=meaning)
        candidates.offer(candidates.contexts, common.add_argument("--context", metavar="NAME", type=word, help=meaning))
        meaning = "give up after so long without progress (180)"
        common.add_argument("-t", "--timeout", type=_seconds, metavar="SECONDS", help=meaning)

    def add_commands(self, metavar: str) -> Any:
        """Return what `add_command` takes. As with kubectl, -n may stand before the command that it is for."""
        meaning = "for the commands that take a namespace"
        action = self.add_argument(
            "-n", "--namespace", dest="leading_namespace", metavar="NAME", default=argparse.SUPPRESS, help=meaning
        )
        candidates.offer(candidates.namespaces, action)
        return self.add_subparsers(required=True, metavar=metavar)

    def read(self, words: Sequence[str] | None) -> argparse.Namespace:
        """Exits if they are wrong."""
        arguments = self.parse_args(words, argparse.Namespace(**_DEFAULTS))
        if (leading := vars(arguments).pop("leading_namespace", None)) is not None:
            if "namespace" not in arguments:  # To ignore it would widen what is acted on.
                self.error("this command takes no namespace")
            if arguments.namespace is None:
                arguments.namespace = leading
        return arguments


def add_command(subparsers: Any, name: str, meaning: str, run: Run, *examples: str) -> Parser:
    parser = _add_parser(subparsers, name, meaning, examples)
    parser.set_defaults(run=run)
    return parser


def add_verbs(subparsers: Any, name: str, meaning: str, *examples: str) -> Any:
    """Add a command that only holds others, and return what `add_command` takes for them."""
    return _add_parser(subparsers, name, meaning, examples).add_commands("VERB")


def add_namespace(parser: argparse.ArgumentParser, meaning: str = "", *, short: bool = True) -> None:
    """With no `meaning` it is for `Session.qualified`."""
    meaning = meaning or "of a pod that is named without one; default: the context's, then default"
    flags = ("-n", "--namespace") if short else ("--namespace",)
    candidates.offer(candidates.namespaces, parser.add_argument(*flags, metavar="NAME", help=meaning))


def word(text: str) -> str:
    """An empty one is likely an unset shell variable, and must not stand for the default."""
    if not text.strip():
        raise argparse.ArgumentTypeError("it is empty")
    return text.strip()


def comma_separated(text: str) -> list[str]:
    return word(text.replace(",", " ")).split()


def _add_parser(subparsers: Any, name: str, meaning: str, examples: Sequence[str]) -> Parser:
    parser: Parser = subparsers.add_parser(
        name, help=meaning, description=f"{meaning[0].upper()}{meaning[1:]}.", examples=examples
    )
    return parser


def _program(prog: str) -> str:
    """A subcommand's `prog` goes on with the words that lead to it."""
    head, name, _ = prog.partition("kuryr-pool")
    return head + name


def _seconds(text: str) -> float:
    try:
        if 0 < float(text) <= 86400:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds, above 0 and at most 86400")
