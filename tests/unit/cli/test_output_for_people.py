"""Names beside ids, pools that can be told apart, and a purge that names what stays."""

import pytest

from kuryr_pool.controller.metrics import Metrics
from tests.support.breakages import change
from tests.support.fault_rules import FOREVER, refuse


@pytest.fixture
def named(world):
    neutron = world.neutron
    change(world, "subnet", neutron.subnet, name="pods-v4")
    change(world, "security_group", neutron.group, name="pods-open")
    neutron.store.project_names[neutron.project] = "shop"


def test_the_commands_show_names_and_their_json_keeps_the_ids(cli, world, named):
    cli.start()
    pod = world.start_pod()

    for words in (["status"], ["pools", "list"], ["explain", pod.name], ["doctor"]):
        shown = cli.run(*words).out
        assert ("pods-v4" in shown, "pods-open" in shown) == (True, True), shown
    status = cli.ask("status")
    assert (status["pools"][0]["project"], status["names"][world.neutron.project]) == (world.neutron.project, "shop")


def test_with_neutron_down_status_shows_the_ids(cli, world, named):
    cli.start()
    world.start_pod()
    world.neutron.faults.on(".*", refuse(503), FOREVER)

    assert world.neutron.subnet[:8] in cli.run("status").out


def test_an_event_has_the_name_beside_the_id(world, named):
    world.start()
    world.run(125)
    world.neutron.faults.on("POST /ports", refuse(409, "IpAddressGenerationFailure"), FOREVER)

    pod = world.create_pod()
    world.run(10)

    assert f"pods-v4 ({world.neutron.subnet})" in pod.events["SubnetExhausted"]


def test_pools_past_the_bound_are_summed_up_and_one_that_pods_wait_for_is_not(world):
    world.add_node("node3")
    world.start()
    world.start_pods(2, "node1")
    world.start_pods(3, "node2")
    world.neutron.leave_quota(0)
    world.neutron.faults.on("POST /ports", refuse(500), FOREVER)
    world.create_pod("node3")
    world.run(1)

    def held(most_pools):
        metrics = Metrics(most_pools)
        term = world.leader.term
        metrics.leading = term.measured
        [family] = [one for one in metrics.registry.collect() if one.name == "kuryr_node_pool_ports"]
        return {one.labels["node"]: one.value for one in family.samples if one.labels["state"] == "held"}

    assert held(3) == {"node1": 2, "node2": 3, "node3": 0}
    assert held(1) == {"node3": 0, "": 5}
    assert held(0) == {"": 5}


def test_a_purge_names_what_stays_on_the_nodes(cli, world):
    cli.start()

    shown = cli.run("purge", "--yes").out

    assert "Nothing is left in Neutron or on the nodes" not in shown
    assert ("IP forwarding" in shown, world.settings.cni_daemon.run_dir in shown) == (True, True)
