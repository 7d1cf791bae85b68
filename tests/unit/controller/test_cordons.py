"""Ports wait only on nodes to which pods can come."""

import pytest

from kuryr_pool.kube import paths
from tests.support.teams import add_team


def cordon(world, name, unschedulable=True):
    world.kube.admin("PATCH", paths.named(paths.NODES, name), {"spec": {"unschedulable": unschedulable}})


def uncordon(world, name):
    cordon(world, name, False)


def test_a_drained_node_gives_its_ports_back_and_fills_again_when_it_is_uncordoned(world, node):
    world.start()
    pods, elsewhere = world.start_pods(3, node), world.start_pod("node2")
    cordon(world, node)
    world.run(5)
    assert world.port_ids(node) == {pod.port_id for pod in pods}
    for pod in pods:
        pod.delete()
    world.run(50)
    assert (world.ports(node), len(world.ports("node2")), elsewhere.running) == ([], 10, True)
    world.assert_nothing_more_is_written()

    uncordon(world, node)
    world.run(5)
    assert len(world.idle_ports(node)) == 10
    world.wait_for(world.create_pod(node), seconds=0)
    assert [spec.emptied for spec in world.specs() if spec.emptied] == []
    world.settle()


def test_a_pod_that_comes_to_a_cordoned_node_gets_one_port_and_no_batch(world, node):
    cordon(world, node)
    world.start()
    pods = [world.start_pod(node) for _ in range(2)]
    world.run(30)
    assert world.port_ids(node) == {pod.port_id for pod in pods}
    assert world.neutron_calls("DELETE /ports/.*") == []


@pytest.mark.parametrize("while_one_leads", [True, False])
def test_every_pool_fills_again_after_a_change_of_leader(world, while_one_leads):
    world.start()
    team = add_team(world, "shop").project
    pods = [world.start_pod("node1", namespace) for namespace in ("default", "shop")]
    cordon(world, "node1")
    for pod in pods:
        pod.delete()
    world.wait_until(lambda: not world.ports("node1"))
    world.start()
    world.run(60)
    assert world.ports("node1") == []

    if not while_one_leads:
        world.kill()
    uncordon(world, "node1")
    if not while_one_leads:
        world.start()
    world.run(10)
    projects = [port["project_id"] for port in world.ports("node1")]
    assert (projects.count(team), projects.count(world.neutron.project)) == (10, 10)


def test_a_node_that_joins_cordoned_is_pre_filled_only_when_it_is_uncordoned(world):
    world.start(ports_pool_prefill=True)
    world.add_node("node3")
    cordon(world, "node3")
    world.run(30)
    assert (len(world.ports("node1")), world.ports("node3")) == (5, [])
    world.start()
    uncordon(world, "node3")
    world.run(10)
    assert len(world.ports("node3")) == 5


def test_a_pre_filled_pool_comes_back_with_its_minimum_and_no_whole_batch(world):
    world.start(ports_pool_prefill=True)
    world.wait_until(lambda: len(world.ports("node1")) == 5)
    cordon(world, "node1")
    world.wait_until(lambda: not world.ports("node1"))
    world.start()
    uncordon(world, "node1")
    world.run(30)
    assert len(world.ports("node1")) == 5


def test_an_operator_can_warm_a_node_before_it_is_uncordoned(world):
    world.start()
    world.start_pod()
    cordon(world, "node1")
    world.wait_until(lambda: not world.idle_ports())
    with world.leader.term.ledger.edit("node1") as book:
        book.ordered(*book.pools, 3)
    world.run(60)
    assert len(world.idle_ports()) == 3


def test_a_profile_pre_fills_a_node_only_while_it_is_not_cordoned(world):
    cordon(world, "node1")
    world.start()
    add_team(world, "shop", pool={"min": 3, "prefill": True})
    for unschedulable, ports in [(True, 0), (False, 3), (True, 0), (False, 3)]:
        cordon(world, "node1", unschedulable)
        world.run(30)
        assert (len(world.ports("node1")), len(world.ports("node2"))) == (ports, 3)
