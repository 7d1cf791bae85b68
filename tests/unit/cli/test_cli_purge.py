"""purge."""

import copy

import pytest

from kuryr_pool.kube import paths
from kuryr_pool.neutron.mark import Mark
from tests.support.fault_rules import crash_after, refuse
from tests.support.simulation.leader import CLUSTER_ID, SERVICE_RANGE

EVERYTHING = {"pod_subnets_driver": "namespace", "pod_security_groups_driver": "annotation"}


def cloud_state(world):
    store = world.neutron.store
    state = {kind: set(getattr(store, kind).rows) for kind in ("ports", "networks", "subnets", "security_groups")}
    state["routes"] = store.routers[world.neutron.router]["routes"]
    state["subports"] = {trunk: world.neutron.vlans(trunk) for trunk in store.trunks.rows}
    return copy.deepcopy(state)


@pytest.fixture
def before(cli, world):
    """Neutron, with other people's look-alikes, before a cluster made one of everything in it."""
    neutron, vm = world.neutron, world.add_vm()
    theirs = neutron.add_port(device_owner="kuryr:gateway", description=Mark("another").description)
    neutron.attach(vm.trunk, neutron.add_port()["id"], 7)
    route = {"destination": "192.0.2.0/24", "nexthop": theirs["fixed_ips"][0]["ip_address"]}
    neutron.admin("PUT", f"/routers/{neutron.router}/add_extraroutes", {"router": {"routes": [route]}})
    state = cloud_state(world)
    world.run_old_daemons("node2")  # for which the router gets routes
    cli.start(**EVERYTHING)
    world.start_pod("node1", name="web")
    world.start_pod("vm1", name="db")
    world.run(5)
    assert all(value != state[kind] for kind, value in cloud_state(world).items())
    return state


def offline(cli, *words, cluster_id=CLUSTER_ID, **options):
    return cli.run(
        "purge", "--cluster-id", cluster_id, "--clouds-file", cli.clouds, "--os-cloud", "test", *words, **options
    )


@pytest.fixture
def evicting(cli, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(cli.kubeconfig))


def test_it_removes_all_that_was_made_and_nothing_else(either_way, world, before, evicting):
    outcome = either_way.run("purge", "--evict", typed=" Yes\r\n")

    assert outcome.status == 0, outcome.err
    assert (cloud_state(world), world.kube.objects["pods"]) == (before, {})
    assert all(node.inventory.status.cleaned for node in world.nodes.values())
    either_way.start()
    late = world.create_pod()
    world.run(600)
    assert (cloud_state(world), list(late.events)) == (before, ["Draining"])


@pytest.mark.parametrize(
    ("words", "typed", "status", "message"),
    [
        (["--dry-run", "--evict", "--yes"], "", 0, "3 gateway ports"),
        (["--yes"], "", 1, "pods hold ports: default/db, default/web"),
        (["--evict"], "no\n", 1, "Nothing was removed"),
        (["--evict"], "", 1, "use --yes"),
        (["--yes", "--os-cloud", "test"], "", 2, "go with --cluster-id"),
    ],
)
def test_it_changes_nothing_until_it_may(cli, world, before, evicting, words, typed, status, message):
    state = cloud_state(world)

    outcome = cli.run("purge", *words, typed=typed)

    assert (outcome.status, message in outcome.out + outcome.err) == (status, True), outcome
    world.run(10)
    assert (cloud_state(world), len(world.kube.objects["pods"])) == (state, 2)
    assert not any(spec.draining for spec in world.specs())


def test_it_does_not_begin_without_the_right_to_evict_or_with_deletes_halted(cli, world, before, evicting):
    world.kube.faults.on("DELETE .*/pods/.*", refuse(403))
    assert "Cannot evict default/db" in cli.run("purge", "--evict", "--yes").err
    world.configure(halt_deletes=True)
    assert "halt_deletes is on" in cli.run("purge", "--evict", "--yes").err
    assert not any(spec.draining for spec in world.specs())


def test_after_a_cancel_pods_get_networks_ports_and_services_again(cli, world, before, evicting):
    cli.ask("purge", "--evict", "--yes")
    waiting = world.create_pod("vm1")
    world.run(5)

    assert cli.ask("purge", "--cancel") == {"cancelled": True}

    world.wait_for(waiting)
    world.settle()
    assert SERVICE_RANGE in [route["destination"] for route in cloud_state(world)["routes"]]
    cli.start()
    world.start_pod()


@pytest.mark.parametrize("last_call", ["DELETE /ports/.*", "PUT /routers/.*", "DELETE /networks/.*"])
def test_a_new_leader_finishes_it(cli, world, before, last_call):
    cli.transport = "kubernetes"
    crash = world.neutron.faults.on(last_call, crash_after)
    cli.while_waiting = lambda: world.leader or cli.start()

    cli.ask("purge", "--evict", "--yes")

    assert (crash.hits, cloud_state(world)) == (1, before)


def test_a_network_with_someone_elses_port_is_left_on_its_router_and_named(cli, world, before, evicting):
    (subnet,) = [subnet for subnet in world.neutron.store.subnets.rows.values() if subnet["description"]]
    stranger = world.foreign(world.neutron.add_port(subnet["id"])["id"])

    outcome = cli.run("purge", "--evict", "--yes")

    assert (outcome.status, stranger in outcome.err, world.ports(gateways=True)) == (1, True, [])
    assert len(cloud_state(world)["ports"] - before["ports"]) == 2  # and the router's


def test_a_cluster_that_is_gone_needs_only_clouds_yaml(cli, world, before):
    assert "controller is running" in offline(cli, "--yes").err
    world.kill()
    for name in list(world.nodes):
        world.unplug_all(name)
        world.delete_node(name)
    state = cloud_state(world)
    assert "Nothing that this user sees" in offline(cli, "--yes", cluster_id="this").out
    assert offline(cli, "--yes", cluster_id=" ").status == 2
    assert offline(cli, typed="n\n").status == 1
    plan = offline(cli, "--dry-run", "-o", "json").json
    assert cloud_state(world) == state
    kinds = {"port", "subport", "gateway port", "route", "router interface", "network", "security group"}
    assert {resource["kind"] for resource in plan["resources"]} == kinds

    assert offline(cli, "--yes", cluster_id=Mark(CLUSTER_ID).description).status == 0

    assert cloud_state(world) == before


def test_a_cluster_whose_leader_is_only_out_of_reach_is_not_purged(cli, world, before):
    world.kill()
    state = cloud_state(world)

    refused = offline(cli, "--yes")

    assert (refused.status, cloud_state(world)) == (1, state)
    assert "may be running" in refused.err


def test_the_ports_of_a_host_that_died_are_purged_on_the_operators_word_alone(cli, world, before):
    world.kill()
    world.unplug_all("vm1")
    world.nodes.clear()
    state = cloud_state(world)
    assert (offline(cli, "--yes", "--dead-host", "node1").status, cloud_state(world)) == (1, state)
    assert (offline(cli, "--yes", "--dead-host", "node1,NODE2").status, cloud_state(world)) == (0, before)


def test_a_purge_leaves_a_marked_port_that_is_in_use_on_no_node_of_the_cluster(cli, world):
    cli.start()
    world.neutron.store.hosts.add("elsewhere")
    theirs = world.neutron.add_port(host="elsewhere", description=Mark(CLUSTER_ID).description)["id"]
    world.neutron.force(theirs, status="ACTIVE")
    world.foreign(theirs)

    outcome = cli.run("purge", "--yes")

    assert (outcome.status, world.ports(gateways=True)) == (1, [])
    assert f"In use: port {theirs}" in outcome.err


def test_a_static_pod_is_named_rather_than_waited_for(cli, world):
    cli.start()
    world.start_pod(name="etcd", annotations={"kubernetes.io/config.mirror": "abc"})
    assert "remove their manifests: default/etcd" in cli.run("purge", "--evict", "--yes").err
    assert world.kube.admin("GET", paths.pod("default", "etcd"))


def test_a_member_can_purge_ports_that_are_on_no_trunk(cli, world):
    rows = world.neutron.store.ports.rows
    world.neutron.add_port(device_owner="compute:kuryr", description=Mark(CLUSTER_ID).description)

    def has_a_compute_owner(call):
        return rows[call.path.rpartition("/")[2]]["device_owner"].startswith("compute:")

    policy = world.neutron.faults.on("DELETE /ports/.*", refuse(403), 99, when=has_a_compute_owner)

    assert (offline(cli, "--yes").status, policy.hits, world.ports()) == (0, 1, [])
