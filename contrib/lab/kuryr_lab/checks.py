"""`lab test`: every check of the project, from a fresh machine."""

import os
import shlex
import subprocess
from collections.abc import Sequence
from contextlib import nullcontext

from . import install, machine, paths, stack
from .state import State, is_up
from .tasks import LabError, say

_LINTERS = (["ruff", "check"], ["ruff", "format", "--check"], ["mypy"], ["lint-imports"])


def run_checks(pytest_arguments: Sequence[str]) -> None:
    machine.require_support()
    install.install_stack(for_tests=True)
    venv = install.install_checkout("test")
    env = os.environ | {"PATH": f"{venv}/bin:{paths.BIN}:{os.environ['PATH']}:{paths.SYSTEM_PATH}"}

    def check(command: list[str]) -> None:
        say(shlex.join(command))
        if subprocess.run(command, cwd=paths.CHECKOUT, env=env).returncode:
            raise LabError(f"`{shlex.join(command)}` failed")

    for linter in _LINTERS:
        check(linter)
    # A lab that was already up is someone's, and stays up.
    with nullcontext() if is_up() else stack.running(State.of(nodes=2, vms=1)):
        check(["pytest", *pytest_arguments])
