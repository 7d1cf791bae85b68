"""Parse the command line, and turn every failure into a plain message and an exit status."""

import logging
import os
import signal
import sys
from collections.abc import Sequence

from kuryr_pool import __version__
from kuryr_pool.cli import (
    audit,
    completion,
    doctor,
    explain,
    history,
    migrate,
    pools,
    ports,
    purge,
    reach,
    report,
    status,
    usage,
    version,
)
from kuryr_pool.cli.connectivity import command as connectivity
from kuryr_pool.cli.errors import BAD_USAGE, FAILED, CommandError
from kuryr_pool.cli.output import complain
from kuryr_pool.cli.parsing import Parser
from kuryr_pool.cli.prepare import command as prepare
from kuryr_pool.cli.session import Session

# Each has add_parser(subparsers), which calls parsing.add_command.
_COMMANDS = (
    status,
    usage,
    pools,
    ports,
    explain,
    history,
    reach,
    audit,
    prepare,
    doctor,
    connectivity,
    report,
    migrate,
    purge,
    version,
    completion,
)


def build_parser(program: str = "kuryr-pool") -> Parser:
    parser = Parser(
        prog=program,
        description="Look at and manage the Neutron ports of a cluster's pods.",
        examples=("status", "explain web -n shop", "pools list --context staging -o wide"),
    )
    parser.add_argument("--version", action="version", version=f"kuryr-pool {__version__}")
    subparsers = parser.add_commands("COMMAND")
    for command in _COMMANDS:
        command.add_parser(subparsers)
    return parser


def main_as_plugin() -> int:
    return main(program="kubectl kuryr-pool")


def complete_plugin() -> None:
    completion.answer_kubectl(build_parser(), sys.argv[1:])


def main(words: Sequence[str] | None = None, program: str = "kuryr-pool") -> int:
    parser = build_parser(program)
    completion.answer_shell(parser)
    arguments = parser.read(words)
    logging.getLogger().addHandler(logging.NullHandler())  # what a library would log, it also raises
    try:
        exit_status: int = arguments.run(
            arguments, Session(arguments.config_file, arguments.kubeconfig, arguments.timeout, arguments.context)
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
