"""Taking over pods that run on links made the way Kuryr made them."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass

import pytest

from contrib.lab.kuryr_lab import install
from contrib.lab.kuryr_lab import old_kuryr as old_kuryr_itself
from contrib.lab.kuryr_lab.addresses import trunk_parent
from contrib.lab.kuryr_lab.api import ApiError
from contrib.lab.kuryr_lab.cloud import create
from contrib.lab.kuryr_lab.state import State
from tests.support import kuryr
from tests.support.other_labs import without_product
from tests.support.pools import BRISK
from tests.support.waiting import eventually
from tests.support.workloads import Namespace, Pod, exists, pod_spec

TAG = "cluster-of-kuryr"
CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
SCRIPTS = "/run/kuryr-of-old"
# It stands where Kuryr's plugin stood, until the daemon installs the shim over it.
PLUGIN = f"""#!/bin/sh -e
cat >/dev/null
[ "$CNI_COMMAND" = ADD ] || exit 0
pod=${{CNI_ARGS#*K8S_POD_NAME=}}
. "{SCRIPTS}/${{pod%%;*}}"
"""


@dataclass(frozen=True)
class OldPod:
    pod: Pod
    node: str
    ports: list

    @property
    def ip(self):
        return self.ports[0]["fixed_ips"][0]["ip_address"]

    def identity(self):
        document = self.pod.read()
        [container] = document["status"]["containerStatuses"]
        return document["metadata"]["uid"], container["containerID"], container["restartCount"], self.pod.ips


class OldKuryr:
    """Builds what Kuryr would have, on a lab whose product is stopped."""

    def __init__(self, lab, cleanup):
        self.lab, self.cleanup = lab, cleanup
        self.vlans = {}
        for kind in kuryr.KINDS:
            lab.kube.post(CRDS, kuryr.crd(kind))
            cleanup.callback(self._uninstall, kind)
        for node in (*lab.info["nodes"], *lab.info["vms"]):
            install = f"mkdir -p {SCRIPTS}; cat >/opt/cni/bin/kuryr-cni"
            lab.host(node).run("sh", "-c", install, stdin=PLUGIN)

    def network(self, namespace, era):
        lab = self.lab
        names = kuryr.network_names(era, namespace.name, lab.kube.get(namespace.path)["metadata"]["uid"])
        network = create(lab.neutron, "network", name=names[0])
        fields = {"network_id": network, "subnetpool_id": lab.info["subnet_pool_id"], "enable_dhcp": False}
        subnet = lab.neutron.post("/subnets", {"subnet": {"name": names[1], "ip_version": 4, **fields}})["subnet"]
        lab.neutron.put(f"/routers/{lab.info['router_id']}/add_router_interface", {"subnet_id": subnet["id"]})
        lab.neutron.put(f"/networks/{network}/tags/{TAG}")
        if era == "old":
            lab.kube.post(f"{kuryr.API}/kuryrnets", kuryr.kuryr_net(namespace.name, subnet))
            lab.kube.patch(
                namespace.path, {"metadata": {"annotations": {kuryr.NET_ANNOTATION: f"ns-{namespace.name}"}}}
            )
        else:
            self.post(namespace, kuryr.kuryr_network(namespace.name, subnet))
        return subnet

    def port(self, subnet, node, tagged=True):
        lab, nested = self.lab, node in self.lab.info["vms"]
        fields = {
            "network_id": subnet["network_id"],
            "fixed_ips": [{"subnet_id": subnet["id"]}],
            "security_groups": [lab.info["security_group_id"]],
            "device_owner": "compute:kuryr",
            **({} if nested else {"binding:host_id": node}),
        }
        port = lab.neutron.post("/ports", {"port": fields})["port"]
        if tagged:
            lab.neutron.put(f"/ports/{port['id']}/tags/{TAG}")
        if nested:
            [trunk] = lab.neutron.get("/trunks", name=node)["trunks"]
            vlan = self.vlans[port["id"]] = min(
                set(range(1, 4095)) - {one["segmentation_id"] for one in trunk["sub_ports"]}
            )
            subport = {"port_id": port["id"], "segmentation_type": "vlan", "segmentation_id": vlan}
            lab.neutron.put(f"/trunks/{trunk['id']}/add_subports", {"sub_ports": [subport]})
        return port

    def pod(self, namespace, name, node, era, subnets):
        ports = [self.port(subnet, node) for subnet in subnets]
        script = self._plugging(node, ports, subnets)
        self.lab.host(node).run("sh", "-c", f"cat >{SCRIPTS}/{name}", stdin=script)
        vifs = [
            kuryr.vif(port, "VIFVlanNested", vlan_id=self.vlans[port["id"]])
            if port["id"] in self.vlans
            else kuryr.vif(port)
            for port in ports
        ]
        metadata = {"name": name, "labels": {"era": era}, **kuryr.pod_metadata(era, vifs)}
        if len(ports) > 1:
            metadata.setdefault("annotations", {})["k8s.v1.cni.cncf.io/networks"] = "storage"
        document = self.lab.kube.post(f"{namespace.path}/pods", {"metadata": metadata, "spec": pod_spec(node)})
        pod = Pod(self.lab, namespace.name, name)
        self.cleanup.callback(self.unblock, pod.path)
        if era == "kuryrport":
            self.post(namespace, kuryr.kuryr_port(document, vifs))
        return OldPod(pod.wait_until_ready(60), node, ports)

    def post(self, namespace, document):
        return self.lab.kube.post(f"{kuryr.API}/namespaces/{namespace.name}/{document['kind'].lower()}s", document)

    def _plugging(self, node, ports, subnets):
        lines = ['inside() { nsenter --net="$CNI_NETNS" "$@"; }']
        for number, (port, subnet) in enumerate(zip(ports, subnets, strict=True)):
            tap, link, mac = f"tap{port['id'][:11]}", f"eth{number}", port["mac_address"]
            if port["id"] in self.vlans:
                lines += [
                    f"trunk=$(ip -o address show to {trunk_parent(node)} | cut -d' ' -f2)",
                    f'ip link add {tap} link "$trunk" type vlan id {self.vlans[port["id"]]}',
                    f'ip link set {tap} netns "$CNI_NETNS"',
                    f"inside ip link set {tap} name {link}",
                ]
            else:
                keys = {"iface-id": port["id"], "iface-status": "active", "attached-mac": mac, "vm-uuid": "kuryr"}
                external_ids = " ".join(f"external_ids:{key}={value}" for key, value in keys.items())
                lines += [
                    f'ip link add {tap} mtu 1442 up type veth peer {link} netns "$CNI_NETNS"',
                    f"inside ethtool -K {link} tx off >/dev/null",  # for the user-space switch
                    f"ovs-vsctl add-port br-int {tap} -- set Interface {tap} {external_ids}",
                ]
            address = f"{port['fixed_ips'][0]['ip_address']}/{subnet['cidr'].partition('/')[2]}"
            lines += [
                f"inside ip link set {link} address {mac} mtu 1442 up",
                f"inside ip address add {address} dev {link}",
            ]
            if number == 0:
                result = {
                    "interfaces": [{"name": link, "sandbox": "pod"}],
                    "ips": [{"address": address, "interface": 0}],
                }
                lines += [f"inside ip route add default via {subnet['gateway_ip']}"]
        return "\n".join([*lines, f"echo '{json.dumps({'cniVersion': '1.0.0', **result})}'\n"])

    def unblock(self, path):
        with suppress(ApiError):
            self.lab.kube.patch(path, {"metadata": {"finalizers": None}})

    def _uninstall(self, kind):
        plural = f"{kind.lower()}s"
        for item in self.lab.kube.get(f"{kuryr.API}/{plural}")["items"]:
            scope = f"/namespaces/{item['metadata']['namespace']}" if "namespace" in item["metadata"] else ""
            self.unblock(f"{kuryr.API}{scope}/{plural}/{item['metadata']['name']}")
        self.lab.kube.delete(f"{CRDS}/{plural}.openstack.org")


class Pinging:
    """Ten pings a second from inside a pod, for as long as the test goes on."""

    def __init__(self, source, address):
        self._pod, self._log = source.pod, f"/tmp/ping-{address}"
        eventually(lambda: self._pod.can_ping(address, wait=1))
        self._pod.run("sh", "-c", f"ping -i 0.1 {address} >{self._log} 2>&1 &")

    def answered(self):
        return {int(number) for number in re.findall(r"seq=(\d+) ", self._pod.run("cat", self._log).stdout)}

    def assert_no_loss(self):
        so_far = max(self.answered())
        answered = eventually(lambda: max(now := self.answered()) > so_far + 5 and now, timeout=10)
        assert set(range(so_far + 1)) - answered == set()


@pytest.fixture
def old_kuryr(lab, make_namespace):
    if lab.host(lab.vm_or_node).run("test", "-e", lab.info["conflist"], check=False).returncode:
        lab.configure()  # Kuryr's conflist has the same name and plugin
    lab.stop("controller")
    lab.stop("daemon")
    with ExitStack() as cleanup:
        yield OldKuryr(lab, cleanup)


def migrate(lab, *words):
    return json.loads(lab.run("kuryr-pool", "migrate", "-o", "json", *words).stdout)


def listed(lab, node, port):
    return lab.inventories()[node].spec.ports.get(port["id"])


def assert_taken_over(lab, old_pods, before, kinds=("kuryrports", "kuryrnetworks", "kuryrnets")):
    for old in old_pods:
        assert [vif.port_id for vif in old.pod.vifs] == [port["id"] for port in old.ports]
        for port in old.ports:
            assert eventually(lambda old=old, port=port: listed(lab, old.node, port)).release is None
        metadata = old.pod.read()["metadata"]
        assert "finalizers" not in metadata
        assert kuryr.VIF_ANNOTATION not in metadata["annotations"]
    assert [old.identity() for old in old_pods] == before
    for plural in kinds:
        assert lab.kube.get(f"{kuryr.API}/{plural}")["items"] == []


@pytest.mark.vm
@pytest.mark.long
def test_pods_of_every_era_are_taken_over_without_losing_a_packet(lab, old_kuryr, namespace):
    subnet = lab.neutron.get(f"/subnets/{lab.info['subnet_id']}")["subnet"]
    network = create(lab.neutron, "network", name="storage")
    fields = {"network_id": network, "cidr": "10.77.0.0/24", "ip_version": 4, "enable_dhcp": False}
    storage = lab.neutron.post("/subnets", {"subnet": fields})["subnet"]
    # All on one switch, as is vm1: in user space, it drops tunnelled packets whenever a link is added to its node.
    wanted = [
        ("nested", "vm1", "kuryrport", [subnet]),
        ("latest", "node1", "kuryrport", [subnet, storage]),
        ("middle", "node1", "podstate", [subnet, storage]),
        ("oldest", "node1", "vif", [subnet]),
    ]
    with ThreadPoolExecutor() as workers:
        old_pods = nested, latest, middle, oldest = list(
            workers.map(lambda pod: old_kuryr.pod(namespace, *pod), wanted)
        )
        spare = [(subnet, "node1"), (subnet, "vm1"), (subnet, "node1", False)]
        pooled, pooled_subport, untagged = workers.map(lambda port: old_kuryr.port(*port), spare)
        old_kuryr.cleanup.callback(lab.neutron.delete, f"/ports/{untagged['id']}")
        paths = [(latest, nested.ip), (latest, oldest.ip), (middle, latest.ports[1]["fixed_ips"][0]["ip_address"])]
        pings = list(workers.map(lambda path: Pinging(*path), paths))
    service = f"{namespace.path}/services/{namespace.service('latest')['metadata']['name']}"
    lab.kube.patch(service, {"metadata": {"finalizers": ["kuryr.openstack.org/service-finalizer"]}})
    old_kuryr.cleanup.callback(old_kuryr.unblock, service)
    old_kuryr.post(namespace, kuryr.load_balancer("latest"))
    before = [old.identity() for old in old_pods]

    lab.configure(neutron_defaults__resource_tags=TAG, vif_pool__ports_pool_update_frequency=1)
    eventually(lambda: listed(lab, "node1", pooled) and listed(lab, "vm1", pooled_subport))
    plan = migrate(lab, "--dry-run")
    assert {step["name"] for step in plan["steps"]} == {f"{namespace.name}/{name}" for name, *_ in wanted}
    assert [old.pod.vifs for old in old_pods] == [()] * 4
    report = migrate(lab)

    assert report["steps"] == plan["steps"]
    assert untagged["id"] in [one["name"] for one in report["left"]]
    assert_taken_over(lab, old_pods, before)
    assert listed(lab, "node1", pooled)
    assert listed(lab, "vm1", pooled_subport)
    assert lab.neutron.get(f"/ports/{untagged['id']}")["port"]["description"] == ""
    assert "finalizers" not in lab.kube.get(service)["metadata"]
    assert "finalizers" not in lab.kube.get(f"{kuryr.API}/kuryrloadbalancers")["items"][0]["metadata"]
    assert "Nothing to take over" in lab.run("kuryr-pool", "migrate").stdout
    eventually(lambda: middle.pod.port["name"] == f"{namespace.name}/middle/eth0")
    for ping in pings:
        ping.assert_no_loss()

    # Kuryr's links go with their pods, and the ports are then parked like any other.
    for old in (oldest, nested):
        lab.kube.delete(old.pod.path)
    tap = f"tap{oldest.ports[0]['id'][:11]}"
    eventually(lambda: "kuryr-pool" in lab.host("node1").run("ip", "link", "show", tap, check=False).stdout)
    assert (
        lab.host("node1").run("ovs-vsctl", "find", "Interface", f"name={tap}", "external_ids:vm-uuid=kuryr").stdout
        == ""
    )
    eventually(lambda: nested.ports[0]["id"] in lab.inventories()["vm1"].status.free)
    lab.check_invariants()


def test_namespaces_keep_kuryrs_networks_until_they_are_deleted(lab, old_kuryr, make_namespace):
    shop, legacy = make_namespace(), make_namespace()
    subnets = [old_kuryr.network(shop, "new"), old_kuryr.network(legacy, "old")]
    web = old_kuryr.pod(shop, "web", "node1", "kuryrport", subnets[:1])
    db = old_kuryr.pod(legacy, "db", "node1", "podstate", subnets[1:])
    pooled = old_kuryr.port(subnets[0], "node1")
    ping, before = Pinging(web, db.ip), [web.identity(), db.identity()]

    plan = migrate(lab, "--dry-run", "--timeout=1", f"--config-file={lab.info['config_files']['controller']}")
    assert {step["name"] for step in plan["steps"]} >= {shop.name, legacy.name, f"{shop.name}/web", pooled["id"]}
    lab.configure(BRISK, neutron_defaults__resource_tags=TAG, kubernetes__pod_subnets_driver="namespace")
    early = shop.pod("early", "node1", wait=False)
    eventually(lambda: "AwaitingMigration" in [event["reason"] for event in early.events()])
    migrate(lab)

    assert_taken_over(lab, [web, db], before)
    assert early.wait_until_ready().port["network_id"] == subnets[0]["network_id"]
    assert early.fetch(db.ip) == "db"
    address = legacy.service("db", selector={"era": "podstate"})["spec"]["clusterIP"]
    assert eventually(lambda: early.fetch(address, 80, wait=2)) == "db"
    # An idle port that is found while its node is being refilled waits for the next audit.
    lab.run("kuryr-pool", "audit", "--fix", check=False)
    assert eventually(lambda: listed(lab, "node1", pooled))
    ping.assert_no_loss()
    legacy.delete()
    eventually(lambda: not exists(lab.neutron, f"/networks/{subnets[1]['network_id']}"), timeout=180, interval=1)


@pytest.mark.long
def test_the_real_kuryrs_pods_and_pool_are_taken_over_without_losing_a_packet(lab):
    install.install_old_kuryr()
    with without_product(lab):
        namespace = Namespace.create(lab)
        with old_kuryr_itself.running(State.load(), {"vif_pool.ports_pool_batch": 8, "vif_pool.ports_pool_min": 2}):
            pods = [namespace.pod(name, "node1") for name in ("web", "db")]
        ports = {
            port["fixed_ips"][0]["ip_address"]: port
            for port in lab.neutron.get("/ports", device_owner="compute:kuryr")["ports"]
        }
        old_pods = web, db = [OldPod(pod, "node1", [ports.pop(pod.ip)]) for pod in pods]
        ping, before = Pinging(web, db.ip), [web.identity(), db.identity()]
        assert ports, "Kuryr has idle ports too"

        lab.configure(BRISK, vif_pool__ports_pool_max=0)
        migrate(lab)

        assert_taken_over(lab, old_pods, before, kinds=["kuryrports"])
        eventually(lambda: all(listed(lab, "node1", port) for port in ports.values()))
        new = namespace.pod("new", "node2")
        assert eventually(lambda: new.can_ping(db.ip))
        ping.assert_no_loss()
        web.pod.delete()
        eventually(lambda: lab.neutron.get(f"/ports/{web.ports[0]['id']}")["port"]["name"] == "available-port")
        lab.check_invariants()
