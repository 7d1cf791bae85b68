"""Which ports a node, a namespace and a pod are due."""

import json

import pytest

from kuryr_pool.config.declaring import ConfigError
from kuryr_pool.drivers.projects import PROJECT_ANNOTATION
from kuryr_pool.kube import paths
from kuryr_pool.model.choices import GROUPS_ANNOTATION
from kuryr_pool.model.cluster import NETWORK_STATUS_ANNOTATION, NETWORKS_ANNOTATION
from kuryr_pool.neutron.mark import Mark
from tests.support.neutron_contract import NOWHERE

BY_ANNOTATION = {"pod_project_driver": "annotation", "pod_security_groups_driver": "annotation"}


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"pod_vif_driver": "neutron-viv"}, "pod_vif_driver: the driver neutron-viv is unknown"),
        ({"pod_vif_driver": "sriov"}, "sriov is not supported"),
        ({"pod_vif_driver": "nested-macvlan"}, "nested-macvlan is not supported"),
        ({"vif_pool_mapping": {"nested-dpdk": "nested"}}, "nested-dpdk is not supported"),
        ({"vif_pool_driver": "nested"}, "vif_pool_driver: nested is not a pool driver"),
        ({"pod_subnet": ""}, "pod_subnet is missing"),
        ({"pod_security_groups": ()}, "pod_security_groups is missing"),
        ({"worker_nodes_subnets": ()}, "worker_nodes_subnets is required"),
        ({"ports_pool_max": 4}, "ports_pool_min = 5 is above"),
        ({"ports_pool_max": 9}, "ports_pool_batch = 10 is above"),
        ({"allowed_networks": ("infra/storage",)}, "matches nothing"),
        ({"enabled_handlers": ("vif", "viv")}, "viv is unknown"),
    ],
)
def test_options_that_cannot_work_stop_the_start(world, options, named):
    with pytest.raises(ConfigError, match=named):
        world.start(**options)


def test_a_nested_refill_is_one_create_and_one_attach(world):
    vm = world.add_vm()
    world.start()
    world.start_pods(5, vm.name)
    world.neutron_calls()
    world.start_pod(vm.name)
    world.run(1)
    create, attach = world.neutron_calls("(POST|PUT) .*")
    assert "binding:host_id" not in create.body["ports"][0]
    assert len(attach.body["sub_ports"]) == 10


@pytest.mark.parametrize(
    "options", [{}, {"vif_pool_mapping": {}, "pools_vif_drivers": {"nested": "nested-vlan", "neutron": "generic"}}]
)
def test_each_node_of_a_mixed_cluster_chooses_its_driver_and_a_wrong_choice_harms_no_other(world, options):
    vms = [world.add_vm("labelled"), world.add_vm("annotated", annotations={"pod_vif": "Nested-VLAN"})]
    world.add_node("confused", labels={"pod_vif": "token-ring"})
    world.start(**options)
    stuck = world.create_pod("confused")
    for vm in vms:
        assert world.start_pod(vm.name).port_id in world.neutron.vlans(vm.trunk)
    assert world.start_pod("node1").port["binding:host_id"] == "node1"
    assert "token-ring" in world.node_events("confused")["UnknownPodVif"]
    assert "UnknownPodVif" in stuck.events
    world.kube.admin("PATCH", paths.named(paths.NODES, "confused"), {"metadata": {"labels": None}})
    world.settle()


def test_pre_created_ports_are_adopted_and_look_alikes_are_not(world):
    vm, neutron, owner = world.add_vm(), world.neutron, {"device_owner": "compute:kuryr"}
    neutron.store.hosts.add("not-a-node")
    bound, subport, on_another_trunk = (neutron.add_port(host=host, **owner)["id"] for host in ("node1", "", ""))
    neutron.attach(vm.trunk, subport, 7)
    neutron.attach(neutron.add_trunk()[0], on_another_trunk, 7)
    plugged = neutron.add_port(host="node1", **owner)["id"]
    neutron.force(plugged, status="ACTIVE")
    look_alikes = [
        neutron.add_port(neutron.add_subnet("10.30.0.0/24"), "node1", **owner),
        neutron.add_port(host="not-a-node", **owner),
        neutron.add_port(host="node1", name="kubelet-node1", **owner),
        neutron.add_port(host="node1", description=Mark("another").description, **owner),
        neutron.add_port(host="node1", project_id=neutron.add_project(), **owner),
        neutron.add_port(host="node1", device_owner="compute:nova"),
    ]
    for port_id in (plugged, on_another_trunk, *(port["id"] for port in look_alikes)):
        world.foreign(port_id)
    world.start(ports_pool_min=0, ports_pool_batch=1)
    world.run(5)
    assert [world.start_pod(node).port_id for node in ("node1", vm.name)] == [bound, subport]
    world.settle()


def test_each_project_and_set_of_groups_has_a_pool_of_its_own(world):
    project, groups = world.neutron.add_project(), [world.neutron.add_group() for _ in range(2)]
    world.add_namespace("tenant", {PROJECT_ANNOTATION: project})
    world.add_namespace("secure", {GROUPS_ANNOTATION: ",".join(groups)})
    world.add_namespace("alike", {GROUPS_ANNOTATION: ",".join(reversed(groups))})
    world.start(**BY_ANNOTATION, allowed_projects=(project,))
    ports = {name: world.start_pod(namespace=name).port for name in ("default", "tenant", "secure", "alike")}
    assert (ports["tenant"]["project_id"], set(ports["secure"]["security_groups"])) == (project, set(groups))
    assert len(world.ports()) == 30
    world.settle()


@pytest.mark.parametrize(
    ("annotations", "options", "reason"),
    [
        ({PROJECT_ANNOTATION: "0" * 32}, {"allowed_projects": ("*",)}, "ProjectNotFound"),
        ({PROJECT_ANNOTATION: "../admin"}, {}, "InvalidProject"),
        ({PROJECT_ANNOTATION: "0" * 32}, {"allowed_projects": ("1" * 32,)}, "ProjectNotAllowed"),
        ({GROUPS_ANNOTATION: NOWHERE}, {}, "SecurityGroupNotFound"),
        ({GROUPS_ANNOTATION: " "}, {}, "InvalidSecurityGroups"),
        ({GROUPS_ANNOTATION: "default"}, {}, "InvalidSecurityGroups"),
        ({GROUPS_ANNOTATION: NOWHERE}, {"allowed_security_groups": ("1" + NOWHERE[1:],)}, "SecurityGroupNotAllowed"),
    ],
)
def test_a_wrong_namespace_annotation_is_an_event_until_it_is_corrected(world, annotations, options, reason):
    world.add_namespace("shop", annotations)
    world.start(**BY_ANNOTATION, **options)
    pod = world.create_pod(namespace="shop")
    world.run(30)
    assert (list(pod.events), world.ports()) == ([reason], [])
    world.kube.admin("PATCH", paths.named(paths.NAMESPACES, "shop"), {"metadata": {"annotations": None}})
    world.wait_for(pod, seconds=1)
    world.run(120)
    world.neutron_calls()
    world.run(120)
    assert world.neutron_calls("POST .*") == []


def test_a_dual_stack_port_has_an_address_of_each_family_ipv4_first(world, node):
    world.start(pod_subnets=(world.neutron.add_subnet("fd00::/64", beside=world.neutron.subnet), world.neutron.subnet))
    [vif] = world.start_pod(node).vifs
    assert [address.partition("/")[2] for address in vif.addresses] == ["16", "64"]
    world.settle()


@pytest.fixture
def networks(world):
    """The subnets of the attachment definitions default/storage and infra/backup."""
    world.add_namespace("infra")
    subnets = [world.neutron.add_subnet(f"10.3{number}.0.0/24") for number in range(2)]
    for namespace, name, subnet in zip(("default", "infra"), ("storage", "backup"), subnets, strict=True):
        world.define_network(name, subnet, namespace)
    world.configure(multi_vif_drivers=("npwg_multiple_interfaces",))
    return subnets


@pytest.mark.parametrize(
    "annotation",
    [
        " infra/backup@net7 , storage ",
        '[{"namespace": "infra", "name": "backup", "interface": "net7"}, {"name": "storage"}]',
    ],
)
def test_extra_interfaces_come_from_pools_and_go_back_to_them(world, node, networks, annotation):
    world.start(allowed_networks=("*",))
    pod = world.start_pod(node, annotations={NETWORKS_ANNOTATION: annotation})
    status = json.loads(pod.document["metadata"]["annotations"][NETWORK_STATUS_ANNOTATION])
    assert [(one["name"], one["interface"]) for one in status[1:]] == [
        ("infra/backup", "net7"),
        ("default/storage", "eth1"),
    ]
    assert [port.addresses[0].subnet.id for port in pod.sandbox.ports] == [world.neutron.subnet, *networks[::-1]]
    pod.delete()
    world.settle(probe=None)
    assert len(world.idle_ports()) == 30


@pytest.mark.parametrize(
    ("annotation", "reason"),
    [
        ("[{", "InvalidNetworks"),
        pytest.param(f"[{'1' * 5000}]", "InvalidNetworks", id="a number too long to read"),
        ("storage@eth0", "InvalidNetworks"),
        ('[{"name": "storage", "ips": ["10.30.0.9"]}]', "InvalidNetworks"),
        (",".join(["storage"] * 16), "InvalidNetworks"),
        ("storage,absent", "NetworkNotFound"),
        ("infra/backup", "NetworkNotAllowed"),
    ],
)
def test_a_wrong_networks_annotation_is_an_event_and_takes_no_port(world, networks, annotation, reason):
    world.start(allowed_networks=("*:default/*",))
    pod = world.create_pod(annotations={NETWORKS_ANNOTATION: annotation})
    world.run(5)
    assert (list(pod.events), world.ports()) == ([reason], [])
    world.wait_for(world.create_pod(), seconds=1)


def test_a_pod_that_is_refused_is_told_again_after_its_event_has_expired(world):
    world.add_namespace("wrong", {GROUPS_ANNOTATION: "not-an-id"})
    world.start(pod_security_groups_driver="annotation")
    pod = world.create_pod(namespace="wrong")
    world.run(1)
    world.kube.objects["events"].clear()
    world.run(900)
    assert "InvalidSecurityGroups" in pod.events
