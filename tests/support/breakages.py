"""Ways to break a simulated cluster, for the tests of what doctor, status and explain say."""

from kuryr_pool.kube import paths
from kuryr_pool.model.choices import GROUPS_ANNOTATION


def findings(cli, check):
    """Return the level and the text of what one of doctor's checks says."""
    report = cli.run("doctor", "-o", "json").json["findings"]
    return [(one["level"], f"{one['message']} {one['fix'] or ''}".strip()) for one in report if one["check"] == check]


def add_daemon_pod(world, node, ready=True):
    """Its kubelet's word counts where the controller cannot ask the daemon."""
    if ("", "kube-system") not in world.kube.objects["namespaces"]:
        world.add_namespace("kube-system")
    pod = world.create_pod(node, "kube-system", f"kuryr-cni-{node}", labels={"app": "kuryr-cni"}, hostNetwork=True)
    set_ready(world, pod.path, ready)


def set_ready(world, path, ready):
    world.kube.admin("PATCH", f"{path}/status", {"status": {"conditions": [{"type": "Ready", "status": str(ready)}]}})


def change(world, kind, resource_id, **fields):
    world.neutron.admin("PUT", f"/{kind}s/{resource_id}".replace("_", "-"), {kind: fields})


def network_of(world, subnet):
    return world.neutron.store.subnets[subnet]["network_id"]


def delete_rules(world, direction):
    for rule in world.neutron.store.security_group_rules.where("security_group_id", world.neutron.group):
        if rule["direction"] == direction:
            world.neutron.admin("DELETE", f"/security-group-rules/{rule['id']}")


def leave_router(world, subnet):
    world.neutron.admin("PUT", f"/routers/{world.neutron.router}/remove_router_interface", {"subnet_id": subnet})


def gateway_of(world, node):
    """Its port as Neutron has it, or None."""
    gateway = world.nodes[node].inventory.spec.gateway
    return gateway and world.neutron.store.ports.rows.get(gateway.port.id)


def add_closed_namespace(world, name="shop"):
    """Return its pods' group, which admits only themselves."""
    group = world.neutron.add_group()
    world.neutron.allow(group, "egress")
    world.neutron.allow(group, "ingress", remote_group_id=group)
    world.add_namespace(name, {GROUPS_ANNOTATION: group})
    return group


def add_node_port(world, namespace, name, **selector):
    spec = {"type": "NodePort", "externalTrafficPolicy": "Cluster", "selector": selector}
    world.kube.admin("POST", f"{paths.NAMESPACES}/{namespace}/services", {"metadata": {"name": name}, "spec": spec})
