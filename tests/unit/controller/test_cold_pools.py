"""A new node's pool fills before its first pod, and pods that find one empty wait as little as they can."""

import pytest

from tests.support.fault_rules import FOREVER, ReplyLostError, before, refuse
from tests.support.simulation.slow_creates import SlowCreates


def test_a_nodes_first_pod_finds_its_pool_filled(world, node):
    world.start(ports_pool_prefill=True)
    world.run(5)
    assert len(world.ports(node)) == 5
    world.wait_for(world.create_pod(node), seconds=0)
    world.settle()


def test_a_node_that_joins_later_is_filled_without_counting_the_subnet_again(world):
    world.start(ports_pool_prefill=True)
    world.run(5)
    world.neutron_calls()
    world.add_node("node3")
    world.run(5)
    assert (len(world.ports("node3")), world.neutron_calls("GET /quotas/.*")) == (5, [])


def test_a_pool_that_has_idled_away_is_not_filled_again_by_the_next_leader(world):
    world.start(ports_pool_prefill=True, ports_pool_idle_timeout=60)
    world.run(5)
    assert world.ports()
    world.run(120)
    world.start()
    world.run(30)
    assert world.ports() == []


def test_filling_takes_at_most_half_of_the_free_quota(world):
    for number in range(3, 11):
        world.add_node(f"node{number}")
    world.neutron.store.quotas[world.neutron.project]["port"] = 40
    world.start(ports_pool_prefill=True)
    world.run(30)
    assert 0 < len(world.ports()) <= 20
    world.settle()


def test_filling_outlasts_a_neutron_that_cannot_say_what_is_free(world):
    world.neutron.faults.on("GET /quotas/.*", refuse(503), times=8)
    world.start(ports_pool_prefill=True)
    world.run(120)
    assert len(world.ports("node1")) == 5


@pytest.mark.parametrize(
    "options",
    [
        {"ports_pool_min": 0},
        {"vif_pool_driver": "noop", "vif_pool_mapping": {}},
        {"pod_subnets_driver": "namespace"},
    ],
    ids=["no minimum", "no pools", "no pod could use it"],
)
def test_no_port_is_made_beforehand_where_none_is_wanted(world, options):
    world.start(ports_pool_prefill=True, **options)
    world.run(30)
    assert world.ports() == []


def test_the_first_waiting_pod_has_a_request_of_its_own_and_the_rest_share_small_ones(world):
    world.start()
    creates = SlowCreates(world, seconds_a_port=0.5)
    pods = [world.create_pod("node1") for _ in range(50)]
    world.wait_for(*pods, seconds=60)
    assert (creates.sizes[0], creates.most_at_once) == (1, 3)
    assert creates.sizes[1] > creates.sizes[5] > 2, "they follow Neutron's pace, which was quicker before"
    world.run(60)
    assert 5 <= len(world.idle_ports()) < 5 + 10
    world.settle()


def test_a_refill_that_no_pod_waits_for_is_one_request(world):
    world.start()
    world.start_pods(5)
    world.run(5)
    creates = SlowCreates(world, seconds_a_port=0.5)
    world.start_pods(3)
    world.run(30)
    assert (creates.sizes, creates.most_at_once) == ([10], 1)


@pytest.mark.parametrize("lost", [{2}, {1, 3}, {1, 2, 3}], ids=str)
def test_requests_side_by_side_whose_answers_are_lost_are_not_taken_for_each_other(world, node, lost):
    world.start()
    numbers, under_way, taken_early = iter(range(1, 1000)), set(), set()

    def create(work):
        number, answer = next(numbers), work()
        ids = {port["id"] for port in answer.body["ports"]}
        under_way.update(ids)
        world.run(6 if number == 1 else 2)
        taken_early.update(one for one in ids if world.leader.term.ledger.node_of(one))
        if number in lost:
            raise ReplyLostError
        return answer

    world.neutron.faults.on("POST /ports", create, times=FOREVER)
    world.wait_for(*[world.create_pod(node) for _ in range(20)], seconds=120)
    world.run(60)
    assert (taken_early, world.port_ids()) == (set(), under_way)
    assert len(world.idle_ports()) < 5 + 10
    world.settle()


def slowly(world, seconds):
    def create(work):
        world.run(seconds)
        return work()

    return create


def test_a_neutron_that_is_slow_for_any_request_gets_few_of_them(world):
    world.start()
    world.neutron.faults.on("POST /ports", slowly(world, 3), times=FOREVER)
    for _ in range(3):
        world.neutron_calls()
        world.start_pods(50, "node1")
    assert len(world.neutron_calls("POST /ports")) <= 6


def test_requests_go_side_by_side_again_once_neutron_has_recovered(world):
    world.start(timeout=10)
    slow = SlowCreates(world, seconds_a_port=12, times=1)
    world.start_pod("node2")
    world.run(200)
    creates = SlowCreates(world, seconds_a_port=0.2)
    world.start_pods(50, "node1")
    assert (slow.sizes, creates.most_at_once) == ([1], 3)


@pytest.mark.parametrize(("driver", "most"), [("neutron", 10), ("noop", 1)])
def test_no_ports_are_made_for_pods_that_have_stopped_waiting(world, driver, most):
    world.start(vif_pool_driver=driver, vif_pool_mapping={})
    world.neutron_calls()
    pods = [world.create_pod("node1") for _ in range(50)]
    world.neutron.faults.on("POST /ports", before(lambda: [pod.delete() for pod in pods]))
    world.run(60)
    assert sum(len(call.body["ports"]) for call in world.neutron_calls("POST /ports")) == most


def test_a_node_that_leaves_and_returns_while_its_gateway_is_made_gets_one(world):
    world.start()

    def leave_and_return():
        world.delete_node("node3")
        world.run(30)
        world.add_node("node3")
        world.run(5)

    world.neutron.faults.on("POST /ports", before(leave_and_return))
    world.add_node("node3")
    world.run(120)
    world.start_pod("node3")
    with world.leader.term.ledger.read("node3") as book:
        assert (book.gateway is not None, book.refills) == (True, [])
