"""kuryr-pool prepare, run by an ordinary member of the project."""

import uuid

import pytest
import yaml

from contrib.lab.kuryr_lab import cloud
from kuryr_pool.config.loading import load

RANGES = ["10.250.0.0/24", "fd10:250::/64"]


@pytest.fixture
def name(lab):
    """A name for Neutron resources, which are deleted afterwards."""
    name = f"prepare-{uuid.uuid4().hex[:8]}"
    yield name
    for router in named(lab, "routers", name):
        for port in lab.neutron.get("/ports", device_id=router["id"])["ports"]:
            lab.neutron.put(f"/routers/{router['id']}/remove_router_interface", {"port_id": port["id"]})
    for kind in ("trunks", "routers", "networks", "security-groups"):
        for resource in named(lab, kind, name):
            lab.neutron.delete(f"/{kind}/{resource['id']}")


def named(lab, kind, name):
    return lab.neutron.get(f"/{kind}", name=name)[kind.replace("-", "_")]


def test_a_member_prepares_a_dual_stack_cluster_of_vms_and_can_repeat_it(lab, make_machine, name, tmp_path):
    router = cloud.create(cloud.neutron_api("member"), "router", name=name)
    machine = make_machine(name, trunk=False)
    machine.register(cluster=name)

    def prepare(*more):
        words = ["--os-cloud=member", f"--selector=cluster={name}", f"--name={name}", f"--router={name}"]
        return lab.run("kuryr-pool", "prepare", *words, f"--cidr={','.join(RANGES)}", *more)

    values = yaml.safe_load(prepare().stdout)

    (network,), (group,), (trunk,) = (named(lab, kind, name) for kind in ("networks", "security-groups", "trunks"))
    subnets = {one["cidr"]: one["id"] for one in lab.neutron.get("/subnets", network_id=network["id"])["subnets"]}
    defaults = {"project": lab.info["project_id"], "pod_subnets": [subnets[cidr] for cidr in RANGES]}
    assert values == {
        "cloud": {"name": "member"},
        "config": {
            "neutron_defaults": defaults | {"pod_security_groups": [group["id"]]},
            "kubernetes": {"pod_vif_driver": "nested-vlan", "vif_pool_driver": "nested"},
            "pod_vif_nested": {"worker_nodes_subnets": [lab.info["vm_subnet_id"]]},
        },
    }
    assert (trunk["port_id"], trunk["sub_ports"]) == (machine.port["id"], [])
    links = lab.neutron.get("/ports", device_id=router)["ports"]
    assert {ip["ip_address"] for port in links for ip in port["fixed_ips"]} == {"10.250.0.1", "fd10:250::1"}
    ingress = [rule for rule in group["security_group_rules"] if rule["direction"] == "ingress"]
    assert sorted((rule["ethertype"], rule["remote_group_id"]) for rule in ingress) == [
        ("IPv4", group["id"]),
        ("IPv6", group["id"]),
    ]

    again = prepare("--format=conf", "--dry-run")
    assert ("Kept" in again.stderr, "Would" in again.stderr) == (True, False), again.stderr
    (tmp_path / "kuryr.conf").write_text(again.stdout)
    loaded = load("test", ["--config-file", str(tmp_path / "kuryr.conf")])
    assert (list(loaded.settings.neutron_defaults.subnets), loaded.warnings) == (defaults["pod_subnets"], ())
