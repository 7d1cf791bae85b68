"""The command asks the cluster that kubectl would, and says which before it changes it."""

import json

import pytest

from kuryr_pool.kube import paths
from tests.support.small_servers import serving


@pytest.fixture
def elsewhere(cli, monkeypatch):
    """$KUBECONFIG names another cluster, without kuryr-pool. Yields its URL and the requests that it got."""
    asked = []

    def answer(request):
        asked.append(f"{request.command} {request.path}")
        if request.path == paths.named(paths.NAMESPACES, "kube-system"):
            return 200, {"metadata": {"uid": "another-id"}}, {}
        return (200, {"metadata": {}, "items": []}, {}) if request.command == "GET" else (404, {}, {})

    with serving(answer) as url:
        document = json.loads(cli.kubeconfig.read_text())
        document["clusters"][0]["cluster"]["server"] = url
        other = cli.kubeconfig.with_name("elsewhere")
        other.write_text(json.dumps(document))
        monkeypatch.setenv("KUBECONFIG", str(other))
        cli.start()
        yield url, asked


def test_the_socket_is_not_asked_when_kubectl_would_ask_another_server(cli, elsewhere, monkeypatch):
    outcome = cli.run("purge", "--yes")
    assert outcome.status == 3
    assert "not installed in this cluster" in outcome.err
    assert "KUBECONFIG=/dev/null" in outcome.err
    monkeypatch.setenv("KUBECONFIG", "/dev/null")
    assert not cli.ask("status")["draining"]


def test_the_socket_is_asked_when_kubectl_would_ask_the_controllers_server(cli, elsewhere):
    url, asked = elsewhere
    cli.write_config(f"[kubernetes]\napi_root = {url}/")
    assert cli.ask("status")["cluster_id"]
    assert asked == []


@pytest.mark.parametrize("words", [("purge", "--evict", "--yes"), ("migrate",)])
def test_nothing_is_changed_when_the_socket_and_the_api_are_two_clusters(cli, elsewhere, words):
    url, asked = elsewhere
    cli.write_config(f"[kubernetes]\napi_root = {url}")
    outcome = cli.run(*words)
    assert outcome.status == 1
    assert "serves another cluster" in outcome.err
    assert all(request.startswith("GET") for request in asked)
    assert not cli.ask("status")["draining"]


def test_a_purge_by_id_sees_the_controller_on_this_machine_whatever_kubectl_would_ask(cli, world, elsewhere):
    world.run(30)
    cluster_id = world.leader.term.deps.cloud.mark.cluster_id
    outcome = cli.run("purge", "--yes", "--cluster-id", cluster_id, "--clouds-file", cli.clouds)
    assert "controller is running" in outcome.err


@pytest.mark.parametrize("command", ["purge", "migrate"])
def test_the_cluster_is_named_on_standard_error(either_way, command, monkeypatch):
    cli = either_way
    monkeypatch.setenv("KUBECONFIG", str(cli.kubeconfig))
    cli.write_config(f"[kubernetes]\nkubeconfig = {cli.kubeconfig}")
    cli.start()
    outcome = cli.run(command, "--dry-run", "-o", "json")
    way = f"the socket {cli.socket}" if cli.transport == "socket" else "the context c at http://127.0.0.1:"
    assert outcome.err.startswith(f"kuryr-pool: Cluster {cli.ask('status')['cluster_id']}, through {way}")
    assert outcome.json


@pytest.mark.parametrize("text", [None, "users:\n\t- ann", "current-context: gone"])
def test_a_kubeconfig_that_cannot_work_gives_status_2_and_no_other_cluster_is_asked(cli, monkeypatch, text):
    cli.start()
    broken = cli.kubeconfig.with_name("broken")
    if text:
        broken.write_text(text)
    monkeypatch.setenv("KUBECONFIG", str(broken))
    outcome = cli.run("status")
    assert (outcome.status, outcome.out, outcome.err.count("\n")) == (2, "", 1)
    assert str(broken) in outcome.err
