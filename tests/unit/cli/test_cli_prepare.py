"""prepare, and what doctor says of a project that has yet to be prepared."""

import json

import pytest
import yaml

from kuryr_pool.config.loading import load
from kuryr_pool.kube import paths
from tests.support.fault_rules import FOREVER, Answer, refuse
from tests.support.machines import simulated_machine

CIDR = "--cidr=10.244.0.0/16"
WRITES = "(POST|PUT|DELETE) .*"


@pytest.fixture
def prepare(cli, world):
    cli.transport = "kubernetes"
    world.kube.absent |= {"controllerrequests"}

    def run(*words, project=world.neutron.project):
        return cli.run("prepare", "--clouds-file", cli.clouds, "--project", project, *words)

    return run


@pytest.fixture
def no_bare_metal(world):
    for name in ("node1", "node2"):
        world.delete_node(name)


def config_of(outcome):
    assert outcome.status == 0, outcome.err
    return yaml.safe_load(outcome.out)["config"]


def refusal(world, outcome, status=1):
    assert (outcome.status, outcome.out, world.neutron_calls(WRITES)) == (status, "", []), outcome.err
    return outcome.err


def named(table, name="k8s-pods"):
    (found,) = (one for one in table.rows.values() if one["name"] == name)
    return found


def routers_of(world, subnet):
    ports = world.neutron.store.ports.rows.values()
    links = [one for one in ports if one["device_owner"] == "network:router_interface"]
    return [one["device_id"] for one in links if one["fixed_ips"][0]["subnet_id"] == subnet]


def trunks_on(world, machine):
    return world.neutron.store.trunks.count("port_id", machine.port["id"])


def without_extension(world, alias):
    kept = [one for one in world.neutron.admin("GET", "/extensions")["extensions"] if one["alias"] != alias]
    world.neutron.faults.on("GET /extensions", lambda _: Answer(200, {"extensions": kept}), FOREVER)


def test_an_empty_project_gets_all_that_pods_need_and_a_second_run_makes_nothing(prepare, world):
    neutron, project = world.neutron, world.neutron.add_project()
    public = neutron.add_external_network(routed=False)

    first = prepare(f"{CIDR},fd10:244::/64", project=project)

    defaults, router = config_of(first)["neutron_defaults"], named(neutron.store.routers)
    assert (router["project_id"], router["external_gateway_info"]) == (project, {"network_id": public})
    assert [routers_of(world, one) for one in defaults["pod_subnets"]] == [[router["id"]]] * 2
    world.neutron_calls()
    again = prepare(f"{CIDR},fd10:244::/64", project=project)
    assert (again.out, {line.split()[1] for line in again.err.splitlines()}) == (first.out, {"Kept"})
    assert {call.path.split("/")[1] for call in world.neutron_calls(WRITES)} == {"ports"}  # the trial of the rights

    world.start(
        project=project,
        pod_subnets=tuple(defaults["pod_subnets"]),
        pod_security_groups=tuple(defaults["pod_security_groups"]),
    )
    assert len(world.start_pod().port["fixed_ips"]) == 2


def test_a_dry_run_tells_each_step_and_writes_nothing(prepare, world, no_bare_metal):
    simulated_machine(world, "vm", trunk=False).register()

    outcome = prepare(CIDR, "--dry-run", "-o", "json")

    assert (outcome.json["config"]["neutron_defaults"]["pod_subnets"], world.neutron_calls(WRITES)) == (["<new>"], [])
    planned = [line.partition("Would make ")[2] for line in outcome.err.splitlines() if "Would make" in line]
    made = [line.partition("Made ")[2] for line in prepare(CIDR).err.splitlines() if "Made" in line]
    assert planned == [line.rpartition(": ")[0] for line in made]
    assert planned[0] == "the trunk of node vm"


@pytest.mark.parametrize("call", ["POST /networks", "POST /subnets", "PUT .*_interface", "POST /security-group-rules"])
def test_a_run_that_fails_half_way_is_completed_by_the_next(prepare, world, call):
    world.neutron.faults.on(call, refuse(500))
    failed = prepare(CIDR)
    assert (failed.status, failed.out) == (1, "")

    defaults = config_of(prepare(CIDR))["neutron_defaults"]

    store = world.neutron.store
    assert named(store.networks)["subnets"] == defaults["pod_subnets"]
    assert routers_of(world, defaults["pod_subnets"][0]) == [world.neutron.router]
    assert store.security_group_rules.count("security_group_id", named(store.security_groups)["id"]) == 2


def test_vms_are_found_by_provider_id_or_else_by_address_and_get_their_router_and_mtu(prepare, world, no_bare_metal):
    neutron = world.neutron
    router = neutron.create("router", project_id=neutron.project)["id"]
    neutron.admin("PUT", f"/routers/{router}/add_router_interface", {"subnet_id": neutron.vm_subnet})
    neutron.store.change(neutron.store.networks, neutron.store.subnets[neutron.vm_subnet]["network_id"], {"mtu": 1400})
    by_id, by_address, no_node = (simulated_machine(world, name, trunk=False) for name in ("a", "b", "c"))
    by_id.register()
    world.kube.admin(
        "PATCH", f"{by_id.path}/status", {"status": {"addresses": [{"type": "InternalIP", "address": no_node.address}]}}
    )
    world.add_node("b", by_address.address)
    has_one = simulated_machine(world, "d")
    has_one.register("openstack://RegionOne/{}")

    config = config_of(prepare(CIDR))

    assert [trunks_on(world, one) for one in (by_id, by_address, has_one, no_node)] == [1, 1, 1, 0]
    assert config["kubernetes"]["pod_vif_driver"] == "nested-vlan"
    assert config["pod_vif_nested"] == {"worker_nodes_subnets": [neutron.vm_subnet]}
    assert routers_of(world, config["neutron_defaults"]["pod_subnets"][0]) == [router]
    assert named(neutron.store.networks)["mtu"] == 1400


def test_another_projects_server_with_a_nodes_address_is_left_alone(prepare, world):
    theirs = simulated_machine(world, "theirs", trunk=False, project_id=world.neutron.add_project())
    world.add_node("node3", theirs.address)

    assert (list(config_of(prepare(CIDR))), trunks_on(world, theirs)) == (["neutron_defaults"], 0)


def test_a_server_with_two_ports_is_refused_until_one_is_named(prepare, world, no_bare_metal):
    machine, second = (simulated_machine(world, name, trunk=False) for name in ("vm", "second"))
    world.neutron.change_port(second.port["id"], device_id=machine.server)
    machine.register()
    assert "name the one for its trunk with --trunk" in refusal(world, prepare(CIDR))

    assert config_of(prepare(CIDR, "--trunk", "Second")) == config_of(prepare(CIDR))

    assert (trunks_on(world, machine), trunks_on(world, second)) == (0, 1)


def test_a_mixed_cluster_needs_labels_and_its_kuryr_conf_loads(prepare, world, tmp_path):
    simulated_machine(world, "vm").register()
    assert "no port for node1, node2" in refusal(world, prepare(CIDR))
    for name in ("node1", "node2"):
        labels = {"metadata": {"labels": {"pod_vif": "neutron-vif"}}}
        world.kube.admin("PATCH", paths.named(paths.NODES, name), labels)

    (tmp_path / "kuryr.conf").write_text(prepare(CIDR, "--format", "conf").out)

    loaded = load("test", ["--config-file", str(tmp_path / "kuryr.conf")])
    assert (loaded.warnings, loaded.settings.kubernetes.pod_vif_driver) == ((), "nested-vlan")
    assert loaded.settings.vif_pool.vif_pool_mapping == {"nested-vlan": "nested", "neutron-vif": "neutron"}


def test_what_kubeadm_told_kube_proxy_gives_the_range_and_the_api_servers_address(prepare, world):
    assert "Give the pods' range with --cidr" in refusal(world, prepare(), status=2)
    server = {"clusters": [{"cluster": {"server": "https://192.0.2.7:6443"}}]}
    config = "kind: KubeProxyConfiguration\nclusterCIDR: 192.168.0.0/16"
    files = {"config.conf": config, "kubeconfig.conf": json.dumps(server), "notes": "a: b: c"}
    body = {"metadata": {"name": "kube-proxy"}, "data": files}
    world.add_namespace("kube-system")
    world.kube.admin("POST", f"{paths.NAMESPACES}/kube-system/configmaps", body)
    assert "takes only 192.168.0.0/16 for pods" in prepare(CIDR, "--dry-run").err
    assert "Warning" not in prepare("--cidr=192.168.64.0/18", "--dry-run").err

    config = config_of(prepare())

    assert config["kubernetes"] == {"api_root": "https://192.0.2.7:6443"}
    assert world.neutron.store.subnets[config["neutron_defaults"]["pod_subnets"][0]]["cidr"] == "192.168.0.0/16"


def test_without_a_cluster_it_goes_by_the_ports_that_are_named(cli, world):
    machine = simulated_machine(world, "vm", trunk=False)
    words = ["prepare", "--clouds-file", cli.clouds, "--os-cloud", "test", CIDR, "--trunk", "vm"]
    assert "give --no-cluster" in refusal(world, cli.run(*words), status=2)
    assert "give --project" in refusal(world, cli.run(*words, "--no-cluster"))

    values = cli.ask(*words, "--no-cluster", "--project", world.neutron.project)

    assert (values["cloud"], trunks_on(world, machine)) == ({"name": "test"}, 1)


def test_a_network_and_group_that_others_made_are_used_only_if_they_lack_nothing(prepare, world):
    neutron, own = world.neutron, {"name": "k8s-pods", "project_id": world.neutron.project}
    network, group = (neutron.create(kind, **own)["id"] for kind in ("network", "security_group"))
    subnet = neutron.create("subnet", network_id=network, cidr="10.244.0.0/16")["id"]
    assert f"The network k8s-pods ({network}) would have to be changed" in refusal(world, prepare(CIDR))
    neutron.admin("PUT", f"/routers/{neutron.router}/add_router_interface", {"subnet_id": subnet})
    assert f"The security group k8s-pods ({group}) would have to be changed" in refusal(world, prepare(CIDR))
    neutron.allow(group, "ingress", remote_group_id=group)

    defaults = config_of(prepare(CIDR))["neutron_defaults"]

    assert (defaults["pod_subnets"], defaults["pod_security_groups"]) == ([subnet], [group])
    assert {call.path.split("/")[1] for call in world.neutron_calls(WRITES)} == {"ports"}


def test_a_network_that_was_prepared_for_another_range_or_router_is_not_changed(prepare, world):
    config_of(prepare(CIDR))
    other = world.neutron.create("router", project_id=world.neutron.project)["id"]
    world.neutron_calls()

    assert "has 10.244.0.0/16, not 10.245.0.0/16" in refusal(world, prepare("--cidr=10.245.0.0/16"))
    assert "may be another cluster's" in refusal(world, prepare(CIDR, "--router", other))
    assert "give --router" in refusal(world, prepare(CIDR, "--name", "second"))


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["--cidr=10.0.0.1/24"], 2, "has host bits set"),
        (["--cidr=pods"], 2, "does not appear to be an IPv4 or IPv6 network"),
        (["--cidr=10.0.0.0"], 2, "10.0.0.0/32 has no room"),
        (["--cidr="], 2, "it is empty"),
        ([CIDR, "--cidr=10.1.0.0/24"], 2, "at most one --cidr for IPv4"),
        ([CIDR, "--name= "], 2, "it is empty"),
        (["--cidr=10.96.0.0/24"], 1, "overlaps the Service range"),
        (["--cidr=10.10.8.0/24"], 1, "overlaps 10.10.0.0/16, which is on router"),
        (["--cidr=172.30.0.0/16"], 1, "overlaps the address of node node1"),
        ([CIDR, "--router=rooter"], 1, "sees no router 'rooter'"),
        ([CIDR, "--trunk=worker"], 1, "sees no port 'worker'"),
    ],
)
def test_bad_input_is_refused_with_the_cause_and_nothing_is_made(prepare, world, words, status, message):
    assert message in refusal(world, prepare(*words), status)


@pytest.mark.parametrize(
    ("provider_id", "message"),
    [("openstack:///{}", "of which this login sees no port"), ("", "neither a providerID nor an InternalIP")],
)
def test_a_node_whose_port_cannot_be_found_is_named(prepare, world, provider_id, message):
    machine = simulated_machine(world, "vm")
    machine.register(provider_id)
    machine.delete()

    assert message in refusal(world, prepare(CIDR))


def test_a_cluster_with_no_node_is_not_taken_for_bare_metal(prepare, world, no_bare_metal):
    assert "has no node" in refusal(world, prepare(CIDR))


def test_a_cloud_that_makes_no_trunk_of_a_running_vms_port_is_left_as_it_was(prepare, world, no_bare_metal):
    simulated_machine(world, "vm", trunk=False).register()
    world.neutron.faults.on("POST /trunks", refuse(409, "ParentPortInUse"))

    outcome = prepare(CIDR)

    assert (outcome.status, "as with ML2/OVS" in outcome.err) == (1, True)
    assert [call.status for call in world.neutron_calls(WRITES)] == [409]


@pytest.mark.parametrize("alias", ["trunk", "trunk-details", "standard-attr-description", "revision-if-match"])
def test_a_missing_extension_is_named_before_anything_is_made(cli, prepare, world, no_bare_metal, monkeypatch, alias):
    monkeypatch.delenv("KURYR_CONFIG_FILE")
    simulated_machine(world, "vm", trunk=False).register()
    doctor = ["doctor", "--clouds-file", cli.clouds]
    assert {one["level"] for one in cli.ask(*doctor)["findings"]} == {"ok", "not checked"}
    without_extension(world, alias)

    examined = cli.run(*doctor)

    assert (examined.status, f"lacks the extension {alias}," in examined.out) == (1, True)
    assert f"lacks the extension {alias}," in refusal(world, prepare(CIDR))


@pytest.mark.parametrize("call", ["POST /ports", "PUT /ports/.*", "PUT .*/add_subports"])
def test_a_missing_right_is_named_with_the_values(prepare, world, no_bare_metal, call):
    simulated_machine(world, "vm").register()
    world.neutron.faults.on(call, refuse(403, "PolicyNotAuthorized"), FOREVER)

    outcome = prepare(CIDR)

    assert (outcome.status, f"{call.split()[0]} /" in outcome.err, "PolicyNotAuthorized" in outcome.err) == (1, 1, 1)
    assert "neutron_defaults" in outcome.out
