"""Pods with no IPv4 address, in a dual-stack cluster and in one that has IPv6 alone.

The basic cases are in test_source_addresses.py and test_policies.py.
"""

import ipaddress

import pytest

from contrib.lab.kuryr_lab import addresses
from tests.support import policies
from tests.support.commands import doctors_findings, failed_checks
from tests.support.other_labs import replaced
from tests.support.pools import BRISK
from tests.support.waiting import eventually
from tests.support.workloads import HTTP_PORT, Namespace

pytestmark = pytest.mark.long
SMALL = {"vif_pool.ports_pool_min": 0, "vif_pool.ports_pool_batch": 1}


def failed_checks_on_warm_pools(lab):
    """The command's patience is not to be spent on Neutron."""
    lab.run("kuryr-pool", "pools", "create", *lab.info["nodes"], "--count", "3")
    return failed_checks(lab, *lab.info["nodes"])


def assert_ipv6_alone_works(namespace):
    probed = {"readinessProbe": {"httpGet": {"port": HTTP_PORT}, "periodSeconds": 1}}
    namespace.service("server", name="web")
    namespace.policy(policies.allow("ingress", policies.pods(app="friend"), on={"app": "server"}))
    server = namespace.pod("server", "node2", wait=False, container=probed)
    friend, stranger = (namespace.pod(name, "node1", wait=False) for name in ("friend", "stranger"))
    for pod in (server, friend, stranger):
        (address,) = pod.wait_until_ready().ips
        assert ipaddress.ip_address(address) in ipaddress.ip_network(addresses.POD_CIDR6)

    assert eventually(lambda: friend.seen_by(f"web.{namespace.name}.svc.cluster.local", 80)) == friend.ip
    assert eventually(lambda: stranger.fetch(friend.ip)) == "friend"
    assert stranger.fetch(server.ip, wait=1) is None


def test_connectivity_names_the_services_that_are_not_of_the_pods_family(lab):
    lab.configure(BRISK | SMALL, neutron_defaults__pod_subnets=lab.info["subnet6_id"])
    failed = failed_checks_on_warm_pools(lab)
    assert failed.keys() == {"DNS", "Kubernetes API"}
    assert all("The pods have no IPv4 address" in cause for cause in failed.values())


@pytest.mark.timeout(1200)
def test_a_cluster_whose_nodes_and_services_have_ipv6_alone(lab):
    with replaced(lab, "--ipv6-only"):
        nodes = lab.kube.get("/api/v1/nodes")["items"]
        listed = [one["address"] for node in nodes for one in node["status"]["addresses"] if one["type"] != "Hostname"]
        assert sorted(listed) == [addresses.management6(node) for node in lab.info["nodes"]]
        assert ":" in lab.kube.get("/api/v1/namespaces/default/services/kubernetes")["spec"]["clusterIP"]

        assert_ipv6_alone_works(Namespace.create(lab))
        assert failed_checks_on_warm_pools(lab) == {}
        assert doctors_findings(lab) == {}
        lab.check_invariants()
