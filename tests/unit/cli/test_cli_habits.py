"""What a user of kubectl expects: namespaces, contexts, formats and versions."""

import json
import subprocess
import sys

import prometheus_client
import pytest
import yaml

from kuryr_pool import __version__
from kuryr_pool.cli.output import table
from kuryr_pool.kube import paths
from kuryr_pool.management import operations
from kuryr_pool.runtime.health import metrics_sites


@pytest.fixture
def two_contexts(cli, world, monkeypatch):
    """The current one has the namespace shop, and `bare` has none. Each namespace has a pod web."""
    document = json.loads(cli.kubeconfig.read_text())
    (current,) = document["contexts"]
    document["contexts"].append({"name": "bare", "context": dict(current["context"])})
    current["context"]["namespace"] = "shop"
    cli.kubeconfig.write_text(json.dumps(document))
    monkeypatch.setenv("KUBECONFIG", str(cli.kubeconfig))
    cli.start()
    for name in ("shop", "bank"):
        world.add_namespace(name)
    return {name: world.start_pod(namespace=name, name="web") for name in ("default", "shop", "bank")}


def test_a_bare_name_is_in_the_given_namespace_then_the_contexts_then_default(cli, two_contexts):
    for words, subject in (
        (["explain", "web"], "shop/web"),
        (["explain", "web", "-n", "bank"], "bank/web"),
        (["-n", "bank", "explain", "web"], "bank/web"),
        (["explain", "web", "--context", "bare"], "default/web"),
        (["explain", "default/web", "-n", "bank"], "default/web"),
    ):
        assert cli.ask(*words)["subject"] == subject


def test_an_address_or_an_id_is_in_no_namespace(cli, two_contexts):
    port = two_contexts["bank"].port
    for subject in (port["fixed_ips"][0]["ip_address"], port["mac_address"], port["id"], port["id"][:8]):
        assert cli.ask("explain", subject)["ports"][0]["pod"] == "bank/web"


def test_reach_takes_bare_names_at_both_ends(cli, two_contexts):
    def ends(*words):
        (path,) = cli.run("reach", *words, "-o", "json").json["paths"]
        return path["source"].split()[0], path["destination"].split()[0]

    assert ends("web", "bank/web:80") == ("shop/web", "bank/web")
    assert ends("default/web", "web:53/udp", "-n", "bank") == ("default/web", "bank/web")


def test_the_contexts_namespace_narrows_no_list(cli, two_contexts):
    assert len(cli.ask("ports", "list", "--state", "held")["ports"]) == 3


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["-n", "shop", "purge", "--yes"], "takes no namespace"),
        (["-n", "shop", "audit", "--fix"], "takes no namespace"),
        (["pools", "create", "-n", "shop"], "for a namespace, write --namespace"),
        (["explain", "web", "-n", ""], "--namespace is empty"),
        (["status", "--context", ""], "it is empty"),
        (["status", "--context", "stagin"], "there is no context 'stagin'; the contexts are bare, c"),
    ],
)
def test_a_namespace_or_a_context_is_never_passed_over(cli, two_contexts, words, message):
    outcome = cli.run(*words)
    assert (outcome.status, outcome.out, message in outcome.err) == (2, "", True)


def test_a_context_is_never_the_socket(cli, world, monkeypatch):
    cli.start()
    assert "--context needs a kubeconfig" in cli.run("status", "--context", "c").err

    monkeypatch.setenv("KUBECONFIG", str(cli.kubeconfig))
    cli.write_config(f"[kubernetes]\nkubeconfig = {cli.kubeconfig}")
    assert "through the socket" in cli.run("purge", "--dry-run").err
    assert "through the context c" in cli.run("purge", "--dry-run", "--context", "c").err


@pytest.mark.parametrize(
    "words",
    ["status", "pools list", "audit", "version", "purge --dry-run", "pools free --dry-run", "reach a b:80"],
)
def test_yaml_holds_what_json_does(cli, world, words):
    cli.start()
    world.start_pod(name="a")
    world.start_pod(name="b")
    world.run(60)
    shown = cli.run(*words.split(), "-o", "yaml").out
    assert (yaml.safe_load(shown), "&id" in shown) == (cli.run(*words.split(), "-o", "json").json, False)


def test_status_watch_in_yaml_is_a_stream_of_documents(cli):
    cli.start()
    command = [sys.executable, "-c", "from kuryr_pool.cli.main import main; main()", "status", "-w", "-o", "yaml"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as watcher:
        try:
            assert watcher.stdout.readline() == "---\n"
        finally:
            watcher.kill()


@pytest.mark.parametrize("words", ["status", "pools list", "ports list"])
def test_wide_has_the_pools_label_in_the_metrics(cli, world, words):
    cli.start()
    world.start_pod()
    (label,) = {key.label for book in world.leader.term.ledger.read_all() for key in book.pools}
    assert (label in cli.run(*words.split()).out, label in cli.run(*words.split(), "-o", "wide").out) == (False, True)


def test_a_tables_cells_stay_text_and_line_up():
    assert table(("A", "B"), [("007", "1e10"), ("\x1b[2J\n", None), ("東京", "x")]) == [
        "A          B",
        "007        1e10",
        "\\x1b[2J\\n  -",
        "東京       x",
    ]


def test_version_groups_the_daemons_by_release(either_way, world):
    world.add_node("node3")
    world.add_node("silent").daemon_up = False
    either_way.start()
    world.run(10)
    world.nodes["node2"].daemon_up = False
    world.kube.admin("PATCH", f"{paths.INVENTORIES}/node2/status", {"status": {"release": None}})
    world.run(1)

    assert either_way.ask("version") == {
        "command": __version__,
        "controller": __version__,
        "daemons": [{"version": None, "nodes": ["node2"]}, {"version": __version__, "nodes": ["node1", "node3"]}],
    }
    assert either_way.run("version").out.splitlines()[-2].split() == ["1", "daemon", "older", "node2"]


def test_the_commands_version_needs_no_cluster(cli):
    assert cli.run("--version").out == f"kuryr-pool {__version__}\n"
    assert cli.ask("version", "--client") == {"command": __version__}
    outcome = cli.run("version", "-o", "json")
    assert (outcome.status, outcome.json, "Cannot reach" in outcome.err) == (3, {"command": __version__}, True)


def test_version_tells_of_a_controller_that_is_too_old_to_say(cli, monkeypatch):
    monkeypatch.delitem(operations.OPERATIONS, "version")
    cli.start()
    assert cli.ask("version") == {"command": __version__, "controller": None}


def test_the_version_is_in_the_metrics():
    registry = prometheus_client.CollectorRegistry()
    metrics_sites(0, "off", registry)
    assert registry.get_sample_value("kuryr_build_info", {"version": __version__}) == 1
