"""The shim as a runtime runs it, against a socket that plays the daemon."""

import ast
import json
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from kuryr_pool.config.daemon import CniDaemon
from kuryr_pool.daemon.cni.request import Request
from kuryr_pool.daemon.names import VERSIONS
from kuryr_pool.daemon.setup.installer import socket_path

SHIM = Path(__file__).parents[2] / "cni" / "kuryr-cni"


def call(command, stdin, **variables):
    stdin = stdin if isinstance(stdin, bytes) else json.dumps(stdin).encode()
    command = {"CNI_COMMAND": command} if command else {}
    done = subprocess.run(
        [sys.executable, "-IS", SHIM], input=stdin, env=command | variables, capture_output=True, timeout=60
    )
    assert done.stderr == b""
    return done


@pytest.fixture
def config(tmp_path_factory):
    return {"cniVersion": "0.4.0", "daemon_socket": str(tmp_path_factory.mktemp("s") / "s")}


@pytest.fixture
def daemon(config):
    """`daemon(reply)` answers one request, and returns a future of its first line and body."""

    def answer(reply):
        connection, _ = listener.accept()
        with connection, connection.makefile("rb") as request:
            line, length, _ = (request.readline() for _ in range(3))
            body = request.read(int(length.split()[1]))
            connection.sendall(reply)
        return line, body

    with socket.socket(socket.AF_UNIX) as listener, ThreadPoolExecutor(1) as thread:
        listener.bind(config["daemon_socket"])
        listener.listen()
        listener.settimeout(30)
        yield lambda reply: thread.submit(answer, reply)


def test_it_passes_on_the_cni_variables_and_the_configuration_unchanged(config, daemon):
    awkward = 'a"b\\c\r\n\té€'
    asked = daemon(b'HTTP/1.1 202 ACCEPTED\r\nContent-Length: 11\r\n\r\n{"ips": []}')
    config["name"] = awkward

    done = call("ADD", json.dumps(config, indent=1, ensure_ascii=False).encode(), CNI_ARGS=awkward, SECRET="x")

    line, body = asked.result()
    request = Request.parse(body)
    assert line == b"POST /addNetwork HTTP/1.0\r\n"
    assert request.variables.keys() == {"CNI_COMMAND", "CNI_ARGS", "config_kuryr"}
    assert (request.variables["CNI_ARGS"], request.config) == (awkward, config)
    assert (done.returncode, done.stdout) == (0, b'{"ips": []}')


def test_a_refusal_is_printed_with_a_failing_status(config, daemon):
    daemon(b'HTTP/1.1 410 GONE\r\nContent-Length: 11\r\n\r\n{"code": 3}')

    done = call("ADD", config)

    assert (done.returncode, done.stdout) == (1, b'{"code": 3}')


@pytest.mark.parametrize(
    "reply", [b"", b"HTTP/1.1 202 ACC", b'HTTP/1.1 202 ACCEPTED\r\nContent-Length: 11\r\n\r\n{"ips']
)
def test_a_daemon_that_dies_during_the_call_means_try_again(config, daemon, reply):
    daemon(reply)

    assert json.loads(call("ADD", config).stdout)["code"] == 11


@pytest.mark.parametrize(("command", "code"), [("ADD", 11), ("GC", 11), ("STATUS", 50)])
def test_with_the_daemon_down_it_says_so_in_the_version_asked_for(config, command, code):
    done = call(command, config)

    error = json.loads(done.stdout)
    assert (done.returncode, error["code"], error["cniVersion"]) == (1, code, "0.4.0")
    assert error["msg"] == "kuryr-daemon is not answering; try again"


@pytest.mark.parametrize("command", ["DEL", "CHECK"])
def test_with_the_daemon_down_no_pod_is_kept_from_ending_or_made_to(config, command):
    done = call(command, config)

    assert (done.returncode, done.stdout) == (0, b"")


@pytest.mark.parametrize(("stdin", "version"), [({"cniVersion": "0.3.1"}, "0.3.1"), (b"", "1.1.0"), (b"[1", "1.1.0")])
def test_version_needs_neither_daemon_nor_configuration(stdin, version):
    done = call("VERSION", stdin)

    assert done.returncode == 0
    assert json.loads(done.stdout) == {"cniVersion": version, "supportedVersions": list(VERSIONS)}


@pytest.mark.parametrize(("command", "size", "code"), [(None, 0, 4), ("PLUG", 0, 4), ("ADD", 2**20 + 1, 7)])
def test_a_bad_call_gets_an_error_in_cni_form(command, size, code):
    done = call(command, b" " * size)

    assert (done.returncode, json.loads(done.stdout)["code"]) == (1, code)


def test_it_imports_only_the_socket_module_and_is_python_3_6():
    module = ast.parse(SHIM.read_text(), feature_version=(3, 6))

    assert [node.names[0].name for node in module.body if isinstance(node, ast.Import)] == ["_socket", "posix"]


def test_its_default_socket_is_the_daemons():
    assert f'"{socket_path(CniDaemon())}"' in SHIM.read_text()
