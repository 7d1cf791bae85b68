"""Parse the command line, and turn every failure into a plain message and an exit status."""

import argparse
import logging
import os
import signal
import sys
from collections.abc import Sequence
from typing import Any

from kuryr_pool.cli import audit, doctor, explain, history, migrate, pools, purge, reach, status
from kuryr_pool.cli.errors import BAD_USAGE, FAILED, CommandError
from kuryr_pool.cli.output import complain
from kuryr_pool.cli.session import DEFAULT_CONFIG_FILE, Session

# Each has add_parser(subparsers), and sets `run` to a function of (arguments, session) that returns the exit status.
_COMMANDS = (status, pools, explain, history, reach, audit, doctor, migrate, purge)
_DEFAULTS = {"output": "table", "config_file": None, "kubeconfig": None, "timeout": 180.0}


class _Parser(argparse.ArgumentParser):
    """Takes the common options at every level, so that they may stand before or after a subcommand."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        common = self.add_argument_group("common options", argument_default=argparse.SUPPRESS)
        common.add_argument("-o", "--output", type=str.lower, choices=("table", "json"), help="default: table")
        common.add_argument(
            "--config-file",
            metavar="FILE",
            help=f"default: $KURYR_CONFIG_FILE, then {DEFAULT_CONFIG_FILE} if it exists",
        )
        common.add_argument("--kubeconfig", metavar="FILE", help="as for kubectl; the local socket is then not used")
        common.add_argument(
            "-t", "--timeout", type=_seconds, metavar="SECONDS", help="give up after so long without progress (180)"
        )


def main(words: Sequence[str] | None = None) -> int:
    parser = _Parser(prog="kuryr-pool", description="Look at and manage the Neutron ports of a cluster's pods.")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for command in _COMMANDS:
        command.add_parser(subparsers)
    arguments = parser.parse_args(words, argparse.Namespace(**_DEFAULTS))
    logging.getLogger().addHandler(logging.NullHandler())  # what a library would log, it also raises
    try:
        exit_status: int = arguments.run(
            arguments, Session(arguments.config_file, arguments.kubeconfig, arguments.timeout)
        )
        sys.stdout.flush()
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes it once more at exit
        return 128 + signal.SIGPIPE
    except CommandError as error:
        complain(str(error))
        return error.exit_status
    except _config_error() as error:
        complain(str(error))
        return BAD_USAGE
    except _expected_errors() as error:
        complain(str(error))
        return FAILED
    return exit_status


def _config_error() -> type[Exception]:
    from kuryr_pool.config.declaring import ConfigError

    return ConfigError


def _expected_errors() -> tuple[type[Exception], ...]:
    from kuryr_pool.kube.client import KubeError
    from kuryr_pool.management.protocol import OperationError
    from kuryr_pool.model.trouble import TroubleError

    return KubeError, OperationError, TroubleError


def _seconds(word: str) -> float:
    try:
        if 0 < float(word) <= 86400:
            return float(word)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{word!r} is not a number of seconds, above 0 and at most 86400")
