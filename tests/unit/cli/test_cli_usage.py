"""kuryr-pool usage, and what doctor says of every quota and subnet in use."""

import math

import pytest

from tests.support.fault_rules import refuse
from tests.support.teams import add_team

KINDS = ("held", "idle", "resting", "gateways")


def rows(cli, by):
    usage = cli.ask("usage", "--by", by)
    return {row["name"]: tuple(row[kind] for kind in KINDS) for row in usage["rows"]}


def room(cli, one):
    return next(view for view in cli.ask("usage")["room"] if view["id"] == one)


def line_with(text, *words):
    (line,) = [line for line in text.splitlines() if all(word in line for word in words)]
    return " ".join(line.split())


@pytest.fixture
def shop(cli, world):
    """A team on node2, beside two namespaces that share kuryr.conf's pool on node1."""
    world.add_namespace("blog")
    cli.start()
    team = add_team(world, "shop", pool={"min": 2})
    world.start_pods(2, "node1", "default")
    world.start_pod("node1", "blog")
    team.pods = world.start_pods(4, "node2", "shop")
    world.run(25)
    return team


def test_ports_are_counted_once_however_they_are_grouped(either_way, world, shop):
    shop.pods[0].delete()
    world.run(1)
    idle = len(world.ports("node2")) - 4
    assert rows(either_way, "namespace") == {
        "default": (2, 0, 0, 0),
        "blog": (1, 0, 0, 0),
        "(shared)": (0, 7, 0, 0),
        "shop": (3, idle, 1, 0),
        "(nodes)": (0, 0, 0, 2),
    }
    assert rows(either_way, "project") == {world.neutron.project: (3, 7, 0, 2), shop.project: (3, idle, 1, 0)}


def test_every_grouping_adds_up_to_what_neutron_has(cli, world, shop):
    ports = world.ports(gateways=True)
    for by in ("namespace", "profile", "project", "subnet", "node"):
        usage = cli.ask("usage", "--by", by)
        assert sum(row["total"] for row in usage["rows"]) == usage["total"]["total"] == len(ports)
    assert {node: sum(row) for node, row in rows(cli, "node").items()} == {
        node: len(world.ports(node, gateways=True)) for node in world.nodes
    }
    assert sum(rows(cli, "subnet")[shop.subnet]) == len(world.ports("node2"))


def test_a_profiles_row_has_its_namespaces_pods_and_its_pools_idle_ports(cli, world, shop):
    world.add_namespace("till", team="shop")
    world.start_pod("node2", "till")
    assert rows(cli, "profile") == {
        "shop": (5, len(world.ports("node2")) - 5, 0, 0),
        "(kuryr.conf)": (3, len(world.ports("node1")) - 3, 0, 0),
        "(nodes)": (0, 0, 0, 2),
    }


def test_a_port_on_two_subnets_is_in_both_rows_and_in_the_total_once(cli, world):
    second = world.neutron.add_subnet("fd00:1::/64", beside=world.neutron.subnet)
    cli.start(pod_subnets=(world.neutron.subnet, second))
    world.start_pod()
    world.run(15)
    usage = cli.ask("usage", "--by", "subnet")
    assert [row["total"] for row in usage["rows"]] == [12, 12] == [usage["total"]["total"]] * 2
    assert room(cli, second)["free"] > 2**63
    assert "2e+19" in cli.run("usage").out


def test_the_room_agrees_with_neutron_and_counts_other_peoples_ports(cli, world, shop):
    world.neutron.store.quotas[shop.project]["port"] = 100
    world.neutron.add_port(shop.subnet, project_id=shop.project, security_groups=[])
    ours, used = len(world.ports("node2")), world.neutron.store.quota(shop.project, "port")["used"]
    quota, subnet = room(cli, shop.project), room(cli, shop.subnet)
    assert (quota["ours"], quota["used"], quota["size"], quota["free"]) == (ours, used, 100, 100 - used)
    assert (subnet["used"], subnet["free"], subnet["partial"]) == (ours + 1, 253 - ours - 1, False)
    assert "no limit" in line_with(cli.run("usage").out, "quota", world.neutron.project[:8])


def test_ids_are_shown_by_name(cli, world, shop):
    text = cli.run("usage", "--by", "subnet").out
    assert line_with(text, "subnet shop-pods").startswith("subnet shop-pods 10 10 253 243 no pace yet")
    assert line_with(text, "shop-pods", " 6 ") == "shop-pods 4 6 0 0 10"
    assert shop.subnet in cli.run("usage", "-o", "wide").out


def test_it_says_when_a_subnet_runs_out_only_once_there_is_a_pace(cli, world, shop):
    assert (room(cli, shop.subnet)["ports_an_hour"], room(cli, shop.subnet)["runs_out_in_seconds"]) == (None, None)
    for _ in range(30):
        world.neutron.add_port(shop.subnet, project_id=shop.project, security_groups=[])
        world.run(60)
    view = room(cli, shop.subnet)
    assert view["ports_an_hour"] == pytest.approx(60, abs=3)
    assert view["runs_out_in_seconds"] == pytest.approx(view["free"] * 60, rel=0.05)
    text = cli.run("usage").out
    assert "in 3 h, at" in line_with(text, "subnet shop")
    assert "not growing" in line_with(text, "subnet " + world.neutron.subnet[:8])


def test_a_quota_that_a_member_may_not_read_is_not_known_and_the_rest_is_shown(cli, world, shop):
    world.neutron.faults.on(f"GET /quotas/{shop.project}/.*", refuse(403), times=math.inf)
    quota = room(cli, shop.project)
    assert (quota["free"], quota["ours"], "403" in quota["unknown"]) == (None, 10, True)
    assert room(cli, shop.subnet)["free"] == 243
    assert "403" in line_with(cli.run("usage").out, "? Not known")
    findings = [one for one in cli.run("doctor", "-o", "json").json["findings"] if one["check"] == "quota"]
    assert sorted(one["level"] for one in findings) == ["not checked", "ok"]


def test_on_another_projects_subnet_the_room_is_only_an_upper_bound(cli, world):
    cli.start()
    world.run(15)
    assert "at most" in line_with(cli.run("usage").out, "subnet ")
    owner = world.neutron.store.subnets[world.neutron.subnet]["project_id"]
    world.neutron.add_port(project_id=owner, security_groups=[])
    world.run(15)
    assert "at most" not in cli.run("usage").out


def test_with_neutron_down_the_ports_are_still_counted(cli, world, shop):
    world.neutron.faults.on(".*", refuse(503), times=math.inf)
    usage = cli.ask("usage")
    assert usage["total"]["held"] == 7
    assert [view["id"] for view in usage["room"] if not view["unknown"]] == []


def test_the_advised_minimum_avoids_the_misses_of_the_same_burst(cli, world):
    cli.start(ports_pool_max=12)
    world.start_pod()
    world.run(60)
    burst = world.start_pods(25)
    for pod in burst:
        pod.delete()
    world.run(60)
    usage = cli.ask("usage")
    (pool,), (advice,) = usage["pools"], usage["advice"]
    assert (pool["peak"], pool["misses"]) == (26, {"cold": 1, "small": 16, "held_back": 0})
    assert "kuryr.conf: ports_pool_min 25 and ports_pool_max 25 and" in cli.run("usage").out

    world.configure(ports_pool_min=advice["min"], ports_pool_max=advice["max"])
    world.run(60)
    world.start_pods(25)
    assert cli.ask("usage")["misses"] == usage["misses"]


def test_advice_is_for_the_profile_that_sizes_the_pool(cli, world, shop):
    usage = cli.ask("usage", "--pools-on", "node2")
    assert [(pool["node"], pool["profile"], pool["min"]) for pool in usage["pools"]] == [("node2", "shop", 2)]
    assert usage["advice"] == [{"profile": "shop", "misses": 4, "min": 4, "max": None, "prefill": True}]
    assert "NetworkProfile shop: pool.min 4 and" in cli.run("usage").out


def test_no_size_is_advised_for_pods_that_a_spent_quota_held_back(cli, world):
    cli.start()
    world.start_pod()
    world.run(60)
    world.neutron.leave_quota(0)
    world.start_pods(9)
    world.run(5)
    world.create_pod()
    world.run(5)
    assert cli.ask("usage")["misses"] == {"cold": 1, "small": 0, "held_back": 1}
    assert "No size would have helped 1 pod" in cli.run("usage").out


def test_the_misses_of_a_pool_that_has_idled_away_are_kept(cli, world):
    cli.start(ports_pool_idle_timeout=60)
    for _ in range(2):
        world.start_pod().delete()
        world.wait_until(lambda: not world.ports())
    (pool,) = cli.ask("usage")["pools"]
    assert (pool["peak"], pool["misses"]["cold"]) == (1, 2)


def test_an_unknown_grouping_or_node_is_refused(cli):
    cli.start()
    assert cli.run("usage", "--by", "colour").status == 2
    assert "There is no node node9" in cli.run("usage", "--pools-on", "node9").err
    _, answer = cli.exchange("POST", "/v1/requests", {"operation": "usage", "arguments": {"by": "colour"}})
    assert "choose from namespace, profile" in answer


@pytest.mark.parametrize("check", ["quota", "subnets"])
def test_doctor_warns_of_a_teams_limit_that_is_nearly_spent_while_its_pools_need_nothing(cli, world, shop, check):
    def bad():
        findings = cli.run("doctor", "-o", "json").json["findings"]
        return [(one["level"], one["message"]) for one in findings if one["check"] == check and one["level"] != "ok"]

    assert bad() == []
    for _ in range(223):
        world.neutron.add_port(shop.subnet, project_id=shop.project, security_groups=[])
    world.neutron.store.quotas[shop.project]["port"] = 253
    ((level, message),) = bad()
    assert level == "warning"
    assert (shop.project if check == "quota" else shop.subnet) in message
    assert "room for 20 more ports" in message
    assert cli.run("usage").out.count("is nearly spent") == 2


def test_doctor_sums_up_the_many_teams_that_have_room(cli, world):
    cli.start()
    for number in range(6):
        add_team(world, f"team-{number}")
        world.start_pod("node1", f"team-{number}")
    findings = cli.run("doctor", "-o", "json").json["findings"]
    assert [one["message"] for one in findings if one["check"] == "quota"] == ["7 have room: see kuryr-pool usage"]
