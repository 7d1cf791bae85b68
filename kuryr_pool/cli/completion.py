"""kuryr-pool completion, and the answers that shells and kubectl then ask for."""

import argparse
import itertools
import os
import shlex
from typing import Any

from kuryr_pool.cli.errors import OK
from kuryr_pool.cli.parsing import add_command
from kuryr_pool.cli.session import Session

_NO_FILES = ":4"  # tells kubectl to offer nothing besides


def add_parser(subparsers: Any) -> None:
    meaning = "print the code that has a shell complete this command; load it with source"
    parser = add_command(subparsers, "completion", meaning, _run, "completion bash", "completion zsh")
    parser.add_argument("shell", type=str.lower, choices=("bash", "zsh"))


def answer_shell(parser: argparse.ArgumentParser) -> None:
    """If a shell has run us to complete a word, answer it and exit."""
    if "_ARGCOMPLETE" in os.environ:
        import argcomplete

        argcomplete.autocomplete(parser, always_complete_options=False)


def answer_kubectl(parser: argparse.ArgumentParser, words: list[str]) -> None:
    """kubectl gives the words so far, of which the last is to be completed, and reads a line for each candidate."""
    import argcomplete

    finder = argcomplete.CompletionFinder(parser, always_complete_options=False, append_space=False)
    *whole, begun = words or [""]
    line = f"{shlex.join(whole)} {begun}"
    for number in itertools.count():
        if (completed := finder.rl_complete(line, number)) is None:
            break
        print(begun + completed.removeprefix(line))
    print(_NO_FILES)


def _run(arguments: argparse.Namespace, session: Session) -> int:
    import argcomplete

    print(argcomplete.shellcode(["kuryr-pool"], use_defaults=False, shell=arguments.shell))
    return OK
