"""The Informer against an API server that follows a script, over real sockets."""

import json
import queue
import socket
import time
from urllib.parse import parse_qs, urlsplit

import pytest
import urllib3

from kuryr_pool.config.shared import Kubernetes
from kuryr_pool.kube import informer as informer_module
from kuryr_pool.kube import paths
from kuryr_pool.kube.client import KubeClient, KubeError
from kuryr_pool.kube.idle_limit import IdleLimit
from kuryr_pool.kube.informer import Informer
from kuryr_pool.model.cluster import Node
from tests.support.fault_proxy import FaultProxy
from tests.support.fault_rules import refuse

PATIENCE = 10


def node(name, version, uid=None, **labels):
    return {"metadata": {"name": name, "uid": uid or name, "resourceVersion": str(version), "labels": labels}}


class Exchange:
    """One request that the test has accepted, and answers by hand."""

    def __init__(self, connection):
        self.connection = connection
        with connection.makefile("rb") as request:
            target = urlsplit(request.readline().split()[1].decode())
            while request.readline().strip():
                pass
        self.query = {name: value for name, [value] in parse_qs(target.query).items()}

    def reply(self, document, status=200, headers=""):
        body = json.dumps(document)
        head = f"HTTP/1.1 {status} -\r\nConnection: close\r\n{headers}Content-Length: {len(body)}\r\n\r\n"
        self.connection.sendall((head + body).encode())

    def stream(self):
        self.connection.sendall(b"HTTP/1.1 200 OK\r\nConnection: close\r\nTransfer-Encoding: chunked\r\n\r\n")
        return self

    def chunk(self, data):
        self.connection.sendall(b"%x\r\n%s\r\n" % (len(data), data))

    def event(self, kind, document):
        self.chunk(json.dumps({"type": kind, "object": document}).encode() + b"\n")


class Server:
    def __init__(self):
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.listener.settimeout(PATIENCE)
        self.url = f"http://127.0.0.1:{self.listener.getsockname()[1]}"
        self.changes = queue.Queue()
        self.accepted = []
        self.informer = None

    def inform(self, url=None, pool=None, **options):
        client = KubeClient(pool or urllib3.PoolManager(), url or self.url, dict, connect_timeout=PATIENCE)
        self.informer = Informer(client, Kubernetes(), paths.NODES, Node.from_json, **options)
        self.informer.subscribe(self._changed)
        self.informer.start()
        return self.informer

    def _changed(self, old, new):
        self.changes.put((old and old.uid, new and new.uid))

    def next_changes(self, count):
        return [self.changes.get(timeout=PATIENCE) for _ in range(count)]

    def accept(self):
        self.accepted.append(self.listener.accept()[0])
        return Exchange(self.accepted[-1])

    def list(self, version, *items, more=""):
        exchange = self.accept()
        assert "watch" not in exchange.query
        exchange.reply({"metadata": {"resourceVersion": str(version), "continue": more}, "items": items})
        if not (items or "continue" in exchange.query):  # an empty list is asked for twice
            self.accept().reply({"metadata": {"resourceVersion": str(version), "continue": more}, "items": []})
        return exchange

    def watch(self, from_version):
        exchange = self.accept()
        assert (exchange.query.get("watch"), exchange.query.get("resourceVersion")) == ("true", str(from_version))
        return exchange


@pytest.fixture
def server():
    server = Server()
    yield server
    server.listener.close()
    for connection in server.accepted:
        connection.close()
    if server.informer:
        server.informer.stop()


class Impatient(urllib3.PoolManager):
    """Shortens whatever read time-out the client asks for. One that it does not ask for stays endless."""

    def urlopen(self, method, url, timeout, **options):
        patience = timeout.read_timeout and timeout.read_timeout / 200
        return super().urlopen(method, url, timeout=urllib3.Timeout(connect=PATIENCE, read=patience), **options)


def test_it_lists_every_page_then_watches_from_the_lists_version(server):
    informer = server.inform()
    server.list(5, node("a", 1), more="one")
    assert server.list(5, more="two").query["continue"] == "one"
    assert not informer.synced.is_set()
    server.list(5, node("b", 2))
    watch = server.watch(5).stream()
    assert informer.synced.is_set()
    watch.event("MODIFIED", node("a", 6))  # a heartbeat
    watch.event("MODIFIED", node("b", 7, pod_vif="nested-vlan"))
    watch.event("DELETED", node("a", 8))
    assert server.next_changes(4) == [(None, "a"), (None, "b"), ("b", "b"), ("a", None)]
    assert [one.pod_vif for one in informer.values()] == ["nested-vlan"]


@pytest.mark.parametrize("code", [410, 504])
@pytest.mark.parametrize("inside_a_200", [True, False])
def test_an_expired_watch_lists_again_and_reports_what_vanished(server, code, inside_a_200):
    server.inform()
    server.list(5, node("gone", 1), node("kept", 2), node("reborn", 3))
    status = {"kind": "Status", "code": code, "message": "too old resource version"}
    watch = server.watch(5)
    watch.stream().event("ERROR", status) if inside_a_200 else watch.reply(status, code)
    assert "resourceVersion" not in server.list(9, node("kept", 2), node("reborn", 8, uid="namesake")).query
    server.watch(9)
    assert server.next_changes(5)[3:] == [("reborn", "namesake"), ("gone", None)]
    assert server.changes.empty()


def test_told_to_relist_it_leaves_a_silent_watch_and_goes_back_to_an_earlier_version(server):
    informer = server.inform()
    server.list(900, node("kept", 2), node("forgotten", 800))
    server.watch(900).stream()
    informer.relist()
    server.list(5, node("kept", 2))
    server.watch(5)
    assert server.next_changes(3)[2] == ("forgotten", None)


def test_a_list_that_fails_half_way_deletes_nothing(server):
    informer = server.inform()
    server.list(5, node("a", 1), node("b", 2))
    server.watch(5).reply({}, 410)
    server.list(9, node("a", 1), more="expired")
    server.accept().reply({}, 410)
    assert "continue" not in server.accept().query
    assert len(informer.values()) == 2


def test_a_429_is_waited_out_and_causes_no_list(server):
    server.inform()
    server.list(5)
    refused = server.watch(5)
    began = time.monotonic()
    refused.reply({"message": "slow down"}, 429, "Retry-After: 1\r\n")
    server.watch(5)
    assert time.monotonic() - began >= 1


def test_a_stream_cut_in_mid_chunk_resumes_after_the_last_whole_event(server):
    server.inform()
    server.list(5)
    watch = server.watch(5).stream()
    line = json.dumps({"type": "ADDED", "object": node("a", 6)}).encode() + b"\n"
    watch.chunk(line[:20])
    watch.chunk(line[20:])
    watch.event("BOOKMARK", {"metadata": {"resourceVersion": "7"}})
    watch.connection.sendall(b'ff\r\n{"type": "ADDED", "obj')
    watch.connection.close()
    server.watch(7).stream().event("ADDED", node("b", 8))
    assert server.next_changes(2) == [(None, "a"), (None, "b")]


def test_a_silently_dropped_list_or_watch_times_out_and_is_repeated(server):
    server.inform(pool=Impatient())
    server.accept()
    server.list(5)
    server.watch(5).stream().event("ADDED", node("a", 6))
    server.watch(6)


def test_a_silently_dropped_request_fails_as_unanswered(server):
    with pytest.raises(KubeError, match="no answer") as raised:
        KubeClient(Impatient(), server.url, dict, PATIENCE).request("PATCH", paths.pod("shop", "web"), {})
    assert raised.value.status is None


def test_an_optional_kind_is_empty_until_it_is_installed(server):
    informer = server.inform(optional=True)
    server.accept().reply({}, 404)
    assert informer.synced.wait(PATIENCE)
    server.list(5, node("a", 1))
    assert server.next_changes(1) == [(None, "a")]


def test_stop_interrupts_a_quiet_watch(server):
    informer = server.inform()
    server.list(5)
    server.watch(5).stream().event("ADDED", node("a", 6))
    server.next_changes(1)
    informer.stop()
    assert not informer.alive


def test_a_watch_through_the_fault_proxy_survives_a_refusal_and_a_cut(server):
    with FaultProxy(server.url) as proxy:
        proxy.faults.on("GET /api/v1/nodes", refuse(503))
        informer = server.inform(proxy.url)
        server.list(5)
        server.watch(5).stream().event("ADDED", node("a", 6))
        assert server.next_changes(1) == [(None, "a")]
        proxy.cut_streams()
        server.watch(6).stream().event("ADDED", node("b", 7))
        assert server.next_changes(1) == [(None, "b")]
        informer.stop()
    assert [call.status for call in proxy.faults.calls[:2]] == [503, 200]


def test_a_quiet_watch_that_a_proxy_cuts_resumes_with_no_complaint_and_then_ends_in_time(server, monkeypatch, caplog):
    now = 0
    monkeypatch.setattr(informer_module, "IdleLimit", lambda longest: IdleLimit(longest, lambda: now))
    server.inform()
    server.list(5, node("a", 1))
    server.next_changes(1)
    for version in (5, 6):
        watch = server.watch(version).stream()
        watch.event("ADDED", node(f"node{version}", version + 1))
        server.next_changes(1)
        now += 20
        watch.connection.close()
    assert server.watch(7).query["timeoutSeconds"] == "17"
    assert caplog.text == ""


def test_a_proxys_504_causes_no_list(server):
    server.inform()
    server.list(5)
    server.watch(5).reply("<h1>Gateway Time-out</h1>", 504)
    server.watch(5)
