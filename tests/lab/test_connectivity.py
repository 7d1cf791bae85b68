"""kuryr-pool connectivity and kuryr-pool report."""

import json
import tarfile

import pytest

from contrib.lab.kuryr_lab import image, openstack, paths
from tests.support.commands import failed_checks
from tests.support.pools import BRISK

pytestmark = pytest.mark.third_lab


def leftovers(lab):
    label = {"labelSelector": "pool.kuryr.openstack.org/connectivity"}
    kinds = ("api/v1/namespaces", "api/v1/pods", "api/v1/services", "apis/networking.k8s.io/v1/networkpolicies")
    return [one["metadata"]["name"] for kind in kinds for one in lab.kube.get(f"/{kind}", **label)["items"]]


def test_it_cleans_up_after_an_interrupt(lab):
    lab.configure(BRISK)
    # A shell's background job ignores SIGINT.
    script = f"timeout -s INT 60 sh -c 'echo $$; exec kuryr-pool connectivity --image {image.NAME}' | "
    script += "{ read pid; read headings; echo $headings; kill -INT $pid; cat; }"
    shown = lab.run("sh", "-c", script).stdout
    assert shown.startswith("CHECK FROM TO RESULT")
    assert "passed" not in shown
    assert leftovers(lab) == []


def test_in_a_given_namespace_it_names_the_policy_that_drops_and_leaves_the_rest(lab, namespace):
    lab.configure(BRISK)
    bystander = namespace.pod("bystander", "node1")
    namespace.policy({"podSelector": {}, "policyTypes": ["Ingress"]}, "closed")

    failed = failed_checks(lab, "node1", "--namespace", namespace.name)

    assert "NetworkPolicy" in failed["pod to pod"]
    assert "/closed" in failed["pod to pod"]
    assert failed.keys().isdisjoint(["pods start", "probe", "deny policy", "Kubernetes API"])
    assert (leftovers(lab), namespace.pods()) == ([], [bystander])


def test_an_image_that_cannot_be_had_and_an_unknown_node_are_named(lab, namespace):
    lab.configure(BRISK)
    failed = failed_checks(lab, "node1", "--image", "localhost/absent:lab", "-n", namespace.name)
    assert list(failed) == ["pods start"]
    assert "--image" in failed["pods start"]
    unknown = lab.run("kuryr-pool", "connectivity", "node9", check=False)
    assert (unknown.returncode, "There is no node node9" in unknown.stderr) == (2, True)


def test_a_report_has_each_nodes_links_and_rules_and_no_secret(lab, namespace, tmp_path):
    lab.configure(BRISK)
    pod, path = namespace.pod("web", "node2"), tmp_path / "report.tar.gz"

    lab.run("kuryr-pool", "report", path)

    with tarfile.open(path) as archive:
        files = {one.name.partition("/")[2]: archive.extractfile(one).read().decode() for one in archive}
    assert files["missing.txt"] == ""
    port = pod.vifs[0].port_id
    assert f"kprt{port[:11]}" in files["nodes/node2/links.txt"]
    assert f"kpod{port[:11]}" in files["nodes/node2/routes.txt"]
    assert pod.ip in files["nodes/node2/nftables.txt"]
    assert port in files["nodes/node2/daemon.log"]
    assert port in files["controller/controller.log"]
    assert "ports_pool_max = 12" in files["controller/kuryr.conf"]
    assert "0 errors" in files["doctor.txt"]
    assert {one["metadata"]["name"] for one in json.loads(files["kubernetes/portinventories.json"])} >= {
        "node1",
        "node2",
    }
    secrets = [inventory.spec.signing_key for inventory in lab.inventories().values()]
    secrets += [token.read_text() for token in paths.ETC.glob("*.token")]
    secrets += [f"= {openstack.credentials('admin', 'admin')['password']}\n"]
    assert [name for name, content in files.items() if any(secret in content for secret in secrets)] == []
    assert "File exists" in lab.run("kuryr-pool", "report", path, check=False).stderr

    for token in ("", "1 x"):
        refusal = lab.host("node1").run("curl", "-sw%{http_code}", "--data", token, "http://127.0.0.1:8090/report")
        assert refusal.stdout.endswith("403")
