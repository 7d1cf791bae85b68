"""What the viewer's and the operator's roles allow, and what needs neither, on the real API server."""

import json
import os
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
import yaml

from contrib.lab.kuryr_lab.api import Api, ApiError
from kuryr_pool import __version__
from kuryr_pool.kube import paths
from kuryr_pool.model import API_VERSION
from kuryr_pool.model.choices import GROUPS_ANNOTATION
from kuryr_pool.model.pod_question import QuestionSpec, question_name
from kuryr_pool.model.stored import dump
from tests.support.lab import Lab
from tests.support.waiting import eventually

BINDINGS = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings"


@dataclass(frozen=True)
class User:
    lab: Lab
    api: Api
    kubeconfig: Path

    def run(self, *words):
        return self.lab.run("kuryr-pool", f"--kubeconfig={self.kubeconfig}", *words, check=False)


@pytest.fixture
def user(lab, namespace, tmp_path):
    """The namespace's service account, with no role yet. Its context has that namespace."""
    lab.configure()
    token_path = f"{namespace.path}/serviceaccounts/default/token"
    token = lab.kube.post(token_path, {"spec": {}})["status"]["token"]
    kubeconfig = yaml.safe_load(Path(lab.info["kubeconfig"]).read_text())
    kubeconfig["users"][0]["user"] = {"token": token}
    kubeconfig["contexts"][0]["context"]["namespace"] = namespace.name
    (tmp_path / "kubeconfig").write_text(yaml.safe_dump(kubeconfig))
    return User(lab, Api(lab.kube.url, {"Authorization": f"Bearer {token}"}), tmp_path / "kubeconfig")


@pytest.fixture
def tenant(lab, namespace, user):
    """May get the pods of one namespace, and nothing else."""
    rbac = f"/apis/rbac.authorization.k8s.io/v1/namespaces/{namespace.name}"
    metadata, rule = {"name": "reader"}, {"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}
    lab.kube.post(f"{rbac}/roles", {"metadata": metadata, "rules": [rule]})
    subjects = [{"kind": "ServiceAccount", "namespace": namespace.name, "name": "default"}]
    lab.kube.post(
        f"{rbac}/rolebindings", {"metadata": metadata, "roleRef": {"kind": "Role"} | metadata, "subjects": subjects}
    )
    eventually(lambda: "There is no pod" in user.run("explain", "nobody").stderr)
    return user


@pytest.fixture
def user_with(lab, namespace, user):
    """`user_with(ROLE)`; the binding goes with the namespace."""

    def make(role):
        owner = {"apiVersion": "v1", "kind": "Namespace", "name": namespace.name}
        owner["uid"] = lab.kube.get(namespace.path)["metadata"]["uid"]
        binding = {
            "metadata": {"name": namespace.name, "ownerReferences": [owner]},
            "roleRef": {"kind": "ClusterRole", "name": role},
            "subjects": [{"kind": "ServiceAccount", "namespace": namespace.name, "name": "default"}],
        }
        lab.kube.post(BINDINGS, binding)
        eventually(lambda: "node1" in user.run("status").stdout)
        return user

    return make


def test_an_operator_looks_and_changes(namespace, user_with):
    namespace.pod("web", "node1")
    operator = user_with("kuryr-pool-operator")
    assert "node1" in operator.run("explain", f"{namespace.name}/web").stdout
    assert operator.run("purge", "--cancel").returncode == 0
    assert operator.api.get(paths.INVENTORIES)["items"]


def test_a_viewer_looks_and_is_told_which_role_changes(namespace, user_with):
    namespace.pod("web", "node1")
    viewer = user_with("kuryr-pool-viewer")
    assert "node1" in viewer.run("explain", f"{namespace.name}/web").stdout
    assert "Would delete" in viewer.run("pools", "free", "--dry-run").stdout
    for words in (["pools", "free"], ["audit", "--fix"], ["doctor"]):
        refused = viewer.run(*words)
        assert "you need the ClusterRole kuryr-pool-operator (" in refused.stdout + refused.stderr


def test_a_viewer_reaches_no_inventory_and_no_request_and_a_query_changes_nothing(user_with):
    api = user_with("kuryr-pool-viewer").api
    request = paths.named(paths.CONTROLLER_REQUESTS, "any")
    reads = [paths.INVENTORIES, f"{paths.INVENTORIES}/node1", paths.CONTROLLER_REQUESTS, request]
    for method, path in [*(("GET", path) for path in reads), ("DELETE", request)]:
        with pytest.raises(ApiError, match="answered 403"):
            api.call(method, path)

    query = {"apiVersion": API_VERSION, "kind": "ControllerQuery", "metadata": {"generateName": "test-"}}
    made = api.post(paths.CONTROLLER_QUERIES, query | {"spec": {"operation": "pools.free"}})
    path = paths.named(paths.CONTROLLER_QUERIES, made["metadata"]["name"])
    status = eventually(lambda: api.get(path).get("status"))
    api.delete(path)
    assert (status["phase"], "kuryr-pool-operator" in status["error"]) == ("Failed", True)


def test_with_no_role_only_one_plain_question_of_ones_own_can_be_stored_and_nothing_listed(lab, namespace, tenant):
    name = question_name(f"system:serviceaccount:{namespace.name}:default")
    spec = QuestionSpec.about(namespace.name, "web")

    def ask(**metadata):
        question = {"apiVersion": API_VERSION, "kind": "PodQuestion", "metadata": metadata, "spec": dump(spec)}
        tenant.api.post(f"{paths.POD_QUESTIONS}?dryRun=All", question)

    for metadata, cause in (
        ({"name": question_name("another")}, "name must be"),
        ({"generateName": name}, "name must be"),
        ({"name": name, "finalizers": ["example.com/stay"]}, "no finalizers"),
    ):
        with pytest.raises(ApiError, match=cause):
            ask(**metadata)
    for method, path in (
        *(("GET", f"{kind}{how}") for kind in (paths.POD_QUESTIONS, paths.POD_ANSWERS) for how in ("", "?watch=1")),
        *((verb, paths.named(paths.POD_QUESTIONS, name)) for verb in ("GET", "DELETE")),
        ("DELETE", paths.named(paths.POD_ANSWERS, spec.answer)),
        *(("POST", kind) for kind in (paths.POD_ANSWERS, paths.CONTROLLER_QUERIES, paths.CONTROLLER_REQUESTS)),
    ):
        with pytest.raises(ApiError, match="answered 403"):
            tenant.api.call(method, path)


def test_kubectl_runs_the_plugin_and_every_part_tells_its_version(lab):
    lab.configure()
    path = f"PATH={Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    shown = json.loads(lab.control.run("env", path, "kubectl", "kuryr-pool", "version", "-o", "json").stdout)

    assert (shown["controller"], [one["version"] for one in shown["daemons"]]) == (__version__, [__version__])
    assert f"Starting kuryr-k8s-controller {__version__}" in lab.log("controller")


def test_whoever_may_read_a_pod_can_explain_it_and_nothing_else(lab, namespace, make_namespace, tenant):
    lab.configure(kubernetes__pod_security_groups_driver="annotation")
    other = make_namespace()
    theirs = other.pod("theirs", "node1", wait=False)
    web = namespace.pod("web", "node1")
    lab.run("kubectl", "annotate", "namespace", namespace.name, f"{GROUPS_ANNOTATION}=,")
    waiting = namespace.pod("waiting", "node1", wait=False)

    answer = json.loads(tenant.run("explain", "web", "-o", "json").stdout)
    assert (answer["node"], [port["addresses"] for port in answer["ports"]]) == ("node1", [list(web.ips)])
    assert ("held" not in answer["pools"][0], other.name not in str(answer)) == (True, True)
    told = tenant.run("explain", waiting.name).stdout
    assert "It cannot be given a port yet.\n! InvalidSecurityGroups: Its security groups, or its namespace's" in told

    for words, cause in (
        (["explain", theirs.name, "-n", other.name], f"You may not get the pod {other.name}/theirs"),
        (["explain", web.ip], "you can explain only the pods that you may read"),
        (["ports", "list", "-n", namespace.name], "you need the ClusterRole"),
    ):
        refused = tenant.run(*words)
        assert (refused.returncode, refused.stdout, cause in refused.stderr) == (3, "", True), refused
