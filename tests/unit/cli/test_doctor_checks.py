"""Each of doctor's checks can fail, and one that cannot be made says so."""

import json

import pytest

from kuryr_pool.kube import paths
from kuryr_pool.management.doctor import placement
from kuryr_pool.model.annotation import VIFS_ANNOTATION
from tests.support import breakages
from tests.support.breakages import change, delete_rules, findings, leave_router, network_of
from tests.support.fault_rules import FOREVER, Answer, refuse


@pytest.fixture
def pod(cli, world):
    """It runs in a sound cluster, in which every check has something to look at."""
    world.add_vm()
    for node in world.nodes:
        breakages.add_daemon_pod(world, node)
    cli.start(pod_subnets_driver="namespace")
    return world.start_pod()


def fail_the_address_sets(world, _):
    world.kube.faults.on("POST .*/addresssets", refuse(403), FOREVER)
    world.kube.admin("DELETE", paths.named(paths.ADDRESS_SETS, "nodes"))
    world.run(10)


def lose_the_gateway(world, _):
    world.neutron.faults.on("POST /ports", refuse(500), FOREVER)
    world.delete_port(breakages.gateway_of(world, "node2")["id"])
    world.run(30)


def fail_a_refill(world, _):
    world.neutron.store.hosts.discard("node2")
    world.create_pod("node2")


def hide_the_group(world, _):
    world.neutron.faults.on("GET /security-groups", lambda _: Answer(200, {"security_groups": []}), FOREVER)


def be_an_old_neutron(world, _):
    listed = world.neutron.admin("GET", "/extensions")["extensions"]
    older = [one for one in listed if "default-sg" not in one["alias"]]
    world.neutron.faults.on("GET /extensions", lambda _: Answer(200, {"extensions": older}), FOREVER)


def set_trunk(**fields):
    return lambda world, _: change(world, "trunk", world.nodes["vm1"].trunk, **fields)


def subnet_of(pod):
    return pod.port["fixed_ips"][0]["subnet_id"]


# By check: what breaks, how, and the level and some words of the finding.
BREAKAGES = {
    "controller": {
        "deletes are halted": (lambda world, _: world.configure(halt_deletes=True), "warning", "halt_deletes is on"),
        "a purge has begun": (lambda world, _: world.leader.term.set_draining(True), "error", "purge --cancel"),
        "a worker keeps failing": (fail_the_address_sets, "error", "the address-sets worker"),
    },
    "credentials": {
        "the login is refused": (
            lambda world, _: world.neutron.faults.on(".*", refuse(401), FOREVER),
            *("error", "renew the credential"),
        ),
    },
    "extensions": {
        "there are none": (
            lambda world, _: world.neutron.faults.on("GET /extensions", lambda _: Answer(200, {"extensions": []})),
            *("error", "lacks the extension"),
        ),
        "they are those of an old release": (be_an_old_neutron, "warning", "seems older than 2024.1"),
    },
    "subnets": {
        "the network is disabled": (
            lambda world, _: change(world, "network", network_of(world, world.neutron.subnet), admin_state_up=False),
            *("error", "openstack network set --enable"),
        ),
        "there is no gateway": (
            lambda world, _: change(world, "subnet", world.neutron.subnet, gateway_ip=None),
            *("warning", "no default route"),
        ),
    },
    "security groups": {"the group is not shown": (hide_the_group, "error", "SecurityGroupNotFound")},
    "router": {
        "the gateways' subnet has left it": (
            lambda world, _: leave_router(world, world.neutron.subnet),
            *("error", "openstack router add subnet"),
        ),
    },
    "quota": {
        "it is spent": (lambda world, _: world.neutron.leave_quota(0), "error", "openstack quota set --ports"),
        "little is left": (lambda world, _: world.neutron.leave_quota(2), "warning", "the next refill will not fit"),
    },
    "trunks": {
        "a VM has none": (
            lambda world, _: world.add_node("vm2", labels={"pod_vif": "nested-vlan"}),
            *("error", "vm2 must have one trunk"),
        ),
        "one is disabled": (set_trunk(admin_state_up=False), "error", "trunk set --enable"),
        "one is being built": (set_trunk(status="BUILD"), "note", "is being set up"),
        "one is down": (set_trunk(status="DOWN"), "warning", "start the VM"),
        "one is degraded": (set_trunk(status="DEGRADED"), "error", "pools free vm1"),
    },
    "mtu": {
        "the VMs' is smaller": (
            lambda world, _: change(world, "network", network_of(world, world.neutron.vm_subnet), mtu=1300),
            *("error", "openstack network set --mtu 1300"),
        ),
    },
    "rights": {
        "a create is refused": (
            lambda world, _: world.neutron.faults.on("POST /ports", refuse(403)),
            *("error", "NeutronForbidden"),
        ),
        "a binding fails": (lambda world, _: world.neutron.store.hosts.clear(), "error", "cannot bind a port to node1"),
        "there is no room to try": (lambda world, _: world.neutron.leave_quota(0), "not checked", "no room"),
    },
    "routing": {
        "a namespace's subnet has left the router": (
            lambda world, pod: leave_router(world, subnet_of(pod)),
            *("error", "its pods and the others cannot talk"),
        ),
    },
    "agents": {
        "one is dead": (
            lambda world, _: world.neutron.store.dead_agents.add("node1"),
            "error",
            "no live agent on node1",
        ),
        "the only one of a node without pods is dead": (
            lambda world, _: world.neutron.store.dead_agents.add("node2"),
            *("error", "no live agent on node2"),
        ),
        "none is shown": (
            lambda world, _: world.neutron.faults.on("GET /agents", lambda _: Answer(200, {"agents": []})),
            *("not checked", "only to an administrator"),
        ),
        "the list is refused": (
            lambda world, _: world.neutron.faults.on("GET /agents", refuse(403), FOREVER),
            *("not checked", "only to an administrator"),
        ),
        "the cloud has no such list": (
            lambda world, _: world.neutron.faults.on("GET /agents", refuse(404, "HTTPNotFound"), FOREVER),
            *("not checked", "only to an administrator"),
        ),
    },
    "admitted clients": {
        "nothing may leave": (lambda world, _: delete_rules(world, "egress"), "error", "rule create --egress"),
        "pods may not enter": (lambda world, _: delete_rules(world, "ingress"), "error", "admits its own pods"),
        "gateways may not enter": (
            lambda world, _: delete_rules(world, "ingress"),
            "error",
            "admits the gateway ports",
        ),
    },
    "pods": {
        "a port is deleted": (lambda world, pod: world.delete_port(pod.port_id), "error", "PortLost"),
        "a port is disabled": (
            lambda world, pod: world.neutron.change_port(pod.port_id, admin_state_up=False),
            *("error", "PortChanged"),
        ),
    },
    "pools": {
        "a refill fails": (fail_a_refill, "error", "PortBindingFailed"),
        "a label is unknown": (
            lambda world, _: world.add_node("node3", labels={"pod_vif": "sriov"}),
            *("error", "UnknownPodVif"),
        ),
    },
    "services": {"a gateway cannot be replaced": (lose_the_gateway, "warning", "no gateway port on node2")},
    "address sets": {"one is missing": (fail_the_address_sets, "error", "The AddressSet nodes is missing")},
    "links": {"a daemon is old": (lambda world, _: world.run_old_daemons("node2"), "note", "an earlier release's")},
    "daemons": {
        "one's pod is not ready": (
            lambda world, _: breakages.set_ready(world, paths.pod("kube-system", "kuryr-cni-node2"), False),
            *("error", "describe pod kuryr-cni-node2"),
        ),
        "a switch is down": (
            lambda world, _: setattr(world.nodes["node2"], "switch_outage", "ovs-vswitchd is not running"),
            *("error", "SwitchDown: node2"),
        ),
        "one cannot be asked": (
            lambda world, _: world.kube.admin("DELETE", paths.pod("kube-system", "kuryr-cni-node2")),
            *("not checked", "The daemon on node2,"),
        ),
    },
    "stored objects": {
        "an annotation is a later release's": (
            lambda _, pod: pod.annotate({VIFS_ANNOTATION: json.dumps({"version": 2, "podUID": pod.uid})}),
            *("warning", "from a newer release"),
        ),
    },
    "admission policy": {
        "one is unbound": (
            lambda world, _: world.kube.admin("DELETE", f"{paths.ADMISSION_BINDINGS}/kuryr-pool-pod-annotation"),
            *("warning", "policies.yaml"),
        ),
    },
    "network policy": {
        "a node refuses one": (
            lambda world, _: setattr(world.nodes["node1"], "refused_policies", {"default/web": "it is too large"}),
            *("error", "default/web is refused"),
        ),
    },
}


def test_every_check_that_a_sound_cluster_passes_has_a_way_to_fail(cli, pod):
    report = cli.ask("doctor")["findings"]

    assert [one for one in report if one["level"] != "ok"] == []
    assert {one["check"] for one in report} == {
        check for check, ways in BREAKAGES.items() if any(level != "not checked" for _, level, _ in ways.values())
    }


@pytest.mark.parametrize(("check", "way"), [(check, way) for check, ways in BREAKAGES.items() for way in ways])
def test_each_breakage_is_found_with_its_fix(cli, world, pod, check, way):
    spoil, level, words = BREAKAGES[check][way]
    spoil(world, pod)
    world.run(1)

    outcome = cli.run("doctor", "-o", "json")

    report = outcome.json["findings"]
    said = [(one["level"], f"{one['message']} {one['fix']}") for one in report if one["check"] == check]
    assert [text for found, text in said if found == level and words in text], said
    assert all(one["fix"] for one in report if one["level"] in ("warning", "error"))
    assert outcome.status == any(one["level"] == "error" for one in report)
    assert not [port for port in world.neutron.store.ports.rows.values() if port["name"] == "doctor"]


def test_without_the_cloud_no_check_that_needs_it_is_passed_or_left_out(cli, world, pod):
    passed = {one["check"] for one in cli.ask("doctor")["findings"]}
    world.neutron.faults.on(".*", refuse(503), FOREVER)

    levels = {one["check"]: one["level"] for one in cli.run("doctor", "-o", "json").json["findings"]}

    assert (levels.keys(), levels["credentials"]) == (passed, "error")
    assert {check for check, level in levels.items() if level == "not checked"} == {
        *("extensions", "subnets", "security groups", "router", "quota", "trunks", "mtu", "rights"),
        *("routing", "agents", "admitted clients", "pods"),
    }


def test_the_ports_that_a_large_cluster_leaves_to_the_audit_are_not_called_sound(cli, world, monkeypatch):
    monkeypatch.setattr(placement, "_MOST_PORTS", 2)
    cli.start()
    world.start_pods(6)

    (passed, read), (unchecked, rest) = findings(cli, "pods")

    assert (passed, "2 ports" in read, unchecked, "other 4 ports" in rest) == ("ok", True, "not checked", True)


def test_a_port_that_stays_down_under_a_running_pod_is_named(cli, world):
    cli.start()
    pod = world.start_pod()
    world.nodes["node1"].stuck.add(pod.port_id)
    world.neutron.force(pod.port_id, status="DOWN")
    world.run(15)

    [(level, text)] = findings(cli, "pods")

    assert (level, f"default/{pod.name}" in text, "is not ACTIVE" in text) == ("error", True, True)


def test_a_node_without_a_daemon_is_no_error_until_a_pod_waits_there(cli, world):
    world.add_node("node3").daemon_up = False
    world.add_node("vm3", labels={"pod_vif": "nested-vlan"}).daemon_up = False  # It has no trunk either.
    cli.start()
    world.run(60)
    assert cli.run("doctor").status == 0
    assert cli.ask("status")["troubles"] == []

    world.create_pod("node3")
    world.run(15)

    assert [text for level, text in findings(cli, "daemons") if level == "error" and "node3" in text]


def test_a_group_that_shuts_out_a_node_port_is_named_with_the_rule_that_opens_it(cli, world):
    group = breakages.add_closed_namespace(world)
    cli.start(pod_security_groups_driver="annotation")
    world.start_pod(namespace="shop", labels={"app": "web"})
    breakages.add_node_port(world, "shop", "other", app="other")
    assert [level for level, _ in findings(cli, "admitted clients")] == ["note", "ok"]
    breakages.add_node_port(world, "shop", "web", app="web")

    [(level, text)] = findings(cli, "admitted clients")

    assert (level, "the NodePorts of shop/web fail" in text) == ("warning", True)
    *_, remote, target = text.split()
    assert (target, remote in breakages.gateway_of(world, "node1")["security_groups"]) == (group, True)
    world.neutron.allow(target, "ingress", remote_group_id=remote)
    assert [level for level, _ in findings(cli, "admitted clients")] == ["ok"]


def test_a_group_whose_pods_may_not_ask_cluster_dns_is_named_with_the_rule_that_lets_them(cli, world):
    group = breakages.add_closed_namespace(world)
    world.add_namespace("kube-system")
    cli.start(pod_security_groups_driver="annotation")
    world.start_pod(namespace="shop")
    world.start_pod(namespace="kube-system", labels={"k8s-app": "kube-dns"})

    def warnings():
        return [text for level, text in findings(cli, "admitted clients") if level == "warning"]

    [text] = warnings()
    assert text.endswith(f"--protocol udp --dst-port 53 --remote-group {group} {world.neutron.group}")
    rule = {"remote_group_id": group, "protocol": "udp"}
    world.neutron.allow(world.neutron.group, "ingress", port_range_min=54, port_range_max=54, **rule)
    assert warnings() == [text]
    world.neutron.allow(world.neutron.group, "ingress", port_range_min=53, port_range_max=53, **rule)
    assert warnings() == []
