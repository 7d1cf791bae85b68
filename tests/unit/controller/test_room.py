"""The room in each quota and subnet: what it costs to know it, its metrics, and how pools behave near a limit."""

import math
from collections import Counter

import pytest

from kuryr_pool.controller.room_metrics import of_each_limit
from tests.support.fault_rules import refuse
from tests.support.floating_ips import Outside
from tests.support.teams import add_team


def series(world, name, most=500):
    (family,) = [one for one in of_each_limit(world.leader.term.room_reader.rooms, most) if one.name == name]
    return {",".join(sample.labels.values()).removeprefix("ports,"): sample.value for sample in family.samples}


def add_teams(world, count):
    projects = [add_team(world, f"team-{number}").project for number in range(count)]
    world.wait_for(*(world.create_pod("node1", f"team-{number}") for number in range(count)))
    return projects


def test_a_teams_quota_and_subnet_have_metrics_that_follow_its_ports(world):
    world.start()
    shop = add_team(world, "shop")
    project, subnet = shop.project, shop.subnet
    world.neutron.store.quotas[project]["port"] = 100
    world.start_pod("node1", "shop")
    world.run(15)
    world.neutron_calls()
    second = world.start_pod("node2", "shop")
    used = world.neutron.store.quota(project, "port")["used"]
    assert series(world, "kuryr_quota_free_count") == {project: 100 - used, world.neutron.project: -1}
    assert series(world, "kuryr_port_quota_per_subnet")[subnet] == 253 - 20
    assert (series(world, "kuryr_quota_size")[project], series(world, "kuryr_subnet_size")[subnet]) == (100, 253)

    world.delete_node("node2")
    second.delete()
    world.wait_until(lambda: not world.ports("node2"))
    assert series(world, "kuryr_port_quota_per_subnet")[subnet] == 253 - 10
    assert world.neutron_calls("GET /quotas/.*") == []

    world.delete_namespace("shop")
    world.wait_until(lambda: subnet not in series(world, "kuryr_subnet_size"))
    assert project not in series(world, "kuryr_quota_size")


def test_many_teams_are_read_a_few_at_a_turn_and_each_once_in_five_minutes(world):
    world.start(ports_pool_min=0, ports_pool_batch=1)
    add_teams(world, 24)
    world.run(100)
    world.neutron_calls()
    turns = []
    for _ in range(60):
        world.run(5)
        turns.append(world.neutron_calls("GET /(quotas/.*|ports)"))
    quotas = [[call.path for call in turn if "quotas" in call.path] for turn in turns]
    assert max(map(len, quotas)) <= 10
    assert list(Counter(path for turn in quotas for path in turn).values()) == [1] * 25
    assert sum("fixed_ips" in call.query for turn in turns for call in turn) <= 2


def test_only_the_fullest_have_series_and_the_rest_are_counted(world):
    world.start(ports_pool_min=0, ports_pool_batch=1)
    *_, hidden, full = projects = add_teams(world, 14)
    for project in projects:
        world.neutron.store.quotas[project]["port"] = 5 if project == full else 1000
    world.neutron.faults.on(f"GET /quotas/{hidden}/.*", refuse(403), times=math.inf)
    world.run(30)
    shown = series(world, "kuryr_quota_free_count", most=0)
    assert (len(shown), shown[full], hidden in shown) == (10, 4, False)
    unreported = series(world, "kuryr_room_unreported", most=0)
    assert (unreported["quota,unknown"], unreported["quota,too_many"]) == (1, 4)


def test_room_that_an_outage_hid_is_read_again_within_a_minute_of_its_end(world):
    fault = world.neutron.faults.on("GET /quotas/.*", refuse(503), times=math.inf)
    world.start()
    world.run(20)
    assert series(world, "kuryr_quota_free_count") == {}
    fault.lift()
    world.wait_until(lambda: series(world, "kuryr_quota_free_count"), seconds=60)


def run_job(world, count, node="node1"):
    """One-second pods, two at a time. Return the most ports that there were, and the shortest rest of any."""
    most, ended, rests = 0, {}, []
    for _ in range(count // 2):
        pods = world.start_pods(2, node)
        rests += [world.now - ended[pod.port_id] for pod in pods if pod.port_id in ended]
        world.run(1)
        most = max(most, len(world.ports(node)))
        for pod in pods:
            ended[pod.port_id] = world.now
            pod.delete()
    return most, min(rests, default=None)


@pytest.mark.parametrize("limit", ["quota", "subnet"])
def test_near_a_limit_a_job_waits_for_resting_ports_and_leaves_the_room_to_others(world, limit):
    if limit == "quota":
        world.neutron.leave_quota(25)
        world.start()
    else:
        subnet = world.neutron.add_subnet("10.30.0.0/27")
        world.start(pod_subnet=subnet)
    most, shortest_rest = run_job(world, 40)
    assert (most, shortest_rest >= 20) == (10, True)
    world.wait_for(world.create_pod("node2"), seconds=1)
    with world.leader.term.ledger.read("node1") as book:
        (track,) = book.tracks.values()
    assert (track.small, track.held_back > 0) == (0, True)
    world.settle()


def test_far_from_a_limit_the_same_job_never_waits_for_a_resting_port(world):
    world.neutron.leave_quota(500)
    world.start()
    began = world.now
    most, _ = run_job(world, 40)
    assert (most > 10, world.now - began < 25) == (True, True)


def test_near_a_limit_pods_get_new_ports_for_what_the_resting_ones_cannot_cover(world):
    world.neutron.leave_quota(25)
    world.start(ports_pool_min=0)
    for pod in world.start_pods(10)[:3]:
        pod.delete()
    world.run(1)
    pods = [world.create_pod() for _ in range(5)]
    world.run(2)
    assert (sum(pod.running for pod in pods), len(world.ports())) == (2, 12)
    world.wait_for(*pods, seconds=20)
    assert len(world.ports()) == 12


@pytest.mark.parametrize("cause", ["a long rest", "a port that cannot be recycled"])
def test_near_a_limit_no_pod_waits_long_for_a_port_that_does_not_come_back(world, cause):
    world.neutron.leave_quota(5)
    world.start(
        ports_pool_min=0, ports_pool_batch=2, ports_pool_update_frequency=3600 if cause == "a long rest" else 20
    )
    first, _ = world.start_pods(2)
    world.neutron.change_port(first.port_id, name="to be put right")
    world.neutron.faults.on(f"PUT /ports/{first.port_id}", refuse(500), times=math.inf)
    first.delete()
    world.run(1)
    world.wait_for(world.create_pod(), seconds=50)


def test_a_refused_batch_shows_that_a_limit_is_near_where_it_cannot_be_read(world):
    world.neutron.faults.on("GET /quotas/.*", refuse(403), times=math.inf)
    world.neutron.leave_quota(20)
    world.start()
    most, _ = run_job(world, 40)
    assert most < 18


def test_the_quota_of_floating_ips_has_metrics(world):
    outside, project = Outside(world), world.neutron.project
    world.neutron.store.quotas[project]["floatingip"] = 5
    world.start(audit_interval=10)
    [unused] = add_teams(world, 1)
    outside.served("public")
    world.run(60)
    assert series(world, "kuryr_floating_ip_quota_free") == {project: 3, unused: -1}
    assert series(world, "kuryr_floating_ip_quota_size") == {project: 5, unused: -1}
