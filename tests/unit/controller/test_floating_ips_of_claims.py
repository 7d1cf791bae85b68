import pytest

from kuryr_pool.kube import paths
from kuryr_pool.model.choices import FIXED_ADDRESS, FLOATING_IP, PORT_CLAIM
from tests.support.fault_rules import crash_after, lose_reply
from tests.support.floating_ips import Outside

WRITES = "(POST|PUT|DELETE) /floatingips.*"


@pytest.fixture
def outside(world):
    outside = Outside(world)
    world.start()
    return outside


def start(world, annotations, node="node1"):
    pod = world.create_pod(node, "shop", "db", annotations)
    world.wait_for(pod)
    world.run(1)
    return pod


def shown(world):
    return world.claim("db", "shop").status.floating_ip


def edit_claim(world, **changes):
    world.kube.admin("PATCH", paths.named(paths.port_claims("shop"), "db"), changes)
    world.run(1)


@pytest.mark.parametrize("wish", ["public", "own"])
def test_a_claims_stays_through_pods_nodes_and_leaders_and_ends_with_it(world, outside, node, wish):
    world.add_claim("db", "shop", floatingIP=outside.address if wish == "own" else wish)
    world.run(1)
    address = shown(world)
    pod = start(world, {PORT_CLAIM: "db"}, node)
    assert [pod.floating_ip] == outside.leading_to(pod.port_id) == [address]
    world.run(30)

    world.neutron_calls()
    pod.delete()
    pod = start(world, {PORT_CLAIM: "db"}, node)
    assert (pod.floating_ip, world.neutron_calls(".* /floatingips.*")) == (address, [])

    pod.delete()
    world.start()
    world.run(400)
    pod = start(world, {PORT_CLAIM: "db"}, "node2")
    assert (pod.floating_ip, shown(world), world.neutron_calls(WRITES), pod.events) == (address, address, [], {})
    world.assert_nothing_more_is_written()

    pod.delete()
    world.delete_claim("db", "shop")
    world.wait_until(lambda: not outside.allocated() and outside.is_as_its_user_left_it(), seconds=5)
    world.settle()


def test_a_claim_that_went_while_no_controller_led_has_its_floating_ip_released(world, outside):
    world.add_claim("db", "shop", floatingIP="public")
    start(world, {PORT_CLAIM: "db"}).delete()
    world.run(1)
    world.kill()
    edit_claim(world, metadata={"finalizers": None})
    world.delete_claim("db", "shop")
    world.start()
    world.wait_until(lambda: not outside.allocated(), seconds=5)


def test_a_pods_wish_is_its_claims_until_it_is_removed_from_a_pod_that_has_it(world, outside):
    both = {FIXED_ADDRESS: "true", FLOATING_IP: "public"}
    first = start(world, both)
    address = first.floating_ip
    assert address == shown(world)
    first.delete()
    world.start()
    silent = start(world, {FIXED_ADDRESS: "true"})
    assert silent.floating_ip == address
    silent.delete()
    last = start(world, both)
    assert [last.floating_ip] == [one["floating_ip_address"] for one in outside.allocated()] == [address]

    last.annotate({FLOATING_IP: None})
    world.run(1)
    assert (last.floating_ip, shown(world), outside.allocated()) == (None, "", [])


def test_the_spec_wins_over_the_pod_and_can_change_under_it(world, outside):
    world.add_claim("db", "shop", floatingIP=outside.address)
    pod = start(world, {PORT_CLAIM: "db", FLOATING_IP: "public"})
    assert (pod.floating_ip, list(pod.events), outside.allocated()) == (outside.address, ["FloatingIPConflict"], [])
    edit_claim(world, spec={"floatingIP": None})
    assert outside.is_as_its_user_left_it()
    assert [pod.floating_ip] == outside.leading_to(pod.port_id) == [shown(world)]


def test_a_claim_that_asks_for_a_forbidden_one_serves_no_new_pod_until_it_is_mended(world, outside):
    world.add_claim("db", "shop", floatingIP="other")
    pod = world.create_pod("node1", "shop", annotations={PORT_CLAIM: "db"})
    world.run(5)
    assert (list(pod.events), world.ports()) == (["FloatingIPNotAllowed"], [])
    assert "'other'" in world.events(world.claim("db", "shop").uid)["FloatingIPNotAllowed"]
    edit_claim(world, spec={"floatingIP": "public"})
    world.wait_until(lambda: pod.running and pod.floating_ip, seconds=5)


def test_a_claim_whose_spec_cannot_be_read_keeps_its_floating_ip(world, outside):
    world.add_claim("db", "shop", floatingIP="public")
    world.run(1)
    address = shown(world)
    edit_claim(world, spec={"addresses": "none"})
    assert [shown(world)] == [one["floating_ip_address"] for one in outside.allocated()] == [address]


@pytest.mark.parametrize("fault", [lambda work: work(), lose_reply, crash_after])
def test_a_running_pod_that_makes_its_address_fixed_keeps_its_floating_ip(world, outside, fault):
    pod = outside.served("public", name="db")
    address = pod.floating_ip
    world.neutron_calls()
    world.neutron.faults.on("PUT /floatingips/.*", fault)
    pod.annotate({FIXED_ADDRESS: "true"})
    world.run(5)
    if not world.leader:
        world.start()
    assert (pod.floating_ip, shown(world)) == (address, address)
    pod.delete()
    world.run(30)
    assert (shown(world), world.neutron_calls("(POST|DELETE) /floatingips.*")) == (address, [])
