"""What the history and the ports' names cost Kubernetes and Neutron."""

import itertools

import pytest

from kuryr_pool.history.journal import Journal
from kuryr_pool.model.cluster import NETWORKS_ANNOTATION
from tests.support.fault_rules import before
from tests.support.simulation import World


def churn(pods, pause, seconds, at_once):
    """Return the changes to Kubernetes, the nodes' too, and the calls to Neutron, after as many pods have warmed up."""
    with World() as world:
        world.start()
        for _ in range(2):
            world.neutron_calls()
            version = world.kube.version
            for _ in range(pods // at_once):
                for number in range(at_once):
                    world.later(seconds + number / 10, world.create_pod().delete)
                world.run(pause)
        return world.kube.version - version, len(world.neutron_calls())


@pytest.mark.parametrize(
    "pattern",
    [(100, 0.67, 5, 1), (100, 3, 2, 1), (100, 25, 2, 10), (100, 8, 2, 5)],
    ids=["a stream of jobs", "one job after another", "waves", "quick waves"],
)
def test_churn_costs_at_most_a_tenth_of_a_write_more_a_pod_and_no_call_to_neutron(pattern, monkeypatch):
    writes, calls = churn(*pattern)
    monkeypatch.setattr(Journal, "has_a_batch", False)
    monkeypatch.setattr(Journal, "wants_a_write", lambda *_: False)
    writes_without, calls_without = churn(*pattern)
    assert (writes - writes_without) / pattern[0] <= 0.1
    assert calls <= calls_without


def test_the_pods_patch_is_the_only_request_on_its_way(world):
    world.start()
    world.start_pod()
    world.run(100)
    world.kube.faults.calls.clear()
    pod = world.start_pod()
    world.run(5)
    assert list(map(str, world.kube.faults.calls)) == [f"PATCH {pod.path}/status"]


def test_a_held_ports_name_shows_namespace_pod_and_interface(world):
    world.add_namespace("gateway")
    world.define_network("storage", world.neutron.add_subnet("10.30.0.0/24"), namespace="gateway")
    world.start(multi_vif_drivers=("npwg_multiple_interfaces",), allowed_networks=("*",))
    pod = world.start_pod("node1", "gateway", name="web", annotations={NETWORKS_ANNOTATION: "storage@net7"})
    world.run(30)
    names = [world.neutron.store.ports[vif.port_id]["name"] for vif in pod.vifs]
    assert names == ["gateway/web/eth0", "gateway/web/net7"]


def test_a_name_too_long_for_neutron_loses_the_middle_of_the_pods(world):
    world.add_namespace(namespace := "n" * 63)
    world.start()
    pod = world.start_pod("node1", namespace, name="p" * 247 + "-x7k2q")
    world.run(30)
    name = pod.port["name"]
    assert (len(name), name.startswith(f"{namespace}/ppp"), name.endswith("ppp-x7k2q/eth0")) == (255, True, True)


def test_after_an_upgrade_ports_are_renamed_one_a_second(world):
    world.start()
    pods = [*world.start_pods(10, "node1"), *world.start_pods(10, "node2")]
    world.run(30)
    world.kill()
    for pod in pods:
        world.neutron.change_port(pod.port_id, name=pod.name)
    times = []
    world.neutron.faults.on("PUT /ports/.*", before(lambda: times.append(world.now)), times=100)
    world.start()
    world.run(60)
    assert [pod.port["name"] for pod in pods] == [f"default/{pod.name}/eth0" for pod in pods]
    assert len(times) == 20
    assert min(later - earlier for earlier, later in itertools.pairwise(times)) > 0.9
