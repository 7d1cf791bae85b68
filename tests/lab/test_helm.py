"""The life of a Helm release, by the steps of docs/install.md, on a cluster that has never seen the product."""

import json
import re
import shutil
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial

import pytest
import yaml

from contrib.lab.kuryr_lab import addresses, catalogue, cloud, openstack
from contrib.lab.kuryr_lab.paths import CHECKOUT
from contrib.lab.kuryr_lab.state import State
from contrib.lab.kuryr_lab.tasks import run, together
from kuryr_pool import __version__
from kuryr_pool.kube import paths
from tests.support import install_guide
from tests.support.lab import Lab
from tests.support.machines import UNINITIALIZED
from tests.support.other_labs import without_product
from tests.support.steady_ping import SteadyPing
from tests.support.waiting import eventually

pytestmark = pytest.mark.second_lab

CHART = CHECKOUT / "contrib/helm"
# As the guide has them.
IMAGE, OLD, NEW, POD_CIDR = "registry.example.com/kuryr-pool", __version__, "next", "10.244.0.0/16"
PROJECT = "empty"
ROLES = {"node1": "control-plane", "node2": "master"}
IMAGES = ("ctr", "--namespace=k8s.io", "images")
# User-space Open vSwitch drops tunnelled packets when a node's links change, so one batch must serve the whole test.
BATCH = 8
POOLS = ",".join(f"config.vif_pool.ports_pool_{one}" for one in ("min=1", f"batch={BATCH}", "update_frequency=2"))
KUBECTL = ("kubectl", "--namespace=kube-system")
KURYR_POOL = f"{sys.prefix}/bin/kuryr-pool"
PODS = "/api/v1/namespaces/kube-system/pods"


@dataclass(frozen=True)
class Credential:
    """An application credential of the lab's admin, for a project of its own."""

    id: str
    secret: str
    path: str

    @classmethod
    def create(cls, name):
        keystone = cloud.keystone_api(project=PROJECT)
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
    values: dict  # as `prepare` printed them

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


def create_empty_project():
    keystone = cloud.keystone_api()
    project = cloud.create(keystone, "project", name=PROJECT, domain_id="default")
    (user,), (role,) = (keystone.get(f"/{kind}", name="admin")[kind] for kind in ("users", "roles"))
    keystone.put(f"/projects/{project}/users/{user['id']}/roles/{role['id']}")


def service(name, node, without, *more):
    """One of the lab's, with other options."""
    (found,) = catalogue.find(State.load(), f"{name}@{node}")
    return replace(found, command=[*(word for word in found.command if not str(word).startswith(without)), *more])


def join_as_under_kubeadm(lab, node):
    """With an external cloud provider, which has yet to run: the Node has its taint, and no address."""
    kubelet = service("kubelet", node, "--node-ip=", "--cloud-provider=external", "--node-labels=pod_vif=neutron-vif")
    service("kube-proxy", node, ()).stop()  # It has no use for a node with no address.
    kubelet.stop()
    lab.kube.delete(f"/api/v1/nodes/{node}")
    kubelet.start()
    eventually(lambda: node in {one["metadata"]["name"] for one in lab.kube.get("/api/v1/nodes")["items"]})
    role = f"node-role.kubernetes.io/{ROLES[node]}"
    lab.control.run("kubectl", "label", "node", node, f"{role}=")
    lab.control.run("kubectl", "taint", "node", node, f"{role}:NoSchedule")


def initialize_as_the_cloud_provider(lab, node):
    """It tolerates no NotReady node, so it runs only once we do."""
    lab.control.run("kubectl", "wait", f"node/{node}", "--for=condition=Ready", "--timeout=2m")
    path, address = f"/api/v1/nodes/{node}", addresses.management(node)
    assert [one["type"] for one in lab.kube.get(path)["status"]["addresses"]] == ["Hostname"]
    lab.control.run("kubectl", "taint", "node", node, f"{UNINITIALIZED['key']}-")
    lab.kube.patch(f"{path}/status", {"status": {"addresses": [{"type": "InternalIP", "address": address}]}})
    service("kube-proxy", node, "--cluster-cidr=", f"--cluster-cidr={POD_CIDR}").start()
    eventually(lambda: f"{address}/32" in lab.kube.get(f"{paths.ADDRESS_SETS}/nodes")["spec"].get("ranges", ()))


@pytest.fixture(scope="module")
def release(lab, tmp_path_factory):
    """Installed by the guide's own commands, in their order."""
    folder, nodes = tmp_path_factory.mktemp("helm"), lab.info["nodes"]
    (folder / "contrib").symlink_to(CHECKOUT / "contrib")
    create_empty_project()
    credential = Credential.create("first")
    (folder / "clouds.yaml").write_text(credential.clouds_yaml(lab))
    kubeconfig = {"clusters": [{"cluster": {"server": lab.info["kubernetes_url"]}}]}
    files = {"config.conf": f"clusterCIDR: {POD_CIDR}", "kubeconfig.conf": json.dumps(kubeconfig)}
    lab.kube.post("/api/v1/namespaces/kube-system/configmaps", {"metadata": {"name": "kube-proxy"}, "data": files})
    lab.host("node2").run("rm", "/opt/cni/bin/loopback")

    def deliver_images():
        archive = folder / "image.tar"
        run([sys.executable, CHECKOUT / "contrib/image/build_image.py", archive, f"{IMAGE}:{OLD}", f"{IMAGE}:{NEW}"])
        for node in map(lab.host, nodes):
            node.run(*IMAGES, "import", archive)
            node.run(*IMAGES, "tag", lab.info["image"], "docker.io/library/busybox:1.37")
        archive.unlink()

    def follow(command):
        env = {"PATH": f"{sys.prefix}/bin:{lab.control.environment['PATH']}"}
        result = lab.control.run("sh", "-c", f'cd "$0" && {command}', folder, env=env, check=False)
        assert result.returncode == 0, f"{command}\n{result.stdout}{result.stderr}"
        return result.stdout

    _build, _push, secret, prepare, install, connectivity = install_guide.section("Install with Helm")

    def prepare_cluster_and_cloud():
        together(*(partial(join_as_under_kubeadm, lab, node) for node in nodes))
        follow(secret)
        follow(prepare)

    together(deliver_images, prepare_cluster_and_cloud)
    follow(f"{install} --set {POOLS}")
    together(*(partial(initialize_as_the_cloud_provider, lab, node) for node in nodes))
    assert follow(f"{connectivity} --start-within 200").endswith(" passed, 0 failed.\n")
    release = Release(lab, credential, yaml.safe_load((folder / "values.yaml").read_text()))
    release.wait_until_it_runs(OLD)
    return release


def test_pods_lose_no_packet_and_keep_starting_through_an_upgrade_and_a_rollback(release, namespace):
    lab = release.lab
    namespace.service("server")
    client, server = namespace.pod("client", "node1", wait=False), namespace.pod("server", "node2")
    eventually(lambda: client.wait_until_ready().fetch("server", 80) == "server")

    def has_parked_its_batch(node):
        idle = len(lab.inventories()[node].spec.ports) - 1
        return idle >= BATCH and f"kuryr_parked_ports {idle}.0" in lab.http(node, 9655, "/metrics")

    eventually(lambda: all(map(has_parked_its_batch, lab.info["nodes"])))
    assert server.fetch("127.0.0.1") == "server"  # although node2 came without the loopback plugin
    pinger = SteadyPing.start(namespace, "node1", server)

    def roll(tag, *helm):
        with ThreadPoolExecutor() as background:
            rolling = background.submit(release.helm, *helm)
            eventually(lambda: any("deletionTimestamp" in pod["metadata"] for pod in release.pods()) or rolling.done())
            newcomers = [namespace.pod(f"{helm[0]}-{node}", node, wait=False) for node in lab.info["nodes"]]
            rolling.result()
        release.wait_until_it_runs(tag)
        newcomers.append(namespace.pod(f"after-{helm[0]}", "node1"))
        assert {pod.wait_until_ready().fetch("server", 80) for pod in newcomers} == {"server"}

    roll(NEW, "upgrade", CHART, "--reset-then-reuse-values", f"--set=image.tag={NEW}")
    roll(OLD, "rollback")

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

    release.wait_until_it_runs(OLD)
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
    lab, prepared = release.lab, release.values["config"]["neutron_defaults"]
    (subnet,), (group,) = prepared["pod_subnets"], prepared["pod_security_groups"]
    filled_in = {"PROJECT_ID": prepared["project"], "SUBNET_ID": subnet, "SECURITY_GROUP_ID": group}
    for path in shutil.copytree(CHECKOUT / "contrib/manifests", tmp_path / "contrib/manifests").glob("*.yaml"):
        path.write_text(re.sub("|".join(filled_in), lambda word: filled_in[word[0]], path.read_text()))

    install_guide.follow(lab, r"kubectl apply -f contrib/manifests$", tmp_path)

    namespace.service("server")
    client, server = namespace.pod("client", "node1", wait=False), namespace.pod("server", "node2")
    assert eventually(lambda: client.wait_until_ready().fetch("server", 80)) == "server"
    assert [one["subnet_id"] for one in server.port["fixed_ips"]] == [subnet]
    eventually(lambda: release.containers() == [(f"{IMAGE}:{OLD}", 0, True)] * 3)
