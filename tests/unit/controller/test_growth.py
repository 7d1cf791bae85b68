"""A namespace's own network gets a further subnet when it is full."""

import pytest

from kuryr_pool.kube import paths
from tests.support.fault_rules import Answer, Late, crash_after, crash_before, lose_reply, refuse
from tests.support.subnets import subnets_of
from tests.unit.controller.test_changes import reaches
from tests.unit.controller.test_namespace_networks import made_for

ROOM = 13  # in a /28


@pytest.fixture
def start(world):
    def start(prefix="10.128.0.0/24", **options):
        pool = world.neutron.create("subnetpool", prefixes=[prefix], default_prefixlen=28)["id"]
        world.start(pod_subnets_driver="namespace", pod_subnet_pool=pool, **options)
        world.add_namespace("shop")
        world.run(1)

    return start


def events_of_shop(world):
    return world.events(world.kube.admin("GET", paths.named(paths.NAMESPACES, "shop"))["metadata"]["uid"])


def test_a_full_network_grows_keeps_its_ports_and_goes_whole_with_its_namespace(world, node, start):
    start()
    world.start_pods(5, node, "shop")
    before = world.port_ids()
    pods = [world.create_pod(node, "shop") for _ in range(ROOM)]
    world.wait_for(*pods, seconds=10)
    world.start()
    world.run(310)

    assert made_for(world, "shop") == (1, 2, 2)
    assert before < world.port_ids()
    assert len({entry.pool for entry in world.nodes[node].inventory.spec.ports.values()}) == 1
    world.delete_namespace("shop")
    world.run(10)
    assert made_for(world, "shop") == (0, 0, 0)
    world.settle()


def test_a_profiles_network_grows_by_its_prefix_length(world):
    world.start()
    world.put_profile("red", subnetPool=world.neutron.subnet_pool, prefixLength=28)
    world.add_namespace("shop", team="red")
    pods = world.start_pods(ROOM + 1, "node1", "shop")
    subnets = [world.neutron.store.subnets[one] for one in set().union(*(subnets_of(pod.port) for pod in pods))]
    assert [one["cidr"][-3:] for one in subnets] == ["/28", "/28"]
    world.settle()


@pytest.mark.parametrize("step", ["POST /subnets", "PUT .*/add_router_interface"])
@pytest.mark.parametrize("fault", [lose_reply, crash_before, crash_after, Late])
def test_it_grows_once_whichever_step_fails(world, start, step, fault):
    start()
    effect = Late() if fault is Late else fault
    world.neutron.faults.on(step, effect)
    pods = [world.create_pod("node1", "shop") for _ in range(ROOM + 1)]
    if world.run(10, until=lambda: not world.leader):
        world.start()
    world.wait_for(*pods, seconds=30)
    if fault is Late:
        effect.commit()
    world.run(310)
    assert made_for(world, "shop") == (1, 2, 2)
    world.settle()


def test_a_false_refusal_takes_no_range(world, start):
    start()
    world.neutron.faults.on("POST /ports", refuse(409, "IpAddressGenerationFailure"), times=3)
    pod = world.start_pod("node1", "shop")
    assert ("SubnetExhausted" in pod.events, made_for(world, "shop")) == (True, (1, 1, 1))


@pytest.mark.parametrize("collection", ["ports", "subnets"])
def test_a_list_that_is_falsely_empty_neither_shrinks_a_network_nor_grows_it(world, start, collection):
    start()
    world.start_pods(ROOM + 1, "node1", "shop")
    world.run(5)
    before = world.port_ids()
    world.neutron.faults.on(f"GET /{collection}", lambda work: Answer(200, {collection: []}))
    world.leader.term.networks.survey()
    world.run(70)
    assert (made_for(world, "shop"), world.port_ids()) == ((1, 2, 2), before)


def test_growth_ends_at_the_limit_and_says_so(world, start):
    start(max_subnets=2)
    pods = [world.create_pod("node1", "shop") for _ in range(2 * ROOM + 1)]
    world.run(60)
    assert (sum(pod.running for pod in pods), made_for(world, "shop")) == (2 * ROOM, (1, 2, 2))
    assert "max_subnets is 2" in events_of_shop(world)["SubnetLimitReached"]


def test_with_no_range_left_it_says_so_and_grows_once_there_is_one(world, start):
    start("10.128.0.0/27")
    pods = [world.create_pod("node1", "shop") for _ in range(ROOM + 1)]
    world.run(30)
    assert "gets no further subnet" in events_of_shop(world)["SubnetPoolExhausted"]
    assert sum(pod.running for pod in pods) == ROOM
    world.delete_namespace("default")
    world.wait_for(*pods, seconds=60)


def test_a_further_subnet_that_was_taken_off_the_router_is_put_back(world, start):
    start()
    (subnet,) = subnets_of(world.start_pods(ROOM + 1, "node1", "shop")[-1].port)
    world.neutron.admin("PUT", f"/routers/{world.neutron.router}/remove_router_interface", {"subnet_id": subnet})
    world.run(310)
    assert made_for(world, "shop") == (1, 2, 2)


@pytest.mark.parametrize("prefix", ["10.128.0.32/27", "10.129.0.0/24"])
def test_nodes_reach_a_subnet_from_a_prefix_that_the_pool_got_later(world, start, prefix):
    start("10.128.0.0/27")
    world.start_pods(ROOM, "node1", "shop")
    world.neutron.store.subnetpools[world.settings.namespace_subnet.pod_subnet_pool]["prefixes"].append(prefix)
    pod = world.start_pod("node1", "shop")
    for _ in range(2):
        world.run(world.settings.vif_pool.audit_interval)
        assert reaches(world, "node2", pod)


def test_a_quiet_nodes_pool_keeps_its_ports_when_a_teams_network_grows(world, monkeypatch):
    monkeypatch.setattr("kuryr_pool.controller.profile_status._GATHER", 3.0)  # a large cluster sorts this late
    world.start()
    world.put_profile("red", subnetPool=world.neutron.subnet_pool, prefixLength=28, pool={"min": 2, "batch": 2})
    world.add_namespace("shop", team="red")
    world.start_pod("node2", "shop")
    world.run(900)
    before = world.port_ids("node2")
    for _ in range(ROOM - len(before)):  # None waits for an address, or idle ports would make room for it.
        world.start_pod("node1", "shop")
        world.run(1)
    world.run(30)
    subnets = set().union(*map(subnets_of, world.ports()))
    assert (len(subnets), world.port_ids("node2")) == (2, before)
