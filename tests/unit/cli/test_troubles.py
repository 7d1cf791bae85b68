"""status, doctor and explain show a trouble alike, and for as long as its cause lasts."""

import pytest

from kuryr_pool.kube import paths
from tests.support import breakages
from tests.support.fault_rules import FOREVER, Answer, Late, refuse


def shown(cli, pod, reason):
    """Return what explain says of this reason, having seen that the other two say the same."""
    explained = [
        one["message"]
        for one in cli.ask("explain", f"{pod.namespace}/{pod.name}")["troubles"]
        if one["reason"] == reason
    ]
    in_status = [one["message"] for one in cli.ask("status")["troubles"] if one["reason"] == reason]
    report = cli.run("doctor", "-o", "json").json["findings"]
    diagnosed = [one["message"] for one in report if one["message"].startswith(f"{reason}: ")]
    assert bool(explained) == bool(in_status) == bool(diagnosed), (explained, in_status, diagnosed)
    for message in explained:
        assert message in in_status
        assert [one for one in diagnosed if one.endswith(message)]
    return " ".join(explained)


def test_a_spent_quota_is_shown_until_it_is_raised(cli, world):
    cli.start()
    world.neutron.leave_quota(0)
    pod = world.create_pod()
    world.run(300)
    assert shown(cli, pod, "NeutronQuotaExceeded")
    assert "cannot be refilled" in cli.ask("explain", pod.name)["summary"]
    assert "! NeutronQuotaExceeded" in cli.run("status").out

    world.neutron.leave_quota(None)
    world.wait_for(pod, seconds=60)
    world.run(30)

    assert not shown(cli, pod, "NeutronQuotaExceeded")


@pytest.mark.parametrize("minimum", [0, 5])
def test_a_spent_quota_is_not_shown_once_it_is_raised_though_its_pod_has_gone(cli, world, minimum):
    cli.start(ports_pool_min=minimum)
    world.neutron.leave_quota(0)
    pod = world.create_pod()
    world.run(300)
    pod.delete()
    world.neutron.leave_quota(None)
    world.run(60)

    assert cli.ask("status")["troubles"] == []


def test_a_namespace_whose_network_cannot_be_made_gives_its_pod_the_cause(cli, world):
    cli.start(pod_subnets_driver="namespace")
    outage = world.neutron.faults.on(".*", refuse(503), FOREVER)
    world.add_namespace("shop")
    pod = world.create_pod(namespace="shop")
    world.run(30)
    assert "NeutronUnavailable" in pod.events
    assert shown(cli, pod, "NeutronUnavailable")
    assert "being made" not in cli.ask("explain", f"shop/{pod.name}")["summary"]

    outage.lift()
    world.wait_for(pod)
    world.run(60)

    assert not shown(cli, pod, "NeutronUnavailable")


def test_a_deleted_port_is_shown_at_once_and_until_its_pod_is_deleted(cli, world):
    cli.start()
    pod = world.start_pod()
    world.run(15)
    world.delete_port(pod.port_id)

    answer = cli.ask("explain", pod.name)
    assert ("does not work" in answer["summary"], answer["troubles"][0]["reason"]) == (True, "PortLost")
    world.run(30)
    assert shown(cli, pod, "PortLost") == pod.events["PortLost"]

    pod.delete()
    world.run(1)
    assert cli.ask("status")["troubles"] == []


def test_a_changed_port_is_shown_until_the_change_is_undone(cli, world):
    cli.start()
    pod = world.start_pod()
    world.run(15)
    world.neutron.change_port(pod.port_id, security_groups=[])
    world.wait_until(lambda: "PortChanged" in pod.events)
    assert "security_groups" in shown(cli, pod, "PortChanged")

    world.wait_until(lambda: pod.port["security_groups"])

    assert not shown(cli, pod, "PortChanged")


def test_a_change_that_its_author_takes_back_is_shown_no_longer(cli, world):
    cli.start()
    pod = world.start_pod()
    world.run(15)
    world.neutron.change_port(pod.port_id, security_groups=[])
    world.wait_until(lambda: "PortChanged" in pod.events)

    world.neutron.change_port(pod.port_id, security_groups=[world.neutron.group])
    world.run(61)

    assert not shown(cli, pod, "PortChanged")


def test_a_dead_switch_is_shown_while_it_is_dead(cli, world):
    cli.start()
    pod, node = world.start_pod(), world.nodes["node1"]
    node.switch_outage = "ovs-vswitchd is not running"
    world.run(5)
    assert shown(cli, pod, "SwitchDown") == world.node_events("node1")["SwitchDown"]
    assert "its node is in trouble" in cli.ask("explain", pod.name)["summary"]

    node.switch_outage = None
    world.run(5)

    assert not shown(cli, pod, "SwitchDown")


def test_a_daemon_whose_pod_is_not_ready_is_shown_until_it_is(cli, world):
    breakages.add_daemon_pod(world, "node1", ready=False)
    cli.start()
    pod = world.start_pod()
    assert "its pod is not Ready" in shown(cli, pod, "DaemonNotReady")

    breakages.set_ready(world, paths.pod("kube-system", "kuryr-cni-node1"), True)
    world.run(1)

    assert not shown(cli, pod, "DaemonNotReady")
    assert [node["daemon"] for node in cli.ask("status")["nodes"]] == ["ready", "not checked"]


def test_a_pod_that_another_plugin_has_wired_is_shown(cli, world):
    cli.start()
    pod = world.start_pod()
    world.kube.admin("PATCH", f"{pod.path}/status", {"status": {"podIPs": [{"ip": "192.0.2.9"}]}})
    world.run(1)

    assert shown(cli, pod, "WrongAddress") == pod.events["WrongAddress"]


def test_a_pod_whose_annotations_leave_no_room_holds_no_port_and_starts_once_they_do(cli, world):
    cli.start()
    pod = world.create_pod(annotations={"large": "x" * (256 * 1024 - 50)})
    world.run(120)
    assert "Too long" in pod.events["AnnotationRefused"]
    assert shown(cli, pod, "AnnotationRefused")
    assert [pool["held"] for pool in cli.ask("status")["pools"]] == [0]

    pod.annotate({"large": "x"})
    world.wait_for(pod, seconds=60)

    assert not shown(cli, pod, "AnnotationRefused")
    world.settle()


def test_one_refusal_of_an_annotation_is_not_believed(cli, world):
    cli.start()
    world.kube.faults.on("PATCH .*/pods/.*", refuse(422))

    assert "AnnotationRefused" not in world.start_pod().events


def test_what_explain_and_status_could_not_check_is_said(cli, world):
    cli.start()
    pod = world.start_pod()
    world.neutron.faults.on(".*", refuse(503), FOREVER)

    assert [what.partition(",")[0] for what in cli.ask("explain", pod.name)["unchecked"]] == [
        "The daemon on node1",
        "Its port in Neutron",
    ]
    for words in (["explain", pod.name], ["status"]):
        assert "not checked" in cli.run(*words).out.lower()


def without_bindings(work):
    answer = work()
    ports = answer.body.get("ports") or [answer.body.get("port", {})]
    for port in ports:
        for field in [field for field in port if field.startswith("binding:")]:
            del port[field]
    return Answer(answer.status, answer.body)


def test_a_login_that_may_not_read_bindings_is_told_of_the_right_and_moves_no_port(cli, world):
    cli.start()
    pod = world.start_pod()
    world.run(120)
    world.neutron.faults.on("GET /ports.*", without_bindings, FOREVER)
    world.neutron_calls()
    world.run(120)

    assert [one["kind"] for one in cli.run("audit", "-o", "json").json["findings"]] == ["MissingRight"]
    assert (world.neutron_calls("(PUT|DELETE) .*"), pod.events) == ([], {})


def test_a_controller_that_starts_with_such_a_login_names_the_right_and_goes_on_once_it_has_it(world):
    world.start()
    world.start_pod()
    world.run(120)
    world.neutron.faults.on("GET /ports.*", without_bindings, FOREVER)
    world.neutron_calls()
    world.start()
    waiting = world.create_pod("node2")
    world.run(120)

    assert "get_port:binding:host_id" in waiting.events["NeutronForbidden"]
    assert ("ClusterIdInUse" in world.cluster_events(), world.neutron_calls("(POST|PUT|DELETE) .*")) == (False, [])
    world.neutron.faults.lift_all()
    world.wait_for(waiting)


def test_explain_calls_a_network_set_up_only_once_it_is(cli, world):
    world.add_node("node3").daemon_up = False
    cli.start()
    world.start_pod()
    world.kube.faults.on("PATCH .*/pods/unwritten/status", refuse(503), FOREVER)
    world.neutron.faults.on("POST /ports", Late(), FOREVER)
    foreign = world.create_pod("node3", name="foreign")
    world.kube.admin("PATCH", f"{foreign.path}/status", {"status": {"podIPs": [{"ip": "192.0.2.9"}]}})
    world.create_pod(name="unwritten")
    world.create_pod("node2", name="cold")
    world.nodes["node1"].disk_full = True
    world.create_pod(name="unwired")
    world.run(2)

    for name, words in {
        "foreign": "Another plugin has wired it",
        "unwritten": "waiting for the controller to annotate it",
        "cold": "waiting for a port",
        "unwired": "waiting for kubelet and kuryr-daemon on node1",
    }.items():
        assert words in cli.ask("explain", name)["summary"]


def test_status_has_a_note_only_while_something_holds_pods_or_deletes_up(cli, world):
    def notes():
        return [line for line in cli.run("status").out.splitlines() if line.startswith("!")]

    cli.start()
    world.start_pod()
    assert notes() == []
    world.configure(halt_deletes=True)
    world.leader.term.set_draining(True)
    world.create_pod()
    world.run(1)

    purge, halt, waiting = notes()

    assert ("purge has begun" in purge, "halt_deletes" in halt, "1 pod without a port" in waiting) == (True,) * 3
