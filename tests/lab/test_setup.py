"""contrib/setup/prepare_cloud.py, run by an ordinary member of the project."""

import sys
import uuid

import pytest
import yaml

from contrib.lab.kuryr_lab import cloud, paths
from kuryr_pool.config.loading import load

RANGES = ["10.250.0.0/24", "fd10:250::/64"]


@pytest.fixture
def prepare(lab):
    def run(*words, check=True):
        script = [sys.executable, paths.CHECKOUT / "contrib/setup/prepare_cloud.py", "--cloud", "member"]
        return lab.control.run(*script, *words, env={"OS_CLIENT_CONFIG_FILE": lab.info["clouds_yaml"]}, check=check)

    return run


@pytest.fixture
def name(lab):
    """A name for Neutron resources, which are deleted afterwards."""
    name = f"setup-{uuid.uuid4().hex[:8]}"
    yield name
    for router in named(lab, "routers", name):
        for port in lab.neutron.get("/ports", device_id=router["id"])["ports"]:
            lab.neutron.put(f"/routers/{router['id']}/remove_router_interface", {"port_id": port["id"]})
    for kind in ("trunks", "ports", "routers", "networks", "security-groups"):
        for resource in named(lab, kind, name):
            lab.neutron.delete(f"/{kind}/{resource['id']}")


def named(lab, kind, name):
    return lab.neutron.get(f"/{kind}", name=name)[kind.replace("-", "_")]


def test_a_member_prepares_a_dual_stack_nested_cluster_and_can_repeat_it(lab, prepare, name, tmp_path):
    member = cloud.neutron_api("member")
    router = cloud.create(member, "router", name=name)
    addresses = [{"subnet_id": lab.info["subnet_id"]}]
    parent = cloud.create(member, "port", name=name, network_id=lab.info["network_id"], fixed_ips=addresses)
    words = ["--name", name, "--router", name, "--trunk", name, *(f"--cidr={cidr}" for cidr in RANGES)]

    values = yaml.safe_load(prepare(*words).stdout)

    (network,), (group,), (trunk,) = (named(lab, kind, name) for kind in ("networks", "security-groups", "trunks"))
    subnets = {one["cidr"]: one["id"] for one in lab.neutron.get("/subnets", network_id=network["id"])["subnets"]}
    defaults = {"project": lab.info["project_id"], "pod_subnets": [subnets[cidr] for cidr in RANGES]}
    assert values == {
        "cloud": {"name": "member"},
        "config": {
            "neutron_defaults": defaults | {"pod_security_groups": [group["id"]]},
            "kubernetes": {"pod_vif_driver": "nested-vlan", "vif_pool_driver": "nested"},
            "pod_vif_nested": {"worker_nodes_subnets": [lab.info["subnet_id"]]},
        },
    }
    assert trunk["port_id"] == parent
    links = lab.neutron.get("/ports", device_id=router)["ports"]
    assert {ip["ip_address"] for port in links for ip in port["fixed_ips"]} == {"10.250.0.1", "fd10:250::1"}
    ingress = [rule for rule in group["security_group_rules"] if rule["direction"] == "ingress"]
    assert sorted((rule["ethertype"], rule["remote_group_id"]) for rule in ingress) == [
        ("IPv4", group["id"]),
        ("IPv6", group["id"]),
    ]

    again = prepare(*words, "--format", "conf")
    assert {line.split()[0] for line in again.stderr.splitlines()} == {"kept"}
    (tmp_path / "kuryr.conf").write_text(again.stdout)
    loaded = load("test", ["--config-file", str(tmp_path / "kuryr.conf")])
    assert (list(loaded.settings.neutron_defaults.subnets), loaded.warnings) == (defaults["pod_subnets"], ())

    other_range = prepare("--name", name, "--router", name, "--cidr", "10.251.0.0/24", check=False)
    assert (other_range.returncode, other_range.stdout) == (1, "")
    assert "is 10.250.0.0/24, not 10.251.0.0/24" in other_range.stderr


def test_a_misspelt_router_is_named_and_nothing_is_made(lab, prepare, name):
    result = prepare("--name", name, "--router", "rooter", "--cidr", RANGES[0], check=False)
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.startswith("error: this project sees no router 'rooter'")
    assert named(lab, "networks", name) == []
