"""Where the chart puts the controller, as Helm and the real scheduler see it."""

import json
import re

import pytest
import yaml

from contrib.lab.kuryr_lab import image
from contrib.lab.kuryr_lab.paths import CHECKOUT
from tests.support import install_guide
from tests.support.waiting import eventually

CONTROL_PLANE, MASTER = "node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master"
TRUSTED = "node-restriction.kubernetes.io/kuryr-controller"
LEAST_VALUES = {"image": {"repository": "none"}, "config": {"neutron_defaults": {"project": "p"}}}


@pytest.fixture
def set_roles(lab):
    """`set_roles(node1={label: value})` also taints, as kubeadm does. The other bare-metal nodes become workers."""
    paths = {name: f"/api/v1/nodes/{name}" for name in lab.info["nodes"]}
    first = {name: lab.kube.get(path)["metadata"]["labels"] for name, path in paths.items()}
    ours = (CONTROL_PLANE, MASTER, TRUSTED)

    def apply(taint=True, **labels_by_node):
        for name, path in paths.items():
            labels = {key: labels_by_node.get(name, {}).get(key) for key in ours}
            taints = [one for one in lab.kube.get(path)["spec"].get("taints", []) if one["key"] not in ours]
            roles = [key for key in (CONTROL_PLANE, MASTER) if taint and labels[key] is not None]
            taints += [{"key": key, "effect": "NoSchedule"} for key in roles]
            lab.kube.patch(path, {"metadata": {"labels": labels}, "spec": {"taints": taints}})

    yield apply
    apply(taint=False, **first)


def render(lab, values, *words, check=True):
    # The lab has applied the chart's objects without Helm.
    command = ["helm", "template", "kuryr-pool", CHECKOUT / "contrib/helm", "--take-ownership", "--values=-", *words]
    command += ["--namespace=kube-system", "--show-only=templates/controller.yaml"]
    return lab.control.run(*command, stdin=json.dumps(LEAST_VALUES | values), check=check)


def deployment(rendered):
    return next(one for one in yaml.safe_load_all(rendered.stdout) if one["kind"] == "Deployment")


def scheduled_nodes(lab, namespace, made):
    """Where the scheduler puts the Deployment's replicas and one more, each running a stand-in for the controller."""
    template = made["spec"]["template"]["spec"]
    placing = {
        key: template[key] for key in ("hostNetwork", "nodeSelector", "tolerations", "affinity") if key in template
    }
    container = {"image": image.NAME, "command": ["true"], "ports": template["containers"][0]["ports"]}
    nodes = []
    for number in range(made["spec"]["replicas"] + 1):
        pod = namespace.pod(f"controller-{number}", wait=False, container=container, **placing)
        eventually(lambda pod=pod: pod.read()["status"].get("conditions"))
        nodes.append(pod.node)
    return set(nodes[:-1]), nodes[-1]


@pytest.mark.parametrize(
    "roles",
    [{"node2": {CONTROL_PLANE: ""}}, {"node1": {MASTER: ""}, "node2": {CONTROL_PLANE: "true"}}],
    ids=["one node", "two nodes"],
)
def test_every_replica_finds_a_control_plane_node_and_no_worker_takes_one(lab, namespace, set_roles, roles):
    set_roles(**roles)
    made = deployment(render(lab, {}, "--dry-run=server"))
    assert scheduled_nodes(lab, namespace, made) == (set(roles), None)


def test_a_hosted_control_plane_is_refused_until_nodes_are_chosen_as_the_guide_says(lab, namespace, set_roles):
    set_roles(node2={TRUSTED: "true"})
    refused = render(lab, {}, "--dry-run=server", check=False)
    assert (refused.returncode, "controller.nodeSelector" in refused.stderr) == (1, True)

    values = yaml.safe_load(re.search(r"```yaml\n(controller:.*?)```", install_guide.GUIDE.read_text(), re.DOTALL)[1])
    made = deployment(render(lab, values, "--dry-run=server"))
    assert scheduled_nodes(lab, namespace, made) == ({"node2"}, None)


@pytest.mark.parametrize(("chosen", "replicas"), [(None, 1), (0, 0), (3, 3)])
def test_without_a_cluster_to_ask_there_is_one_replica_or_the_number_given(lab, chosen, replicas):
    assert deployment(render(lab, {"controller": {"replicas": chosen}}))["spec"]["replicas"] == replicas
