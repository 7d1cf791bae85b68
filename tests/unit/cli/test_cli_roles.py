"""Looking takes a ControllerQuery, and changing a ControllerRequest. RBAC is played by refusals here."""

import math

import pytest

from kuryr_pool.kube import paths
from kuryr_pool.management.operations import OPERATIONS
from kuryr_pool.management.protocol import only_looks
from tests.support.fault_rules import refuse

WRITES = "(POST|PUT|PATCH|DELETE) (?!.*/controllerqueries).*"
LOOKING = [
    ("status", {}),
    ("usage", {"by": "profile"}),
    ("explain", {"subject": "default/web"}),
    ("history", {"subject": "default/web"}),
    ("history.at", {"subject": "default/web", "at": "5s"}),
    ("reach", {"source": "192.0.2.1", "destination": "default/web:80"}),
    ("pools.list", {"namespace": "default"}),
    ("pools.show", {}),
    ("ports.list", {"states": ["held"]}),
    ("version", {}),
    ("audit", {"fix": False}),
    ("migrate", {"dry_run": True}),
    ("audit", {"fix": True, "dry_run": True, "dead_hosts": ["gone"]}),
    ("pools.free", {"dry_run": True}),
    ("purge.plan", {}),
]
CHANGING = [
    ("pools.create", {}),
    ("pools.free", {}),
    ("audit", {"fix": True}),
    ("migrate", {}),
    ("migrate", {"dry_run": None}),
    ("pools.free", {"dry_run": False}),
    ("doctor", {}),
    ("report.controller", {}),
    ("report.node", {"node": "node1"}),
    ("purge.begin", {"cluster_id": "this-cluster", "evict": True}),
    ("purge.finish", {}),
    ("purge.cancel", {}),
]


def forbid(world, *collections):
    for collection in collections:
        world.kube.faults.on(f"POST {collection}", refuse(403, "Forbidden"), times=math.inf)


def query(cli, world, operation, arguments):
    """Return a query's status, and what the controller wrote elsewhere meanwhile."""
    cli.start()
    world.wait_for(world.create_pod("node1", name="web"))
    world.run(30)
    for faults in (world.kube.faults, world.neutron.faults):
        faults.calls.clear()
    spec = {"operation": operation, "arguments": arguments}
    world.kube.admin("POST", paths.CONTROLLER_QUERIES, {"metadata": {"name": "one"}, "spec": spec})
    world.run(10)
    status = world.kube.admin("GET", f"{paths.CONTROLLER_QUERIES}/one")["status"]
    return status, world.kube.faults.seen(WRITES) + world.neutron.faults.seen(WRITES)


def test_every_operation_is_tried_here():
    assert {operation for operation, _ in LOOKING + CHANGING} == OPERATIONS.keys()


@pytest.mark.parametrize(("operation", "arguments"), LOOKING, ids=str)
def test_a_query_that_looks_is_answered_with_no_write(cli, world, operation, arguments):
    status, writes = query(cli, world, operation, arguments)
    assert (status["phase"], writes) == ("Succeeded", [])


@pytest.mark.parametrize(("operation", "arguments"), CHANGING, ids=str)
def test_a_query_that_would_change_something_fails_and_names_the_role(cli, world, operation, arguments):
    status, writes = query(cli, world, operation, arguments)
    assert ("kuryr-pool-operator" in status["error"], writes) == (True, [])


def test_what_is_not_known_to_only_look_is_for_operators():
    assert not only_looks("pools.resize", {})
    assert not only_looks("audit", {"fix": False, "prune": True})


def test_a_viewers_command_looks_through_a_query_and_cannot_change(cli, world):
    cli.transport = "kubernetes"
    cli.start()
    forbid(world, paths.CONTROLLER_REQUESTS)

    assert cli.ask("status")["cluster_id"] == "this-cluster"
    refused = cli.run("pools", "create")
    assert (refused.status, "you need the ClusterRole kuryr-pool-operator (" in refused.err) == (3, True)
    assert (world.ports(), world.kube.objects["controllerqueries"]) == ([], {})


def test_an_operators_command_makes_nothing_that_a_viewer_could_read(cli, world):
    cli.transport = "kubernetes"
    cli.start()
    cli.ask("status")
    assert world.kube.history["controllerqueries"] == []


def test_with_no_role_a_command_that_looks_names_both(cli, world):
    cli.transport = "kubernetes"
    forbid(world, paths.CONTROLLER_REQUESTS, paths.CONTROLLER_QUERIES)
    assert "kuryr-pool-operator or, just to look, kuryr-pool-viewer" in cli.run("status").err
