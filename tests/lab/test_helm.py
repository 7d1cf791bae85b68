"""The life of a Helm release, by the steps of docs/install.md, on a cluster that has never seen the product."""

import json
import re
import shutil
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest

from contrib.lab.kuryr_lab import cloud, openstack
from contrib.lab.kuryr_lab.paths import CHECKOUT
from contrib.lab.kuryr_lab.tasks import run, together
from tests.support import install_guide
from tests.support.bare_lab import without_product
from tests.support.lab import Lab
from tests.support.steady_ping import SteadyPing
from tests.support.waiting import eventually

pytestmark = pytest.mark.second_lab

CHART = CHECKOUT / "contrib/helm"
IMAGE = "localhost/kuryr-pool"
# User-space Open vSwitch drops tunnelled packets when a node's links change, so one batch must serve the whole test.
BATCH = 8
POOLS = f"config.vif_pool.ports_pool_min=1,config.vif_pool.ports_pool_batch={BATCH}"
KUBECTL = ("kubectl", "--namespace=kube-system")
KURYR_POOL = f"{sys.prefix}/bin/kuryr-pool"
PODS = "/api/v1/namespaces/kube-system/pods"


@dataclass(frozen=True)
class Credential:
    """An application credential of the lab's admin."""

    id: str
    secret: str
    path: str

    @classmethod
    def create(cls, name):
        keystone = cloud.keystone_api()
        (user,) = keystone.get("/users", name="admin")["users"]
        path = f"/users/{user['id']}/application_credentials"
        made = keystone.post(path, {"application_credential": {"name": name}})["application_credential"]
        return cls(made["id"], made["secret"], f"{path}/{made['id']}")

    def clouds_yaml(self, lab):
        auth = {"application_credential_id": self.id, "application_credential_secret": self.secret}
        entry = {"auth_type": "v3applicationcredential", "auth": auth | {"auth_url": lab.info["keystone_url"]}}
        return json.dumps({"clouds": {"openstack": entry | {"region_name": openstack.REGION}}})


@dataclass(frozen=True)
class Release:
    lab: Lab
    credential: Credential

    def helm(self, verb, *words, **options):
        command = ["helm", verb, "kuryr-pool", *words, "--namespace=kube-system", "--wait", "--timeout=4m"]
        return self.lab.control.run(*command, **options)

    def pods(self, **query):
        return self.lab.kube.get(PODS, **query)["items"]

    def containers(self):
        """The image, restarts and readiness of each."""
        return [
            (pod["spec"]["containers"][0]["image"], status["restartCount"], status["ready"])
            for pod in self.pods()
            for status in pod["status"].get("containerStatuses", [])
        ]

    def wait_until_it_runs(self, tag):
        def runs():
            assert self.containers() == [(f"{IMAGE}:{tag}", 0, True)] * 4
            return True

        eventually(runs, interval=0.5)


@pytest.fixture(scope="module", autouse=True)
def _bare_lab(lab):
    with without_product(lab):
        yield


@pytest.fixture(scope="module")
def release(lab, tmp_path_factory):
    folder = tmp_path_factory.mktemp("helm")
    credential = Credential.create("first")
    (folder / "clouds.yaml").write_text(credential.clouds_yaml(lab))

    def deliver_image():
        archive = folder / "image.tar"
        run([sys.executable, CHECKOUT / "contrib/image/build_image.py", archive, f"{IMAGE}:old", f"{IMAGE}:new"])
        for node in lab.info["nodes"]:
            lab.host(node).run("ctr", "--namespace=k8s.io", "images", "import", archive)
        archive.unlink()

    def prepare_cloud():
        script = [sys.executable, CHECKOUT / "contrib/setup/prepare_cloud.py", "--cloud=openstack"]
        env = {"OS_CLIENT_CONFIG_FILE": folder / "clouds.yaml"}
        printed = lab.control.run(*script, "--router=pods", "--cidr=10.244.0.0/16", env=env).stdout
        (folder / "values.yaml").write_text(printed)

    together(deliver_image, prepare_cloud)
    install_guide.follow(lab, install_guide.CREATE_SECRET, folder)
    for node, role in (("node1", "control-plane"), ("node2", "master")):
        lab.control.run("kubectl", "label", "--overwrite", "node", node, f"node-role.kubernetes.io/{role}=")
        lab.control.run("kubectl", "taint", "node", node, f"node-role.kubernetes.io/{role}:NoSchedule")
    release = Release(lab, credential)
    values = f"image.repository={IMAGE},image.tag=old,config.kubernetes.api_root={lab.info['kubernetes_url']}"
    release.helm("install", CHART, "--values", folder / "values.yaml", "--set", values, "--set", POOLS)
    release.wait_until_it_runs("old")
    return release


def test_pods_lose_no_packet_and_keep_starting_through_an_upgrade_and_a_rollback(release, namespace):
    lab = release.lab
    namespace.service("server")
    client, server = namespace.pod("client", "node1", wait=False), namespace.pod("server", "node2")
    eventually(lambda: client.wait_until_ready().fetch("server", 80) == "server")
    for node in lab.info["nodes"]:
        eventually(lambda node=node: f"kuryr_parked_ports {BATCH}.0" in lab.http(node, 9655, "/metrics"))
    pinger = SteadyPing.start(namespace, "node1", server)

    def roll(tag, *helm):
        with ThreadPoolExecutor() as background:
            rolling = background.submit(release.helm, *helm)
            eventually(lambda: any("deletionTimestamp" in pod["metadata"] for pod in release.pods()) or rolling.done())
            newcomers = [namespace.pod(f"{tag}-{node}", node, wait=False) for node in lab.info["nodes"]]
            rolling.result()
        release.wait_until_it_runs(tag)
        newcomers.append(namespace.pod(f"after-{tag}", "node1"))
        assert {pod.wait_until_ready().fetch("server", 80) for pod in newcomers} == {"server"}

    roll("new", "upgrade", CHART, "--reset-then-reuse-values", "--set=image.tag=new")
    roll("old", "rollback")

    assert pinger.lost() == []
    lab.check_invariants()


def test_the_credential_is_rotated_without_a_restart(release, namespace, tmp_path):
    lab, successor = release.lab, Credential.create("second")
    before = {pod["metadata"]["uid"] for pod in release.pods()}
    (tmp_path / "clouds.yaml").write_text(successor.clouds_yaml(lab))
    install_guide.follow(lab, install_guide.ROTATE_SECRET, tmp_path)
    controllers = "--selector=name=kuryr-controller"

    def leader_has_switched():
        # A change to a pod makes kubelet refresh its files at once, and an audit makes the leader call Neutron.
        lab.control.run(*KUBECTL, "annotate", "pods", controllers, "--overwrite", f"refresh={uuid.uuid4()}")
        lab.control.run(KURYR_POOL, "audit", check=False)
        return "Using the new credentials" in lab.control.run(*KUBECTL, "logs", controllers, "--tail=-1").stdout

    eventually(leader_has_switched, interval=1)
    cloud.keystone_api().delete(release.credential.path)

    beyond_the_pool = len(lab.inventories()["node1"].spec.ports) + 1
    namespace.deployment("many", "node1").scale(beyond_the_pool)

    release.wait_until_it_runs("old")
    assert {pod["metadata"]["uid"] for pod in release.pods()} == before


def test_purge_and_uninstall_leave_nothing(release, namespace):
    lab = release.lab
    namespace.pod("last", "node1")
    assert lab.ports()
    lab.control.run(KURYR_POOL, "doctor")

    lab.control.run(KURYR_POOL, "purge", "--evict", "--yes")
    release.helm("uninstall")
    lab.control.run("sh", "-c", install_guide.command("kubectl delete crd"))

    eventually(lambda: not release.pods())
    assert lab.ports() == []
    kinds = "crd,clusterroles,clusterrolebindings,validatingadmissionpolicies,validatingadmissionpolicybindings"
    assert "kuryr" not in lab.control.run("kubectl", "get", kinds, "--output=name").stdout
    for node in map(lab.host, lab.info["nodes"]):
        assert node.run("find", "/etc/cni/net.d", "/opt/cni/bin", "/run/kuryr", "-type", "f").stdout == ""
        assert "iface-id" not in node.run("ovs-vsctl", "--columns=external_ids", "list", "Interface").stdout
        assert "kuryr" not in node.run("nft", "list", "tables").stdout
        assert "/run/kuryr" not in node.run("cat", "/proc/1/mounts").stdout


def test_the_plain_manifests_give_working_pods(release, namespace, tmp_path):
    """It follows the uninstall, which has left the image and the Secret."""
    lab = release.lab
    filled_in = {
        "PROJECT_ID": lab.info["project_id"],
        "SUBNET_ID": lab.info["subnet_id"],
        "SECURITY_GROUP_ID": lab.info["security_group_id"],
        "registry.example.com/kuryr-pool:0.1.0": f"{IMAGE}:new",
    }
    for path in shutil.copytree(CHECKOUT / "contrib/manifests", tmp_path / "contrib/manifests").glob("*.yaml"):
        path.write_text(re.sub("|".join(filled_in), lambda word: filled_in[word[0]], path.read_text()))

    install_guide.follow(lab, r"kubectl apply -f contrib/manifests$", tmp_path)

    namespace.service("server")
    client, server = namespace.pod("client", "node1", wait=False), namespace.pod("server", "node2")
    assert eventually(lambda: client.wait_until_ready().fetch("server", 80)) == "server"
    assert server.port["network_id"] == lab.info["network_id"]
    eventually(lambda: release.containers() == [(f"{IMAGE}:new", 0, True)] * 3)
