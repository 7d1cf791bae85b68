"""What doctor says of the nodes before anything is installed."""

import pytest

from kuryr_pool.kube import paths
from tests.support.fault_rules import FOREVER, refuse

SYSTEM = f"{paths.NAMESPACES}/kube-system"


@pytest.fixture
def finding(cli, world):
    cli.transport = "kubernetes"
    world.add_namespace("kube-system")

    def find(check):
        neutron, login = world.neutron, ["--clouds-file", cli.clouds, "--os-cloud", "test"]
        ids = ["--subnet", neutron.subnet, "--security-group", neutron.group]
        report = cli.run("doctor", "-o", "json", *login, *ids).json["findings"]
        first = next(one for one in report if one["check"] == check)
        return first["level"], f"{first['message']} {first['fix']}"

    return find


@pytest.mark.parametrize(
    ("release", "level"),
    [
        ("5.4.0-216-generic", "error"),
        ("5.4.17-2136.307.3.el8uek.x86_64", "error"),
        ("4.19.0-27-cloud-amd64", "error"),
        ("4.18.0-305.el8.x86_64", "error"),
        ("4.18.0-348.el8.x86_64", "ok"),
        ("4.18.0-553.16.1.el8_10.x86_64", "ok"),
        ("5.10.0-35-amd64", "ok"),
        ("5.14.0-70.13.1.el9_0.x86_64", "ok"),
        ("6.1.0-37-cloud-amd64", "ok"),
        ("", "not checked"),
    ],
)
def test_a_kernel_that_is_too_old_is_named(finding, world, release, level):
    world.kube.admin("PATCH", f"{paths.NODES}/node1/status", {"status": {"nodeInfo": {"kernelVersion": release}}})

    found, text = finding("kernels")

    assert (found, f"node1 ({release})" in text and "Linux 5.10" in text) == (level, level == "error")


@pytest.mark.parametrize(("mode", "level"), [("ipvs", "error"), ('"ipvs"', "error"), ("nftables", "ok"), ('""', "ok")])
def test_kube_proxys_mode_is_read_from_kubeadms_config_map(finding, world, mode, level):
    config = f'detectLocalMode: ""\nipvs:\n  scheduler: ""\nkind: KubeProxyConfiguration\nmode: {mode}\n'
    document = {"metadata": {"name": "kube-proxy"}, "data": {"config.conf": config}}
    world.kube.admin("POST", f"{SYSTEM}/configmaps", document)

    assert finding("kube-proxy")[0] == level


def test_kube_proxys_mode_is_read_from_its_pods_flags(finding, world):
    containers = [{"name": "kube-proxy", "command": ["kube-proxy"], "args": ["--proxy-mode=ipvs"]}]
    metadata = {"name": "kube-proxy-node1", "labels": {"component": "kube-proxy"}}
    world.kube.admin("POST", f"{SYSTEM}/pods", {"metadata": metadata, "spec": {"containers": containers}, "status": {}})

    level, text = finding("kube-proxy")

    assert (level, "nftables or iptables" in text) == ("error", True)


def test_a_mode_that_cannot_be_seen_is_not_called_sound(finding, world):
    assert finding("kube-proxy")[0] == "not checked"
    world.kube.faults.on("GET .*/configmaps/.*", refuse(403), FOREVER)
    level, text = finding("kube-proxy")
    assert (level, "configmaps" in text) == ("not checked", True)
