"""The two AddressSets by which every node routes its pods' traffic."""

import pytest

from kuryr_pool.kube import paths
from tests.support.fault_rules import FOREVER, Answer, refuse

NODES = {"172.30.0.11/32", "172.30.0.12/32"}
CLOUD = {"10.10.0.0/16", "10.20.0.0/24"}


def ranges(world, name):
    document = world.kube.objects["addresssets"].get(("", name))
    return document and set(document["spec"].get("ranges", ()))


def writes(world, name):
    return [one["spec"] for _, one in world.kube.history["addresssets"] if one["metadata"]["name"] == name]


def list_addresses(world, node, *addresses):
    status = {"addresses": [{"type": "InternalIP", "address": address} for address in addresses]}
    world.kube.admin("PATCH", f"{paths.named(paths.NODES, node)}/status", {"status": status})


def join(world, subnet, router=None):
    world.neutron.admin("PUT", f"/routers/{router or world.neutron.router}/add_router_interface", {"subnet_id": subnet})


@pytest.mark.parametrize("gateways", [True, False])
def test_the_set_of_nodes_follows_their_addresses(world, gateways):
    world.start(enabled=gateways)
    assert (ranges(world, "nodes"), ranges(world, "cloud")) == (NODES, CLOUD)
    list_addresses(world, "node1", "172.30.0.11", "fd30::11", "172.31.0.11")
    world.delete_node("node2")
    world.run(3)
    assert ranges(world, "nodes") == {"172.30.0.11/32", "fd30::11/128", "172.31.0.11/32"}


@pytest.mark.parametrize("neutron_down", [False, True])
def test_no_node_can_claim_an_address_of_the_pod_ranges(world, neutron_down):
    world.start(pod_subnets_driver="namespace")
    world.kill()
    list_addresses(world, "node1", "10.10.200.1", "10.128.200.1", "172.30.0.99")
    if neutron_down:
        world.neutron.faults.on(".*", refuse(503), times=FOREVER)
    world.start()
    assert ranges(world, "nodes") == {"172.30.0.99/32", "172.30.0.12/32"}


@pytest.mark.parametrize("claimant", ["node1", "node2"])
def test_a_nodes_address_leaves_the_set_only_when_an_extra_port_of_that_node_gets_it(world, claimant):
    subnet = world.neutron.add_subnet("10.30.0.0/28")
    world.define_network("storage", subnet)
    claimed = [f"10.30.0.{number}" for number in range(2, 15)]
    list_addresses(world, claimant, f"172.30.0.1{claimant[-1]}", *claimed)
    world.start(multi_vif_drivers=("npwg_multiple_interfaces",), allowed_networks=("*",))
    world.start_pod(annotations={"k8s.v1.cni.cncf.io/networks": "storage"})
    world.run(3)
    ours = {port["fixed_ips"][0]["ip_address"] for port in world.ports()}
    assert ours & set(claimed)
    left = set(claimed) - ours if claimant == "node1" else claimed
    assert ranges(world, "nodes") == NODES | {f"{address}/32" for address in left}


def test_one_node_cannot_fill_the_set(world):
    list_addresses(world, "node1", *(f"172.31.{high}.{low}" for high in range(4) for low in range(250)))
    world.start()
    assert len(ranges(world, "nodes")) == 33


def test_a_joining_fleet_causes_few_writes(world):
    world.start()
    for number in range(40):
        world.add_node(f"new{number}").daemon_up = False
        world.run(0.1)
    world.run(3)
    assert len(ranges(world, "nodes")) == 42
    assert len(writes(world, "nodes")) <= 4


@pytest.mark.parametrize("name", ["nodes", "cloud"])
@pytest.mark.parametrize("spec", [{"ranges": ["0.0.0.0/0"]}, {"ranges": ["no range"]}, None])
def test_a_set_that_is_edited_or_deleted_is_restored_even_with_neutron_down(world, name, spec):
    world.start()
    world.neutron.faults.on(".*", refuse(503), times=FOREVER)
    before, path = ranges(world, name), paths.named(paths.ADDRESS_SETS, name)
    world.kube.admin(*(("PATCH", path, {"spec": spec}) if spec else ("DELETE", path)))
    world.run(3)
    assert ranges(world, name) == before


def test_a_later_releases_set_is_left_alone(world):
    spec = {"version": 2, "ranges": ["as it likes"]}
    world.kube.admin("POST", paths.ADDRESS_SETS, {"metadata": {"name": "nodes"}, "spec": spec})
    world.start()
    world.run(70)
    assert (writes(world, "nodes"), ranges(world, "cloud")) == ([spec], CLOUD)


def test_a_wrong_list_of_no_nodes_does_not_empty_the_set(world):
    world.start()
    nothing = Answer(200, {"metadata": {"resourceVersion": str(world.kube.version)}, "items": []})
    rule = world.kube.faults.on("GET /api/v1/nodes", lambda work: nothing, times=2)
    world.start()
    world.run(5)
    assert (rule.hits, len(writes(world, "nodes"))) == (2, 1)


def test_the_cloud_is_the_pod_ranges_the_vms_subnets_and_what_the_pods_router_joins(world):
    neutron = world.neutron
    join(world, neutron.add_subnet("10.40.0.0/24"))
    join(world, neutron.add_subnet("10.50.0.0/24"), neutron.create("router")["id"])
    world.start()
    assert ranges(world, "cloud") == CLOUD | {"10.40.0.0/24"}
    world.start(pod_subnets_driver="namespace")
    world.start_pod()
    join(world, neutron.add_subnet("10.60.0.0/24"))
    world.run(61)
    assert ranges(world, "cloud") == CLOUD | {"10.40.0.0/24", "10.60.0.0/24", "10.128.0.0/16"}


def test_the_stored_cloud_stands_while_neutron_is_down(world):
    join(world, world.neutron.add_subnet("10.40.0.0/24"))
    world.start()
    written = writes(world, "cloud")
    world.neutron.faults.on(".*", refuse(503), times=FOREVER)
    world.start()
    world.run(130)
    assert writes(world, "cloud") == written


def test_with_neutron_down_and_no_stored_cloud_the_inventories_give_the_pod_ranges(world):
    world.start()
    world.kill()
    world.kube.admin("DELETE", paths.named(paths.ADDRESS_SETS, "cloud"))
    world.neutron.faults.on(".*", refuse(503), times=FOREVER)
    world.start()
    assert ranges(world, "cloud") == {"10.10.0.0/16"}


def test_a_refused_write_is_reported_and_tried_again(world):
    rule = world.kube.faults.on("POST .*addresssets", refuse(403), times=FOREVER)
    world.start()
    world.run(10)
    assert "AddressSet" in world.cluster_events()["KubernetesRefused"]
    rule.lift()
    world.run(16)
    assert ranges(world, "nodes") == NODES
