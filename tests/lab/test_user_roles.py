"""What the viewer's and the operator's roles allow, on the real API server."""

from dataclasses import dataclass
from pathlib import Path

import pytest
import yaml

from contrib.lab.kuryr_lab.api import Api, ApiError
from kuryr_pool.kube import paths
from kuryr_pool.model import API_VERSION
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
def user_with(lab, namespace, tmp_path):
    """`user_with(ROLE)`; the binding goes with the namespace."""
    lab.configure()

    def make(role):
        token = lab.kube.post(f"{namespace.path}/serviceaccounts/default/token", {"spec": {}})["status"]["token"]
        kubeconfig = yaml.safe_load(Path(lab.info["kubeconfig"]).read_text())
        kubeconfig["users"][0]["user"] = {"token": token}
        (tmp_path / "kubeconfig").write_text(yaml.safe_dump(kubeconfig))
        owner = {"apiVersion": "v1", "kind": "Namespace", "name": namespace.name}
        owner["uid"] = lab.kube.get(namespace.path)["metadata"]["uid"]
        binding = {
            "metadata": {"name": namespace.name, "ownerReferences": [owner]},
            "roleRef": {"kind": "ClusterRole", "name": role},
            "subjects": [{"kind": "ServiceAccount", "namespace": namespace.name, "name": "default"}],
        }
        lab.kube.post(BINDINGS, binding)
        user = User(lab, Api(lab.kube.url, {"Authorization": f"Bearer {token}"}), tmp_path / "kubeconfig")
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
