"""Requests that are wrong get a 4xx in CNI form and change nothing."""

import http.client
import json
import socket
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from prometheus_client import CollectorRegistry

from kuryr_pool.config.daemon import CniDaemon
from kuryr_pool.config.settings import Settings
from kuryr_pool.daemon.agent import Agent
from kuryr_pool.daemon.cni.request import MAX_BODY
from kuryr_pool.runtime.server import Server

CONFIG = {"cniVersion": "1.1.0", "name": "kuryr", "prevResult": {}, "cni.dev/valid-attachments": []}
VARIABLES = {
    "CNI_CONTAINERID": "abc",
    "CNI_NETNS": "/nowhere",
    "CNI_IFNAME": "eth0",
    "CNI_ARGS": "K8S_POD_NAMESPACE=default;K8S_POD_NAME=web;K8S_POD_UID=1",
}
VERBS = ["add", "del", "check", "gc"]
KEYS = st.sampled_from(["interfaces", "ips", "routes", "containerID", "ifname"])
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text() | st.text().map("/{}".format),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=6,
)


class Api:
    def __init__(self, path):
        self.path = path

    def connect(self):
        connection = http.client.HTTPConnection("daemon")
        connection.sock = socket.socket(socket.AF_UNIX)
        connection.sock.settimeout(10)
        connection.sock.connect(self.path)
        return connection

    def send(self, method, route, body=None, **headers):
        connection = self.connect()
        try:
            connection.request(method, route, body, headers)
            response = connection.getresponse()
            return response.status, response.read()
        finally:
            connection.close()

    def call(self, verb, variables=None, config=None):
        body = VARIABLES | (variables or {}) | {"config_kuryr": json.dumps(CONFIG | (config or {}))}
        status, reply = self.send("POST", f"/{verb}Network", json.dumps(body))
        return status, json.loads(reply or "null")


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    run_dir = tmp_path_factory.mktemp("run")
    node = Agent(
        Settings(cni_daemon=CniDaemon(run_dir=str(run_dir))), None, lambda: False, lambda: False, None, lambda: None
    )
    site = node.listen(CollectorRegistry())
    server = Server([site])
    node.calls.queue.start()
    server.start()
    yield Api(site.listener.getsockname())
    server.stop()
    node.calls.queue.stop()
    assert [path.name for path in run_dir.iterdir()] == ["kuryr-daemon.sock"]


def test_only_its_owner_can_open_the_socket(api):
    assert Path(api.path).stat().st_mode & 0o777 == 0o600


def test_health_and_status_say_why_the_node_is_not_ready(api):
    assert api.send("GET", "/health") == (503, b"waiting for the Kubernetes API")
    assert api.call("status") == (503, {"cniVersion": "1.1.0", "code": 50, "msg": "waiting for the Kubernetes API"})


@pytest.mark.parametrize(
    ("verb", "variables", "config", "code", "words"),
    [
        ("add", {}, {"cniVersion": "0.2.0"}, 1, "not '0.2.0'"),
        ("check", {}, {"cniVersion": "0.3.1"}, 1, "CHECK needs cniVersion 0.4.0"),
        ("gc", {}, {"cniVersion": "1.0.0"}, 1, "GC needs cniVersion 1.1.0"),
        ("add", {"CNI_CONTAINERID": "../../etc"}, {}, 4, "CNI_CONTAINERID cannot be"),
        ("del", {"CNI_CONTAINERID": ""}, {}, 4, "CNI_CONTAINERID is missing"),
        ("add", {"CNI_IFNAME": "../all"}, {}, 4, "CNI_IFNAME"),
        ("add", {"CNI_IFNAME": "x" * 16}, {}, 4, "CNI_IFNAME"),
        ("add", {"CNI_NETNS": "/" + "x" * 300}, {}, 4, "CNI_NETNS"),
        ("add", {"CNI_ARGS": "K8S_POD_NAMESPACE=default"}, {}, 4, "K8S_POD_NAME in CNI_ARGS is missing"),
        ("add", {}, {"name": None}, 7, "needs a name"),
        ("add", {}, {"prevResult": {"ips": 3}}, 6, "prevResult"),
        ("gc", {}, {"cni.dev/valid-attachments": [{}]}, 7, "containerID"),
    ],
)
def test_a_wrong_part_is_named(api, verb, variables, config, code, words):
    status, error = api.call(verb, variables, config)

    assert (status, error["code"]) == (400, code)
    assert words in error["msg"]


def test_the_configuration_may_be_an_object_as_kuryr_sent_it(api):
    assert api.send("POST", "/delNetwork", json.dumps(VARIABLES | {"config_kuryr": CONFIG})) == (204, b"")


@pytest.mark.parametrize("size", [MAX_BODY + 1, 20 * MAX_BODY])
def test_a_request_past_the_limit_is_refused(api, size):
    status, reply = api.send("POST", "/addNetwork", b" " * size)

    assert (status, json.loads(reply)["msg"]) == (413, "the request is larger than 1 MiB")


def test_a_request_that_declares_too_much_is_refused_before_it_is_sent(api):
    assert api.send("POST", "/addNetwork", b"", **{"Content-Length": str(10**10)})[0] == 413


@pytest.mark.parametrize(("method", "route", "status"), [("GET", "/addNetwork", 405), ("POST", "/other", 404)])
def test_other_routes_are_refused(api, method, route, status):
    assert api.send(method, route)[0] == status


@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.sampled_from(VERBS), st.binary() | st.just(b"[" * 100_000) | JSON.map(lambda v: json.dumps(v).encode()))
def test_any_other_body_is_undecodable(api, verb, body):
    status, reply = api.send("POST", f"/{verb}Network", body)

    assert (status, json.loads(reply)["code"]) == (400, 6)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.sampled_from(VERBS), st.sampled_from([*VARIABLES, *CONFIG]), JSON)
def test_no_value_of_any_field_makes_the_daemon_fail(api, verb, field, value):
    status, reply = api.call(verb, *[{field: value} if field in part else {} for part in (VARIABLES, CONFIG)])

    assert (status, reply) == (204, None) or (400 <= status < 500 and reply.keys() == {"cniVersion", "code", "msg"})
