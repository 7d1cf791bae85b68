"""`lab test`: every check of the project, from a fresh machine."""

import os
import shlex
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext

from . import install, machine, paths, results
from .parts import FIRST_LANE, IN_LANES, OTHER_LANES, PARTS
from .state import is_up
from .tasks import LabError, say

_LINTERS = (["ruff", "check"], ["ruff", "format", "--check"], ["mypy"], ["lint-imports"])
_LAB = [sys.executable, str(paths.PACKAGE.parent / "lab")]
_SOURCES = ("kuryr_pool", "contrib", "tests/support")


def run_checks(pytest_arguments: Sequence[str], parts: Sequence[str], everything: bool) -> None:
    machine.require_support()
    install.install_stack(for_tests=True)
    # Hundreds of programs import these, and the caller's environment may keep each from saving its work.
    _check(["python", "-m", "compileall", "-q", *_SOURCES])
    if parts:
        with _judged(parts) as failed:
            failed += _failed_among(parts, pytest_arguments)
        return
    if pytest_arguments:
        _lint()
        with nullcontext() if is_up() else _lab(["--vms=1"]):
            _check(["pytest", *pytest_arguments])
        return
    # These count what runs on the machine, or keep it busy, so they run one at a time.
    afterwards = [part for part in PARTS if everything and part not in IN_LANES]
    with _judged([*IN_LANES, *afterwards]) as failed:
        with ExitStack() as lanes:
            for name, lane in OTHER_LANES.items():
                lanes.enter_context(_lane(name, lane, failed))
            _lint()
            failed += _failed_among(FIRST_LANE)
        failed += _failed_among(afterwards)


def _lint() -> None:
    for linter in _LINTERS:
        _check(linter)


@contextmanager
def _judged(parts: Sequence[str]) -> Iterator[list[str]]:
    """Yield the list of what fails, and end with these parts' results."""
    for part in parts:
        results.report_of(part).unlink(missing_ok=True)
    failed: list[str] = []
    yield failed
    say(f"The results, from {paths.RESULTS}:\n{results.table(parts)}")
    if failed:
        raise LabError(f"failed: {', '.join(failed)}")


def _failed_among(names: Sequence[str], pytest_arguments: Sequence[str] = ()) -> list[str]:
    """Run these parts, past any failure."""
    failed = []
    for name in names:
        part = PARTS[name]
        report = f"--junit-xml={results.report_of(name)}"
        # A lab that is already up is someone's, and stays up.
        needs_none = part.lab is None or (not part.lab and is_up())
        try:
            with nullcontext() if needs_none else _lab(part.lab or ()):
                _check(["pytest", *part.paths, "-m", part.marks, report, *pytest_arguments])
        except LabError as error:
            say(str(error))
            failed.append(name)
    return failed


@contextmanager
def _lab(options: Sequence[str]) -> Iterator[None]:
    _check([*_LAB, "up", *options])
    try:
        yield
    finally:
        _check([*_LAB, "down"])


@contextmanager
def _lane(name: str, parts: Sequence[str], failed: list[str]) -> Iterator[None]:
    """Run these meanwhile, on a lab of their own, and print their output afterwards."""
    env = _environment() | {paths.NAME_VARIABLE: name}
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        command = [*_LAB, "test", "--part", *parts]
        lane = subprocess.Popen(command, cwd=paths.CHECKOUT, env=env, stdout=output, stderr=output, process_group=0)
        try:
            yield
            if lane.wait():
                failed.append(f"the {name} lane")
        finally:
            if lane.poll() is None:
                os.killpg(lane.pid, signal.SIGTERM)
                lane.wait()
                subprocess.run([*_LAB, "down"], env=env)
            output.seek(0)
            say(f"The {name} lane has ended:\n{output.read()}")


def _check(command: list[str]) -> None:
    say(shlex.join(command))
    if subprocess.run(command, cwd=paths.CHECKOUT, env=_environment()).returncode:
        raise LabError(f"`{shlex.join(command)}` failed")


def _environment() -> dict[str, str]:
    return os.environ | {"PATH": f"{paths.CHECKOUT_VENV}/bin:{paths.BIN}:{os.environ['PATH']}:{paths.SYSTEM_PATH}"}
