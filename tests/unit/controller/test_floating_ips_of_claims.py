import pytest

from kuryr_pool.kube import paths
from kuryr_pool.model.choices import FIXED_ADDRESS, FLOATING_IP, PORT_CLAIM
from tests.support.fault_rules import FOREVER, crash_after, lose_reply, refuse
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


@pytest.mark.parametrize("fault", [lambda work: work(), lose_reply, crash_after])
@pytest.mark.parametrize("call", ["PUT", "DELETE"])
def test_a_borrowed_one_passes_to_its_pods_claim_without_a_moment_for_others(world, outside, call, fault):
    pod = outside.served(outside.address, name="db")
    rival = outside.pod(outside.address, "node2")
    world.run(5)
    world.neutron_calls()
    world.neutron.faults.on(f"{call} /floatingips/.*/tags/.*", fault)
    pod.annotate({FIXED_ADDRESS: "true"})
    world.run(5)
    if not world.leader:
        world.start()
    world.run(5)
    assert (pod.floating_ip, shown(world), rival.floating_ip) == (outside.address, outside.address, None)
    assert world.neutron_calls("PUT /floatingips/[^/]*") == []


def test_a_withdrawn_right_does_not_pass_to_a_new_pod_by_the_claims_annotation(world, outside):
    world.add_claim("db", "shop")
    start(world, {PORT_CLAIM: "db", FLOATING_IP: "public"}).delete()
    outside.allow()
    world.run(1)
    pod = world.create_pod("node1", "shop", annotations={PORT_CLAIM: "db"})
    world.run(5)
    assert not pod.running
    assert "PortClaim db" in pod.events["FloatingIPNotAllowed"]
    edit_claim(world, metadata={"annotations": {FLOATING_IP: None}})
    world.wait_for(pod, seconds=5)
    assert outside.leading_to(pod.port_id) == []


def test_a_pod_whose_claim_is_deleted_by_force_no_longer_shows_the_released_address(world, outside):
    world.add_claim("db", "shop", floatingIP="public")
    pod = start(world, {PORT_CLAIM: "db"})
    world.delete_claim("db", "shop")
    edit_claim(world, metadata={"finalizers": None})
    assert (outside.allocated(), pod.floating_ip) == ([], None)


def test_a_claims_is_not_attached_to_a_port_that_another_namespaces_pod_has(world, outside):
    """Its status may name such a port where two leaders overlapped."""
    stranger = world.start_pod()
    world.add_claim("db", "shop", floatingIP="public")
    world.run(1)
    path = paths.named(paths.port_claims("shop"), "db")
    world.kube.admin("PATCH", f"{path}/status", {"status": {"portID": stranger.port_id}})
    world.run(1)
    assert outside.leading_to(stranger.port_id) == []


def test_a_claims_status_says_why_it_has_none_and_is_not_written_at_each_try(world, outside):
    outside.spend_quota()
    world.add_claim("db", "shop", floatingIP="public")
    world.run(1)
    claim = world.claim("db", "shop")
    assert "'public' yet: The project's quota of floating IPs is spent" in claim.status.message
    world.run(60)
    assert world.claim("db", "shop").version == claim.version
    world.neutron.store.quotas[world.neutron.project]["floatingip"] += 1
    world.wait_until(lambda: shown(world), seconds=31)
    assert world.claim("db", "shop").status.message == ""


def test_a_wish_that_cannot_be_written_to_the_claim_is_an_event(world, outside):
    world.add_claim("db", "shop")
    world.kube.faults.on("PATCH .*/portclaims/db", refuse(403), FOREVER, lambda call: FLOATING_IP in str(call.body))
    assert list(start(world, {PORT_CLAIM: "db", FLOATING_IP: "public"}).events) == ["KubernetesRefused"]
