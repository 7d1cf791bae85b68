"""What other people have in the same cloud, and what they do to our ports."""

import json

import pytest

from kuryr_pool.kube import paths
from kuryr_pool.kube.client import JSON_PATCH
from kuryr_pool.model.annotation import VIFS_ANNOTATION
from kuryr_pool.model.choices import GROUPS_ANNOTATION
from tests.support.fault_rules import Answer
from tests.support.simulation.leader import SERVICE_RANGE

SPARING = {"ports_pool_min": 0, "ports_pool_batch": 1}

# Subports


def subport(world, vm, vlan=7, **fields):
    port_id = world.neutron.add_port(**fields)["id"]
    world.neutron.attach(vm.trunk, port_id, vlan)
    return port_id


@pytest.mark.parametrize(
    "sign",
    [
        *("name", "description", "groups", "address pairs", "no port security", "disabled", "two addresses"),
        *("tags", "floating IP", "port forwarding", "daemon that cannot tell", "DNS name", "QoS policy", "link"),
    ],
)
def test_a_subport_with_any_sign_of_another_use_is_left_alone(world, sign):
    vm, neutron = world.add_vm(), world.neutron
    fields = {
        "name": {"name": "db-vip"},
        "description": {"description": "The database's"},
        "groups": {"security_groups": [neutron.add_group()]},
        "address pairs": {"allowed_address_pairs": [{"ip_address": "10.10.9.9"}]},
        "no port security": {"port_security_enabled": False, "security_groups": []},
        "disabled": {"admin_state_up": False},
        "two addresses": {"fixed_ips": [{"subnet_id": neutron.subnet}] * 2},
    }
    theirs = subport(world, vm, **fields.get(sign, {}))
    extras = {"tags": {"tags": ["db"]}, "DNS name": {"dns_name": "db"}, "QoS policy": {"qos_policy_id": "gold"}}
    neutron.force(theirs, **extras.get(sign, {}))
    if sign == "floating IP":
        neutron.create("floatingip", port_id=theirs)
    if sign == "port forwarding":
        neutron.forward_to(theirs)
    if sign == "daemon that cannot tell":
        vm.features = ()
    if sign == "link":
        vm.other_links.add(7)
    world.foreign(theirs)

    for _ in range(2):
        world.start(ports_pool_idle_timeout=30, **SPARING)
        world.start_pod(vm.name).delete()
        world.run(400)

    assert neutron.vlans(vm.trunk)[theirs] == 7
    assert theirs in world.node_events(vm.name)["PortNotAdopted"]
    world.settle()


@pytest.mark.parametrize("name", ["", "available-port", "spare-3"])
def test_a_plain_subport_is_adopted_once_its_vm_has_shown_that_no_link_is_on_it(world, name):
    vm = world.add_vm()
    vm.daemon_up = False
    spare = subport(world, vm, name=name, security_groups=None)
    world.start(**SPARING)
    pod = world.create_pod(vm.name)
    world.run(100)
    assert world.ports(vm.name) == []
    vm.daemon_up = True
    world.wait_for(pod, seconds=5)
    assert world.port_ids(vm.name) == {pod.port_id} == {spare}
    world.settle()


def test_a_port_that_someone_has_moved_to_their_own_trunk_is_not_taken_off_it(world):
    vm = world.add_vm()
    world.start()
    world.start_pod(vm.name)
    moved, (their_trunk, _) = world.idle_ports(vm.name)[0], world.neutron.add_trunk()
    world.judge.sabotaged.add(moved)
    world.neutron.detach(moved)
    world.neutron.attach(their_trunk, moved, 9)
    world.foreign(moved)
    world.run(1000)
    assert moved in world.cluster_events()["UnknownPortsInUse"]
    world.settle()


@pytest.mark.parametrize("known_from", ["the pool", "the audit", "the node"])
def test_no_new_subport_draws_the_vlan_id_of_a_pod_whose_own_was_deleted(world, monkeypatch, known_from):
    monkeypatch.setattr("kuryr_pool.neutron.trunks.VLAN_IDS", frozenset(range(1, 4)))
    vm = world.add_vm()
    world.start(**SPARING)
    crippled = world.start_pod(vm.name)
    world.start_pod(vm.name)
    world.delete_port(crippled.port_id)
    if known_from != "the pool":
        vm.daemon_up = known_from == "the node"
        world.wait_until(lambda: "PortLost" in crippled.events)
    if known_from == "the node":
        world.run(1)
        world.start()
    waiting = world.create_pod(vm.name)
    world.run(5)
    assert len(world.neutron.vlans(vm.trunk)) == 2  # the gateway's and the other pod's
    assert "TrunkFull" in waiting.events


# Networks and routes


def test_a_deleted_namespaces_network_stays_whole_while_a_vm_is_on_it(world):
    world.add_namespace("shop")
    world.start(pod_subnets_driver="namespace")
    port = world.start_pod(namespace="shop").port
    subnet, uid = port["fixed_ips"][0]["subnet_id"], world.kube.objects["namespaces"]["", "shop"]["metadata"]["uid"]
    vm = world.foreign(world.neutron.add_port(subnet, device_owner="compute:nova", device_id="vm")["id"])
    world.delete_namespace("shop")
    world.run(700)
    on_it = world.neutron.store.ports.where("network_id", port["network_id"])
    assert sorted(one["device_owner"] for one in on_it) == ["compute:nova", "network:router_interface"]
    assert vm in world.events(uid)["NetworkInUse"]

    del world.judge.foreign[vm]
    world.neutron.admin("DELETE", f"/ports/{vm}")
    world.wait_until(lambda: port["network_id"] not in world.neutron.store.networks.rows, seconds=31)


def test_a_deleted_namespaces_subnet_stays_on_our_router_while_another_is_on_it(world):
    world.add_namespace("shop")
    world.start(pod_subnets_driver="namespace")
    port, uid = world.start_pod(namespace="shop").port, world.kube.objects["namespaces"]["", "shop"]["metadata"]["uid"]
    interface = {"device_owner": "network:router_interface", "device_id": "theirs"}
    theirs = world.foreign(world.neutron.add_port(port["fixed_ips"][0]["subnet_id"], **interface)["id"])
    world.delete_namespace("shop")
    world.run(100)
    on_it = world.neutron.store.ports.where("network_id", port["network_id"])
    assert {one["device_id"] for one in on_it} == {"theirs", world.neutron.router}
    assert theirs in world.events(uid)["NetworkInUse"]


@pytest.mark.parametrize("owner", ["compute:nova", "network:router_interface", "Octavia"])
def test_an_idle_port_that_another_service_has_taken_is_left_to_it(world, owner):
    world.start()
    world.start_pod()
    world.wait_until_plugged("node1")
    taken = world.idle_ports()[0]
    world.neutron.force(taken, device_owner=owner, device_id="theirs")
    world.foreign(taken)
    world.run(200)
    world.settle()


def test_someone_elses_route_for_the_same_service_range_stays(world):
    neutron = world.neutron
    theirs = {"destination": SERVICE_RANGE, "nexthop": neutron.add_port()["fixed_ips"][0]["ip_address"]}
    dead = {"destination": SERVICE_RANGE, "nexthop": "10.10.9.9"}
    neutron.admin("PUT", f"/routers/{neutron.router}/add_extraroutes", {"router": {"routes": [theirs, dead]}})
    world.run_old_daemons()
    world.start(pod_subnets_driver="namespace")
    world.run(400)
    routes = neutron.store.routers[neutron.router]["routes"]
    assert (theirs in routes, dead in routes, len(routes)) == (True, False, 3)


# Idle ports that someone has changed


def tamper(world, port_id, how):
    if how == "floating IP":
        world.neutron.create("floatingip", port_id=port_id)
    elif how == "port forwarding":
        world.neutron.forward_to(port_id)
    else:
        world.neutron.change_port(port_id, port_security_enabled=False, security_groups=[])


def is_clean(world, port_id):
    row = world.neutron.store.ports.rows.get(port_id)
    secure = row is None or (row["port_security_enabled"] and row["security_groups"] == [world.neutron.group])
    return secure and not world.neutron.leads_to(port_id)


@pytest.mark.parametrize("how", ["floating IP", "port forwarding", "port security"])
def test_the_audit_takes_a_changed_port_out_of_its_pool(world, node, how):
    world.start()
    world.start_pod(node)
    world.run(30)
    changed = world.idle_ports(node)[0]
    tamper(world, changed, how)
    world.wait_until(lambda: is_clean(world, changed), seconds=330)
    world.start_pods(10, node)
    world.settle()


@pytest.mark.parametrize("crash", [False, True])
@pytest.mark.parametrize(
    ("how", "event"),
    [("floating IP", "FloatingIPRemoved"), ("port forwarding", "FloatingIPRemoved"), ("port security", "PortChanged")],
)
def test_a_changed_port_that_a_pod_got_first_is_mended_within_ten_seconds(world, node, how, event, crash):
    world.start(ports_pool_min=1, ports_pool_batch=1)
    world.start_pod(node)
    world.run(3.5)  # just after a check
    [changed] = world.idle_ports(node)
    tamper(world, changed, how)
    world.judge.sabotaged.add(changed)
    world.run(1)
    pod = world.start_pod(node)
    assert pod.port_id == changed
    if crash:
        world.start()
    world.wait_until(lambda: is_clean(world, changed) and event in pod.events, seconds=10)
    world.settle()


@pytest.mark.parametrize("field", ["qos_policy_id", "dns_name", "device_id"])
@pytest.mark.parametrize("whose", ["nobody's", "the pod's"])
def test_a_pod_keeps_only_the_settings_that_its_port_got_while_it_had_it(world, field, whose):
    world.start(ports_pool_min=1, ports_pool_batch=1)
    world.start_pod()
    world.run(40)
    [port_id] = world.idle_ports()
    world.judge.sabotaged.add(port_id)
    if whose == "nobody's":
        world.neutron.change_port(port_id, **{field: "set"})
    pod = world.start_pod()
    world.run(2)
    if whose == "the pod's":
        world.neutron.change_port(port_id, **{field: "set"})
    world.run(10)
    assert (pod.port_id, bool(pod.port[field])) == (port_id, whose == "the pod's")


def test_a_stale_forwarding_waits_for_halt_deletes_and_holds_nothing_up(world):
    world.start(ports_pool_min=1, ports_pool_batch=1, halt_deletes=True)
    world.start_pod()
    world.run(40)
    [port_id] = world.idle_ports()
    world.judge.sabotaged.add(port_id)
    world.neutron.forward_to(port_id)
    world.run(2)
    pod = world.start_pod()
    world.start()
    world.wait_for(world.create_pod("node2"), seconds=5)
    assert world.neutron.leads_to(pod.port_id)
    world.configure(halt_deletes=False)
    world.wait_until(lambda: not world.neutron.leads_to(port_id))


def test_a_forwarding_that_cannot_be_dated_is_left_alone_and_named(world):
    world.start(ports_pool_min=1, ports_pool_batch=1)
    world.start_pod()
    world.run(40)
    [port_id] = world.idle_ports()
    pod = world.start_pod()
    world.run(2)
    world.neutron.forward_to(port_id)
    world.run(10)
    assert (world.neutron.leads_to(pod.port_id), list(pod.events)) == (True, ["ForwardingLeftAlone"])


@pytest.mark.parametrize("static", [False, True])
def test_a_floating_ip_that_a_running_pod_is_given_stays(world, static):
    mirror = {"name": "web", "annotations": {"kubernetes.io/config.mirror": "abc"}} if static else {}
    world.start()
    pod = world.start_pod(**mirror)
    world.run(2)
    world.neutron.create("floatingip", port_id=(port_id := pod.port_id))
    world.run(20)
    if static:
        pod.delete(lingers=100)
        world.create_pod(**mirror)
    world.run(400)
    world.start()
    world.run(400)
    assert world.neutron.store.floatingips.count("port_id", port_id) == 1


@pytest.mark.parametrize("others_start", [False, True])
def test_one_empty_list_of_floating_ips_passes_none_to_the_next_pod(world, others_start):
    world.start(ports_pool_min=0, ports_pool_batch=1)
    pod = world.start_pod()
    world.run(30)
    world.neutron.create("floatingip", port_id=(port_id := pod.port_id))
    pod.delete()
    released = world.now
    if others_start:
        world.start_pod("node2")
    empty = Answer(200, {"floatingips": []})
    rule = world.neutron.faults.on("GET /floatingips", lambda work: empty, when=lambda _: world.now > released + 19)
    world.run(25)
    assert (rule.hits, world.start_pod().port_id != port_id) == (not others_start, True)  # or their check found it


def test_the_checks_cost_the_same_however_many_pods_start_and_only_the_gateways_are_read_while_none_does(world):
    def checks():
        return world.neutron_calls("GET /(ports|floatingips)")

    world.start(audit_interval=3600)
    world.run(60)
    checks()
    for _ in range(60):
        for node in ("node1", "node2"):
            for _ in range(2):
                world.create_pod(node)
        world.run(1)
    assert 0 < len(checks()) <= 12
    world.run(15)
    checks()
    world.run(600)
    gateways = sorted({port["id"] for port in world.ports(gateways=True)} - world.port_ids())
    assert [sorted(call.query["id"]) for call in checks()] == [gateways] * 30


# Annotations that someone has edited, with no admission policy to stop them


def forged(pod, port, **more):
    vif = {"name": "eth0", "portID": port["id"], "mac": port["mac_address"], "addresses": []}
    return {VIFS_ANNOTATION: json.dumps({"version": 1, "podUID": pod.uid, "interfaces": [vif], **more})}


@pytest.fixture
def theirs(world):
    """An idle port on node1, in another namespace's group."""
    world.add_namespace("bank", {GROUPS_ANNOTATION: (group := world.neutron.add_group())})
    world.start(pod_security_groups_driver="annotation")
    world.start_pod(namespace="bank")
    return next(
        row for row in map(world.neutron.store.ports.rows.get, world.idle_ports()) if row["security_groups"] == [group]
    )


@pytest.mark.parametrize("led", [True, False])
@pytest.mark.parametrize("signature", [None, "0" * 32, "\N{SNOWMAN}", 7])
def test_a_waiting_pod_gains_nothing_by_naming_another_namespaces_port(world, theirs, led, signature):
    if not led:
        world.kill()
    pod = world.create_pod()
    pod.annotate(forged(pod, theirs, signature=signature))
    world.run(5)
    if not led:
        assert not pod.running
        world.start()
    world.wait_for(pod)
    assert pod.port["security_groups"] == [world.neutron.group]
    world.settle()


@pytest.mark.parametrize("led", [True, False])
def test_a_running_pods_edited_annotation_is_put_back_before_its_next_sandbox(world, theirs, led):
    pod = world.start_pod()
    own = pod.port_id
    if not led:
        world.kill()
    pod.annotate(forged(pod, theirs))
    world.nodes["node1"].lose_sandbox(pod.key)
    if not led:
        world.start()
    world.wait_for(pod)
    assert pod.port_id == own
    world.settle()


@pytest.mark.parametrize("led", [True, False])
def test_naming_a_released_port_of_its_own_pool_gets_a_pod_nothing_of_the_last_holders(world, led):
    world.start()
    last = world.start_pod()
    world.run(15)
    port = last.port
    world.neutron.create("floatingip", port_id=port["id"])
    last.delete()
    world.run(1)
    if not led:
        world.kill()
    pod = world.create_pod()
    pod.annotate(forged(pod, port))
    if not led:
        world.start()
    world.wait_for(pod)
    assert pod.port_id != port["id"]
    world.settle()


def test_pods_that_an_earlier_release_annotated_keep_their_ports_and_can_restart(world, node):
    world.start()
    running, pulling = world.start_pods(2, node)
    ports = [running.port_id, pulling.port_id]
    world.kill()
    world.kube.admin("PATCH", f"{pulling.path}/status", {"status": {"podIPs": None}})
    for pod in (running, pulling):
        pod.annotate(forged(pod, pod.port))
    path = paths.named(paths.INVENTORIES, node)
    world.kube.admin("PATCH", path, [{"op": "remove", "path": "/spec/signingKey"}], JSON_PATCH)
    world.start()
    for pod in (running, pulling):
        world.nodes[node].lose_sandbox(pod.key)
    world.wait_for(running, pulling, seconds=1)
    assert [running.port_id, pulling.port_id] == ports
    assert running.events == pulling.events == {}


# Nodes that do not answer


def test_a_node_whose_daemon_never_ran_gets_no_port_and_its_pods_are_told(world):
    world.add_node("node3").daemon_up = False
    world.start()
    pod = world.create_pod("node3")
    world.run(11)
    assert world.ports("node3", gateways=True) == []
    assert "has never answered" in pod.events["NodeNotAnswering"]
    world.nodes["node3"].daemon_up = True
    world.wait_for(pod, seconds=1)


def test_sandboxes_that_outlive_their_pods_do_not_make_a_node_silent(world, node):
    world.start()
    for pod in world.start_pods(15, node):
        pod.delete(lingers=300)
    world.run(30)
    pods = [world.create_pod(node) for _ in range(20)]
    world.wait_for(*pods, seconds=10)


def test_a_node_that_falls_silent_holds_a_bounded_number_of_ports_and_starves_no_other(world, node):
    world.neutron.leave_quota(60)
    world.start()
    world.start_pod(node)
    world.nodes[node].daemon_up = False
    for _ in range(300):
        pod = world.create_pod(node)
        world.run(0.5)
        pod.delete()
    assert len(world.ports(node)) <= 30
    world.start_pods(20, "node2")
    world.nodes[node].daemon_up = True
    world.settle(probe=node)
