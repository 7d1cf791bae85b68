"""Nothing of other people's, or of another cluster's, is harmed."""

import json
from contextlib import ExitStack

import pytest

from kuryr_pool.kube import paths
from kuryr_pool.model.annotation import VIFS_ANNOTATION
from tests.support.lab import run_lab
from tests.support.pools import BRISK, held_ports, pooled_ports, wait_for_event, wait_until_settled
from tests.support.waiting import eventually
from tests.support.workloads import events, exists


@pytest.fixture
def neutron(lab):
    """`neutron("port", ...)` makes something in the pods' project, and deletes it after the test."""
    with ExitStack() as cleanup:

        def make(kind, **fields):
            made = lab.neutron.post(f"/{kind}s", {kind: {"project_id": lab.info["project_id"], **fields}})[kind]
            cleanup.callback(lab.neutron.delete, f"/{kind}s/{made['id']}")
            return made

        make.afterwards = cleanup.callback
        yield make


def cluster_event(lab, reason, naming=""):
    def told():
        found = events(lab, "Namespace", "kube-system")
        return [one["message"] for one in found if one["reason"] == reason and naming in one["message"]]

    return eventually(told, timeout=90, interval=0.5)[-1]


def audit(lab, *words):
    return json.loads(lab.run("kuryr-pool", "audit", *words, "-o", "json", check=False).stdout)


def port_ids(lab, **filters):
    return {port["id"] for port in lab.ports(**filters)}


def test_a_controller_with_no_record_of_a_node_leaves_its_running_pods_their_ports(lab, namespace):
    lab.configure(BRISK)
    client, server = namespace.pod("client", "node1"), namespace.pod("server", "node2")
    # A port that node2 has not plugged yet is in use nowhere, and may be deleted.
    wait_until_settled(lab)
    eventually(lambda: not port_ids(lab, status="DOWN", **{"binding:host_id": "node2"}), interval=0.5)
    address, theirs = server.ip, port_ids(lab, **{"binding:host_id": "node2"})
    for service in ("controller", "kubelet@node2", "daemon@node2"):
        lab.stop(service)
    server.delete(force=True)
    for collection in (paths.NODES, paths.INVENTORIES):
        lab.kube.delete(paths.named(collection, "node2"))

    lab.start("controller")

    cluster_event(lab, "UnknownPortsInUse", "on node2")
    left = {one["subject"] for one in audit(lab, "--fix")["findings"] if one["kind"] == "UnknownPortInUse"}
    assert theirs <= left & port_ids(lab)
    assert client.fetch(address) == "server"

    lab.restore()
    eventually(lambda: exists(lab.kube, paths.named(paths.INVENTORIES, "node2")))
    assert namespace.pod("next", "node2").fetch(client.ip) == "client"
    eventually(lambda: audit(lab, "--fix")["findings"] == [], timeout=90)


def test_a_cluster_that_no_node_follows_writes_nothing_until_one_does(lab, namespace):
    """So it is with a copy of a cluster's etcd."""
    lab.configure(BRISK)
    pod = namespace.pod("web", "node1")
    for service in ("controller", "kubelet", "daemon"):
        lab.stop(service)
    for lease in lab.kube.get(paths.leases("kube-node-lease"))["items"]:
        path = paths.named(paths.leases("kube-node-lease"), lease["metadata"]["name"])
        lab.kube.patch(path, {"spec": {"renewTime": "2020-01-01T00:00:00.000000Z"}})
    port_id = pod.vifs[0].port_id
    lab.neutron.put(f"/ports/{port_id}", {"port": {"name": "another-clusters-pod"}})
    before = lab.ports()

    lab.start("controller")

    cluster_event(lab, "ClusterIdInUse")
    assert lab.ports() == before
    lab.start("daemon@node1")
    eventually(lambda: pod.port["name"] == f"{pod.namespace}/web/eth0")


def test_a_change_of_the_cluster_id_under_running_pods_is_refused_and_loses_no_port(lab, namespace):
    lab.configure(BRISK)
    client, server = namespace.pod("client", "node1"), namespace.pod("server", "node2")
    before, vifs = held_ports(lab), server.vifs

    refused = run_lab("set", "--keep-daemons", "kubernetes.cluster_id=another", check=False)

    assert refused.returncode
    assert f"cluster_id = another would lose this cluster's ports, which are marked {lab.mark.rpartition(':')[2]}" in (
        lab.log("controller")
    )
    lab.configure(BRISK)
    assert (server.vifs, client.fetch(server.ip)) == (vifs, "server")
    assert before <= port_ids(lab)
    lab.check_invariants()


@pytest.mark.vm
@pytest.mark.long
def test_a_strangers_subports_and_link_are_unchanged_by_a_restart_an_audit_and_a_purge(lab, neutron):
    lab.configure(BRISK)
    info, vm, trunk = lab.info, lab.host("vm1"), f"/trunks/{lab.info['vm1_trunk_id']}"
    place = {"network_id": info["network_id"], "fixed_ips": [{"subnet_id": info["subnet_id"]}]}
    named = neutron("port", name="db-vip", allowed_address_pairs=[{"ip_address": "10.10.15.250"}], **place)
    plain = neutron("port", **place)
    taken = {one["segmentation_id"] for one in lab.neutron.get(trunk)["trunk"]["sub_ports"]}
    vlans = dict(zip((named["id"], plain["id"]), sorted(set(range(100, 200)) - taken), strict=False))
    subports = [{"port_id": one, "segmentation_type": "vlan", "segmentation_id": vlan} for one, vlan in vlans.items()]
    lab.neutron.put(f"{trunk}/add_subports", {"sub_ports": subports})
    neutron.afterwards(lab.neutron.put, f"{trunk}/remove_subports", {"sub_ports": subports})
    parent_mac = lab.inventories()["vm1"].spec.trunk.parent_mac
    parent = next(line.split()[0] for line in vm.run("ip", "-br", "link").stdout.splitlines() if parent_mac in line)
    vm.run("ip", "link", "add", "link", parent, "name", "theirs", "type", "vlan", "id", str(vlans[plain["id"]]))
    neutron.afterwards(vm.run, "ip", "link", "delete", "theirs")
    eventually(lambda: vlans[plain["id"]] in lab.inventories()["vm1"].status.other_vlans)

    def theirs():
        # OVN reports a whole trunk down and up again when it loses subports, and Neutron counts that as revisions.
        ports = lab.neutron.get("/ports", id=list(vlans))["ports"]
        active = all(port["status"] == "ACTIVE" for port in ports)
        return active and [port | {"revision_number": None, "updated_at": None} for port in ports]

    before = eventually(theirs)

    with lab.stopped("controller"):
        pass
    eventually(lambda: {one["port"] for one in audit(lab)["left_alone"]} == vlans.keys())
    assert audit(lab, "--fix")["findings"] == []
    try:
        lab.run("kuryr-pool", "purge", "--yes")
        assert lab.ports() == []
    finally:
        lab.run("kuryr-pool", "purge", "--cancel")

    assert eventually(theirs) == before
    assert [one for one in subports if one not in lab.neutron.get(trunk)["trunk"]["sub_ports"]] == []
    vm.run("ip", "link", "show", "theirs")
    eventually(lambda: all(inventory.spec.gateway for inventory in lab.inventories().values()))


@pytest.fixture
def outside(lab):
    return lab.info["external_network_id"]


def test_a_pod_keeps_no_floating_ip_or_open_filter_that_its_port_got_while_idle(lab, neutron, outside, namespace):
    lab.configure(BRISK)
    owner = namespace.pod("owner", "node1")
    lab.run("kuryr-pool", "pools", "free", "node1")
    lab.run("kuryr-pool", "pools", "create", "node1")
    wait_until_settled(lab)
    [idle] = pooled_ports(lab, "node1") - held_ports(lab)
    own, stray = (neutron("floatingip", floating_network_id=outside, port_id=one) for one in (owner.port["id"], idle))
    lab.neutron.put(f"/ports/{idle}", {"port": {"security_groups": [], "port_security_enabled": False}})

    heir = namespace.pod("heir", "node1")

    def points_at(floating_ip):
        return lab.neutron.get(f"/floatingips/{floating_ip['id']}")["floatingip"]["port_id"]

    eventually(lambda: points_at(stray) != heir.port["id"] and heir.port["port_security_enabled"], timeout=30)
    if heir.port["id"] == idle:  # unless an audit has just come first
        assert stray["floating_ip_address"] in wait_for_event(heir, "FloatingIPRemoved")
        wait_for_event(heir, "PortChanged")
    assert heir.port["security_groups"] == [lab.info["security_group_id"]]
    assert points_at(own) == owner.port["id"]


def test_a_port_forwarding_does_not_pass_to_the_next_pod(lab, neutron, outside, namespace):
    lab.configure(BRISK)
    pod = namespace.pod("web", "node1")
    port = pod.port
    path = f"/floatingips/{neutron('floatingip', floating_network_id=outside)['id']}/port_forwardings"
    inside = {"internal_port_id": port["id"], "internal_ip_address": pod.ip, "internal_port": 8080}
    lab.neutron.post(path, {"port_forwarding": {"protocol": "tcp", "external_port": 80, **inside}})

    pod.delete()

    eventually(lambda: port["id"] not in port_ids(lab))
    assert lab.neutron.get(path)["port_forwardings"] == []


def test_an_annotation_that_the_controller_did_not_sign_gets_a_pod_no_port(lab, namespace):
    lab.configure(BRISK)
    namespace.pod("first", "node1")
    wait_until_settled(lab)
    lab.stop("controller")
    chosen = lab.inventories()["node1"].spec.ports[min(pooled_ports(lab, "node1") - held_ports(lab))].port
    binding = paths.named(paths.ADMISSION_BINDINGS, "kuryr-pool-pod-annotation")
    stored = lab.kube.get(binding)
    pod = namespace.pod("forger", "node1", wait=False)
    vif = {"name": "eth0", "portID": chosen.id, "mac": chosen.mac, "addresses": []}
    forged = json.dumps({"version": 1, "podUID": pod.read()["metadata"]["uid"], "interfaces": [vif]})
    lab.kube.delete(binding)
    try:
        annotate = ("kubectl", "annotate", "-n", namespace.name, "pod", "forger", f"{VIFS_ANNOTATION}={forged}")
        eventually(lambda: not lab.run(*annotate, check=False).returncode)
    finally:
        lab.kube.post(paths.ADMISSION_BINDINGS, stored | {"metadata": stored["metadata"] | {"resourceVersion": ""}})

    ready = ("kubectl", "wait", "-n", namespace.name, "pod/forger", "--for=condition=Ready", "--timeout=4s")
    assert lab.run(*ready, check=False).returncode
    lab.start("controller")
    assert "signature" in pod.wait_until_ready().read()["metadata"]["annotations"][VIFS_ANNOTATION]


def test_a_deleted_namespaces_subnet_stays_on_the_router_while_someone_else_uses_it(lab, make_namespace):
    info = lab.info
    lab.configure({**BRISK, "kubernetes.pod_subnets_driver": "namespace"})
    namespace = make_namespace()
    name = f"{lab.kube.get(namespace.path)['metadata']['uid']}/{namespace.name}"
    [network] = eventually(lambda: lab.neutron.get("/networks", name=name)["networks"])

    def routed():
        return lab.neutron.get("/ports", network_id=network["id"], device_id=info["router_id"])["ports"]

    eventually(routed)
    vm = lab.neutron.post("/ports", {"port": {"network_id": network["id"], "name": "a-vm"}})["port"]["id"]
    try:
        namespace.delete()
        [told] = eventually(lambda: events(lab, "Namespace", namespace.name))
        assert (told["reason"], vm in told["message"], len(routed())) == ("NetworkInUse", True, 1)
        assert network["id"] in [one["subject"] for one in audit(lab)["findings"] if one["kind"] == "NetworkInUse"]
    finally:
        lab.neutron.delete(f"/ports/{vm}")
    eventually(lambda: not lab.neutron.get("/networks", name=name)["networks"])
