"""`lab test`: every check of the project, from a fresh machine."""

import os
import shlex
import subprocess
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

from . import install, machine, paths, stack
from .state import State, is_up
from .tasks import LabError, say

_LINTERS = (["ruff", "check"], ["ruff", "format", "--check"], ["mypy"], ["lint-imports"])
_WITH_LAB = ["pytest", "tests/lab"]
_WITHOUT_LAB = ["pytest", "--ignore=tests/lab"]


def run_checks(pytest_arguments: Sequence[str]) -> None:
    machine.require_support()
    install.install_stack(for_tests=True)
    for linter in _LINTERS:
        _check(linter)
    if pytest_arguments:
        _check_on_a_lab(["pytest", *pytest_arguments], vms=1)
        return
    # Both halves spend much of their time waiting. The lab stays on this thread, where a signal takes it down.
    with ThreadPoolExecutor(1) as thread:
        without_lab = thread.submit(_check, _WITHOUT_LAB, hold_output=True)
        _check_on_a_lab([*_WITH_LAB, "-m", "not long and not vm"], vms=0)
        without_lab.result()
    # An emulated VM takes a core, and would slow every other test.
    _check_on_a_lab([*_WITH_LAB, "-m", "not long and vm"], vms=1)


def _check_on_a_lab(command: list[str], vms: int) -> None:
    # A lab that was already up is someone's, and stays up.
    with nullcontext() if is_up() else stack.running(State.of(nodes=2, vms=vms)):
        _check(command)


def _check(command: list[str], hold_output: bool = False) -> None:
    say(shlex.join(command))
    path = f"{paths.CHECKOUT_VENV}/bin:{paths.BIN}:{os.environ['PATH']}:{paths.SYSTEM_PATH}"
    result = subprocess.run(
        command, cwd=paths.CHECKOUT, env=os.environ | {"PATH": path}, capture_output=hold_output, text=True
    )
    if hold_output:
        say(f"{shlex.join(command)} has ended:\n{result.stdout}{result.stderr}")
    if result.returncode:
        raise LabError(f"`{shlex.join(command)}` failed")
