"""A 429 means to wait as told, from the API server, Keystone and Neutron alike."""

import os
import socket
import types

import pytest

from kuryr_pool.cli.main import main
from kuryr_pool.config.controller import Neutron
from kuryr_pool.config.shared import Kubernetes
from kuryr_pool.kube.client import KubeError
from kuryr_pool.kube.connection import connect
from kuryr_pool.kube.writer import Writer
from kuryr_pool.management.protocol import FAILED
from kuryr_pool.model.proof import Gate
from kuryr_pool.model.trouble import NotYetError
from kuryr_pool.neutron.api import Api
from kuryr_pool.neutron.errors import NeutronError, NoAnswerError
from kuryr_pool.neutron.transport import SdkTransport
from kuryr_pool.runtime import throttling
from tests.support.small_servers import SmallCloud, serving

NOON = "Thu, 01 Jan 2026 12:00:00 GMT"
HANG_UP = object()


def wait(seconds):
    return 429, None, {"Retry-After": str(seconds)}


def hanging_up(answer):
    def answer_or_hang_up(request):
        if (found := answer(request)) is HANG_UP:
            request.connection.shutdown(socket.SHUT_RDWR)
            raise ConnectionError
        return found

    return answer_or_hang_up


@pytest.fixture(autouse=True)
def slept(monkeypatch, tmp_path):
    """The waits, which take no time and have no random part."""
    for name in [name for name in os.environ if name.startswith(("OS_", "KU")) or "proxy" in name.lower()]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    waits = []
    monkeypatch.setattr(throttling, "time", types.SimpleNamespace(sleep=waits.append, time=lambda: 0.0))
    monkeypatch.setattr(throttling.random, "uniform", lambda *_: 0)
    return waits


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"Retry-After": " 7 "}, 7),
        ({"Retry-After": "Thu, 01 Jan 2026 12:00:09 GMT", "Date": NOON}, 9),
        ({"Retry-After": "Thu Jan  1 12:00:09 2026", "Date": NOON}, 9),
        ({"Retry-After": "Thu, 01 Jan 1970 00:00:30 GMT"}, 30),
        ({"Retry-After": "Thu, 01 Jan 2026 11:00:00 GMT", "Date": NOON}, 0),
        ({"Retry-After": "Fri, 31 Dec 9999 23:59:59 GMT"}, 300),
        ({"Retry-After": "9" * 5000}, 300),
        *(({"Retry-After": text}, 0) for text in ("", "-5", "soon", "nan", "²", "Thu, 99 Jan 2026 12:00:00 GMT")),
        ({}, 0),
    ],
)
def test_retry_after_is_seconds_or_a_date_and_is_bounded(headers, seconds):
    assert throttling.retry_after(headers) == seconds


@pytest.fixture
def kube(tmp_path):
    """An API server that gives its `answers`, and then an empty object."""
    server = types.SimpleNamespace(answers=[], asked=[])

    def answer(request):
        server.asked.append(request.command)
        return server.answers.pop(0) if server.answers else (200, {}, {})

    (token := tmp_path / "token").write_text("first")
    with serving(hanging_up(answer)) as server.url:
        server.client = connect(Kubernetes(api_root=server.url, token_file=str(token)), "test")
        yield server


def test_a_write_to_kubernetes_waits_as_told_and_is_sent_again(kube, slept):
    kube.answers = [wait(3), wait(5)]
    assert kube.client.request("POST", "/", {}) == {}
    assert (slept, kube.asked) == ([3, 5], ["POST"] * 3)


def test_with_no_time_named_the_waits_grow_and_end(kube, slept):
    kube.answers = [(429, None, {})] * 9
    with pytest.raises(KubeError) as raised:
        kube.client.request("GET", "/")
    assert slept == [0.5, 1, 2, 4]
    assert (raised.value.refused, raised.value.as_trouble().reason) == (False, "RateLimited")


def test_a_wait_that_outlasts_the_callers_time_out_is_left_to_the_caller(kube, slept):
    kube.answers = [wait(4)]
    with pytest.raises(KubeError) as raised:
        kube.client.request("GET", "/", timeout=3)
    assert (slept, raised.value.retry_after) == ([], 4)


def gate_that_shuts_in_a_wait(slept):
    def check():
        if slept:
            raise NotYetError("no longer leading")

    return Gate(check)


def test_a_write_to_kubernetes_passes_its_gate_again_after_a_wait(kube, slept):
    kube.answers = [wait(3)]
    with pytest.raises(NotYetError):
        Writer(kube.client, gate_that_shuts_in_a_wait(slept)).create("/", {})
    assert kube.asked == ["POST"]


def test_a_proxys_429_does_not_pass_for_the_acceptance_of_a_new_token(kube, tmp_path):
    kube.client.request("GET", "/")
    (tmp_path / "token").write_text("revoked")
    kube.answers = [wait(1), (401, None, {})]
    assert kube.client.request("GET", "/") == {}


def test_a_read_but_no_write_is_repeated_when_kubernetes_hangs_up(kube):
    kube.answers = [HANG_UP]
    assert kube.client.request("GET", "/") == {}
    kube.answers = [HANG_UP]
    with pytest.raises(KubeError, match="no answer"):
        kube.client.request("POST", "/", {})
    assert kube.asked == ["GET", "GET", "POST"]


def test_the_command_waits_as_told_within_its_timeout(kube, slept, tmp_path, capsys):
    (conf := tmp_path / "kuryr.conf").write_text(
        f"[kubernetes]\napi_root = {kube.url}\ntoken_file = {tmp_path}/token\n[pool_manager]\nsock_file = {tmp_path}/no"
    )
    taken, ended = {"metadata": {"name": "cli-1"}}, {"status": {"phase": FAILED, "error": "the leader's answer"}}
    kube.answers = [wait(40), (201, taken, {}), wait(50), (200, ended, {})]
    main(["--config-file", str(conf), "pools", "list"])
    assert (slept, "the leader's answer" in capsys.readouterr().err) == ([40, 50], True)

    kube.answers = [wait(40)]
    assert main(["--config-file", str(conf), "--timeout", "30", "pools", "list"])
    assert (slept, "429" in capsys.readouterr().err) == ([40, 50], True)


@pytest.fixture
def cloud(tmp_path, slept):
    cloud, path = SmallCloud(), tmp_path / "clouds.yaml"
    with serving(hanging_up(cloud)) as url:

        def write(password):
            login = f"auth_url: '{url}/v3', username: ann, project_name: shop, password: {password}"
            path.with_name("new").write_text(f"clouds: {{one: {{auth: {{{login}}}}}}}")
            path.with_name("new").replace(path)

        write("old-secret")
        cloud.write, cloud.transport = write, SdkTransport(Neutron("one", str(path)), lambda: sum(slept))
        yield cloud


@pytest.mark.parametrize("path", ["/v3", "/v3/auth/tokens", "/v2.0/ports"], ids=["discovery", "login", "Neutron"])
def test_a_create_waits_as_the_cloud_tells_it_and_is_sent_again(cloud, slept, path):
    cloud.spoilt[path] = [wait(3), wait(20)]
    assert Api(cloud.transport).create("ports", {})["ports"]
    assert (slept, cloud.spoilt[path]) == ([3, 20], [])


def test_a_429_from_keystone_denies_no_project(cloud, slept):
    cloud.spoilt["/v3/projects/shop"] = [wait(3)]
    assert cloud.transport.project_exists("shop")
    assert slept == [3]


def test_what_one_call_is_told_holds_back_the_others(cloud, slept):
    cloud.spoilt["/v2.0/ports"] = [wait(100)]
    for path in ("/ports", "/networks"):
        with pytest.raises(NeutronError, match="says to wait 100 s") as raised:
            Api(cloud.transport).call("GET", path)
        error = raised.value
        assert (error.reason, error.retry_after, error.outage, error.unclear) == ("RateLimited", 100, True, False)
    assert "/v2.0/networks" not in cloud.paths
    assert Api(cloud.transport, patience=180).call("GET", "/networks")
    assert slept == [100]


def test_a_write_to_neutron_passes_its_gate_again_after_a_wait(cloud, slept):
    cloud.spoilt["/v2.0/ports"] = [wait(3)]
    with pytest.raises(NotYetError):
        Api(cloud.transport, gate=gate_that_shuts_in_a_wait(slept)).create("ports", {})
    assert cloud.paths.count("/v2.0/ports") == 1


def test_new_credentials_that_are_told_to_wait_are_not_taken_for_bad(cloud, caplog):
    api = Api(cloud.transport)
    api.call("GET", "/ports")
    cloud.write("new-secret")
    cloud.secrets, cloud.spoilt["/v3/auth/tokens"] = {"new-secret"}, [wait(3)]
    assert api.call("GET", "/ports")
    assert "Keeping the old" not in caplog.text


def test_a_read_but_no_write_is_repeated_when_neutron_hangs_up(cloud):
    api = Api(cloud.transport)
    cloud.spoilt["/v2.0/ports"] = [HANG_UP]
    assert api.call("GET", "/ports")
    cloud.spoilt["/v2.0/ports"] = [HANG_UP]
    with pytest.raises(NoAnswerError):
        api.create("ports", {})
    assert cloud.paths.count("/v2.0/ports") == 3
