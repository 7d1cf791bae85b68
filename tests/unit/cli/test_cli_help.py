"""Every command's help shows how it is used."""

import argparse
import shlex

import pytest

from kuryr_pool.cli.main import build_parser, main


def every(parser):
    yield parser
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for command in action.choices.values():
                yield from every(command)


@pytest.mark.parametrize("command", list(every(build_parser())), ids=lambda command: command.prog)
def test_each_help_has_examples_of_its_own_command_that_parse(command):
    examples = command.format_help().partition("\nexamples:\n")[2].splitlines()
    assert examples, "add the command with parsing.add_command, and give it an example"
    for example in examples:
        assert example.strip().startswith(command.prog)
        assert build_parser().read(shlex.split(example)[1:]).run


def test_as_a_plugin_its_help_speaks_of_kubectl(capsys):
    with pytest.raises(SystemExit):
        main(["pools", "list", "--help"], "kubectl kuryr-pool")
    shown = capsys.readouterr().out
    assert shown.startswith("usage: kubectl kuryr-pool pools list")
    assert "\n  kubectl kuryr-pool pools list -n shop" in shown
