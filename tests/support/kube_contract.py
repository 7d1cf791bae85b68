"""What the product relies on in the Kubernetes API. The stand-in and the real one run these same tests."""

import uuid

import pytest

from kuryr_pool.kube import paths
from kuryr_pool.kube.client import JSON_PATCH, MERGE_PATCH, KubeError
from kuryr_pool.model import API_VERSION


def refusal(client, method, path, body=None, **options):
    with pytest.raises(KubeError) as raised:
        client.request(method, path, body, **options)
    return raised.value.status


class KubeContract:
    """A subclass gives the class-scoped fixture `client`, with an admin's rights."""

    @pytest.fixture(scope="class")
    @staticmethod
    def namespace(client):
        name = client.request("POST", paths.NAMESPACES, {"metadata": {"generateName": "contract-"}})["metadata"]["name"]
        try:
            client.request("POST", f"{paths.NAMESPACES}/{name}/serviceaccounts", {"metadata": {"name": "pods"}})
            yield name
        finally:
            client.request("DELETE", paths.named(paths.NAMESPACES, name))

    @pytest.fixture
    def new_pod(self, client, namespace):
        """Makes pods that no scheduler takes, so that nothing else writes to them."""

        def create(**metadata):
            spec = {"schedulerName": "none", "serviceAccountName": "pods", "containers": [{"name": "c", "image": "i"}]}
            body = {"metadata": {"generateName": "pod-", **metadata}, "spec": spec}
            pod = client.request("POST", f"{paths.NAMESPACES}/{namespace}/pods", body)
            return paths.pod(namespace, pod["metadata"]["name"]), pod["metadata"]

        return create

    @pytest.mark.parametrize("part", ["", "/status"])
    def test_a_json_patch_applies_whole_or_not_at_all(self, client, new_pod, part):
        path, metadata = new_pod()
        path += part
        same_pod = {"op": "test", "path": "/metadata/uid", "value": metadata["uid"]}
        absent = {"op": "test", "path": "/metadata/annotations/a~1b", "value": None}
        add = {"op": "add", "path": "/metadata/annotations/a~1b", "value": "1"}
        first = [
            {"op": "test", "path": "/metadata/annotations", "value": None},
            {"op": "add", "path": "/metadata/annotations", "value": {"other": "0"}},
        ]
        assert refusal(client, "PATCH", path, [add], content_type=JSON_PATCH) == 422
        assert refusal(client, "PATCH", path, [*first, same_pod | {"value": "x"}], content_type=JSON_PATCH) == 422
        client.request("PATCH", path, [same_pod, *first], content_type=JSON_PATCH)
        patched = client.request("PATCH", path, [same_pod, absent, add], content_type=JSON_PATCH)
        assert patched["metadata"]["annotations"] == {"other": "0", "a/b": "1"}
        assert refusal(client, "PATCH", path, [same_pod, absent, add], content_type=JSON_PATCH) == 422

    def test_a_dry_patch_is_judged_like_any_other_and_stores_nothing(self, client, new_pod):
        path, _ = new_pod(annotations={"a": "1"})
        before, dry = client.find(path), {"query": {"dryRun": "All"}, "content_type": JSON_PATCH}
        small, large = (
            [{"op": "add", "path": "/metadata/annotations/b", "value": "x" * size}] for size in (1, 256 << 10)
        )

        assert client.request("PATCH", f"{path}/status", small, **dry)["metadata"]["annotations"]["b"] == "x"
        assert refusal(client, "PATCH", f"{path}/status", large, **dry) == 422
        assert refusal(client, "PATCH", f"{path}/status", large, content_type=JSON_PATCH) == 422
        assert client.find(path) == before

    def test_a_write_to_a_pods_status_changes_its_metadata_too_but_not_its_spec_or_owners(self, client, new_pod):
        path, metadata = new_pod()
        before = client.find(path)
        taken = {"annotations": {"a": "1"}, "labels": {"b": "2"}, "finalizers": ["example.org/hold"]}
        owner = {"apiVersion": "v1", "kind": "Node", "name": "none", "uid": str(uuid.uuid4())}
        change = {
            "metadata": taken | {"ownerReferences": [owner]},
            "spec": {"containers": [{"name": "c", "image": "another"}]},
            "status": {"message": "changed"},
        }
        status = paths.pod_status(metadata["namespace"], metadata["name"])
        after = client.request("PATCH", status, change, content_type=MERGE_PATCH)
        client.request("PATCH", path, {"metadata": {"finalizers": None}}, content_type=MERGE_PATCH)
        assert {key: after["metadata"].get(key) for key in change["metadata"]} == taken | {"ownerReferences": None}
        assert (after["spec"], after["status"]["message"]) == (before["spec"], "changed")

    def test_a_merge_patch_can_be_tied_to_a_uid_or_a_version(self, client, new_pod):
        path, metadata = new_pod(annotations={"a": "1"})
        change = {"annotations": {"a": None}, "resourceVersion": metadata["resourceVersion"]}
        assert refusal(client, "PATCH", path, {"metadata": {"uid": str(uuid.uuid4())}}, content_type=MERGE_PATCH) == 422
        patched = client.request("PATCH", path, {"metadata": change}, content_type=MERGE_PATCH)
        assert "annotations" not in patched["metadata"]
        assert refusal(client, "PATCH", path, {"metadata": change}, content_type=MERGE_PATCH) == 409
        assert client.request("PATCH", path, {"metadata": {}}, content_type=MERGE_PATCH) == patched

    def test_a_finalizer_holds_a_deleted_object(self, client, new_pod):
        path, _ = new_pod(finalizers=["example.org/hold"])
        assert refusal(client, "DELETE", path, {"preconditions": {"uid": str(uuid.uuid4())}}) == 409
        client.request("DELETE", path)
        assert "deletionTimestamp" in client.find(path)["metadata"]
        client.request("PATCH", path, {"metadata": {"finalizers": None}}, content_type=MERGE_PATCH)
        assert client.find(path) is None
        assert refusal(client, "DELETE", path) == 404

    def test_a_list_is_selected_and_paged(self, client, namespace, new_pod):
        names = {new_pod()[1]["name"] for _ in range(3)}
        pods, query = f"{paths.NAMESPACES}/{namespace}/pods", {"fieldSelector": "spec.nodeName=,spec.hostNetwork=false"}
        first = client.request("GET", pods, query=query | {"limit": "2"})
        rest = client.request("GET", pods, query=query | {"continue": first["metadata"]["continue"]})
        listed = [pod["metadata"]["name"] for pod in first["items"] + rest["items"]]
        assert (len(first["items"]), listed) == (2, sorted(set(listed)))
        assert names <= set(listed)
        assert not list(client.items(pods, {"fieldSelector": "spec.nodeName!="}))

    def test_an_inventory_is_replaced_only_at_its_current_version(self, client):
        name = f"contract-{uuid.uuid4().hex}"
        # A format of the future, so that a running controller leaves it alone.
        body = {"apiVersion": API_VERSION, "kind": "PortInventory", "metadata": {"name": name}, "spec": {"version": 99}}
        path = paths.named(paths.INVENTORIES, name)
        created = client.request("POST", paths.INVENTORIES, body | {"status": {"n": 0}})
        try:
            assert "status" not in created
            assert refusal(client, "POST", paths.INVENTORIES, body) == 409
            assert refusal(client, "PUT", path, body) == 422
            answered = client.request("PUT", f"{path}/status", created | {"spec": {}, "status": {"n": 1}})
            assert refusal(client, "PUT", path, created) == 409
            metadata = {"name": name, "resourceVersion": answered["metadata"]["resourceVersion"]}
            updated = client.request("PUT", path, body | {"metadata": metadata, "spec": {"version": 98}})
            assert (answered["spec"], updated["spec"], updated["status"]) == (
                {"version": 99},
                {"version": 98},
                {"n": 1},
            )
        finally:
            client.request("DELETE", path)
        assert refusal(client, "PUT", path, updated | {"metadata": metadata}) == 404
