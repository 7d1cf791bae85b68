"""Pods that choose their security groups, with real packets."""

import pytest

from kuryr_pool.kube import paths as api
from kuryr_pool.model.choices import GROUPS_ANNOTATION
from tests.support.pools import BRISK, make_group, wait_for_event
from tests.support.waiting import eventually
from tests.support.workloads import HTTP_PORT

PROBED = {"readinessProbe": {"tcpSocket": {"port": HTTP_PORT}, "periodSeconds": 1}}


@pytest.fixture
def groups(lab, namespace):
    """The namespace's pods may choose these. Only the callers are let into the backends."""
    lab.configure(BRISK)
    callers = make_group(lab, "callers")
    backends = make_group(lab, "Back Ends", admit=callers)
    spec = {
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace.name}},
        "allowed": {"securityGroups": ["callers", backends]},
    }
    profile = {"apiVersion": "pool.kuryr.openstack.org/v1", "kind": "NetworkProfile", "spec": spec}
    lab.kube.post(api.NETWORK_PROFILES, profile | {"metadata": {"name": namespace.name}})
    yield callers, backends
    namespace.empty()
    lab.kube.delete(api.named(api.NETWORK_PROFILES, namespace.name))

    def drained():
        lab.run("kuryr-pool", "audit", "--fix", check=False)
        return not [port for port in lab.ports() if {callers, backends} & set(port["security_groups"])]

    eventually(drained, timeout=150, interval=1)
    for group in (backends, callers):
        lab.neutron.delete(f"/security-groups/{group}")


@pytest.mark.parametrize(
    "node",
    [pytest.param("node2", marks=pytest.mark.third_lab), pytest.param("vm1", marks=[pytest.mark.vm, pytest.mark.long])],
)
def test_a_pod_is_in_the_groups_that_it_names_and_in_no_others(lab, namespace, groups, node):
    callers, backends = groups
    default = lab.info["security_group_id"]

    def create(name, where, chosen, **spec):
        return namespace.pod(name, where, wait=False, annotations={GROUPS_ANNOTATION: chosen}, **spec)

    backend = create("backend", node, "back ends", container=PROBED)
    caller = create("caller", "node1", f"Callers,\n{default}")
    stranger = create("stranger", "node1", "default")
    service = namespace.service("backend")["spec"]["clusterIP"]
    plain = namespace.pod("plain", "node1")
    for pod in (backend, caller):
        pod.wait_until_ready()

    assert [set(pod.port["security_groups"]) for pod in (backend, caller)] == [{backends}, {callers, default}]
    eventually(lambda: caller.fetch(service, 80, wait=2) == "backend")
    assert (plain.fetch(service, 80, wait=2), plain.can_ping(backend.ip, wait=1)) == (None, False)
    assert ("'default'" in wait_for_event(stranger, "SecurityGroupNotAllowed"), stranger.vifs) == (True, ())
    stranger.delete(force=True)

    lab.kube.patch(plain.path, {"metadata": {"annotations": {GROUPS_ANNOTATION: "callers"}}})
    assert "recreate it" in wait_for_event(plain, "SecurityGroupsChanged")
    assert plain.port["security_groups"] == [default]
