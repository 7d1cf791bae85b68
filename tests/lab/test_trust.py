"""The shipped RBAC and admission policies, on the real API server."""

from functools import partial

import pytest

from contrib.lab.kuryr_lab.api import Api, ApiError
from kuryr_pool.model import API_VERSION
from kuryr_pool.model.annotation import VIFS_ANNOTATION
from kuryr_pool.model.cluster import NETWORK_STATUS_ANNOTATION
from tests.support.waiting import eventually
from tests.support.workloads import pod_spec, with_capability

CONTROLLER = "system:serviceaccount:kube-system:kuryr-controller"
DAEMON = "system:serviceaccount:kube-system:kuryr-cni"
RBAC = "/apis/rbac.authorization.k8s.io/v1"


@pytest.fixture(autouse=True)
def _product(lab):
    lab.configure()


def acting_as(lab, user):
    return Api(lab.kube.url, lab.kube.headers | {"Impersonate-User": user})


def allowed(lab, user, verb, resource, **more):
    resource, _, subresource = resource.partition("/")
    resource, _, group = resource.partition(".")
    attributes = {"verb": verb, "group": group, "resource": resource, "subresource": subresource, **more}
    review = {"spec": {"user": user, "resourceAttributes": attributes}}
    return lab.kube.post("/apis/authorization.k8s.io/v1/subjectaccessreviews", review)["status"]["allowed"]


def annotations(changes):
    return {"metadata": {"annotations": changes}}


def denied_by(policy):
    return pytest.raises(ApiError, match=f"403.*ValidatingAdmissionPolicy '{policy}'")


@pytest.fixture
def tenant(lab, namespace):
    """A user with every right on the pods of one namespace."""
    rule = {"apiGroups": [""], "resources": ["pods", "pods/status", "pods/binding", "bindings"], "verbs": ["*"]}
    name = {"metadata": {"name": "tenant"}}
    lab.kube.post(f"{RBAC}/namespaces/{namespace.name}/roles", name | {"rules": [rule]})
    binding = {"roleRef": {"kind": "Role", "name": "tenant"}, "subjects": [{"kind": "User", "name": "tenant"}]}
    lab.kube.post(f"{RBAC}/namespaces/{namespace.name}/rolebindings", name | binding)
    eventually(lambda: allowed(lab, "tenant", "patch", "pods", namespace=namespace.name))
    return acting_as(lab, "tenant")


@pytest.fixture
def unscheduled(namespace):
    """A pod that the controller leaves alone."""
    return namespace.pod("unscheduled", wait=False, schedulerName="none")


def test_only_the_controller_adds_changes_or_removes_the_annotation(lab, tenant, unscheduled):
    paths = [unscheduled.path, f"{unscheduled.path}/status"]
    for value in ("added", "changed", "", None):
        for user in (tenant, lab.kube):
            for path in paths:
                with denied_by("kuryr-pool-pod-annotation"):
                    user.patch(path, annotations({VIFS_ANNOTATION: value}))
        patched = acting_as(lab, CONTROLLER).patch(f"{unscheduled.path}/status", annotations({VIFS_ANNOTATION: value}))
        assert patched["metadata"].get("annotations", {}).get(VIFS_ANNOTATION) == value


def test_an_annotated_pod_can_be_edited_but_not_stripped(lab, tenant, unscheduled):
    acting_as(lab, CONTROLLER).patch(f"{unscheduled.path}/status", annotations({VIFS_ANNOTATION: "ours"}))
    edited = tenant.patch(unscheduled.path, annotations({"note": "theirs"}))
    assert edited["metadata"]["annotations"] == {VIFS_ANNOTATION: "ours", "note": "theirs"}
    with denied_by("kuryr-pool-pod-annotation"):
        tenant.patch(unscheduled.path, annotations(None))


def test_the_controller_changes_nothing_of_a_pod_but_its_own_annotations(lab, unscheduled):
    lab.kube.patch(unscheduled.path, annotations({"note": "theirs"}))
    controller, status = acting_as(lab, CONTROLLER), f"{unscheduled.path}/status?dryRun=All"
    for change in (
        {"metadata": {"labels": {"app": "database"}}},
        {"metadata": {"finalizers": ["example.org/hold"]}},
        {"status": {"podIP": "192.0.2.1", "podIPs": [{"ip": "192.0.2.1"}]}},
        {"status": {"phase": "Failed"}},
        *map(annotations, ({"note": "changed"}, {"note": None}, {"another": "added"})),
    ):
        with denied_by("kuryr-pool-pod-status"):
            controller.patch(status, change)
    ours = {VIFS_ANNOTATION: "ours", NETWORK_STATUS_ANNOTATION: "[]"}
    assert controller.patch(status, annotations(ours))["metadata"]["annotations"] == ours | {"note": "theirs"}


def test_the_controller_lists_the_kubelets_leases_and_no_others(lab):
    assert allowed(lab, CONTROLLER, "list", "leases.coordination.k8s.io", namespace="kube-node-lease")
    assert not allowed(lab, CONTROLLER, "update", "leases.coordination.k8s.io", namespace="kube-node-lease")
    assert not allowed(lab, CONTROLLER, "list", "leases.coordination.k8s.io", namespace="default")


def test_a_binding_cannot_bring_the_annotation(namespace, tenant, unscheduled):
    def binding(**metadata):
        return {"metadata": {"name": unscheduled.name, **metadata}, "target": {"name": "node1"}}

    for path in (f"{unscheduled.path}/binding", f"{namespace.path}/bindings"):
        with denied_by("kuryr-pool-pod-annotation"):
            tenant.post(path, binding(annotations={VIFS_ANNOTATION: "theirs"}))
    tenant.post(f"{unscheduled.path}/binding", binding(annotations={"note": "theirs"}))
    assert unscheduled.node == "node1"


def test_a_pod_made_from_a_copy_of_another_gets_a_port_of_its_own(lab, namespace):
    original = namespace.pod("original", "node1")
    document = original.read()
    metadata = {key: document["metadata"][key] for key in ("uid", "annotations")} | {"name": "copy"}
    lab.kube.post(f"{namespace.path}/pods", {"metadata": metadata, "spec": document["spec"]})

    (copy,) = [pod.wait_until_ready() for pod in namespace.pods() if pod.name == "copy"]
    assert copy.port["id"] != original.port["id"]
    assert copy.fetch(original.ip) == "original"


def test_net_admin_is_for_pods_in_a_user_namespace_or_with_the_nodes_trust(lab, namespace, unscheduled):
    def create(**spec):
        return lab.kube.post(f"{namespace.path}/pods?dryRun=All", {"metadata": {"name": "p"}, "spec": pod_spec(**spec)})

    def debug(*containers, query="?dryRun=All"):
        change = {"spec": {"ephemeralContainers": containers}}
        return lab.kube.patch(f"{unscheduled.path}/ephemeralcontainers{query}", change)

    def is_refused(request):
        try:
            request()
        except ApiError as error:
            return "ValidatingAdmissionPolicy 'kuryr-pool-net-admin'" in str(error)

    admin = with_capability("NET_ADMIN")
    helper = {"name": "helper", "image": "helper"}
    unconfined = [partial(create, container=with_capability(name)) for name in ("net_admin", "CAP_NET_ADMIN", "All")]
    unconfined += [partial(create, container=admin), partial(create, initContainers=[helper | admin])]
    unconfined += [partial(create, container=admin, hostUsers=True), partial(debug, helper | admin)]
    assert all(map(is_refused, unconfined))

    assert create(container=admin, hostUsers=False)["spec"]["hostUsers"] is False
    assert create(container=admin, hostNetwork=True)
    assert create(container={"securityContext": admin["securityContext"] | {"privileged": True}})
    assert create(container=with_capability("NET_RAW"))
    assert debug(helper)
    namespace.trust()
    assert all(request() for request in unconfined)

    earlier = debug(helper | admin, query="")
    lab.kube.patch(namespace.path, {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": None}}})
    eventually(lambda: is_refused(unconfined[0]))
    assert debug(*earlier["spec"]["ephemeralContainers"], helper | {"name": "plain"})


def test_a_daemon_writes_only_the_status_of_its_own_node(lab):
    def daemon(**spec):
        request = lab.kube.post("/api/v1/namespaces/kube-system/serviceaccounts/kuryr-cni/token", {"spec": spec})
        return Api(lab.kube.url, {"Authorization": f"Bearer {request['status']['token']}"})

    def write(api, target):
        return api.patch(f"/apis/{API_VERSION}/portinventories/{target}?dryRun=All", {"status": {"note": "mine"}})

    eventually(lambda: {"node1", "node2"} <= set(lab.inventories()))
    on_node1 = daemon(boundObjectRef={"apiVersion": "v1", "kind": "Node", "name": "node1"})
    assert write(on_node1, "node1/status")["status"]["note"] == "mine"
    with denied_by("kuryr-pool-inventory-status"):
        write(on_node1, "node2/status")
    with pytest.raises(ApiError, match=r"403.*cannot patch"):
        write(on_node1, "node1")
    with pytest.raises(ApiError, match=r"403.*this token names no node"):
        write(daemon(), "node1/status")


@pytest.mark.parametrize(
    ("user", "needed", "withheld"),
    [
        (
            CONTROLLER,
            "patch pods/status",
            ["patch pods", "update pods", "create pods", "delete pods", "create pods/exec", "patch namespaces"],
        ),
        (
            DAEMON,
            "watch pods",
            [
                *("patch pods", "patch pods/status", "update portinventories.pool.kuryr.openstack.org"),
                *(f"{verb} addresssets.pool.kuryr.openstack.org" for verb in ("create", "update", "patch", "delete")),
                *(f"{verb} peersets.pool.kuryr.openstack.org" for verb in ("create", "update", "patch", "delete")),
            ],
        ),
    ],
    ids=["controller", "daemon"],
)
def test_neither_part_has_rights_beyond_its_job(lab, user, needed, withheld):
    withheld = [*withheld, "get secrets", "list secrets", "patch nodes", "create serviceaccounts/token"]
    withheld += ["create controllerrequests.pool.kuryr.openstack.org", "update leases.coordination.k8s.io"]
    granted = [right for right in (needed, *withheld) if allowed(lab, user, *right.split(), namespace="kube-system")]
    assert granted == [needed]
