"""What a tenant may choose for its pods, when the controller's credentials could take anything."""

import json

import pytest

from kuryr_pool.drivers.contracts import SecurityGroupsDriver
from kuryr_pool.drivers.projects import PROJECT_ANNOTATION
from kuryr_pool.kube import paths
from kuryr_pool.model.choices import GROUPS_ANNOTATION
from kuryr_pool.model.cluster import NETWORKS_ANNOTATION
from tests.support.fault_rules import FOREVER, Answer, refuse, unreachable
from tests.support.neutron_contract import NOWHERE

LOOK_UPS = "GET /security-groups"


@pytest.fixture(autouse=True)
def _tenants_choose(world):
    world.configure(
        pod_project_driver="annotation",
        pod_security_groups_driver="annotation",
        multi_vif_drivers=("npwg_multiple_interfaces",),
        ports_pool_min=2,
        ports_pool_batch=3,
    )


def look_ups(world):
    calls = [call for call in world.neutron_calls(LOOK_UPS) if "id" in call.query]
    return [call for call in calls if call.query["fields"] != ["id", "name"]]  # those are for messages


def foreign_group(world):
    return world.neutron.create("security_group", project_id=world.neutron.add_project())["id"]


def subnet(world, cidr="10.30.0.0/24", project=None, network=None):
    owner = {"project_id": project or world.neutron.project}
    network = network or world.neutron.create("network", **owner)["id"]
    return world.neutron.create("subnet", network_id=network, cidr=cidr, **owner)["id"]


def define(world, config, namespace="default"):
    """Return the annotations of a pod that asks for the new definition."""
    text = json.dumps({"subnetId": config} if isinstance(config, str) else config)
    metadata = {"name": "extra", "annotations": {"openstack.org/kuryr-config": text}}
    path = f"/apis/k8s.cni.cncf.io/v1/namespaces/{namespace}/network-attachment-definitions"
    world.kube.admin("POST", path, {"metadata": metadata})
    return {NETWORKS_ANNOTATION: f"{namespace}/extra"}


def refusal(world, **details):
    """The reason for which a new pod is refused. It must get no port."""
    before = world.port_ids()
    pod = world.create_pod(**details)
    world.run(30)
    assert (pod.vifs, world.port_ids() - before) == ((), set())
    [reason] = pod.events
    return reason


def subnets_of(pod):
    return [port.addresses[0].subnet.id for port in pod.sandbox.ports]


def test_by_default_a_namespace_has_only_the_default_project(world):
    world.add_namespace("shop", {PROJECT_ANNOTATION: world.neutron.add_project()})
    world.add_namespace("blog", {PROJECT_ANNOTATION: world.neutron.project})
    world.start()
    assert refusal(world, namespace="shop") == "ProjectNotAllowed"
    assert world.start_pod(namespace="blog").port["project_id"] == world.neutron.project


def test_by_default_a_namespace_has_only_the_default_projects_groups_and_those_of_the_options(world):
    own, named, foreign = world.neutron.add_group(), foreign_group(world), foreign_group(world)
    world.add_namespace("shop", {GROUPS_ANNOTATION: f"{own},{foreign}"})
    world.add_namespace("blog", {GROUPS_ANNOTATION: f"{own},{named}"})
    world.start(pod_security_groups=(named,))
    assert refusal(world, namespace="shop") == "SecurityGroupNotAllowed"
    assert set(world.start_pod(namespace="blog").port["security_groups"]) == {own, named}


def test_no_namespace_joins_the_gateways_group(world):
    world.start()
    world.start_pod()
    [group] = [one for one in world.neutron.store.security_groups.rows.values() if one["name"] == "kuryr-pool-gateway"]
    world.add_namespace("shop", {GROUPS_ANNOTATION: group["id"]})
    assert refusal(world, namespace="shop") == "SecurityGroupNotAllowed"


def test_a_star_opens_every_project_group_and_subnet(world):
    project, group = world.neutron.add_project(), foreign_group(world)
    world.add_namespace("shop", {PROJECT_ANNOTATION: project, GROUPS_ANNOTATION: group})
    annotations = define(world, world.neutron.vm_subnet, "shop")
    world.start(allowed_projects=("*",), allowed_security_groups=("*",), allowed_networks=("*",))
    pod = world.start_pod(namespace="shop", annotations=annotations)
    assert (pod.port["project_id"], pod.port["security_groups"]) == (project, [group])
    assert subnets_of(pod)[1] == world.neutron.vm_subnet


def test_by_default_a_pod_has_its_own_namespaces_definitions_on_the_default_projects_subnets(world):
    own = subnet(world)
    world.add_namespace("infra")
    world.start()
    assert refusal(world, annotations=define(world, own, "infra")) == "NetworkNotAllowed"
    assert subnets_of(world.start_pod(annotations=define(world, own))) == [world.neutron.subnet, own]


def of_the_vms(world):
    world.configure(worker_nodes_subnets=(subnet(world),))
    return world.settings.pod_vif_nested.worker_nodes_subnets[0]


def of_another_namespace(world):
    world.add_namespace("shop")
    world.start(pod_subnets_driver="namespace")
    return subnets_of(world.start_pod(namespace="shop"))[0]


FORBIDDEN_SUBNETS = {
    "another project's": lambda world: subnet(world, project=world.neutron.add_project()),
    "the VMs'": of_the_vms,
    "on the VMs' network": lambda world: subnet(
        world, "fd00::/64", network=world.neutron.store.subnets[of_the_vms(world)]["network_id"]
    ),
    "the bare-metal nodes'": lambda world: subnet(world, "172.30.0.0/24"),
    "another namespace's": of_another_namespace,
}


@pytest.mark.parametrize("allowed", [(), ("default:default/*",)], ids=["by default", "under a pattern"])
@pytest.mark.parametrize("whose", FORBIDDEN_SUBNETS)
def test_a_tenants_own_definition_does_not_reach_a_subnet_that_is_not_for_tenants(world, whose, allowed):
    annotations = define(world, FORBIDDEN_SUBNETS[whose](world))
    world.start(allowed_networks=allowed)
    world.run(30)
    assert refusal(world, annotations=annotations) == "SubnetNotAllowed"


@pytest.mark.parametrize(("namespace", "entry"), [("infra", "*:infra/*"), ("default", "default:default/extra")])
def test_a_definition_that_the_operator_lists_may_name_any_subnet(world, namespace, entry):
    foreign = subnet(world, project=world.neutron.add_project())
    world.add_namespace("infra")
    world.start(allowed_networks=(entry,))
    pod = world.start_pod(annotations=define(world, foreign, namespace))
    world.run(300)
    assert subnets_of(pod)[1] == foreign
    assert len(world.ports()) == 6  # no pool was drained


def test_a_definition_may_name_its_namespaces_own_subnet_and_one_of_the_options(world):
    mapped = subnet(world, project=world.neutron.add_project())
    world.add_namespace("shop")
    world.start(pod_subnets_driver="namespace", subnet_mapping={"neutron-vif": mapped})
    [own] = subnets_of(world.start_pod())
    assert subnets_of(world.start_pod(annotations=define(world, own))) == [own, own]
    assert subnets_of(world.start_pod(namespace="shop", annotations=define(world, mapped, "shop")))[1] == mapped


def test_an_owner_is_looked_up_once_and_an_absent_one_is_not_polled(world):
    world.add_namespace("shop", {GROUPS_ANNOTATION: world.neutron.add_group()})
    world.add_namespace("wrong", {GROUPS_ANNOTATION: NOWHERE})
    world.start()
    world.start_pod(namespace="shop")
    world.run(120)
    assert look_ups(world)
    world.start_pods(10, namespace="shop")
    world.run(1800)
    assert look_ups(world) == []


def test_look_ups_take_at_most_twelve_calls_a_minute(world):
    world.start()
    world.run(60)
    world.neutron_calls()
    pods = []
    for number in range(60):
        world.add_namespace(f"shop{number}", {GROUPS_ANNOTATION: world.neutron.add_group()})
        pods.append(world.create_pod(namespace=f"shop{number}"))
        world.run(1)
    assert len(look_ups(world)) <= 12
    world.wait_for(*pods, seconds=60)


@pytest.mark.parametrize(
    "fault",
    [lambda _: Answer(200, {"security_groups": []}), refuse(403), refuse(404), refuse(503), unreachable],
    ids=["empty", "403", "404", "503", "no answer"],
)
@pytest.mark.parametrize("times", [1, 2])
def test_a_wrong_answer_about_an_owner_only_delays_the_pod(world, fault, times):
    world.start()
    world.run(60)
    world.neutron.faults.on(LOOK_UPS, fault, times, when=lambda call: "id" in call.query)
    world.add_namespace("shop", {GROUPS_ANNOTATION: world.neutron.add_group()})
    world.wait_for(world.create_pod(namespace="shop"), seconds=30)


def test_a_new_leader_serves_approved_pools_while_neutron_is_down(world):
    world.add_namespace("shop", {GROUPS_ANNOTATION: world.neutron.add_group()})
    annotations = define(world, subnet(world), "shop")
    world.start()
    world.start_pod(namespace="shop", annotations=annotations)
    world.run(30)
    world.neutron.faults.on(".*", unreachable, FOREVER)
    world.start()
    world.wait_for(world.create_pod(namespace="shop", annotations=annotations), seconds=5)


@pytest.mark.parametrize("kind", ["group", "subnet"])
@pytest.mark.parametrize("allowed", [True, False], ids=["allowed", "no longer allowed"])
def test_a_pool_from_before_the_checks_waits_for_its_look_up_and_no_running_pod_is_cut(world, kind, allowed):
    owner = world.neutron.project if allowed else world.neutron.add_project()
    group = world.neutron.create("security_group", project_id=owner)["id"]
    world.add_namespace("shop", {GROUPS_ANNOTATION: group} if kind == "group" else {})
    annotations = define(world, subnet(world, project=owner), "shop") if kind == "subnet" else None
    world.start(allowed_security_groups=("*",), allowed_networks=("*",))
    running = world.start_pod(namespace="shop", annotations=annotations)
    world.run(30)
    ports, vifs = world.port_ids(), running.vifs
    pool = {
        port["id"]
        for port in world.ports()
        if port["network_id"] == running.sandbox.ports[-1].addresses[0].subnet.network_id
    }

    outage = world.neutron.faults.on(
        "GET /(security-groups|subnets)",
        refuse(503),
        FOREVER,
        when=lambda call: "network_id" in call.query or "project_id" in call.query.get("fields", ()),
    )
    world.start(allowed_security_groups=(), allowed_networks=())
    pod = world.create_pod(namespace="shop", annotations=annotations)
    world.run(300)
    assert (pod.vifs, list(pod.events), world.port_ids()) == ((), ["NeutronUnavailable"], ports)

    outage.lift()
    world.run(300)
    assert (pod.running, running.running, running.vifs) == (allowed, True, vifs)
    assert pool & world.port_ids() == (pool if allowed else {vifs[-1].port_id})


def test_a_pool_is_not_drained_because_neutron_denies_that_its_group_exists(world):
    group = world.neutron.add_group()
    world.add_namespace("shop", {GROUPS_ANNOTATION: group})
    world.start(allowed_security_groups=("*",))
    world.start_pod(namespace="shop")
    world.run(30)
    ports = world.port_ids()
    denial = Answer(200, {"security_groups": []})
    world.neutron.faults.on(LOOK_UPS, lambda _: denial, FOREVER, when=lambda call: "id" in call.query)
    world.start(allowed_security_groups=())
    world.run(300)
    assert world.port_ids() == ports


def test_an_operators_own_driver_is_not_bound_by_the_allow_lists(world, monkeypatch):
    group = foreign_group(world)

    class Tiers(SecurityGroupsDriver):
        def security_groups(self, namespace):
            return (group,)

    monkeypatch.setattr("kuryr_pool.drivers.security_groups.AnnotatedGroups", Tiers)
    world.kube.admin(
        "PATCH", paths.named(paths.NAMESPACES, "default"), {"metadata": {"annotations": {GROUPS_ANNOTATION: group}}}
    )  # for the judge
    world.start()
    pod = world.start_pod()
    world.run(300)
    assert (pod.port["security_groups"], len(world.ports())) == ([group], 3)


@pytest.mark.parametrize("key", ["subnetID", "subnet_id", "SubnetId", "subnet-id"])
def test_a_definitions_key_may_be_in_any_case(world, key):
    own = subnet(world)
    world.start()
    assert subnets_of(world.start_pod(annotations=define(world, {key: own})))[1] == own


@pytest.mark.parametrize(
    "config",
    [
        {"subnet": NOWHERE},
        {"subentId": NOWHERE},
        {"networkId": NOWHERE},
        {"subnetId": ""},
        {"subnetId": None},
        {"subnetId": NOWHERE, "subnetID": NOWHERE},
        {"subnetId": NOWHERE, "driver": "sriov"},
    ],
    ids=json.dumps,
)
def test_a_near_miss_in_a_definition_never_means_the_pod_subnet(world, config):
    world.start()
    assert refusal(world, annotations=define(world, config)) == "InvalidNetwork"


def test_a_selections_keys_may_be_in_any_case_and_a_vendors_are_ignored(world):
    meant = subnet(world)
    world.add_namespace("infra")
    define(world, subnet(world, "10.31.0.0/24"))
    define(world, meant, "infra")
    world.start(allowed_networks=("*",))
    selection = {"Name": "extra", "Namespace": "infra", "Interface": "data0", "org.example.name": 1, "cni-args": {}}
    pod = world.start_pod(annotations={NETWORKS_ANNOTATION: json.dumps([selection])})
    assert (subnets_of(pod)[1], pod.vifs[1].name) == (meant, "data0")


@pytest.mark.parametrize("key", ["ns", "namespce", "iface", "IPs", "ip", "macAddress", "default_route"])
def test_a_near_miss_in_a_selection_is_refused(world, key):
    define(world, subnet(world))
    world.start()
    annotations = {NETWORKS_ANNOTATION: json.dumps([{"name": "extra", key: "infra"}])}
    assert refusal(world, annotations=annotations) == "InvalidNetworks"


@pytest.mark.parametrize(
    ("key", "reason"),
    [
        ("pool.kuryr.openstack.org/security-group", "InvalidSecurityGroups"),
        ("kuryr.openstack.org/securityGroups", "InvalidSecurityGroups"),
        ("openstack.org/kuryr_project", "InvalidProject"),
    ],
)
def test_a_misspelt_annotation_of_a_namespace_never_means_the_default(world, key, reason):
    world.add_namespace("shop", {key: NOWHERE, "openstack.org/kuryr-net-crd": "ns-shop"})
    world.start()
    assert refusal(world, namespace="shop") == reason
    world.kube.admin("PATCH", paths.named(paths.NAMESPACES, "shop"), {"metadata": {"annotations": {key: None}}})
    assert world.start_pod(namespace="shop").running
