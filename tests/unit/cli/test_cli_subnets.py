"""What status, usage, doctor and the metrics say of several subnets."""

from tests.support.subnets import routed_subnets
from tests.unit.controller.test_room import series


def of_subnets(cli):
    return [one for one in cli.run("doctor", "-o", "json").json["findings"] if one["check"] == "subnets"]


def test_a_full_subnet_is_an_alarm_only_until_it_has_a_roomy_one_beside_it(cli, world):
    small, large = routed_subnets(world, "10.11.0.0/28", "10.11.2.0/24")
    cli.start(pod_subnets=(small,))
    world.start_pods(11)
    world.run(15)
    for command in ("status", "usage"):
        assert f"! The subnet {small[:8]} is nearly spent: 0 of 13 addresses free" in cli.run(command).out
    assert [one["level"] for one in of_subnets(cli)] == ["error"]

    cli.start(pod_subnets=(small, large))
    world.run(15)

    assert "spent" not in cli.run("status").out + cli.run("usage").out
    assert [one["level"] for one in of_subnets(cli)] == ["ok"]
    on_large = len(world.ports(gateways=True)) - 13
    assert series(world, "kuryr_addresses_free") == {",".join(sorted((small, large))): 253 - on_large}
    rows = cli.ask("usage", "--by", "subnet")["rows"]
    assert {row["name"]: row["total"] for row in rows} == {small: 13, large: on_large}
    assert len(cli.ask("pools", "list", "--subnet", large)["pools"]) == 1


def test_what_is_left_on_a_drained_subnet_is_shown_until_nothing_is(cli, world):
    small, large = routed_subnets(world, "10.11.0.0/28", "10.11.2.0/24")
    cli.start(pod_subnets=(small,))
    pods = world.start_pods(11)
    cli.start(pod_subnets=(small, large))
    assert "drained" not in cli.run("status").out

    cli.start(pod_subnets=(large,))
    world.run(30)

    for command in ("status", "usage"):
        notes = [line for line in cli.run(command).out.splitlines() if line.startswith("!")]
        assert notes == [f"! The subnet {small[:8]} is being drained. Ports left on it: held 11"]
    assert [one["level"] for one in of_subnets(cli)] == ["ok"]
    for pod in pods:
        pod.delete()
    world.run(30)
    assert cli.ask("status")["left_behind"] == []


def test_a_drained_subnet_that_was_deleted_is_not_missed_while_another_still_drains(cli, world):
    used, unused, staying = routed_subnets(world, "10.11.0.0/24", "10.11.1.0/24", "10.11.2.0/24")
    cli.start(pod_subnets=(used, unused, staying))
    world.start_pod()
    cli.start(pod_subnets=(staying,))
    world.neutron.admin("PUT", f"/routers/{world.neutron.router}/remove_router_interface", {"subnet_id": unused})
    world.neutron.admin("DELETE", f"/subnets/{unused}")
    world.run(30)

    rooms = {one["id"]: one["unknown"] for one in cli.ask("usage")["room"] if one["kind"] == "subnet"}
    assert rooms == {used: None, staying: None}
