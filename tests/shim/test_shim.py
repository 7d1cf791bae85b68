"""Every build of the shim as a runtime runs it, against a socket that plays the daemon."""

import ast
import functools
import json
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kuryr_pool.config.daemon import CniDaemon
from kuryr_pool.daemon.cni.request import Request
from kuryr_pool.daemon.errors import Code
from kuryr_pool.daemon.guard import files
from kuryr_pool.daemon.names import VERSIONS
from kuryr_pool.daemon.setup.installer import socket_path


def run(program, command, stdin, **variables):
    stdin = stdin if isinstance(stdin, bytes) else json.dumps(stdin).encode()
    command = {"CNI_COMMAND": command} if command else {}
    done = subprocess.run(program, input=stdin, env=command | variables, capture_output=True, timeout=90)
    assert done.stderr == b""
    return done


@pytest.fixture(params=["python", "native", "sanitized", "arm64"])
def call(request, programs):
    return functools.partial(run, programs[request.param])


@pytest.fixture
def config(listener):
    return {"cniVersion": "0.4.0", "daemon_socket": listener.getsockname()}


@pytest.fixture
def down(tmp_path):
    return {"cniVersion": "0.4.0", "daemon_socket": f"{tmp_path.parent}/none"}


def test_it_passes_on_the_cni_variables_and_the_configuration_unchanged(call, config, daemon):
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


def test_a_refusal_is_printed_with_a_failing_status(call, config, daemon):
    daemon(b'HTTP/1.1 410 GONE\r\nContent-Length: 11\r\n\r\n{"code": 3}')

    done = call("ADD", config)

    assert (done.returncode, done.stdout) == (1, b'{"code": 3}')


@pytest.mark.parametrize(
    "reply", [b"", b"HTTP/1.1 202 ACC", b'HTTP/1.1 202 ACCEPTED\r\nContent-Length: 11\r\n\r\n{"ips']
)
def test_a_daemon_that_dies_during_the_call_means_try_again(call, config, daemon, reply):
    daemon(reply)

    assert json.loads(call("ADD", config).stdout)["code"] == 11


@pytest.mark.parametrize(("command", "code"), [("ADD", 11), ("GC", 11), ("STATUS", 50)])
def test_with_the_daemon_down_it_says_so_in_the_version_asked_for(call, down, command, code):
    done = call(command, down)

    error = json.loads(done.stdout)
    assert (done.returncode, error["code"], error["cniVersion"]) == (1, code, "0.4.0")
    assert error["msg"] == "kuryr-daemon is not answering; try again"


@pytest.mark.parametrize("command", ["DEL", "CHECK"])
def test_with_the_daemon_down_no_pod_is_kept_from_ending_or_made_to(call, down, command):
    done = call(command, down)

    assert (done.returncode, done.stdout) == (0, b"")


@pytest.mark.parametrize(("stdin", "version"), [({"cniVersion": "0.3.1"}, "0.3.1"), (b"", "1.1.0"), (b"[1", "1.1.0")])
def test_version_needs_neither_daemon_nor_configuration(call, stdin, version):
    done = call("VERSION", stdin)

    assert done.returncode == 0
    assert json.loads(done.stdout) == {"cniVersion": version, "supportedVersions": list(VERSIONS)}


@pytest.mark.parametrize(("command", "size", "code"), [(None, 0, 4), ("PLUG", 0, 4), ("ADD", 2**20 + 1, 7)])
def test_a_bad_call_gets_an_error_in_cni_form(call, command, size, code):
    done = call(command, b" " * size)

    assert (done.returncode, json.loads(done.stdout)["code"]) == (1, code)


@pytest.mark.parametrize(
    "stdin", [b"", b'{"cniVersion": "1.0.0", "na', b'{"name": "\xff\xfe\0"}', bytes(2**19)], ids=len
)
def test_a_configuration_that_is_empty_cut_off_or_not_text_is_left_to_the_daemon(call, config, daemon, stdin):
    stdin = json.dumps(config).encode() + stdin
    asked = daemon(b"HTTP/1.1 204 No Content\r\n\r\n")

    assert call("DEL", stdin).returncode == 0
    assert json.loads(asked.result()[1].decode("latin-1"))["config_kuryr"].encode("latin-1") == stdin


def test_only_the_top_level_names_the_socket_and_the_version(call, down):
    nested = {"cniVersion": "0.3.1", "daemon_socket": "", "text": '"}, "cniVersion": "0.1.0'}

    error = json.loads(call("ADD", {"before": [nested], **down, "prevResult": nested}).stdout)

    assert (error["cniVersion"], error["details"]) == ("0.4.0", "No such file or directory")


@pytest.mark.parametrize("path", ["", "\0abstract", "/" + "x" * 107, "/a\nb"], ids=["empty", "nul", "long", "line"])
def test_a_path_that_cannot_be_the_sockets_is_named(call, path):
    assert json.loads(call("ADD", {"daemon_socket": path}).stdout)["details"] == "daemon_socket is not a socket's path"


def test_an_answer_without_end_is_given_up(call, config, daemon):
    daemon(b"HTTP/1.1 202 Accepted\r\n\r\n" + bytes(5 << 20))

    assert json.loads(call("ADD", config).stdout)["details"] == "its answer is larger than 4 MiB"


def test_a_daemon_that_hangs_means_try_again(programs, down):
    with socket.socket(socket.AF_UNIX) as hung, ThreadPoolExecutor(len(programs)) as threads:
        hung.bind(path := down["daemon_socket"] + "-hung")
        hung.listen()
        answers = threads.map(lambda program: run(program, "GC", {"daemon_socket": path}).stdout, programs.values())
        errors = list(map(json.loads, answers))

    assert {(error["code"], error["details"]) for error in errors} == {(Code.TRY_AGAIN, "timed out")}


def test_the_python_one_imports_only_built_in_modules_and_is_python_3_6(programs):
    module = ast.parse(programs["python"][-1].read_text(), feature_version=(3, 6))

    assert [node.names[0].name for node in ast.walk(module) if isinstance(node, ast.Import)] == ["_socket", "posix"]


@pytest.mark.parametrize("build", ["python", "native", "arm64"])
def test_its_default_socket_is_the_daemons(programs, build):
    assert socket_path(CniDaemon()).encode() in programs[build][-1].read_bytes()


@pytest.mark.parametrize("build", ["native", "arm64"])
def test_the_native_one_needs_no_library(programs, build):
    segments = subprocess.check_output(["readelf", "--program-headers", programs[build][-1]], text=True)

    assert ("LOAD" in segments, "INTERP" in segments) == (True, False)


def mixed(*pieces):
    return st.lists(st.sampled_from(pieces) | st.binary(max_size=3), max_size=12).map(b"".join)


PUNCTUATION = (b"{", b"}", b"[", b"]", b'"', b":", b" : ", b",", b"\\", b'\\"', b"\\\\", b"\n")
VERSION_FIELDS = (b'"cniVersion"', b'"cniVersion":"0.3.1"', b'"0.4.0"', b"1", b"." * 15)
PATH_PIECES = (b"\\u", b"\\u00e9", b"\\u0000", b"\\ud800", b"\\u002f", b"00", b"\\/", b"\\", b"\\\\", b"x" * 40)
STATUS_LINES = (b"HTTP/1.1 202 Accepted", b"HTTP/1.1 204 No Content", b"HTTP/1.1 410 Gone", b"HTTP/1.1 2", b"")
HEADERS = (b"\r\nContent-Length: ", b"\r\nContent-Length: 2", b"\r\nX: y", b"0", b"1", b"9" * 7, b"\r", b"\r\n")
FUZZ = settings(derandomize=True, deadline=None, max_examples=150)
COMMANDS = st.sampled_from(["ADD", "DEL", "CHECK", "GC", "STATUS"])


def outcome(program, *call, **variables):
    done = run(program, *call, **variables)
    return done.returncode, done.stdout


@FUZZ
@given(st.sampled_from([b"", b"{"]), mixed(*PUNCTUATION, *VERSION_FIELDS))
def test_both_find_the_same_version_in_any_text(programs, start, text):
    assert outcome(programs["sanitized"], "VERSION", start + text) == outcome(
        programs["python"], "VERSION", start + text
    )


@FUZZ
@given(COMMANDS, mixed(*PATH_PIECES))
def test_both_make_the_same_of_any_path(programs, command, name):
    # Nothing can be under /dev/null, so no path leads to a socket.
    stdin = b'{"daemon_socket": "/dev/null/%s "}' % name.replace(b'"', b"")

    assert outcome(programs["sanitized"], command, stdin) == outcome(programs["python"], command, stdin)


@FUZZ
@given(
    COMMANDS,
    st.binary(max_size=30),
    st.binary(max_size=30).map(lambda value: value.replace(b"\0", b"")),
    st.tuples(st.sampled_from(STATUS_LINES), mixed(*HEADERS), st.sampled_from([b"\r\n\r\n", b""]), st.binary()),
)
def test_both_send_the_same_request_and_make_the_same_of_any_reply(
    programs, listener, daemon, command, rest, variable, reply
):
    stdin = json.dumps({"daemon_socket": listener.getsockname()}).encode() + rest

    def exchange(program):
        asked = daemon(b"".join(reply))
        return outcome(program, command, stdin, CNI_ARGS=variable), asked.result()

    assert exchange(programs["sanitized"]) == exchange(programs["python"])


@pytest.mark.parametrize("build", ["python", "native", "arm64"])
def test_a_purge_knows_it_for_ours(programs, build, tmp_path):
    files.install_shim(tmp_path / "kuryr-cni", programs[build][-1].read_bytes())

    files.uninstall(tmp_path / "kuryr-cni", tmp_path / "10-kuryr.conflist")

    assert list(tmp_path.iterdir()) == []
