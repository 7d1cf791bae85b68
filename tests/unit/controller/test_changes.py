"""What is changed under running pods heals, or is refused before anything is touched."""

from ipaddress import ip_address, ip_network

import pytest

from kuryr_pool.config.declaring import ConfigError
from kuryr_pool.drivers.projects import PROJECT_ANNOTATION
from kuryr_pool.kube import paths
from kuryr_pool.model.address_set import CLOUD, parse_address_set
from kuryr_pool.model.choices import GROUPS_ANNOTATION
from kuryr_pool.model.trouble import NotYetError
from kuryr_pool.neutron.api import Api
from kuryr_pool.neutron.cloud import Cloud
from kuryr_pool.neutron.mark import Mark
from kuryr_pool.startup.changes import refuse_what_cuts_pods
from tests.support.breakages import change, gateway_of, network_of
from tests.support.fault_rules import FOREVER, Answer, refuse

HEALS_WITHIN = 30


def essence(port):
    fields = ("fixed_ips", "security_groups", "allowed_address_pairs", "admin_state_up", "port_security_enabled")
    return port and [port[field] for field in (*fields, "status")]


def routed_subnet(world, cidr="10.11.0.0/16"):
    subnet = world.neutron.add_subnet(cidr)
    world.neutron.admin("PUT", f"/routers/{world.neutron.router}/add_router_interface", {"subnet_id": subnet})
    return subnet


def reaches(world, node, pod):
    """Whether the node routes to the pod through its gateway, and other pods keep their own address on the way."""
    gateway, address = world.nodes[node].inventory.spec.gateway, ip_address(pod.ip)
    ranges = [*(one.subnet.cidr for one in gateway.port.addresses), *gateway.pod_ranges]
    cloud = parse_address_set(world.kube.admin("GET", paths.named(paths.ADDRESS_SETS, CLOUD))).ranges
    return all(any(address in cidr for cidr in some) for some in (ranges, cloud))


# Gateways


def take_off_its_node(world, port):
    world.neutron.detach(port["id"])
    world.neutron.change_port(port["id"], **{"binding:host_id": ""})
    world.neutron.force(port["id"], status="DOWN")


def altered(**fields):
    return lambda world, port: world.neutron.change_port(port["id"], **fields)


GATEWAY_FAULTS = {
    "deleted": lambda world, port: world.delete_port(port["id"]),
    "disabled": altered(admin_state_up=False),
    "unfiltered": altered(security_groups=[], port_security_enabled=False),
    "readdressed": lambda world, port: world.neutron.change_port(
        port["id"], fixed_ips=[{"subnet_id": world.neutron.subnet, "ip_address": "10.10.77.7"}]
    ),
    "taken off its node": take_off_its_node,
}


@pytest.mark.parametrize("fault", GATEWAY_FAULTS)
def test_a_gateway_heals_soon_and_keeps_its_address(world, node, fault):
    world.start(audit_interval=600)
    pod = world.start_pod(node)
    world.run(40.5)  # just past a check
    before, port_id = essence(gateway_of(world, node)), pod.port_id

    GATEWAY_FAULTS[fault](world, gateway_of(world, node))

    assert essence(gateway_of(world, node)) != before
    world.wait_until(lambda: essence(gateway_of(world, node)) == before, HEALS_WITHIN)
    assert (pod.port_id, pod.events) == (port_id, {})
    world.settle()


def test_a_gateway_that_is_deleted_while_nobody_leads_gets_its_address_back(world):
    world.start()
    before = gateway_of(world, "node1")
    world.kill()
    world.delete_port(before["id"])

    world.start()

    world.wait_until(lambda: essence(gateway_of(world, "node1")) == essence(before), HEALS_WITHIN)


def test_a_gateway_whose_address_is_taken_meanwhile_gets_another(world):
    world.start()
    before = gateway_of(world, "node1")
    world.delete_port(before["id"])
    world.foreign(world.neutron.add_port(fixed_ips=before["fixed_ips"])["id"])

    world.wait_until(lambda: gateway_of(world, "node1"), HEALS_WITHIN)

    assert gateway_of(world, "node1")["fixed_ips"] != before["fixed_ips"]
    world.settle()


def test_a_lost_gateway_gets_another_address_on_a_network_where_we_may_choose_none(world):
    world.start()
    forbidden = refuse(403, "PolicyNotAuthorized")
    rule = world.neutron.faults.on("POST /ports", forbidden, FOREVER, lambda call: "ip_address" in str(call.body))
    world.delete_port(gateway_of(world, "node1")["id"])

    world.wait_until(lambda: gateway_of(world, "node1"), HEALS_WITHIN)

    assert rule.hits == 1
    world.settle()


def test_a_gateway_of_the_last_release_is_kept_and_gets_an_owner_that_distributed_routers_serve(world):
    world.start()
    port_id = gateway_of(world, "node1")["id"]
    world.kill()
    world.neutron.change_port(port_id, device_owner="kuryr:gateway")

    world.start()

    world.wait_until(lambda: gateway_of(world, "node1")["device_owner"].startswith("compute:"), HEALS_WITHIN)
    assert gateway_of(world, "node1")["id"] == port_id


# Nodes


def test_a_node_that_is_deleted_and_registers_again_keeps_its_gateway_and_its_pods(world, node):
    world.start()
    pod = world.start_pod(node)
    before, port_id = gateway_of(world, node), pod.port_id
    document = world.kube.admin("DELETE", paths.named(paths.NODES, node))
    world.run(45)

    metadata = {"name": node, "labels": document["metadata"]["labels"]}
    world.kube.admin("POST", paths.NODES, {"metadata": metadata, "status": document["status"]})
    world.settle(probe=node)

    assert (gateway_of(world, node)["id"], pod.port["id"]) == (before["id"], port_id)


@pytest.mark.parametrize("leader_meanwhile", [True, False])
def test_a_vm_that_is_renamed_serves_pods_from_its_trunk_under_the_new_name(world, leader_meanwhile):
    trunk = world.add_vm().trunk
    address = world.kube.admin("GET", paths.named(paths.NODES, "vm1"))["status"]["addresses"][0]["address"]
    world.start()
    world.start_pod("vm1").delete()
    world.run(5)
    if not leader_meanwhile:
        world.kill()

    world.delete_node("vm1")
    world.add_node("vm2", address, {"pod_vif": "nested-vlan"}, trunk)
    if not leader_meanwhile:
        world.start()
    pod = world.create_pod("vm2")

    world.wait_for(pod, seconds=HEALS_WITHIN)
    world.settle(probe="vm2")
    assert {pod.port_id, gateway_of(world, "vm2")["id"]} <= world.neutron.vlans(trunk).keys()


# Options that may change


def test_gateways_stay_in_the_old_group_until_its_last_port_has_gone(world):
    old, new = world.neutron.group, world.neutron.add_group()
    world.start()
    pod = world.start_pod()
    addresses = gateway_of(world, "node2")["fixed_ips"]

    def groups():
        return [set(gateway_of(world, node)["security_groups"]) for node in world.nodes]

    world.start(pod_security_groups=(new,))
    assert not world.run(HEALS_WITHIN, until=lambda: any(old not in one for one in groups()))
    assert groups() == [{old, new}] * 2
    world.start()
    world.add_node("node3")
    world.run(120)
    assert groups() == [{old, new}] * 3
    assert (pod.port["security_groups"], world.start_pod().port["security_groups"]) == ([old], [new])

    pod.delete()

    world.wait_until(lambda: groups() == [{new}] * 3)
    assert gateway_of(world, "node2")["fixed_ips"] == addresses
    world.neutron.admin("DELETE", f"/security-groups/{old}")
    world.settle()


def test_pods_on_the_old_subnet_stay_reachable_after_a_change_and_after_going_back(world, node):
    first, second = world.neutron.subnet, routed_subnet(world)
    world.start()
    old = world.start_pod(node)

    def gateways_are_on(subnet):
        ports = [gateway_of(world, name) for name in world.nodes]
        return all(port and (port["fixed_ips"][0]["subnet_id"], port["status"]) == (subnet, "ACTIVE") for port in ports)

    judge(world, pod_subnet=second)
    world.start(pod_subnet=second)
    world.wait_until(lambda: gateways_are_on(second) and reaches(world, "node2", old), HEALS_WITHIN)
    new = world.start_pod(node)
    assert ip_address(new.ip) in ip_network("10.11.0.0/16")

    judge(world, pod_subnet=first)
    world.start(pod_subnet=first)
    world.wait_until(lambda: gateways_are_on(first) and reaches(world, "node2", new), HEALS_WITHIN)
    assert (reaches(world, "node2", old), old.events, new.events) == (True, {}, {})

    new.delete()
    world.wait_until(lambda: not world.nodes["node2"].inventory.spec.gateway.pod_ranges)
    assert {port["fixed_ips"][0]["subnet_id"] for port in world.ports(gateways=True)} == {first}
    world.settle()


def test_on_a_network_without_port_security_pods_start_and_are_filtered(world, node):
    change(world, "network", network_of(world, world.neutron.subnet), port_security_enabled=False)
    world.start()

    pod = world.start_pod(node)

    for port in (pod.port, gateway_of(world, node)):
        assert (port["port_security_enabled"], port["security_groups"]) == (True, [world.neutron.group])
    world.settle()


# Options that may not


def judge(world, **options):
    """Judge the options as a new replica would, and leave the world's as they are."""
    running, leader, world.leader = world.settings, world.leader, None
    world.configure(**options)
    settings, world.settings, world.leader = world.settings, running, leader
    refuse_what_cuts_pods(settings, world.kube.client, Cloud(Api(world.neutron), Mark("")))


def refusal(world, pod, **options):
    version = world.kube.version
    world.neutron_calls()
    with pytest.raises(ConfigError, match=f"running pods {pod.namespace}/{pod.name}: .*Undo the change, or ") as raised:
        judge(world, **options)
    assert (world.neutron_calls("(POST|PUT|DELETE) .*"), world.kube.version) == ([], version)
    return str(raised.value)


@pytest.mark.parametrize("services", [True, False])
def test_a_subnet_on_no_common_router_is_refused_until_it_is_joined(world, services):
    world.start(enabled=services)
    pod, subnet = world.start_pod(), world.neutron.add_subnet("10.11.0.0/16")

    message = refusal(world, pod, pod_subnet=subnet)

    assert message.startswith("[neutron_defaults] pod_subnet has changed")
    assert f"openstack router add subnet {world.neutron.router} {subnet}" in message
    world.neutron.admin("PUT", f"/routers/{world.neutron.router}/add_router_interface", {"subnet_id": subnet})
    judge(world, pod_subnet=subnet)


@pytest.mark.parametrize(("cidr", "words"), [("10.10.0.0/20", "overlaps"), ("fd00::/64", "IP version")])
def test_a_subnet_that_no_router_could_join_is_refused(world, cidr, words):
    world.start()
    pod = world.start_pod()

    message = refusal(world, pod, pod_subnets=(world.neutron.add_subnet(cidr),))

    assert message.startswith("[neutron_defaults] pod_subnets has changed")
    assert (words in message, "router add subnet" in message) == (True, False)


def test_a_change_is_allowed_once_no_pod_runs(world):
    world.start()
    world.start_pod().delete()
    world.create_pod(hostNetwork=True)

    judge(world, pod_subnet=world.neutron.add_subnet("10.11.0.0/16"), enabled=False)


def test_pods_with_the_direct_link_keep_their_gateway_where_it_is(world):
    world.run_old_daemons("node1")
    world.start()
    direct, _ = world.start_pod("node1"), world.start_pod("node2")

    assert "direct link" in refusal(world, direct, pod_subnet=routed_subnet(world))
    assert refusal(world, direct, enabled=False).startswith("[services] enabled = false")


def test_a_driver_that_running_pods_use_cannot_be_dropped(world):
    world.add_vm()
    world.start()
    nested, _ = world.start_pod("vm1"), world.start_pod("node1")

    assert "their nodes use nested-vlan" in refusal(world, nested, vif_pool_mapping={})


def test_another_router_is_refused_while_namespaces_have_pods_on_the_old_one(world):
    world.start(pod_subnets_driver="namespace")
    pod = world.start_pod()
    judge(world)

    message = refusal(world, pod, pod_router=world.neutron.create("router")["id"])

    assert message.startswith("[namespace_subnet] pod_router has changed")


def test_another_project_is_refused_only_if_the_login_does_not_see_the_old_ports(world):
    world.start()
    pod, project = world.start_pod(), world.neutron.add_project()
    judge(world, project=project)
    world.neutron.faults.on("GET /ports", lambda _: Answer(200, {"ports": []}), FOREVER)

    assert refusal(world, pod, project=project).startswith("[neutron_defaults] project has changed")


def test_of_many_pods_a_refusal_names_a_few(world):
    world.start()
    world.start_pods(7)

    with pytest.raises(ConfigError, match=" and 2 more: "):
        judge(world, pod_subnet=world.neutron.add_subnet("10.11.0.0/16"))


@pytest.mark.parametrize("options", [{}, {"enabled": False}, {"pod_subnets_driver": "namespace"}])
def test_with_neutron_down_the_same_options_start_and_a_change_waits(world, options):
    world.start(**options)
    world.start_pod()
    world.neutron.faults.on(".*", refuse(503), FOREVER)

    judge(world)

    with pytest.raises(NotYetError, match="the options have changed"):
        judge(world, pod_subnet=world.neutron.vm_subnet)


def test_pods_that_are_all_in_their_namespaces_own_projects_are_not_taken_for_a_change(world):
    project = world.neutron.add_project()
    group = world.neutron.create("security_group", project_id=project)["id"]
    world.add_namespace("shop", {PROJECT_ANNOTATION: project, GROUPS_ANNOTATION: group})
    drivers = {"pod_project_driver": "annotation", "pod_security_groups_driver": "annotation"}
    world.start(**drivers, allowed_projects=("*",), allowed_security_groups=("*",))
    world.start_pod(namespace="shop")
    world.neutron.faults.on(".*", refuse(503), FOREVER)

    judge(world)
