"""The lab's pools, read from the inventories and the pods."""

from kuryr_pool.model.cluster import Pod
from tests.support.waiting import eventually

USUAL_SIZES = {"vif_pool.ports_pool_update_frequency": 2, "vif_pool.ports_pool_max": 12}
# What most tests run with, so that the product is seldom restarted and its pools stay warm.
# A new pool starts small, since each port costs Neutron a second of the processor.
BRISK = {**USUAL_SIZES, "vif_pool.ports_pool_min": 2, "vif_pool.ports_pool_batch": 3}


def held_ports(lab):
    pods = map(Pod.from_json, lab.kube.get("/api/v1/pods")["items"])
    return {port for pod in pods if pod.needs_ports for port in pod.port_ids}


def pooled_ports(lab, node, subnet=None):
    """The ids in a node's inventory, held or not."""
    entries = lab.inventories()[node].spec.ports
    return {port for port, entry in entries.items() if subnet is None or subnet in entry.pool.profile.subnets}


def gauge(lab, series):
    lines = lab.http("control", 9654, "/metrics").splitlines()
    return next((float(line.rpartition(" ")[2]) for line in lines if line.startswith(f"{series} ")), 0.0)


def wait_until_settled(lab):
    """Every port is available or assigned."""

    def settled():
        text = lab.http("control", 9654, "/metrics")
        busy = [
            line
            for line in text.splitlines()
            if line.startswith("kuryr_pool_ports{") and not line.endswith(" 0.0")
            if "available" not in line and "held" not in line
        ]
        assert busy == []
        return f'kuryr_pool_ports{{state="held"}} {float(len(held_ports(lab)))}' in text

    eventually(settled, timeout=150, interval=0.5)


def wait_for_event(subject, reason):
    """Return the message."""
    return eventually(lambda: [one["message"] for one in subject.events() if one["reason"] == reason], interval=0.3)[0]


def make_group(lab, name, admit=None):
    """A security group that lets in nothing, or only the members of `admit`."""
    project = {"project_id": lab.info["project_id"]}
    group = lab.neutron.post("/security-groups", {"security_group": {"name": name, **project}})["security_group"]["id"]
    if admit:
        rule = {"security_group_id": group, "direction": "ingress", "remote_group_id": admit, **project}
        lab.neutron.post("/security-group-rules", {"security_group_rule": rule})
    return group
