"""Nodes as Cluster API and cloud-provider-openstack make, describe and delete them."""

import pytest

from kuryr_pool.kube import paths
from kuryr_pool.model.cluster import Node
from tests.support.machines import simulated_machine
from tests.support.simulation.node import Node as SimulatedNode

SERVER = "0b6f9d1e-5c1a-4c0e-9a57-3d2f4e8b7c61"
NESTED = {"pod_vif": "nested-vlan"}


def join(world, name, address=None, provider_id="openstack:///{}"):
    machine = simulated_machine(world, name, address)
    machine.register(provider_id, **NESTED)
    world.nodes[name] = SimulatedNode(world, name, machine.trunk)
    return machine


def power_off(world, machine):
    """Its pods stay in the API."""
    del world.nodes[machine.name]
    for port_id in (machine.port["id"], *machine.subports()):
        world.neutron.force(port_id, status="DOWN")


def node_with(**spec):
    return Node.from_json({"metadata": {"name": "n", "uid": "u", "resourceVersion": "1"}, "spec": spec})


def set_of_nodes(world):
    ranges = world.kube.objects["addresssets"]["", "nodes"]["spec"]["ranges"]
    return {cidr.partition("/")[0] for cidr in ranges} - {"172.30.0.11", "172.30.0.12"}


@pytest.mark.parametrize(
    ("provider_id", "server"),
    [
        (f"openstack:///{SERVER}", SERVER),
        (f"openstack://RegionOne/{SERVER}", SERVER),
        (f"openstack:///{SERVER.upper()}", SERVER),
        (f"/{SERVER}", SERVER),
        ("", ""),
        ("openstack:///", ""),
        ("openstack:///{{ instance_id }}", ""),
        (f"metal3://{SERVER}", ""),
        (f"metal3://default/host/{SERVER}", ""),
        (f"kubevirt:///{SERVER}", ""),
    ],
)
def test_only_an_openstack_provider_id_names_a_server(provider_id, server):
    assert node_with(providerID=provider_id).server == server


@pytest.mark.parametrize(
    ("key", "schedulable"),
    [
        ("node.cloudprovider.kubernetes.io/uninitialized", True),
        ("node.cluster.x-k8s.io/uninitialized", True),
        ("node-role.kubernetes.io/control-plane", False),
    ],
)
def test_a_node_that_is_being_set_up_is_filled_like_any_other(key, schedulable):
    assert node_with(taints=[{"key": key, "effect": "NoSchedule"}]).schedulable is schedulable


@pytest.mark.parametrize("provider_id", ["openstack:///{}", "openstack://RegionOne/{}"])
def test_a_node_with_no_address_yet_is_served_on_its_servers_trunk(world, provider_id):
    """The cloud provider gives it one, but runs only once the node is Ready."""
    machine, other = join(world, "vm", provider_id=provider_id), simulated_machine(world, "other")
    world.start()

    pod = world.start_pod("vm")

    assert (pod.port_id in machine.subports(), other.subports()) == (True, [])
    assert world.nodes["vm"].inventory.spec.gateway
    world.settle()


def test_a_leader_finds_the_ports_of_a_node_with_no_address_without_its_inventory(world):
    join(world, "vm")
    world.start()
    world.start_pod("vm")
    ports = world.port_ids()
    world.kill()
    world.kube.admin("DELETE", paths.named(paths.INVENTORIES, "vm"))

    world.start()
    world.run(30)

    assert set(world.nodes["vm"].inventory.spec.ports) == world.port_ids() == ports
    world.settle()


def test_of_a_servers_two_trunks_the_nodes_first_address_chooses(world):
    machine, second = join(world, "vm"), simulated_machine(world, "second")
    world.neutron.change_port(second.port["id"], device_id=machine.server)
    world.start()
    pod = world.create_pod("vm")
    world.run(5)
    assert f"but 2 have a parent port of its server {machine.server}" in pod.events["TrunkNotFound"]

    addresses = [{"type": "InternalIP", "address": one.address} for one in (machine, second)]
    world.kube.admin("PATCH", f"{machine.path}/status", {"status": {"addresses": addresses}})

    world.wait_for(pod, seconds=30)
    assert second.subports() == []


@pytest.fixture
def dual_stack(world):
    """A VM with IPv4 alone, whose Node lists a pod's two addresses and that of its extra interface."""
    neutron = world.neutron
    world.define_network("storage", neutron.add_subnet("10.30.0.0/24"))
    machine = join(world, "vm")
    world.start(
        pod_subnets=(neutron.subnet, neutron.add_subnet("fd10:10::/64", beside=neutron.subnet)),
        multi_vif_drivers=("npwg_multiple_interfaces",),
        allowed_networks=("*",),
    )
    pod = world.start_pod("vm", annotations={"k8s.v1.cni.cncf.io/networks": "storage"})
    assert {one[:5] for one in machine.initialize()} == {"10.10", "fd10:", "10.30"}
    world.run(5)
    return machine, pod


def test_subports_addresses_are_not_the_nodes_even_once_they_are_deleted(world, dual_stack):
    machine, pod = dual_stack
    assert set_of_nodes(world) == {machine.address}

    pod.delete()
    world.configure(ports_pool_idle_timeout=30)
    world.wait_until(lambda: not world.ports("vm"))
    world.run(130)

    assert set_of_nodes(world) == {machine.address}


def test_a_rule_for_the_range_of_a_subport_does_not_admit_its_node(world, dual_stack):
    machine, _ = dual_stack

    def admit(name, cidr):
        world.add_policy({"podSelector": {}, "ingress": [{"from": [{"ipBlock": {"cidr": cidr}}]}]}, name)
        world.run(5)

    admit("pods", "fd10:10::/64")
    assert world.peers() == set()
    admit("node", f"{machine.address}/32")
    assert str(world.nodes["vm"].inventory.spec.gateway.port.addresses[0].ip) in world.peers()


def test_on_a_subnet_that_it_shares_with_its_pods_a_node_keeps_its_own_address(world):
    machine = join(world, "vm")
    world.start(pod_subnet=world.neutron.vm_subnet)
    world.start_pod("vm")
    assert machine.initialize()
    world.run(1)

    assert list(map(str, world.leader.term.deps.known_nodes.get("vm").addresses)) == [machine.address]


@pytest.mark.parametrize("pause", [0, 100], ids=["at once", "with audits in between"])
def test_a_rolling_upgrade_leaves_nothing_of_the_old_machine_and_gives_it_nothing_of_the_new(world, pause):
    old = join(world, "old")
    world.start()
    pod = world.start_pod("old")
    old.initialize()
    world.kube.admin("PATCH", old.path, {"spec": {"unschedulable": True}})
    pod.delete()
    world.run(1)
    power_off(world, old)
    old.delete(meanwhile=lambda: world.run(pause))

    new = join(world, "new", old.address)  # while the old Node still lists that
    new.initialize()
    pod = world.start_pod("new")
    world.run(130)
    inventory = world.nodes["new"].inventory.spec
    assert set(new.subports()) == {*inventory.ports, inventory.gateway.port.id}
    world.kube.admin("DELETE", old.path)

    world.settle()
    assert ("", "old") not in world.kube.objects["portinventories"]
    assert (pod.port_id in new.subports(), set_of_nodes(world)) == (True, {new.address})


@pytest.mark.parametrize("watched", [True, False])
@pytest.mark.parametrize("old_trunk_stays", [True, False])
def test_a_new_machine_under_an_old_name_gets_ports_on_its_own_trunk(world, watched, old_trunk_stays):
    old = join(world, "vm")
    world.start()
    world.start_pod("vm").delete()
    world.run(30)
    if not watched:
        world.kill()
    power_off(world, old)
    if not old_trunk_stays:
        old.delete()
    world.kube.admin("DELETE", old.path)

    new = join(world, "vm")
    if not watched:
        world.start()
    world.run(1)
    pod = world.create_pod("vm")
    world.wait_for(pod, seconds=15)

    assert (pod.port_id in new.subports(), world.nodes["vm"].inventory.spec.trunk.id) == (True, new.trunk)
    world.settle()


def test_a_claim_whose_port_is_deleted_with_a_machine_keeps_its_address(world):
    fixed = {"name": "db", "annotations": {"pool.kuryr.openstack.org/fixed-address": "true"}}
    old, new = join(world, "old"), join(world, "new")
    world.start()
    first = world.start_pod("old", **fixed)
    before = first.port
    first.delete()
    world.run(5)
    power_off(world, old)
    old.delete()
    world.kube.admin("DELETE", old.path)

    second = world.start_pod("new", **fixed)

    assert second.port_id in new.subports()
    assert [second.port[key] for key in ("fixed_ips", "mac_address")] == [before["fixed_ips"], before["mac_address"]]
    world.settle()
