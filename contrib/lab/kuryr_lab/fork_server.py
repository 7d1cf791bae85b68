"""Starts a Python program again and again without importing its libraries each time, which is slow in a VM.

Usage: python -I fork_server.py PROGRAM FIFO. Each line written to FIFO asks for one start. The product's own
modules are imported afresh every time, so that edits take effect.
"""

import gc
import json
import os
import runpy
import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any


def import_libraries(program: str) -> None:
    gc.disable()
    with suppress(Exception):  # the program will fail alike, into its own log
        runpy.run_path(program)
    for name in [name for name in sys.modules if name.partition(".")[0] == "kuryr_pool"]:
        del sys.modules[name]
    gc.freeze()
    gc.enable()


def fork_on_request(fifo: str) -> Any:
    """Returns only in a child."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    Path(fifo).unlink(missing_ok=True)
    os.mkfifo(fifo)
    with open(os.open(fifo, os.O_RDWR)) as requests:
        while True:
            request = json.loads(requests.readline())
            if not os.fork():
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                return request


def become(request: Any) -> None:
    os.setsid()
    with open(request["log"], "a") as log:
        os.dup2(log.fileno(), sys.stdout.fileno())
        os.dup2(log.fileno(), sys.stderr.fileno())
    Path(request["pid_file"]).write_text(f"{os.getpid()}\n")
    os.environ.update(request["env"])
    sys.argv = request["command"]
    runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    import_libraries(sys.argv[1])
    become(fork_on_request(sys.argv[2]))
