"""The chart on a VM under systemd, with a member's application credential, on a network that another project shares."""

import json
import sys

import pytest

from contrib.lab.kuryr_lab import addresses, cloud, openstack
from contrib.lab.kuryr_lab.paths import CHECKOUT
from contrib.lab.kuryr_lab.state import State
from contrib.lab.kuryr_lab.tasks import run
from tests.support.other_labs import replaced
from tests.support.waiting import eventually

pytestmark = [pytest.mark.long, pytest.mark.systemd, pytest.mark.timeout(1500)]
IMAGE = "localhost/kuryr-pool"


@pytest.fixture(scope="module", autouse=True)
def _bare_lab(lab):
    state, shape = State.load(), ("--nodes=1", "--vms=1", "--systemd=networkd", "--no-product")
    with replaced(lab, *shape, unless=state.systemd == "networkd" and not state.running_from):
        yield


def share_a_subnet(lab):
    """As the cloud's operator, who also puts it on the project's router."""
    operator, inner = cloud.neutron_api(project="admin"), "10.30.0.0/24"
    network = cloud.create(operator, "network", name="theirs")
    grant = {"object_type": "network", "object_id": network, "action": "access_as_shared"}
    operator.post("/rbac-policies", {"rbac_policy": grant | {"target_tenant": lab.info["project_id"]}})
    subnet = cloud.create(operator, "subnet", network_id=network, ip_version=4, cidr=inner, enable_dhcp=False)
    operator.put(f"/routers/{lab.info['router_id']}/add_router_interface", {"subnet_id": subnet})
    return subnet


def members_clouds_yaml():
    (user,) = cloud.keystone_api().get("/users", name="member")["users"]
    request = {"application_credential": {"name": "kuryr"}}
    reply = cloud.keystone_api("member").post(f"/users/{user['id']}/application_credentials", request)
    auth = {f"application_credential_{key}": reply["application_credential"][key] for key in ("id", "secret")}
    entry = {"auth_type": "v3applicationcredential", "auth": auth | {"auth_url": addresses.KEYSTONE_URL}}
    return json.dumps({"clouds": {"openstack": entry | {"region_name": openstack.REGION}}})


def test_a_member_installs_it_and_its_pods_talk_and_networkd_is_told_from_the_container(lab, namespace, tmp_path):
    info, vm, archive = lab.info, lab.host("vm1"), tmp_path / "image.tar"
    run([sys.executable, CHECKOUT / "contrib/image/build_image.py", archive, f"{IMAGE}:lab"])
    for node in lab.workers:
        lab.host(node).run("ctr", "--namespace=k8s.io", "images", "import", archive)
    archive.unlink()
    secret = ("create", "secret", "generic", "kuryr-cloud", "--from-file=clouds.yaml=/dev/stdin")
    lab.control.run("kubectl", "--namespace=kube-system", *secret, stdin=members_clouds_yaml())
    defaults = {"project": info["project_id"], "pod_security_groups": [info["security_group_id"]]}
    config = {
        "neutron_defaults": defaults | {"pod_subnets": [share_a_subnet(lab)]},
        "kubernetes": {"api_root": info["kubernetes_url"], "pod_vif_driver": "nested-vlan"},
        "pod_vif_nested": {"worker_nodes_subnets": [info["vm_subnet_id"]]},
        "vif_pool": {"ports_pool_min": 2, "ports_pool_batch": 2},
    }
    # node1 is the hypervisor, and stands for the control plane.
    values = {"image": {"repository": IMAGE, "tag": "lab"}, "daemon": {"nodeSelector": {"pod_vif": "nested-vlan"}}}
    helm = ("helm", "install", "kuryr-pool", CHECKOUT / "contrib/helm", "--namespace=kube-system", "--values=-")

    lab.control.run(*helm, "--wait", "--timeout=15m", stdin=json.dumps(values | {"config": config}))

    service = namespace.service("server")["spec"]["clusterIP"]
    client, server = (namespace.pod(name, "vm1", wait=False) for name in ("client", "server"))
    for pod in (client, server):
        pod.wait_until_ready(600)
    assert eventually(lambda: client.seen_by(service, 80), timeout=300, interval=2) == client.ip
    assert client.ip.startswith("10.30.0.")
    listed = [line.split() for line in vm.run("networkctl", "list", "--no-legend").stdout.splitlines()]
    assert {words[-1] for words in listed if words[1].startswith(("kprt", "kpod", "kuryr-gw"))} == {"unmanaged"}
