"""The server under a shortage of descriptors, in a process of its own with a low limit."""

import contextlib
import socket
import subprocess
import sys

import pytest

from tests.support.waiting import eventually

LIMIT = 128
PROGRAM = f"""
import os, resource, socket, sys
from kuryr_pool.runtime.server import Server, Site, on_thread_pool

def application(environ, start_response):
    start_response("200 OK", [("Content-Length", "2")])
    return [b"ok"]

def hoard():
    try:
        while True:
            held.append(os.dup(0))
    except OSError:
        return "full"

resource.setrlimit(resource.RLIMIT_NOFILE, ({LIMIT}, {LIMIT}))
held, listeners = [], [socket.create_server(("127.0.0.1", 0), backlog=1024) for _ in range(2)]
server = Server([Site(listeners[0], application, public=True), Site(listeners[1], on_thread_pool(application))], 2)
server.start()
print(*(listener.getsockname()[1] for listener in listeners))
for line in sys.stdin:
    print(eval(line))
"""


class Program:
    def __init__(self, process, log, cleanup):
        self._process, self.log, self._cleanup = process, log, cleanup
        self.probes, self.requests = map(int, process.stdout.readline().split())

    def evaluate(self, expression):
        print(expression, file=self._process.stdin, flush=True)
        return self._process.stdout.readline().strip()

    def connect(self, port, text=b"GET / HTTP/1.0\r\n\r\n"):
        client = self._cleanup.enter_context(socket.create_connection(("127.0.0.1", port), timeout=20))
        client.sendall(text)
        return client


@pytest.fixture
def program(tmp_path):
    with contextlib.ExitStack() as cleanup:
        log, pipes = tmp_path / "log", {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        errors = cleanup.enter_context(log.open("w"))
        process = cleanup.enter_context(subprocess.Popen([sys.executable, "-uc", PROGRAM], stderr=errors, **pipes))
        program = Program(process, log, cleanup)
        assert answered(program.connect(program.probes))
        assert answered(program.connect(program.requests))
        yield program


def answered(client):
    with client.makefile("rb") as answer:
        return answer.read().endswith(b"ok")


def test_a_listener_serves_again_after_the_process_ran_out_of_descriptors(program):
    for _ in range(2):  # the second takes what the last connection has given back
        assert program.evaluate("hoard()") == "full"
    waiting = [program.connect(port) for port in (program.probes, program.requests)]
    eventually(lambda: "Too many open files" in program.log.read_text(), timeout=20)
    program.evaluate("[os.close(one) for one in held]")
    assert all(map(answered, waiting))
    assert program.evaluate("server.alive") == "True"


@pytest.mark.parametrize("sent", [b"", b"GET / HT", b"POST / HTTP/1.1\r\nContent-Length: 9\r\n\r\n"])
def test_slow_clients_at_the_probes_port_keep_nobody_out_and_take_few_descriptors(program, sent):
    for _ in range(2 * LIMIT):
        program.connect(program.probes, sent)
    assert answered(program.connect(program.probes))
    assert answered(program.connect(program.requests))
    assert int(program.evaluate("len(os.listdir('/proc/self/fd'))")) < LIMIT / 2
    assert "Traceback" not in program.log.read_text()


def test_more_requests_than_a_site_takes_wait_their_turn_and_leave_the_probes_alone(program):
    crowd = [program.connect(program.requests, b"GET / HTTP/1.0\r\n") for _ in range(2 * LIMIT)]
    assert answered(program.connect(program.probes))
    for client in crowd:
        client.sendall(b"\r\n")
    assert all(map(answered, crowd))


def test_the_server_is_not_alive_once_a_listener_has_died(program):
    program.evaluate("listeners[1].shutdown(socket.SHUT_RDWR)")
    eventually(lambda: program.evaluate("server.alive") == "False", timeout=20)
