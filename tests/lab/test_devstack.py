"""The DevStack plugin's phases, on a cluster that has never seen the product."""

import ipaddress

import pytest

from contrib.lab.kuryr_lab import openstack
from tests.support.devstack import STACK, devstack_variables
from tests.support.other_labs import without_product
from tests.support.workloads import Namespace

pytestmark = pytest.mark.long
SERVICES = {"control": "kuryr-kubernetes", "node1": "kuryr-daemon", "node2": "kuryr-daemon"}


@pytest.fixture(scope="module", autouse=True)
def _bare_lab(lab):
    with without_product(lab):
        yield


def test_pods_run_on_what_the_plugin_configured_and_started(lab, tmp_path):
    def run_phases(*phases):
        for host, service in SERVICES.items():
            local_conf = {
                "ENABLED_SERVICES": service,
                "KURYR_KUBECONFIG": lab.info["kubeconfig"],
                "KURYR_NEUTRON_DEFAULT_ROUTER": "pods",
                "KEYSTONE_SERVICE_URI": lab.info["keystone_url"],
                "REGION_NAME": openstack.REGION,
                "SERVICE_PASSWORD": "it's $ecret: #1",
                "OS_CLIENT_CONFIG_FILE": lab.info["clouds_yaml"],
                "OS_CLOUD": "admin",
            }
            lab.host(host).run(STACK, *phases, env=devstack_variables(tmp_path / host) | local_conf)

    run_phases("stack/pre-install", "stack/install", "stack/post-config", "stack/extra", "stack/test-config")

    namespace = Namespace.create(lab)
    client, server = namespace.pod("client", "node1"), namespace.pod("server", "node2")
    assert client.fetch(server.ip) == "server"
    assert ipaddress.ip_address(server.ip) in ipaddress.ip_network("10.244.0.0/16")
    assert server.port["project_id"] == lab.run("openstack", "project", "show", "k8s", "-fvalue", "-cid").stdout.strip()

    namespace.delete()
    run_phases("unstack", "clean")
    for host in SERVICES:
        assert "kuryr" not in lab.host(host).run("ps", "-eo", "comm").stdout
        assert lab.host(host).run("find", tmp_path / host / "etc", "/etc/cni/net.d", "-type", "f").stdout == ""
