"""The take-over, with the real controller and the real command's logic over the stand-ins."""

import contextlib
import itertools
import json
import uuid
from ipaddress import ip_address, ip_network

import msgspec
import pytest

from kuryr_pool.cli.errors import CommandError
from kuryr_pool.cli.migrate import take_over
from kuryr_pool.controller.leader import TermLeader
from kuryr_pool.kube import paths
from kuryr_pool.kube.client import KubeError
from kuryr_pool.management.migrate import migrate
from kuryr_pool.management.protocol import OperationError
from kuryr_pool.model.cluster import NETWORKS_ANNOTATION, Pod
from kuryr_pool.model.inventory_format import parse_inventory
from kuryr_pool.model.kuryr import ports_in_annotation, ports_in_kuryr_port
from kuryr_pool.model.port import Address, BridgePlug, Port, Subnet, VlanPlug
from kuryr_pool.model.reading import FormatError
from kuryr_pool.neutron.errors import NeutronError
from tests.support import kuryr
from tests.support.fault_rules import Crash, before, crash_after, crash_before, lose_reply
from tests.support.simulation import World
from tests.support.simulation.cloud import MARK
from tests.support.simulation.node import Sandbox

TAG = "blue"
WRITES = "(PUT|PATCH|DELETE) (?!.*portinventories).*"


class Cluster:
    """One that Kuryr ran until a moment ago."""

    def __init__(self, world):
        self.world, self.neutron, self.kube = world, world.neutron, world.kube
        self.held = set()
        world.add_vm()
        world.configure(resource_tags=(TAG,), port_debug=False, ports_pool_min=0, ports_pool_batch=1)

    def network(self, namespace, era="new", tags=(TAG,), uid=None):
        self.world.add_namespace(namespace, {kuryr.NET_ANNOTATION: f"ns-{namespace}"} if era == "old" else None)
        uid = uid or self.kube.objects["namespaces"]["", namespace]["metadata"]["uid"]
        names, neutron = kuryr.network_names(era, namespace, uid), self.neutron
        network = neutron.create("network", name=names[0])["id"]
        neutron.admin("PUT", f"/networks/{network}/tags", {"tags": list(tags)})
        subnet = neutron.create("subnet", name=names[1], network_id=network, subnetpool_id=neutron.subnet_pool)
        neutron.admin("PUT", f"/routers/{neutron.router}/add_router_interface", {"subnet_id": subnet["id"]})
        if era == "old":
            self.kube.admin("POST", paths.KURYR_NETS, kuryr.kuryr_net(namespace, subnet))
        else:
            self.post(namespace, kuryr.kuryr_network(namespace, subnet))
        return subnet

    def port(self, node="node1", subnet=None, tags=(TAG,), **fields):
        trunk = node in self.world.nodes and self.world.nodes[node].trunk
        port = self.neutron.add_port(
            subnet and subnet["id"], "" if trunk else node, device_owner="compute:kuryr", **fields
        )
        self.neutron.force(port["id"], tags=list(tags))
        if trunk:
            self.neutron.attach(trunk, port["id"], len(self.neutron.vlans(trunk)) + 1)
        return port

    def pod(self, node="node1", era="kuryrport", ports=None, namespace="default", kind="VIFOpenVSwitch"):
        ports = ports or [self.port(node)]
        vifs = [kuryr.vif(port, kind) for port in ports]
        pod = self.world.create_pod(node, namespace, annotations={NETWORKS_ANNOTATION: "extra"} if ports[1:] else None)
        self.kube.admin("PATCH", pod.path, {"metadata": kuryr.pod_metadata(era, vifs)})
        status = {"phase": "Running", "podIPs": [{"ip": ports[0]["fixed_ips"][0]["ip_address"]}]}
        self.kube.admin("PATCH", f"{pod.path}/status", {"status": status})
        if era == "kuryrport":
            self.post(namespace, kuryr.kuryr_port(pod.document, vifs))
        wired = tuple(self._plug(node, port) for port in ports)
        self.world.nodes[node].sandboxes[pod.key] = Sandbox(Pod.from_json(pod.document), wired)
        pod.kuryr_ids = [port["id"] for port in ports]
        self.held.update(pod.kuryr_ids)
        return pod

    def post(self, namespace, document):
        self.kube.admin("POST", f"{kuryr.API}/namespaces/{namespace}/{document['kind'].lower()}s", document)

    def migrate(self, dry_run=False):
        report = take_over(self.kube.client, lambda: self._in_leader(dry_run), dry_run)
        return json.loads(msgspec.json.encode(report))

    def assert_no_held_port_was_ever_on_offer(self):
        """The node removes the links of a port that is released, and gives a listed one to any pod that names it."""
        for _, inventory in self.kube.history["portinventories"]:
            spec = parse_inventory(inventory).spec
            assert [one for one in self.held & spec.ports.keys() if spec.ports[one].release] == []
        for _, document in self.kube.history["pods"]:
            pod = Pod.from_json(document)
            sandbox = self.world.nodes[pod.node].sandboxes.get(pod.key)
            assert not sandbox or pod.port_ids in ((), tuple(port.id for port in sandbox.ports))

    def _plug(self, node, port):
        self.neutron.force(port["id"], status="ACTIVE")
        [entry], trunk = port["fixed_ips"], self.world.nodes[node].trunk
        subnet = Subnet(
            entry["subnet_id"], port["network_id"], ip_network(self.neutron.store.subnets[entry["subnet_id"]]["cidr"])
        )
        plug = VlanPlug(self.neutron.vlans(trunk)[port["id"]]) if trunk else BridgePlug("br-int")
        return Port(port["id"], port["mac_address"], (Address(ip_address(entry["ip_address"]), subnet),), plug)

    def _in_leader(self, dry_run):
        steps = migrate(TermLeader(self.world.leader.term), dry_run)
        while True:
            try:
                next(steps)
            except StopIteration as end:
                return end.value
            self.world.run(0.2)


@pytest.fixture
def cluster():
    with World() as world:
        yield Cluster(world)


def populate(cluster):
    shop, legacy = cluster.network("shop"), cluster.network("legacy", "old")
    storage = cluster.neutron.store.subnets[cluster.neutron.add_subnet("10.77.0.0/24")]
    pods = [
        cluster.pod("node1", "kuryrport", [cluster.port("node1", shop), cluster.port("node1", storage)], "shop"),
        cluster.pod("vm1", "podstate", [cluster.port("vm1", legacy), cluster.port("vm1", storage)], "legacy"),
        cluster.pod("vm1", "vif", [cluster.port("vm1", shop)], "shop"),
    ]
    idle = [cluster.port("node1", shop), cluster.port("vm1", legacy, security_groups=[cluster.neutron.add_group()])]
    cluster.world.start(pod_subnets_driver="namespace")
    return pods, idle


def assert_done(cluster, pods, idle):
    world = cluster.world
    world.settle()
    cluster.assert_no_held_port_was_ever_on_offer()
    assert [[vif.port_id for vif in pod.vifs] for pod in pods] == [pod.kuryr_ids for pod in pods]
    assert world.port_ids() >= cluster.held | {port["id"] for port in idle}
    networks = [row["name"].partition("/")[2] for row in cluster.neutron.store.networks.rows.values() if row["name"]]
    assert sorted(networks) == ["default", "legacy", "shop"]
    assert [len(row["subnets"]) for row in cluster.neutron.store.networks.rows.values() if row["name"]] == [1, 1, 1]
    remains = [list(objects.values()) for kind, objects in cluster.kube.objects.items() if kind != "events"]
    assert [one for one in ("openstack.org/kuryr-", "finalizers", '"Kuryr') if one in json.dumps(remains)] == []
    again = cluster.migrate()
    assert (again["steps"], again["left"], again["clean_up"]) == ([], [], [])


def test_pods_networks_and_pools_of_every_era_become_ours(cluster):
    pods, idle = populate(cluster)
    cluster.migrate()
    assert_done(cluster, pods, idle)
    assert cluster.world.start_pod("node1", "shop").port_id == idle[0]["id"]
    assert cluster.world.start_pod("vm1", "legacy").port_id == idle[1]["id"]


def test_an_idle_port_is_pooled_without_the_uid_of_the_pod_that_caused_its_batch(cluster):
    idle, strangers = cluster.port(device_id=str(uuid.UUID(int=7))), cluster.port(device_id="an-appliance")
    cluster.world.foreign(strangers["id"])
    cluster.world.start()
    cluster.migrate()
    cluster.world.run(70)

    pod = cluster.world.start_pod("node1")

    assert (pod.port_id, pod.port["device_id"]) == (idle["id"], "")
    assert cluster.neutron.store.ports[strangers["id"]]["description"] == ""


def test_a_pods_port_is_listed_at_once_although_its_node_is_being_refilled(cluster):
    world, old, listed = cluster.world, cluster.pod(), []
    world.start()

    def take_over_meanwhile():
        cluster.migrate()
        world.run(1)
        listed.extend(world.nodes["node1"].inventory.spec.ports)

    world.neutron.faults.on("POST /ports", before(take_over_meanwhile))
    world.start_pod("node1")

    assert listed == old.kuryr_ids
    world.settle()
    cluster.assert_no_held_port_was_ever_on_offer()


def test_a_dry_run_writes_nothing_and_shows_what_the_real_run_does(cluster):
    populate(cluster)
    servers = cluster.kube.faults, cluster.neutron.faults
    before = [len(faults.seen(WRITES)) for faults in servers]
    plan = cluster.migrate(dry_run=True)
    assert [len(faults.seen(WRITES)) for faults in servers] == before
    assert [step["action"] for step in plan["steps"]] == ["adopt"] * 5 + ["pool"] * 2
    assert cluster.migrate() == plan | {"dry_run": False}


@pytest.mark.parametrize("fault", [crash_before, crash_after, lose_reply])
@pytest.mark.parametrize("server", ["neutron", "kube"])
def test_it_can_be_repeated_after_a_failure_at_any_write(fault, server):
    for survivors in itertools.count():
        with World() as world:
            cluster = Cluster(world)
            pods, idle = populate(cluster)
            calls = itertools.count()
            rule = getattr(cluster, server).faults.on(WRITES, fault, when=lambda _, n=survivors, c=calls: next(c) == n)
            with contextlib.suppress(Crash, KubeError, NeutronError):
                cluster.migrate()
            rule.lift()
            if not rule.hits:
                assert survivors > 10
                return
            world.start()
            world.run(2 * world.settings.vif_pool.audit_interval)
            cluster.migrate()
            # A new leader may replace an idle port, but none is left unmarked.
            assert_done(cluster, pods, [port for port in idle if port["id"] in cluster.neutron.store.ports.rows])


def test_no_port_is_marked_while_the_leaders_watch_has_not_shown_its_pods_annotation(cluster):
    pod = cluster.pod("vm1")
    cluster.world.start()
    cluster.world.leader.feeds["pods"].paused = True
    with pytest.raises(OperationError, match=f"Cannot take over default/{pod.name}"):
        cluster.migrate()
    assert pod.port["description"] == ""
    assert pod.document["metadata"]["finalizers"] == [kuryr.POD_FINALIZER]


def test_a_namespace_gets_no_second_network_and_its_new_pods_say_why_they_wait(cluster):
    subnet = cluster.network("shop")
    cluster.world.start(pod_subnets_driver="namespace")
    pod = cluster.world.create_pod("node1", "shop")
    cluster.world.run(60)
    assert "kuryr-pool migrate" in pod.events["AwaitingMigration"]
    cluster.migrate()
    cluster.world.wait_for(pod, seconds=5)
    assert pod.port["network_id"] == subnet["network_id"]


def test_a_network_that_kuryr_made_but_never_noted_is_found_by_its_name(cluster):
    subnet = cluster.network("shop")
    cluster.kube.admin("PATCH", f"{kuryr.API}/namespaces/shop/kuryrnetworks/shop", {"status": None})
    cluster.world.start(pod_subnets_driver="namespace")
    cluster.migrate()
    assert cluster.world.start_pod("node1", "shop").port["network_id"] == subnet["network_id"]


def test_a_restored_object_does_not_lead_to_a_namesakes_network(cluster):
    subnet = cluster.network("shop", uid=cluster.neutron.store.new_id())
    cluster.world.start(pod_subnets_driver="namespace")
    cluster.migrate()
    assert cluster.world.start_pod("node1", "shop").port["network_id"] != subnet["network_id"]
    assert cluster.neutron.store.networks[subnet["network_id"]]["description"] == ""


def test_an_untagged_network_is_left_with_its_record(cluster):
    subnet = cluster.network("shop", tags=())
    cluster.world.start(pod_subnets_driver="namespace")
    [left] = cluster.migrate()["left"]
    assert (left["name"], "resource_tags" in left["reason"]) == ("shop", True)
    assert cluster.neutron.store.networks[subnet["network_id"]]["description"] == ""
    assert ("shop", "shop") in cluster.kube.objects["kuryrnetworks"]


def test_an_adopted_network_goes_with_its_namespace_despite_kuryrs_unbound_ports(cluster):
    subnet = cluster.network("shop")
    cluster.port("", subnet)
    cluster.world.start(pod_subnets_driver="namespace")
    cluster.migrate()
    cluster.world.delete_namespace("shop")
    cluster.world.wait_until(lambda: subnet["network_id"] not in cluster.neutron.store.networks.rows)


def test_ports_that_may_be_someone_elses_stay_as_they_are(cluster):
    cluster.world.start()
    cluster.neutron.store.hosts.add("elsewhere")
    plugged = cluster.port()
    cluster.neutron.force(plugged["id"], status="ACTIVE")
    told = [plugged, cluster.port(tags=()), cluster.port(name="kubelet-node1"), cluster.port(description=f"{MARK}-2")]
    other_subnet = cluster.neutron.store.subnets[cluster.neutron.vm_subnet]
    for port in [*told, cluster.port("elsewhere"), cluster.port(""), cluster.port("vm1", other_subnet)]:
        cluster.world.foreign(port["id"])
    report = cluster.migrate()
    assert (report["steps"], {one["name"] for one in report["left"]}) == ([], {port["id"] for port in told})
    cluster.world.settle()


@pytest.mark.parametrize(
    ("port", "pod", "reason"),
    [
        ({"tags": ()}, {}, "resource_tags"),
        ({"node": "node2"}, {}, "neither bound to node1"),
        ({"allowed_address_pairs": [{"ip_address": "10.9.9.9"}]}, {}, "address pairs"),
        ({}, {"kind": "VIFSriov"}, "'VIFSriov' interfaces are not supported"),
    ],
)
def test_a_pod_that_cannot_be_taken_over_is_left_whole_while_the_others_are(cluster, port, pod, reason):
    odd, fine = cluster.pod(ports=[cluster.port(**port)], **pod), cluster.pod()
    cluster.world.foreign(*odd.kuryr_ids)
    cluster.world.start()
    [left] = cluster.migrate()["left"]
    cluster.world.run(120)
    assert (left["name"], reason in left["reason"]) == (f"default/{odd.name}", True)
    assert (odd.vifs, odd.document["metadata"]["finalizers"]) == ((), [kuryr.POD_FINALIZER])
    assert list(cluster.kube.objects["kuryrports"]) == [("default", odd.name)]
    assert fine.port["description"] == MARK


@pytest.mark.parametrize("as_main", [True, False])
def test_an_edited_annotation_does_not_win_another_pods_port(cluster, as_main):
    port, own = cluster.port(), cluster.port()
    owner, editor = cluster.pod(ports=[port]), cluster.pod(era="podstate", ports=[own])
    vifs = [kuryr.vif(one) for one in ([port] if as_main else [own, port])]
    editor.annotate(kuryr.pod_metadata("podstate", vifs)["annotations"] | {NETWORKS_ANNOTATION: "extra"})
    cluster.world.start()
    assert [one["name"] for one in cluster.migrate()["left"]] == [f"default/{editor.name}"]
    assert (owner.port_id, editor.vifs) == (port["id"], ())


def test_the_port_of_a_pod_that_has_finished_is_pooled_and_the_pod_can_go(cluster):
    pod = cluster.pod()
    pod.finish()
    pod.delete()
    cluster.world.start()
    cluster.migrate()
    cluster.world.settle()
    assert cluster.kube.objects["pods"] == {}
    assert cluster.world.start_pod().port_id == pod.kuryr_ids[0]


def test_only_kuryrs_finalizers_are_removed_and_load_balancers_keep_their_records(cluster):
    for collection, finalizer in (("/api/v1", "service"), ("/apis/networking.k8s.io/v1", "networkpolicy")):
        metadata = {"name": "web", "finalizers": ["example.com/keep", f"kuryr.openstack.org/{finalizer}-finalizer"]}
        plural = "services" if finalizer == "service" else "networkpolicies"
        cluster.kube.admin("POST", f"{collection}/namespaces/default/{plural}", {"metadata": metadata})
    cluster.post("default", kuryr.load_balancer("web"))
    cluster.world.start()
    cluster.migrate()
    kinds = ("services", "networkpolicies", "kuryrloadbalancers")
    finalizers = [cluster.kube.objects[kind]["default", "web"]["metadata"].get("finalizers") for kind in kinds]
    assert finalizers == [["example.com/keep"], ["example.com/keep"], None]


def test_it_refuses_while_kuryr_runs(cluster):
    old = cluster.pod()
    for name, labels in (("theirs", {}), ("ours", {"app.kubernetes.io/name": "kuryr-pool"})):
        pod = cluster.world.create_pod(name=name, hostNetwork=True)
        cluster.kube.admin("PATCH", pod.path, {"metadata": {"labels": {"app": "kuryr-cni", **labels}}})
        pod.finish("Running")
    cluster.world.start()
    assert cluster.migrate(dry_run=True)["kuryr_pods"] == ["default/theirs"]
    with pytest.raises(CommandError, match="Kuryr still runs, as default/theirs:"):
        cluster.migrate()
    assert old.vifs == ()


def _vif(number):
    port_id = f"00000000-0000-0000-0000-{number:012}"
    return kuryr.vif({"id": port_id, "network_id": "", "mac_address": "", "fixed_ips": []})


def test_interfaces_come_main_first_and_then_by_number():
    vifs, names = [_vif(number) for number in range(12)], [f"eth{number}" for number in range(12)]
    document = kuryr.kuryr_port({"metadata": {"name": "a", "uid": "u"}, "spec": {"nodeName": "n"}}, vifs)
    assert list(ports_in_kuryr_port(json.loads(json.dumps(document, sort_keys=True)))) == names
    assert list(ports_in_annotation(kuryr.pod_metadata("podstate", vifs)["annotations"][kuryr.VIF_ANNOTATION])) == names


@pytest.mark.parametrize(
    "stored",
    [
        [],
        {},
        kuryr.versioned("VIFOpenVSwitch", id="../networks"),
        kuryr.versioned("PodState"),
        kuryr.versioned("PodState", default_vif=_vif(0), additional_vifs={"eth0": _vif(1)}),
        kuryr.versioned("PodState", default_vif=_vif(0), additional_vifs={"eth1": _vif(0)}),
        kuryr.versioned("PodState", default_vif=_vif(0), additional_vifs={"a/b": _vif(1)}),
    ],
)
def test_a_malformed_annotation_is_refused(stored):
    with pytest.raises(FormatError):
        ports_in_annotation(json.dumps(stored))


def test_kuryrs_policy_groups_stay_on_its_pods_and_no_new_pod_gets_an_address_that_they_admit(cluster):
    world, neutron = cluster.world, cluster.neutron
    world.configure(pod_security_groups_driver="policy", enabled_handlers=("vif", "policy"), ports_pool_min=2)
    group, peers_port = neutron.add_group(), cluster.port()
    rule = {"direction": "ingress", "description": "Kuryr-Kubernetes NetPolicy SG rule", "security_group_id": group}
    neutron.create("security_group_rule", remote_ip_prefix=peers_port["fixed_ips"][0]["ip_address"], **rule)
    isolated, peer = cluster.pod(ports=[cluster.port(security_groups=[group])]), cluster.pod(ports=[peers_port])
    world.start()
    cluster.migrate()

    peer.delete()
    world.run(100)
    world.start()
    world.run(400)

    assert isolated.port["security_groups"] == [group]
    assert peers_port["id"] in world.port_ids() - {pod.port_id for pod in world.start_pods(6)}
    isolated.delete()
    world.run(400)
    assert peers_port["id"] in {pod.port_id for pod in world.start_pods(6)}
