"""The real servers keep the contracts that tests/unit checks on the stand-ins."""

import openstack
import pytest

from kuryr_pool.config.shared import Kubernetes
from kuryr_pool.kube.connection import connect
from tests.support.fault_rules import Answer
from tests.support.kube_contract import KubeContract
from tests.support.neutron_contract import NeutronContract, Project

pytestmark = pytest.mark.third_lab


class TestNeutron(NeutronContract):
    @pytest.fixture(scope="class")
    @staticmethod
    def project(lab, control_network):
        clouds = openstack.config.OpenStackConfig(config_files=[lab.info["clouds_yaml"]])
        with openstack.connection.Connection(config=clouds.get_one("admin")) as cloud:

            def call(method, path, query, body, headers):
                reply = cloud.network.request(path, method, params=query, json=body, headers=headers, raise_exc=False)
                return Answer(reply.status_code, reply.json() if reply.content else None)

            with Project.throw_away(call, "node1") as project:
                yield project


class TestKubernetes(KubeContract):
    @pytest.fixture(scope="class")
    @staticmethod
    def client(lab, control_network):
        return connect(Kubernetes(kubeconfig=lab.info["kubeconfig"]), "contract-test")
