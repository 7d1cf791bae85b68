"""The daemon gives its links, rules and log only to whoever has its inventory's key."""

import http.client
import json
import socket
import time
from contextlib import closing
from types import SimpleNamespace

import pytest

from kuryr_pool.daemon import report
from kuryr_pool.daemon.errors import NodeError
from kuryr_pool.model.report_token import MAX_LENGTH, make_token
from kuryr_pool.runtime.server import Server, Site
from kuryr_pool.runtime.tasks import Tasks

KEY = "the node's key"


@pytest.fixture
def daemon(monkeypatch):
    def run(*command):
        daemon.commands.append(command)
        if command[0] == "nft":
            raise NodeError("nft crashed")
        return "eth0 is up"

    def ask(token):
        with closing(http.client.HTTPConnection(*listener.getsockname(), timeout=20)) as connection:
            connection.request("POST", "/report", token)
            response = connection.getresponse()
            return response.status, response.read()

    monkeypatch.setattr(report.nftables, "run", run)
    daemon = SimpleNamespace(signing_key=KEY, calls=Tasks("call", 1), commands=[], ask=ask)
    server = Server([Site(listener := socket.create_server(("127.0.0.1", 0)), report.report_application(daemon))])
    daemon.calls.queue.start()
    server.start()
    yield daemon
    server.stop()
    daemon.calls.queue.stop()


def test_a_fresh_token_gets_the_files_though_a_program_fails(daemon):
    status, body = daemon.ask(make_token(KEY, time.time() - 60))

    files = json.loads(body)
    assert (status, "$ ip address\neth0 is up" in files["links.txt"]) == (200, True)
    assert "$ nft list chains\nnft crashed" in files["nftables.txt"]


def test_any_other_token_is_refused_and_nothing_is_run(daemon):
    now = time.time()
    good, old = make_token(KEY, now), make_token(KEY, now - 400)
    tokens = {
        "none": None,
        "another key's": make_token("another node's key", now),
        "old": old,
        "of the future": make_token(KEY, now + 400),
        "old, with a new time": good.split()[0] + b" " + old.split()[1],
        "cut short": good[:-1],
        "no text": b"\xff\x00 \xfe",
        "of a time with too many digits": b"9" * 100 + b" a",
        "too long": good + b" " * MAX_LENGTH,
    }

    assert {name: daemon.ask(token)[0] for name, token in tokens.items()} == dict.fromkeys(tokens, 403)
    assert daemon.commands == []


@pytest.mark.parametrize("key", [None, ""])
def test_a_daemon_without_a_key_takes_no_token(daemon, key):
    daemon.signing_key = key

    assert daemon.ask(make_token("", time.time()))[0] == 403
