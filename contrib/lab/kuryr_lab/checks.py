"""`lab test`: every check of the project, from a fresh machine."""

import os
import shlex
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

from . import install, machine, paths, stack
from .state import State, is_up
from .tasks import LabError, say

_LINTERS = (["ruff", "check"], ["ruff", "format", "--check"], ["mypy"], ["lint-imports"])
_LAB = [sys.executable, str(paths.PACKAGE.parent / "lab")]
_SOURCES = ("kuryr_pool", "contrib", "tests/support")


def _on_the_lab(marks: str) -> list[str]:
    return ["pytest", "tests/lab", "-m", f"not long and {marks}"]


# A lab's tests keep about one core busy, so there are two lanes of about the same length. An emulated VM takes a core
# for itself, and so has a lab that no other test shares.
_FIRST_LANE = _on_the_lab("not (vm or second_lab or third_lab)")
_SECOND_LANE = (
    [*_LAB, "up"],
    _on_the_lab("not vm and second_lab"),
    [*_LAB, "down"],
    [*_LAB, "up", "--vms=1"],
    _on_the_lab("vm"),
    [*_LAB, "down"],
    ["pytest", "tests/unit"],
)
_THIRD_LANE = (  # these mostly wait
    ["pytest", "--ignore=tests/lab", "--ignore=tests/unit"],
    [*_LAB, "up"],
    _on_the_lab("not vm and third_lab"),
    [*_LAB, "down"],
)


def run_checks(pytest_arguments: Sequence[str]) -> None:
    machine.require_support()
    install.install_stack(for_tests=True)
    for linter in _LINTERS:
        _check(linter)
    # Hundreds of programs import these, and the caller's environment may keep each from saving its work.
    _check(["python", "-m", "compileall", "-q", *_SOURCES])
    if pytest_arguments:
        _check_on_a_lab(["pytest", *pytest_arguments], vms=1)
        return
    with _lane("second", _SECOND_LANE), _lane("third", _THIRD_LANE):
        _check_on_a_lab(_FIRST_LANE, vms=0)


def _check_on_a_lab(command: list[str], vms: int) -> None:
    # A lab that was already up is someone's, and stays up.
    with nullcontext() if is_up() else stack.running(State.of(nodes=2, vms=vms)):
        _check(command)


@contextmanager
def _lane(name: str, commands: Sequence[list[str]]) -> Iterator[None]:
    """Run these meanwhile, past any failure, and print their output afterwards."""
    env = _environment() | {paths.NAME_VARIABLE: name}
    script = "".join(f"{shlex.join(command)} || failed=1\n" for command in commands) + "exit $failed"
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        lane = subprocess.Popen(
            ["sh", "-c", script], cwd=paths.CHECKOUT, env=env, stdout=output, stderr=output, process_group=0
        )
        try:
            try:
                yield
            except LabError:
                lane.wait()
                raise
            lane.wait()
        finally:
            if lane.poll() is None:
                os.killpg(lane.pid, signal.SIGTERM)
                lane.wait()
                subprocess.run([*_LAB, "down"], env=env)
            output.seek(0)
            say(f"The {name} lane has ended:\n{output.read()}")
    if lane.returncode:
        raise LabError(f"the {name} lane failed")


def _check(command: list[str]) -> None:
    say(shlex.join(command))
    if subprocess.run(command, cwd=paths.CHECKOUT, env=_environment()).returncode:
        raise LabError(f"`{shlex.join(command)}` failed")


def _environment() -> dict[str, str]:
    return os.environ | {"PATH": f"{paths.CHECKOUT_VENV}/bin:{paths.BIN}:{os.environ['PATH']}:{paths.SYSTEM_PATH}"}
