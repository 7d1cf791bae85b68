"""Commands that read kuryr.conf themselves see the ids that the controller would."""

import pytest


@pytest.fixture(autouse=True)
def _named(cli, world):
    neutron = world.neutron
    neutron.admin("PUT", f"/subnets/{neutron.subnet}", {"subnet": {"name": "my pods", "project_id": neutron.project}})
    neutron.admin("PUT", f"/security-groups/{neutron.group}", {"security_group": {"name": "web"}})
    cli.transport = "kubernetes"
    world.kube.absent |= {"portinventories", "controllerrequests", "controllerqueries"}


def configure(cli, subnet, group):
    defaults = f"project = {cli.world.neutron.project.upper()}\npod_subnet = {subnet}\npod_security_groups = {group}\n"
    login = f"[neutron]\ncloud = test\nclouds_file = {cli.clouds}\n"
    cli.write_config(f"{login}[neutron_defaults]\n{defaults}[kubernetes]\ncluster_id = this\n")


def test_the_doctor_takes_names_from_the_file_and_from_its_options(cli, world):
    configure(cli, world.neutron.subnet, world.neutron.group)
    by_id = cli.ask("doctor", "--preflight")
    configure(cli, "My Pods", "web")
    assert cli.ask("doctor", "--preflight") == by_id
    cli.write_config()
    login = ("--os-cloud", "test", "--clouds-file", cli.clouds)
    assert cli.ask("doctor", *login, "--subnet", "my pods", "--security-group", "WEB") == by_id


def test_the_doctor_names_the_option_with_an_unknown_name(cli):
    configure(cli, "my pods", "wbe")
    outcome = cli.run("doctor", "--preflight")
    assert (outcome.status, "[neutron_defaults] pod_security_groups: no security group" in outcome.out) == (1, True)


def test_a_plan_to_migrate_finds_kuryrs_ports_on_a_subnet_that_is_given_by_name(cli, world):
    port = world.neutron.add_port(host="node1", device_owner="compute:kuryr", name="available-port")
    configure(cli, "my pods", "web")
    assert [step["name"] for step in cli.ask("migrate", "--dry-run")["steps"]] == [port["id"]]
