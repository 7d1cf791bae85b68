"""ports list."""

import pytest


@pytest.fixture
def pods(cli, world):
    world.add_namespace("shop")
    cli.start(ports_pool_min=1, ports_pool_batch=3)
    started = [world.start_pod(node, space, "web") for node, space in (("node1", "shop"), ("node2", "default"))]
    world.run(5)
    return started


def ids(cli, *words):
    return {port["id"] for port in cli.ask("ports", "list", *words)["ports"]}


def test_it_has_every_port_that_neutron_has(either_way, world, pods):
    assert ids(either_way) == world.port_ids() | {port["id"] for port in world.ports(gateways=True)}


def test_each_filter_narrows_it(cli, world, pods):
    shop, default = ({pod.port_id} for pod in pods)
    address = pods[0].port["fixed_ips"][0]["ip_address"]

    assert ids(cli, "-n", "shop") == ids(cli, "--pod", "shop/web") == ids(cli, "--address", address) == shop
    assert ids(cli, "--pod", "web") == ids(cli, "node2", "--state", "HELD") == default
    assert ids(cli, "node1", "--state", "available,recyclable") == set(world.idle_ports("node1"))
    assert ids(cli, "--subnet", world.neutron.subnet) == ids(cli, "--link", "routed") == world.port_ids()
    assert ids(cli, "--address", f"{address}/16", "--state", "held") == shop | default
    assert len(ids(cli, "node1", "--state", "gateway")) == 1
    assert cli.run("ports", "list", "--address", "2001:db8::/64").out == "No port matches.\n"


def test_a_line_has_the_ports_node_address_state_age_and_pod(cli, world, pods):
    world.run(300)
    address = pods[0].port["fixed_ips"][0]["ip_address"]
    line = cli.run("ports", "list", "-n", "shop").out.splitlines()[1]
    assert line.split() == [pods[0].port_id, "node1", address, "held", "5m", "shop/web"]


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("--state idle", 2, "'idle' is none of held, available"),
        ("--address 10.0.0.256", 2, "is not an address"),
        ("-n nowhere", 1, "There is no namespace nowhere"),
        ("node9", 1, "No node has the name"),
    ],
)
def test_a_wrong_filter_is_an_error_and_not_an_empty_list(cli, words, status, message):
    cli.start()
    outcome = cli.run("ports", "list", *words.split())
    assert (outcome.status, outcome.out, message in outcome.err) == (status, "", True)
