"""The stand-ins keep the contracts that tests/lab checks on the real servers."""

import io
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
import urllib3

from kuryr_pool.kube.client import KubeClient
from tests.support.kube_contract import KubeContract
from tests.support.kube_standin import KubeStandIn
from tests.support.kube_standin_server import SharedKube
from tests.support.neutron_contract import NeutronContract, Project
from tests.support.neutron_standin import NeutronStandIn


class TestNeutronStandIn(NeutronContract):
    @pytest.fixture(scope="class")
    @staticmethod
    def project():
        neutron = NeutronStandIn()
        neutron.store.hosts.add("node1")
        with Project.throw_away(neutron.call, "node1") as project:
            yield project


class TestKubeStandIn(KubeContract):
    @pytest.fixture(scope="class")
    @staticmethod
    def client():
        return KubeStandIn().client


class TestServedKubeStandIn(KubeContract):
    @pytest.fixture(scope="class")
    @staticmethod
    def client():
        with SharedKube().served() as url:
            yield KubeClient(urllib3.PoolManager(), url, dict, connect_timeout=5)


def test_the_neutron_stand_in_gives_concurrent_wsgi_clients_distinct_addresses():
    neutron = NeutronStandIn()
    network = neutron.create("network")
    neutron.create("subnet", network_id=network["id"], cidr="10.0.0.0/22")
    body = json.dumps({"ports": [{"network_id": network["id"]}] * 50}).encode()

    def create(_):
        request = {"REQUEST_METHOD": "POST", "PATH_INFO": "/v2.0/ports", "CONTENT_LENGTH": len(body)}
        [reply] = neutron(request | {"wsgi.input": io.BytesIO(body)}, lambda status, headers: None)
        return json.loads(reply)["ports"]

    with ThreadPoolExecutor(8) as clients:
        addresses = {port["fixed_ips"][0]["ip_address"] for ports in clients.map(create, range(8)) for port in ports}
    assert len(addresses) == 400
