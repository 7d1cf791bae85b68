"""Several subnets of a family on one network: pools draw on all, and one is added or drained under running pods."""

import pytest

from kuryr_pool.config.declaring import ConfigError
from kuryr_pool.kube import paths
from kuryr_pool.neutron.api import Api
from kuryr_pool.neutron.cloud import Cloud
from kuryr_pool.neutron.mark import Mark
from kuryr_pool.startup.checks import check_cloud
from tests.support.fault_rules import FOREVER, crash_after, lose_reply, refuse
from tests.support.subnets import ports_by_subnet, routed_subnets, subnets_of
from tests.unit.controller.test_changes import judge, reaches, refusal

SMALL, OTHER_SMALL, LARGE = "10.11.0.0/28", "10.11.1.0/28", "10.11.2.0/24"
WRITES = "(POST|DELETE) /ports.*"


def pools(world, node):
    return {entry.pool.profile.subnets for entry in world.nodes[node].inventory.spec.ports.values()}


def old_pods(world):
    world.run(20)
    return world.kube.admin("GET", paths.named(paths.NETWORK_PROFILES, "red"))["status"]["podsWithOldSettings"]


def test_a_full_subnet_is_extended_and_the_waiting_pods_start(world, node):
    first, second, unlisted = routed_subnets(world, OTHER_SMALL, LARGE, SMALL)
    world.start(pod_subnets=(first,))
    pods = [world.create_pod(node) for _ in range(20)]
    world.run(60)
    waiting, before = [pod for pod in pods if not pod.running], world.port_ids()
    assert waiting
    assert all("SubnetExhausted" in pod.events for pod in waiting)

    world.start(pod_subnets=(first, second))
    world.wait_for(*pods, seconds=10)

    assert before < world.port_ids()
    assert pools(world, node) == {tuple(sorted((first, second)))}
    assert (ports_by_subnet(world)[first], ports_by_subnet(world)[unlisted]) == (13, 0)
    assert all(reaches(world, "node2", pod) for pod in pods)
    world.settle()
    world.assert_nothing_more_is_written()


@pytest.mark.parametrize("inventory", ["kept", "lost"])
def test_ports_pass_to_the_longer_list_and_none_is_made_again(world, node, inventory):
    first, second = routed_subnets(world, LARGE, SMALL)
    world.start(pod_subnets=(first,))
    world.start_pods(2, node)
    world.run(5)
    before = world.port_ids()
    world.kill()
    if inventory == "lost":
        world.kube.admin("DELETE", paths.named(paths.INVENTORIES, node))
    world.neutron_calls()

    world.start(pod_subnets=(first, second))
    world.run(120)

    assert world.start_pod(node).port_id in before
    assert (world.neutron_calls(WRITES), pools(world, node)) == ([], {tuple(sorted((first, second)))})
    world.settle()


def test_pods_wait_only_once_every_subnet_of_a_family_is_full(world):
    listed = routed_subnets(world, SMALL, OTHER_SMALL, "fd11::/64", "fd12::/64")
    world.start(pod_subnets=tuple(listed))
    pods = world.start_pods(2 * 13 - 2)  # two gateways
    assert [pod.events for pod in pods if pod.events] == []

    last = world.create_pod()
    world.run(30)
    assert "SubnetExhausted" in last.events
    pods[0].delete()
    world.wait_for(last)
    world.settle(probe=None)


def test_a_list_that_ran_out_does_not_hold_back_a_longer_one(world):
    first, second = routed_subnets(world, SMALL, LARGE)
    world.start(pod_subnets=(first, second))
    world.put_profile("red", subnets=[first])
    world.add_namespace("red", team="red")
    for _ in range(15):
        world.create_pod("node1", "red")
    world.run(20)

    world.start_pod("node2")
    world.run(2)

    assert len(world.idle_ports("node2")) >= world.settings.vif_pool.ports_pool_min


@pytest.mark.parametrize("fault", [lose_reply, crash_after])
def test_a_batch_whose_answer_is_lost_is_found_on_either_subnet(world, fault):
    listed = tuple(routed_subnets(world, LARGE, SMALL))
    world.start(pod_subnets=listed)
    world.neutron.faults.on("POST /ports", fault)
    pod = world.create_pod()
    world.run(1)
    if not world.leader:
        world.start()
    world.wait_for(pod)
    world.settle(probe=None)
    assert (world.neutron_calls("DELETE /ports/.*"), pools(world, "node1")) == ([], {tuple(sorted(listed))})


def test_a_listed_subnet_that_was_deleted_holds_up_no_pod(world):
    kept, gone = routed_subnets(world, SMALL, OTHER_SMALL)[::-1]
    world.start(pod_subnets=(kept,))
    world.start(pod_subnets=(kept, gone))
    delete_subnet(world, gone)
    assert subnets_of(world.start_pod().port) == {kept}


def test_a_subnet_is_drained_under_its_pods_and_can_then_be_deleted(world, node):
    old, full, new = routed_subnets(world, SMALL, OTHER_SMALL, LARGE)
    for _ in range(13):
        world.foreign(world.neutron.add_port(full)["id"])
    world.start(pod_subnets=(old, full, new))
    pods = world.start_pods(16, node)
    world.run(30)
    staying = [pod for pod in pods if subnets_of(pod.port) == {old}]
    kept = {port["id"] for port in world.ports(gateways=True) if subnets_of(port) == {new}}
    kept |= {spec.gateway.port.id for spec in world.specs()}

    world.start(pod_subnets=(full, new))
    world.run(60)

    assert ports_by_subnet(world)[old] == len(staying) > 0
    assert all(reaches(world, other, pod) for pod in pods for other in world.nodes)
    assert subnets_of(world.start_pod(node).port) == {new}
    for pod in staying:
        pod.delete()
    world.settle()
    assert kept <= {port["id"] for port in world.ports(gateways=True)}
    delete_subnet(world, old)
    assert SMALL not in {str(cidr) for spec in world.specs() for cidr in spec.gateway.pod_ranges}
    world.assert_nothing_more_is_written()


def test_a_profiles_list_changes_with_no_restart_and_only_pods_that_left_it_count_as_old(world):
    first, second = routed_subnets(world, LARGE, "10.11.3.0/24")
    world.start()
    world.put_profile("red", subnets=[first])
    world.add_namespace("red", team="red")
    pod = world.start_pod("node1", "red")
    world.run(5)
    world.neutron_calls()

    world.put_profile("red", subnets=[first, second])
    world.start_pod("node1", "red").delete()
    assert (old_pods(world), world.neutron_calls(WRITES)) == (0, [])

    world.put_profile("red", subnets=[second])
    assert (old_pods(world), ports_by_subnet(world)[first]) == (1, 1)
    assert ports_by_subnet(world)[second] >= world.settings.vif_pool.ports_pool_min
    assert reaches(world, "node2", pod)

    world.put_profile("red", subnets=[first, second])
    assert (old_pods(world), pools(world, "node1")) == (0, {tuple(sorted((first, second)))})
    world.settle()


def test_a_claims_port_outlasts_the_drain_of_its_subnet(world):
    first, second = routed_subnets(world, LARGE, "10.11.3.0/24")
    world.start(pod_subnets=(first,))
    fixed = {"name": "db", "annotations": {"pool.kuryr.openstack.org/fixed-address": "true"}}
    pod = world.start_pod(**fixed)
    port_id = pod.port_id

    for listed in ((first, second), (second,)):
        world.start(pod_subnets=listed)
        world.run(70)

    assert (pod.port_id, ports_by_subnet(world)[first]) == (port_id, 1)
    assert reaches(world, "node2", pod)


def test_a_port_made_beforehand_keeps_one_listed_address_of_each_family(world):
    first, second, unlisted = routed_subnets(world, SMALL, OTHER_SMALL, LARGE)

    def spare(*subnets):
        fixed_ips = [{"subnet_id": one} for one in subnets]
        return world.neutron.add_port(first, "node1", device_owner="compute:kuryr", fixed_ips=fixed_ips)["id"]

    made = {spare(second), spare(first, second, unlisted)}
    world.foreign(spare(unlisted))
    world.start(pod_subnets=(first, second), ports_pool_min=0, ports_pool_batch=1)
    world.run(70)

    assert {pod.port_id for pod in world.start_pods(2)} == made


def test_a_further_subnet_is_refused_until_it_is_on_the_router(world):
    world.start()
    pod, first = world.start_pod(), world.neutron.subnet
    second = world.neutron.add_subnet(LARGE, beside=first)

    assert f"router add subnet {world.neutron.router} {second}" in refusal(world, pod, pod_subnets=(first, second))

    world.neutron.admin("PUT", f"/routers/{world.neutron.router}/add_router_interface", {"subnet_id": second})
    judge(world, pod_subnets=(first, second))


def test_a_list_that_no_port_could_follow_stops_the_start(world):
    first, ipv6 = routed_subnets(world, SMALL, "fd11::/64")
    network = world.neutron.store.subnets[first]["network_id"]
    slaac = world.neutron.create("subnet", network_id=network, cidr="fd12::/64", ipv6_address_mode="slaac")["id"]
    for listed, words in (((first, world.neutron.subnet), "same network"), ((first, ipv6, slaac), "several IPv6")):
        world.configure(pod_subnets=listed)
        with pytest.raises(ConfigError, match=words):
            check_cloud(world.settings, Cloud(Api(world.neutron), Mark("")))


def delete_subnet(world, subnet):
    world.neutron.admin("PUT", f"/routers/{world.neutron.router}/remove_router_interface", {"subnet_id": subnet})
    world.neutron.admin("DELETE", f"/subnets/{subnet}")


def test_beside_a_deleted_subnet_the_last_addresses_are_used_and_their_lack_is_told(world):
    kept, gone = routed_subnets(world, SMALL, OTHER_SMALL)
    world.start(pod_subnets=(kept, gone))
    delete_subnet(world, gone)
    pods = [world.create_pod() for _ in range(14)]
    world.run(30)
    assert sum(pod.running for pod in pods) == 13 - 2  # two gateways
    assert {reason for pod in pods for reason in pod.events} == {"SubnetExhausted"}


def test_a_team_is_served_while_each_family_has_a_subnet_left(world):
    world.start(pod_subnets=tuple(routed_subnets(world, "10.12.0.0/24", "fd12::/64")))
    gone, kept, ipv6 = routed_subnets(world, SMALL, LARGE, "fd11::/64")
    world.put_profile("red", subnets=[gone, kept, ipv6])
    world.add_namespace("red", team="red")
    world.run(5)
    delete_subnet(world, gone)
    for _ in range(2):
        world.start()
        world.run(90)
        assert f"{gone!r} was deleted" in ready(world)["message"]
    world.start_pod("node1", "red")
    world.run(5)
    world.neutron.faults.on(".*", refuse(503), FOREVER)
    world.start()
    pod = world.start_pod("node1", "red")
    assert (subnets_of(pod.port), pod.events) == ({kept, ipv6}, {})


def test_a_team_does_not_lose_a_family_with_its_last_subnet(world):
    world.start(pod_subnets=tuple(routed_subnets(world, "10.12.0.0/24", "fd12::/64")))
    listed = routed_subnets(world, SMALL, LARGE, "fd11::/64")
    world.put_profile("red", subnets=listed)
    world.add_namespace("red", team="red")
    world.run(5)
    delete_subnet(world, listed[-1])
    world.start()
    world.wait_until(lambda: ready(world)["status"] == "False")
    pod = world.create_pod("node1", "red")
    world.run(5)
    assert (pod.running, list(pod.events)) == (False, ["SubnetNotFound"])


def test_a_subnet_with_a_new_name_is_not_drained(world):
    first, second = routed_subnets(world, LARGE, "10.11.3.0/24")
    world.neutron.store.subnets[first]["name"] = "red-1"
    world.start()
    world.put_profile("red", subnets=["red-1", second])
    world.add_namespace("red", team="red")
    world.start_pod("node1", "red")
    world.run(5)
    before = world.port_ids()
    world.neutron.store.subnets[first]["name"] = "other"
    world.start()
    world.run(150)
    assert (ready(world)["reason"], world.port_ids()) == ("SubnetNotFound", before)


def ready(world):
    return world.kube.admin("GET", paths.named(paths.NETWORK_PROFILES, "red"))["status"]["conditions"][0]
