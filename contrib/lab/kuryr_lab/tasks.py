"""Running commands and steps, and telling the user how they go."""

import shlex
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

Word = str | Path

_STARTED = time.monotonic()


class LabError(Exception):
    """A failure that the user can act on, shown without a traceback."""


def say(message: str) -> None:
    sys.stderr.write(f"[{time.monotonic() - _STARTED:4.0f}s] {message}\n")


def last_lines(text: str, count: int = 20) -> str:
    return "\n".join(f"    {line}" for line in text.splitlines()[-count:])


def run(
    command: Sequence[Word],
    *,
    stdin: str = "",
    env: Mapping[str, str] | None = None,
    check: bool = True,
    timeout: float | None = None,
) -> subprocess.CompletedProcess[str]:
    result = subprocess.run(
        command, input=stdin, env=env, capture_output=True, text=True, errors="replace", timeout=timeout
    )
    if check and result.returncode:
        raise LabError(
            f"`{shlex.join(map(str, command))}` exited with status {result.returncode}:\n"
            + last_lines(result.stdout + result.stderr)
        )
    return result


def together(*steps: Callable[[], object]) -> None:
    """Run the steps side by side. When all have ended, raise the failure of the first that failed."""
    from concurrent.futures import ThreadPoolExecutor  # slow to import, and `lab exec` has no use for it

    with ThreadPoolExecutor(max_workers=len(steps) or 1) as threads:
        for future in [threads.submit(step) for step in steps]:
            future.result()


def wait_for(what: str, condition: Callable[[], object], timeout: float = 180, pause: float = 0.1) -> None:
    deadline = time.monotonic() + timeout
    while not condition():
        if time.monotonic() > deadline:
            raise LabError(f"gave up waiting for {what} after {timeout:.0f} s")
        time.sleep(pause)
