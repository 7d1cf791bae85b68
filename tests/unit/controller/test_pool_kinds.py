"""A pool is for main interfaces or for extra ones, since the two are parked differently."""

import pytest

from kuryr_pool.kube import paths
from kuryr_pool.model.annotation import VIFS_ANNOTATION
from kuryr_pool.model.cluster import NETWORKS_ANNOTATION
from tests.support.fault_rules import FOREVER, refuse

INVENTORY = paths.named(paths.INVENTORIES, "node1")
STORAGE, TWIN = {NETWORKS_ANNOTATION: "storage"}, {NETWORKS_ANNOTATION: "twin"}


@pytest.fixture(autouse=True)
def networks(world):
    """The network twin is on the pods' own subnet."""
    world.define_network("storage", world.neutron.add_subnet("10.30.0.0/24"))
    world.define_network("twin", world.neutron.subnet)
    world.start(multi_vif_drivers=("npwg_multiple_interfaces",), allowed_networks=("*",))


def kinds(world, pod):
    """For each of the pod's ports, whether its pool is direct."""
    return [world.nodes[pod.node].inventory.spec.ports[vif.port_id].pool.direct for vif in pod.vifs]


def as_the_last_release_stored_it(world):
    world.kill()
    pools = world.kube.admin("GET", INVENTORY)["spec"]["pools"]
    unflagged = [{name: value for name, value in pool.items() if name != "direct"} for pool in pools]
    assert unflagged != pools
    world.kube.admin("PATCH", INVENTORY, {"spec": {"pools": unflagged}})


@pytest.mark.parametrize("networks_of_pod", [STORAGE, TWIN])
def test_an_extra_interface_has_a_direct_pool_even_on_the_pods_own_subnet(world, networks_of_pod):
    pod = world.start_pod(annotations=networks_of_pod)
    world.run(130)
    assert (kinds(world, pod), len(world.idle_ports())) == ([False, True], 18)


def test_a_direct_pool_that_no_pod_can_use_is_drained_and_its_twin_is_not(world):
    pod = world.start_pod(annotations=TWIN)
    world.run(1)
    pod.delete()
    world.start(multi_vif_drivers=("noop",))
    world.settle(probe=None)
    assert [entry.pool.direct for entry in world.nodes["node1"].inventory.spec.ports.values()] == [False] * 10


@pytest.mark.parametrize("neutron_down", [False, True])
def test_the_last_releases_idle_ports_serve_extra_interfaces_and_none_is_made_again(world, neutron_down):
    running = world.start_pod(annotations=STORAGE)
    world.run(1)
    ports, vifs = world.port_ids(), running.vifs
    as_the_last_release_stored_it(world)
    if neutron_down:
        world.neutron.faults.on(".*", refuse(503), times=FOREVER)
    world.start()
    pod = world.start_pod(annotations=STORAGE)
    world.run(130)
    assert (kinds(world, pod), running.vifs, world.port_ids()) == ([False, True], vifs, ports)


def test_a_pod_of_the_last_release_finds_its_extra_port_again_in_a_pool_of_the_other_kind(world):
    pod = world.start_pod(annotations=TWIN | {"kubernetes.io/config.mirror": "hash"}, name="static")
    ports = [vif.port_id for vif in pod.vifs]
    as_the_last_release_stored_it(world)
    world.start()
    pod.annotate({VIFS_ANNOTATION: None})
    world.run(1)
    assert [vif.port_id for vif in pod.vifs] == ports
    pod.delete(lingers=60)
    world.run(0.1)
    mirror = world.create_pod(annotations=TWIN | {"kubernetes.io/config.mirror": "hash"}, name="static")
    world.run(1)
    assert [vif.port_id for vif in mirror.vifs] == ports


def test_ports_that_no_inventory_lists_return_to_pools_of_their_kind(world):
    pod = world.start_pod(annotations={NETWORKS_ANNOTATION: "storage,twin"})
    ports = world.port_ids()
    world.kill()
    world.kube.admin("DELETE", INVENTORY)
    world.start()
    world.settle(probe=None)
    entries = world.nodes["node1"].inventory.spec.ports
    assert (kinds(world, pod), ports - entries.keys()) == ([False, True, True], set())
    assert {one.pool.direct for one in entries.values() if world.neutron.subnet not in one.pool.profile.subnets} == {
        True
    }
