import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

SOURCES = Path(__file__).parents[2] / "cni"


@pytest.fixture(scope="session")
def programs(tmp_path_factory):
    """The command line of each build. It takes make, gcc, Debian's cross compiler for arm64, and qemu-user."""
    folder = tmp_path_factory.mktemp("shims")
    own, arm64 = (folder / f"kuryr-cni-{machine}" for machine in (os.uname().machine, "aarch64"))
    subprocess.run(["make", "-C", SOURCES, f"OUT={folder}", own, arm64, folder / "sanitized"], check=True)
    return {
        "python": [sys.executable, "-IS", SOURCES / "kuryr-cni"],
        "native": [own],
        "sanitized": [folder / "sanitized"],
        "arm64": ["/usr/bin/qemu-aarch64", arm64],
    }


@pytest.fixture(scope="module")
def listener(tmp_path_factory):
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(tmp_path_factory.mktemp("s") / "é<€"))
        listener.listen()
        listener.settimeout(30)
        yield listener


@pytest.fixture(scope="module")
def daemon(listener):
    """`daemon(reply)` answers one request, and returns a future of its first line and body."""

    def answer(reply):
        connection, _ = listener.accept()
        with connection, connection.makefile("rb") as request:
            line, length, _ = (request.readline() for _ in range(3))
            body = request.read(int(length.split()[1]))
            connection.sendall(reply)
        return line, body

    with ThreadPoolExecutor(1) as thread:
        yield lambda reply: thread.submit(answer, reply)
