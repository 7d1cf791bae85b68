"""What the command says of NetworkProfiles."""

from kuryr_pool.model.choices import GROUPS_ANNOTATION
from tests.support.teams import add_choosing_team


def test_status_doctor_and_explain_name_a_wrong_profile_until_it_is_corrected(cli, world):
    world.add_namespace("shop", team="red")
    world.put_profile("red", securityGroups=["none"])
    cli.start()
    world.create_pod(namespace="shop", name="web")
    world.run(5)

    def levels():
        return [one["level"] for one in cli.run("doctor", "-o", "json").json["findings"] if one["check"] == "profiles"]

    assert levels() == ["error"]
    assert "SecurityGroupNotFound: red: No security group 'none'" in cli.run("status").out
    explained = cli.run("explain", "shop/web").out
    assert ("NetworkProfile red selects its namespace." in explained, "'none'" in explained) == (True, True)

    world.put_profile("red")
    world.run(5)
    assert (levels(), cli.run("status", "-o", "json").json["troubles"]) == (["ok"], [])


def test_the_commands_know_a_pod_that_has_chosen_its_groups(cli, world):
    red = add_choosing_team(world, "red")
    world.neutron.allow(red.pods, "egress")
    world.neutron.allow(red.web, "ingress", remote_group_id=red.pods)
    cli.start()
    world.start_pod("node2", "red", "client")
    web, _ = (world.start_pod("node1", "red", name, {GROUPS_ANNOTATION: name}) for name in ("web", "db"))
    world.run(5)

    assert [cli.run("reach", "red/client", f"red/{name}:80").status for name in ("web", "db")] == [0, 1]
    for by in ("profile", "namespace"):
        usage = cli.run("usage", "--by", by, "-o", "json").json
        assert [(row["held"], row["total"]) for row in usage["rows"] if row["name"] == "red"] == [
            (3, len(world.ports()))
        ]
    assert {pool["profile"] for pool in usage["pools"]} == {"red"}
    assert cli.run("pools", "create", "node2", "--namespace", "red", "--sg", f"{red.web},{red.db}").status == 0

    explained = cli.run("explain", "red/web", "-o", "json").json
    assert (explained["troubles"], explained["pools"][0]["security_groups"]) == ([], [red.web])
    web.annotate({GROUPS_ANNOTATION: "db"})
    world.run(1)
    assert "recreate it" in cli.run("explain", "red/web").out


def test_status_names_an_allowed_group_that_was_deleted(cli, world):
    red = add_choosing_team(world, "red")
    cli.start()
    world.neutron.admin("DELETE", f"/security-groups/{red.db}")
    world.run(610)
    assert "red: The security group 'db' was deleted" in cli.run("status").out
