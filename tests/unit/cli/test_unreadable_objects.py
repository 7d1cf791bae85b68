"""A stored object that is malformed or from a newer release harms only itself, and the doctor names it."""

import io
import json

import pytest
import urllib3

from kuryr_pool.kube import paths
from kuryr_pool.kube.client import KubeError
from kuryr_pool.model.annotation import VIFS_ANNOTATION
from tests.support.fault_rules import FOREVER, refuse


def submit(world, spec):
    created = world.kube.admin("POST", paths.CONTROLLER_REQUESTS, {"metadata": {"generateName": "r-"}, "spec": spec})
    return paths.named(paths.CONTROLLER_REQUESTS, created["metadata"]["name"])


def named_by_doctor(cli):
    findings = cli.run("doctor", "-o", "json").json["findings"]
    return "\n".join(one["message"] for one in findings if one["check"] == "stored objects" and one["level"] != "ok")


@pytest.mark.parametrize(
    "spec",
    [
        ["status"],
        "status",
        {"operation": 7},
        {"operation": "status", "arguments": ["x"]},
        {"operation": "pools.free", "dryRun": True},
        {"operation": "pools.free", "arguments": {"older_than": 5}},
        {"operation": "explain", "arguments": {"subject": "x" * 500_000}},
    ],
    ids=lambda spec: str(spec)[:50],
)
def test_a_request_with_a_wrong_spec_fails_alone(cli, world, spec):
    cli.start()
    wrong, right = submit(world, spec), submit(world, {"operation": "status"})

    world.run(5)

    assert "The request is not valid" in world.kube.admin("GET", wrong)["status"]["error"]
    assert world.kube.admin("GET", right)["status"]["phase"] == "Succeeded"


@pytest.mark.parametrize(("phase", "verdict"), [("Queued", "is from a newer release"), (["x"], "cannot be read")])
def test_a_request_with_a_strange_status_is_left_as_it_is_and_named(cli, world, phase, verdict):
    path = submit(world, {"operation": "pools.create"})
    stored = world.kube.admin("PATCH", f"{path}/status", {"status": {"phase": phase}})
    cli.start()
    cli.transport = "kubernetes"

    world.run(600)

    assert f"ControllerRequest {stored['metadata']['name']} {verdict}" in named_by_doctor(cli)
    assert world.kube.admin("GET", path) == stored


def test_a_running_request_whose_status_turns_strange_is_dropped(cli, world):
    cli.start()
    pod = world.start_pod()
    submit(
        world, {"operation": "purge.begin", "arguments": {"cluster_id": cli.ask("status")["cluster_id"], "evict": True}}
    )
    world.run(5)
    path = submit(world, {"operation": "purge.finish"})
    world.run(1)
    assert world.kube.admin("GET", path)["status"]["phase"] == "Running"

    stored = world.kube.admin("PATCH", f"{path}/status", {"status": {"phase": "Paused"}})
    pod.delete()
    world.run(600)

    assert world.kube.admin("GET", path) == stored


def test_an_object_that_is_nested_too_deeply_does_not_spoil_the_list(world, monkeypatch):
    deep = "[" * 9000 + '"]\\"["' + "]" * 9000
    text = f'{{"metadata": {{}}, "items": [{{"name": "[", "spec": {deep}}}, {{"name": "sound"}}]}}'
    answers = iter([text, text[:9500]])
    monkeypatch.setattr(
        world.kube.client, "_send", lambda *_: urllib3.HTTPResponse(io.BytesIO(next(answers).encode()), status=200)
    )

    assert [one["name"] for one in world.kube.client.items(paths.CONTROLLER_REQUESTS)] == ["[", "sound"]
    with pytest.raises(KubeError):
        list(world.kube.client.items(paths.CONTROLLER_REQUESTS))


@pytest.mark.parametrize(
    ("part", "change", "message"),
    [
        ("", {"spec": {"version": 2}}, "The spec of PortInventory lost is from a newer release"),
        ("", {"spec": {"ports": "none"}}, "The spec of PortInventory lost cannot be read"),
        ("/status", {"status": {"version": 2}}, "The status of PortInventory lost cannot be read"),
        ("/status", {"status": {"version": 1, "free": 7}}, "The status of PortInventory lost cannot be read"),
    ],
)
def test_the_doctor_names_an_unreadable_inventory(cli, world, part, change, message):
    cli.start()
    world.start_pod()
    assert named_by_doctor(cli) == ""
    world.add_node("lost")
    world.run(1)
    world.nodes["lost"].daemon_up = False  # or it would put its status right

    world.kube.admin("PATCH", paths.named(paths.INVENTORIES, "lost") + part, change)
    world.run(1)

    assert message in named_by_doctor(cli)


@pytest.mark.parametrize(("newer", "verdict"), [(True, "is from a newer release"), (False, "cannot be read")])
def test_the_doctor_names_an_unreadable_annotation(cli, world, newer, verdict):
    cli.start()
    pod = world.start_pod()
    world.kube.faults.on("PATCH .*/pods/.*", refuse(503), FOREVER)  # or a malformed one is put right at once

    pod.annotate({VIFS_ANNOTATION: json.dumps({"version": 2, "podUID": pod.uid}) if newer else "{"})
    world.run(1)

    assert f"The annotation of pod default/{pod.name} {verdict}" in named_by_doctor(cli)
