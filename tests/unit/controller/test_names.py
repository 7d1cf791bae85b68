"""Names for cloud resources in kuryr.conf, and a start at which servers answer wrongly."""

import dataclasses
import itertools

import pytest

from kuryr_pool.config.declaring import ConfigError
from kuryr_pool.config.loading import load
from kuryr_pool.kube import paths
from kuryr_pool.neutron.api import Api
from kuryr_pool.neutron.cloud import Cloud
from kuryr_pool.neutron.errors import NeutronError
from kuryr_pool.neutron.mark import Mark
from kuryr_pool.startup import checks
from tests.support.fault_rules import FOREVER, Answer, refuse, unreachable
from tests.support.neutron_contract import NOWHERE

BY_NAME = {
    "project": "Shop",
    "pod_subnet": "PODS",
    "pod_security_groups": ("default",),
    "worker_nodes_subnets": ("the vms",),
    "pod_router": "edge",
    "pod_subnet_pool": "namespaces",
    "subnet_mapping": {"neutron-vif": "pods"},
    "allowed_projects": ("shop", "*"),
    "allowed_security_groups": ("default",),
}


def name(world, collection, resource, text):
    world.neutron.admin("PUT", f"/{collection}s/{resource}", {collection: {"name": text}})
    return resource


@pytest.fixture
def by_id(world):
    """The settings with ids. Everything in the cloud gets a name."""
    neutron = world.neutron
    neutron.store.project_names[neutron.project] = "shop"
    name(world, "subnet", neutron.subnet, "pods")
    name(world, "subnet", neutron.vm_subnet, "The VMs")
    name(world, "security_group", neutron.group, "default")
    name(world, "router", neutron.router, "edge")
    name(world, "subnetpool", neutron.subnet_pool, "namespaces")
    neutron.create("security_group", name="default")  # another project's
    world.configure(
        pod_subnets_driver="namespace",
        subnet_mapping={"neutron-vif": neutron.subnet},
        allowed_projects=(neutron.project, "*"),
        allowed_security_groups=(neutron.group,),
    )
    return world.settings


def start(world):
    """What the controller does before it stands for election."""
    cloud = Cloud(Api(world.neutron), Mark(""))
    settings = checks.resolve_names(world.settings, cloud)
    checks.check_surroundings(settings, world.kube.client, cloud)
    return settings


def test_names_in_any_case_mean_what_ids_mean(world, by_id):
    world.configure(**BY_NAME)
    assert start(world) == by_id


def test_ids_in_upper_case_are_read_in_lower_case_and_names_as_they_are(tmp_path):
    project, subnet = "ab" * 16, "37b73f2f-2a16-466a-bce6-c33a547b9ecb"
    (tmp_path / "kuryr.conf").write_text(
        f"[neutron_defaults]\nproject = {project.upper()}\npod_subnets = {subnet.upper()}, My Pods\n"
        f"subnet_mapping = Neutron-VIF:Storage\n[namespace_annotations]\nallowed_projects = {project.upper()}\n"
    )
    settings = load("test", ["--config-file", str(tmp_path / "kuryr.conf")]).settings
    defaults = settings.neutron_defaults
    assert (defaults.project, *settings.namespace_annotations.allowed_projects) == (project, project)
    assert (defaults.subnets, defaults.subnet_mapping) == ((subnet, "My Pods"), {"neutron-vif": "Storage"})


@pytest.mark.parametrize("option", BY_NAME)
def test_an_unknown_name_stops_the_start_and_names_its_option(world, by_id, option):
    unknown = {str: "absent", tuple: ("absent",), dict: {"neutron-vif": "absent"}}[type(BY_NAME[option])]
    world.configure(**BY_NAME | {option: unknown})
    with pytest.raises(ConfigError, match=rf"\] {option}: no .* is named 'absent'"):
        start(world)


WRONG_IDS = {
    "project": "0" * 32,
    "pod_subnet": NOWHERE,
    "pod_security_groups": (NOWHERE,),
    "worker_nodes_subnets": (NOWHERE,),
    "pod_router": NOWHERE,
    "pod_subnet_pool": NOWHERE,
}


@pytest.mark.parametrize("option", WRONG_IDS)
def test_an_unknown_id_stops_the_start_and_names_its_option(world, by_id, option):
    world.configure(**{option: WRONG_IDS[option]})
    with pytest.raises(ConfigError, match=rf"\] {option}: .* does not exist"):
        start(world)


def test_an_ambiguous_name_stops_the_start_unless_its_case_or_its_project_decides(world, by_id):
    neutron = world.neutron
    world.configure(pod_subnet="pods")
    name(world, "subnet", neutron.add_subnet("10.30.0.0/24"), "Pods")
    assert start(world) == by_id
    namesake = name(world, "subnet", neutron.add_subnet("10.31.0.0/24"), "pods")
    with pytest.raises(ConfigError, match=f"pod_subnet: 'pods' is ambiguous.*{namesake}"):
        start(world)
    network = neutron.create("network")["id"]
    own = neutron.create("subnet", network_id=network, cidr="10.32.0.0/24", name="pods", project_id=neutron.project)
    assert start(world).neutron_defaults.subnets == (own["id"],)


def test_pods_never_get_another_projects_group_by_its_name(world, by_id):
    world.neutron.create("security_group", name="web")
    world.configure(pod_security_groups=("web",))
    with pytest.raises(ConfigError, match=f"pod_security_groups: no security group of project {world.neutron.project}"):
        start(world)


def test_with_neutron_down_ids_start_and_names_are_neither_refused_nor_guessed(world, by_id):
    world.neutron.faults.on(".*", unreachable, FOREVER)
    assert start(world) == by_id
    world.configure(**BY_NAME)
    with pytest.raises(NeutronError):
        start(world)


def test_a_project_that_does_not_exist_gets_nothing_though_the_start_could_not_check_it(world):
    world.start(project="0" * 32, pod_security_groups_driver="annotation", pod_subnets_driver="namespace")
    pod = world.create_pod()
    world.run(120)
    assert "ProjectNotFound" in pod.events
    assert world.neutron_calls("POST .*") == []
    world.start(pod_subnets_driver="default")
    world.run(120)
    assert world.neutron_calls("POST .*") == []


def emptied(work):
    answer = work()
    return dataclasses.replace(
        answer, body={key: [] if isinstance(one, list) else one for key, one in answer.body.items()}
    )


SPOILS = {
    "empty": emptied,
    "403": refuse(403, "PolicyNotAuthorized"),
    "404": refuse(404, "SubnetNotFound"),
    "a proxy's 404": lambda _: Answer(404, b"Not Found"),
    "503": refuse(503),
    "no answer": unreachable,
}


def with_a_subnet_that_is_left_out(world):
    network = world.neutron.store.subnets[world.neutron.subnet]["network_id"]
    world.neutron.create("subnet", network_id=network, cidr="fd00::/64", ipv6_address_mode="slaac")


def with_a_namesake_in_another_project(world):
    world.neutron.create("router", name="edge")
    world.configure(**BY_NAME)


CONFIGURATIONS = {
    "ids": lambda world: None,
    "names": with_a_namesake_in_another_project,
    "unknown name": lambda world: world.configure(**BY_NAME | {"pod_router": "absent"}),
    "unknown project": lambda world: world.configure(project="0" * 32),
    "subnet left out": with_a_subnet_that_is_left_out,
}


@pytest.mark.parametrize("spoil", SPOILS)
@pytest.mark.parametrize("configuration", CONFIGURATIONS)
def test_no_one_wrong_answer_changes_how_the_start_ends(world, by_id, configuration, spoil):
    def outcome():
        try:
            return start(world)
        except ConfigError as error:
            return str(error)

    CONFIGURATIONS[configuration](world)
    right = outcome()
    assert (right == by_id) == (configuration in ("ids", "names"))
    calls = [(faults, list(faults.calls)) for faults in (world.neutron.faults, world.kube.faults)]
    for faults, made in calls:
        for number, call in enumerate(made):
            numbers = itertools.count()
            rule = faults.on(
                ".*", SPOILS[spoil], when=lambda _, numbers=numbers, number=number: next(numbers) == number
            )
            assert (outcome(), rule.hits) == (right, 1), f"call {number}: {call}"


def addresses(world, node, *listed):
    status = {"addresses": [{"type": "InternalIP", "address": address} for address in listed]}
    world.kube.admin("PATCH", f"{paths.named(paths.NODES, node)}/status", {"status": status})


def test_no_nodes_address_and_no_service_range_stops_the_start(world, by_id):
    addresses(world, "node1", "10.10.0.7")
    addresses(world, "node2", "10.10.0.8")
    world.kube.admin("POST", paths.SERVICE_RANGES, {"metadata": {"name": "wide"}, "spec": {"cidrs": ["10.0.0.0/8"]}})
    assert start(world) == by_id
