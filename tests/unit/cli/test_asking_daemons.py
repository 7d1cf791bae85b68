"""The controller asks each daemon how it is now, and for its part of a bug report."""

import json
import socket
import tarfile
import threading
import time
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from kuryr_pool.config.daemon import CniHealthServer
from kuryr_pool.kube import paths
from kuryr_pool.management.protocol import ROUTE
from kuryr_pool.model import report_token
from tests.support.breakages import findings
from tests.support.fault_rules import FOREVER, Answer

SECRET = "hunter2"


@pytest.fixture
def daemon(cli, world):
    """That of the node `up`, on loopback. Nothing listens on the node `down`."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self._answer(*server.readiness)

        def do_POST(self):
            token, key = (
                self.rfile.read(int(self.headers["Content-Length"])),
                world.nodes["up"].inventory.spec.signing_key,
            )
            self._answer(*((200, server.report) if report_token.is_valid(token, key, time.time()) else (403, b"no")))

        def _answer(self, status, body):
            if status:
                self.send_response_only(status)
                self.end_headers()
                self.wfile.write(body)

    for name in ("node1", "node2"):
        world.delete_node(name)
    world.add_node("up", "127.0.0.1")
    world.add_node("down", "127.0.0.2")
    with HTTPServer(("127.0.0.1", 0), Handler) as server, socket.socket() as not_listening:
        server.readiness, server.report = (200, b"ok"), json.dumps({"links.txt": "eth0", "../../out": ""}).encode()
        not_listening.bind(("127.0.0.2", server.server_port))
        world.settings = replace(world.settings, cni_health_server=CniHealthServer(port=server.server_port))
        thread = threading.Thread(target=server.serve_forever, args=(0.005,))
        thread.start()
        yield server
        server.shutdown()
        thread.join()


def test_a_daemon_that_is_not_running_is_shown_by_all_three_commands(cli, world, daemon):
    cli.start()
    pod, cause = world.start_pod("down"), "NodeNotAnswering: down: kuryr-daemon is not running"

    assert {node["node"]: node["daemon"] for node in cli.ask("status")["nodes"]} == {
        "up": "ready",
        "down": "not answering",
    }
    assert f"! {cause}" in cli.run("status").out
    (error, text), passed = findings(cli, "daemons")
    assert (error, text.startswith(cause), passed) == ("error", True, ("ok", "Ready on 1 of 2 nodes"))
    assert "NodeNotAnswering: kuryr-daemon is not running" in cli.run("explain", pod.name).out


@pytest.mark.parametrize(
    ("answer", "words"), [((500, b"no bridge"), "is not ready: no bridge"), ((None, b""), "does not answer")]
)
def test_doctor_asks_anew_and_gives_the_daemons_own_cause(cli, daemon, answer, words):
    cli.start()
    cli.ask("status")
    daemon.readiness = answer

    assert [level for level, text in findings(cli, "daemons") if f"up: kuryr-daemon {words}" in text] == ["error"]


def read_report(cli, path):
    cli.transport = "kubernetes"
    # The stand-in has no version, and selects by no label.
    cli.world.kube.faults.on("GET /version", lambda _: Answer(200, {"gitVersion": "v1"}), FOREVER)
    no_pods = Answer(200, {"metadata": {}, "items": []})
    cli.world.kube.faults.on("GET /api/v1/pods", lambda _: no_pods, FOREVER, lambda call: "labelSelector" in call.query)
    outcome = cli.run("report", path)
    assert outcome.status == 0, outcome
    with tarfile.open(path) as archive:
        return {one.name.partition("/")[2]: archive.extractfile(one).read().decode() for one in archive}


def test_a_report_has_every_part_that_can_be_had_and_no_secret(cli, world, daemon, tmp_path):
    copy = {"kubectl.kubernetes.io/last-applied-configuration": SECRET}
    world.kube.admin("PATCH", paths.named(paths.NODES, "up"), {"metadata": {"annotations": copy}})
    cli.start(api_root=f"https://admin:{SECRET}@kubernetes.invalid")
    world.start_pod("up", annotations=copy)
    keys = [node.inventory.spec.signing_key for node in world.nodes.values()]

    files = read_report(cli, path := tmp_path / "report.tar.gz")

    assert (files["nodes/up/links.txt"], path.stat().st_mode & 0o777) == ("eth0", 0o600)
    assert "api_root = https://kubernetes.invalid" in files["controller/kuryr.conf"]
    assert len(json.loads(files["kubernetes/portinventories.json"])) == 2
    assert "NodeNotAnswering" in files["doctor.txt"]
    assert [line.partition(":")[0] for line in files["missing.txt"].splitlines()] == ["node down"]
    assert [name for name in files if ".." in name.split("/")] == []
    assert [name for name, text in files.items() if any(secret in text for secret in (SECRET, *keys))] == []


@pytest.mark.parametrize("body", [b"<html>", b'{"links.txt": 7}', b"[" * 100_000], ids=["text", "number", "nested"])
def test_a_daemons_answer_that_is_no_report_is_named(cli, daemon, body):
    cli.start()
    daemon.report = body

    _, text = cli.exchange("POST", ROUTE, {"operation": "report.node", "arguments": {"node": "up"}})

    assert "Its daemon gives no report" in text
