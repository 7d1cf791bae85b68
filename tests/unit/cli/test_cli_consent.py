"""The commands that delete have a dry run, and on a terminal ask before they act on the whole cluster."""

import pytest

WHOLE_CLUSTER = ["pools free", "pools free --link routed", "audit --fix", "migrate", "purge --evict"]


@pytest.fixture
def stocked(cli, world):
    """Has idle ports, and an orphan that only an operator's audit would find."""
    cli.transport = "kubernetes"
    cli.start(audit_interval=10**6)
    pod = world.start_pod()
    world.run(100)
    world.neutron.add_port(description=pod.port["description"])
    world.neutron_calls()
    return cli


def writes(world):
    world.run(60)
    return world.neutron_calls("(POST|PUT|DELETE) .*")


@pytest.mark.parametrize("words", WHOLE_CLUSTER)
@pytest.mark.parametrize("typed", ["", "no\n"])
def test_on_a_terminal_it_names_the_cluster_and_changes_nothing_without_a_yes(stocked, world, words, typed):
    outcome = stocked.run(*words.split(), terminal=True, typed=typed)
    assert (outcome.status, writes(world)) == (1, [])
    assert outcome.err.index("Cluster this-cluster") < outcome.err.index("Type yes")


@pytest.mark.parametrize("words", WHOLE_CLUSTER)
def test_a_dry_run_neither_asks_nor_writes(stocked, world, words):
    outcome = stocked.run(*words.split(), "--dry-run", terminal=True)
    assert (bool(outcome.out), "Type yes" in outcome.err, writes(world)) == (True, False, [])


@pytest.mark.parametrize(
    ("words", "how", "asks"),
    [
        ("", {"terminal": True, "typed": "yes\n"}, True),
        ("--yes", {"terminal": True}, False),
        ("node1", {"terminal": True}, False),
        ("-n default", {"terminal": True}, False),
        ("", {}, False),
    ],
)
def test_free_goes_ahead_after_a_yes_or_where_it_need_not_ask(stocked, world, words, how, asks):
    outcome = stocked.run("pools", "free", *words.split(), **how)
    assert (outcome.status, "Type yes" in outcome.err) == (0, asks)
    assert stocked.ask("ports", "list", "--state", "available")["ports"] == []


def test_frees_dry_run_tells_what_it_then_does(stocked):
    foretold = stocked.ask("pools", "free", "--dry-run")
    assert (
        f"Would delete {foretold['freed']} idle ports from 1 pool on node1."
        in stocked.run("pools", "free", "--dry-run").out
    )
    assert foretold == stocked.ask("pools", "free")


def test_audits_dry_run_tells_what_it_then_fixes(stocked):
    foretold = stocked.run("audit", "--fix", "--dry-run", "-o", "json")
    assert (foretold.status, foretold.json["fixed"]) == (1, [])
    assert foretold.json["findings"] == stocked.ask("audit", "--fix")["fixed"]
