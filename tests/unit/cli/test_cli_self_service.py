"""explain for a user with no role. The admission policy is tried on the real API server, in test_user_roles.py."""

import math

import pytest

from kuryr_pool.kube import paths
from kuryr_pool.management.pod_questions import KEEP_ANSWER, PACE, POLICY_SETTLES
from kuryr_pool.management.stored_requests import START_WITHIN
from kuryr_pool.model.annotation import VIFS_ANNOTATION
from kuryr_pool.model.choices import GROUPS_ANNOTATION
from kuryr_pool.model.pod_question import QUESTION_POLICY, QuestionSpec, question_name
from kuryr_pool.model.stored import dump
from tests.support.fault_rules import refuse

POLICY, BINDING = (paths.named(at, QUESTION_POLICY) for at in (paths.ADMISSION_POLICIES, paths.ADMISSION_BINDINGS))


@pytest.fixture
def tenant(cli, world):
    """Has neither role. No controller runs until `tenant.start()`."""
    cli.transport = "kubernetes"
    for collection in (paths.CONTROLLER_REQUESTS, paths.CONTROLLER_QUERIES):
        world.kube.faults.on(f"POST {collection}", refuse(403, "Forbidden"), times=math.inf)
    world.add_namespace("shop")
    world.run(POLICY_SETTLES + 1)
    return cli


def as_operator(cli, *words):
    cli.transport = "socket"
    shown = cli.run(*words, "-o", "json").out
    cli.transport = "kubernetes"
    return shown


def store_question(world, user, pod="web", **metadata):
    spec = QuestionSpec.about("shop", pod)
    question = {"metadata": {"name": question_name(user), **metadata}, "spec": dump(spec)}
    world.kube.admin("POST", paths.POD_QUESTIONS, question)
    return spec.answer


def answers(world):
    return {name: one["spec"] for (_, name), one in world.kube.objects["podanswers"].items()}


def test_a_running_pod_is_explained_without_its_ports_last_holder_or_its_pools_counts(tenant, world):
    world.add_namespace("bank")
    tenant.start(ports_pool_min=0, ports_pool_batch=1, ports_pool_update_frequency=1)
    world.start_pod(namespace="bank", name="vault").delete()
    world.run(10)
    web = world.start_pod(namespace="shop", name="web")
    assert "bank/vault" in as_operator(tenant, "explain", "shop/web")

    answer, shown = tenant.ask("explain", "web", "-n", "shop"), tenant.run("explain", "shop/web").out

    assert [(port["id"], port["pod"]) for port in answer["ports"]] == [(web.port_id, "shop/web")]
    assert answer["pools"][0].keys() == {"node", "driver", "project", "subnets", "security_groups", "link"}
    assert shown.startswith("shop/web: It has its port, and its network is set up.")
    assert "bank" not in f"{answer}{shown}"


def test_a_pod_that_is_gone_does_not_lead_to_its_port(tenant, world):
    tenant.start()
    world.start_pod(namespace="shop", name="web").delete()
    world.run(1)
    assert "This port was its" in as_operator(tenant, "explain", "shop/web")

    outcome = tenant.run("explain", "shop/web")

    assert (outcome.status, outcome.out, outcome.err) == (1, "", "kuryr-pool: There is no pod shop/web\n")


def test_an_annotation_that_names_another_teams_port_shows_nothing_of_it(tenant, world):
    group = world.neutron.add_group()
    world.add_namespace("bank", {GROUPS_ANNOTATION: group})
    tenant.start(pod_security_groups_driver="annotation")
    vault = world.start_pod(namespace="bank", name="vault")
    web = world.start_pod(namespace="shop", name="web")
    theirs, own = (world.kube.admin("GET", paths.pod(pod.namespace, pod.name))["metadata"] for pod in (vault, web))
    forged = theirs["annotations"][VIFS_ANNOTATION].replace(theirs["uid"], own["uid"])
    world.leader.feeds["pods"].paused = True  # or the controller would mend it at once
    world.kube.admin("PATCH", paths.pod("shop", "web"), {"metadata": {"annotations": {VIFS_ANNOTATION: forged}}})
    assert group in as_operator(tenant, "explain", "shop/web")

    shown = str(tenant.ask("explain", "shop/web"))

    assert [secret for secret in ("bank", group, vault.port_id) if secret in shown] == []


def test_a_waiting_pod_is_told_its_trouble_but_not_what_neutron_said(tenant, world):
    tenant.start()
    world.neutron.faults.on("POST /ports", refuse(409, "bank/vault has the last"), math.inf)
    world.create_pod(namespace="shop", name="web")
    world.run(5)
    assert "bank/vault" in as_operator(tenant, "explain", "shop/web")

    answer = tenant.ask("explain", "shop/web")

    assert answer["summary"].startswith("It is waiting")
    assert [one["reason"] for one in answer["troubles"]] == ["NeutronRefused"]
    assert "bank" not in str(answer)


def test_a_refused_pod_is_told_the_reason_but_not_the_message(tenant, world):
    group = world.neutron.create("security_group", project_id="f" * 32)["id"]
    world.add_namespace("web", {GROUPS_ANNOTATION: group})
    tenant.start(pod_security_groups_driver="annotation")
    world.create_pod(namespace="web", name="web")
    world.run(5)
    assert group in as_operator(tenant, "explain", "web/web")

    answer = tenant.ask("explain", "web/web")

    assert (answer["summary"], answer["troubles"][0]["reason"]) == (
        "It cannot be given a port yet.",
        "SecurityGroupNotAllowed",
    )
    assert group not in str(answer)


def test_another_teams_trouble_is_not_told(tenant, world):
    world.add_node("node3").daemon_up = False
    tenant.start(pod_subnets_driver="namespace")
    world.create_pod("node3", namespace="shop", name="web")
    world.run(30)
    world.neutron.faults.on("POST /subnets", refuse(409, "SubnetAllocationError"), math.inf)
    world.add_namespace("bank")
    world.create_pod(namespace="bank")
    world.run(120)
    assert "SubnetPoolExhausted" in as_operator(tenant, "explain", "shop/web")

    assert [one["reason"] for one in tenant.ask("explain", "shop/web")["troubles"]] == ["NodeNotAnswering"]


def test_a_failure_of_the_controller_is_told_only_to_its_log(tenant, world, caplog):
    tenant.start()
    world.kube.faults.on(f"GET {paths.pod('shop', 'web')}", refuse(500, "bank is at fault"), math.inf)

    outcome = tenant.run("explain", "shop/web")

    assert (outcome.status, "its log says why" in outcome.err, "bank" in outcome.err) == (1, True, False)
    assert "Cannot explain pod shop/web" in caplog.text


@pytest.mark.parametrize("subject", ["10.10.0.5", "10.10.0.5/16", "fa:16:3e:00:00:06", "shop/../nodes"])
def test_only_a_pod_can_be_asked_about(tenant, world, subject):
    outcome = tenant.run("explain", subject)
    assert (outcome.status, "only the pods that you may read" in outcome.err) == (3, True)
    assert world.kube.history["podquestions"] == []


@pytest.mark.parametrize(
    ("method", "path", "body"),
    [
        ("DELETE", POLICY, None),
        ("DELETE", BINDING, None),
        ("PATCH", BINDING, {"spec": {"validationActions": ["Warn"]}}),
    ],
)
def test_nothing_is_answered_unless_the_policy_is_enforced(tenant, world, method, path, body):
    tenant.start()
    world.start_pod(namespace="shop", name="web")
    world.kube.admin(method, path, body)

    outcome = tenant.run("explain", "shop/web")

    assert (outcome.status, outcome.out, QUESTION_POLICY in outcome.err) == (1, "", True)


def test_a_question_from_before_the_policy_is_not_answered(tenant, world):
    world.create_pod(namespace="shop", name="web")
    binding = world.kube.admin("DELETE", BINDING)
    name = store_question(world, "eve")
    world.run(10)
    world.kube.admin("POST", paths.ADMISSION_BINDINGS, binding)
    world.run(10)

    tenant.start()
    world.wait_until(lambda: answers(world))

    assert answers(world)[name].keys() == {"error"}


def test_a_flood_is_answered_in_turn_at_a_fixed_pace_and_leaves_nothing(tenant, world):
    tenant.start()
    world.run(5)
    names = [store_question(world, f"user{number}") for number in range(200, 0, -1)]

    world.run(10)

    assert 0 < len(answers(world)) <= 10 / PACE + 1
    assert list(answers(world)) == names[: len(answers(world))]
    assert "cluster_id" in as_operator(tenant, "status")
    assert world.kube.objects["podquestions"], "the operator has not waited for them"
    world.run(200 * 2 * PACE + KEEP_ANSWER)
    assert (world.kube.objects["podquestions"], answers(world)) == ({}, {})


def test_a_question_waits_for_its_authors_last_one(tenant, world):
    tenant.start()
    world.start_pod(namespace="shop", name="web")
    world.kube.faults.on(f"POST {paths.POD_QUESTIONS}", refuse(409, "AlreadyExists"), times=2)
    assert tenant.ask("explain", "shop/web")["node"] == "node1"


def test_a_malformed_a_stale_or_an_undeletable_question_holds_up_no_other(tenant, world):
    stale = store_question(world, "early")
    world.run(START_WITHIN + 1)
    world.kube.admin("POST", paths.POD_QUESTIONS, {"metadata": {"name": "odd"}, "spec": {"pod": 1}})
    stuck = store_question(world, "stuck", finalizers=["example.com/stay"])
    last = store_question(world, "last")

    tenant.start()
    world.run(10)

    assert (stale in answers(world), list(answers(world))) == (False, [stuck, last])
    assert [name for _, name in world.kube.objects["podquestions"]] == [question_name("stuck")]


def test_a_new_leader_deletes_the_last_ones_answers(tenant, world):
    tenant.start()
    store_question(world, "ann")
    world.wait_until(lambda: answers(world))
    tenant.start()
    world.run(KEEP_ANSWER + 5)
    assert answers(world) == {}


def test_with_no_leader_or_no_self_service_it_says_so(tenant, world):
    outcome = tenant.run("explain", "shop/web", "--timeout", "0.1")
    assert (outcome.status, "No leading controller has answered" in outcome.err) == (3, True)

    world.kube.absent.add("podquestions")
    outcome = tenant.run("explain", "shop/web")
    assert (outcome.status, "you need the ClusterRole kuryr-pool-viewer" in outcome.err) == (3, True)
