"""Bare metal without an administrator: a member, and the rules that docs/security.md gives the cloud's operator."""

import re

import pytest

from contrib.lab.kuryr_lab import cloud, openstack, paths
from kuryr_pool.model.choices import FIXED_ADDRESS
from tests.support.commands import doctors_findings
from tests.support.pools import BRISK, pooled_ports
from tests.support.waiting import eventually

pytestmark = pytest.mark.long
POLICY = paths.ETC / "policy.yaml"


@pytest.fixture
def binder(lab):
    """The options that log in as a member with the further role."""
    keystone = cloud.keystone_api()
    user = cloud.create(keystone, "user", name="binder", domain_id="default", password=openstack.password())
    role, (member,) = cloud.create(keystone, "role", name="port_binder"), keystone.get("/roles", name="member")["roles"]
    for one in (role, member["id"]):
        keystone.put(f"/projects/{lab.info['project_id']}/users/{user}/roles/{one}")
    yield {"neutron.username": "binder", "neutron.project_name": "pods"}
    lab.configure(BRISK)
    POLICY.unlink(missing_ok=True)
    lab.stop("neutron")
    lab.start("neutron")
    keystone.delete(f"/users/{user}")
    keystone.delete(f"/roles/{role}")


def test_doctor_names_the_missing_right_and_the_documented_rules_are_enough(lab, binder, namespace):
    lab.configure(BRISK | binder)
    assert "binding:host_id" in doctors_findings(lab)["rights"]

    (rules,) = re.findall(r"```yaml\n(\"create_port.*?)```", (paths.CHECKOUT / "docs/security.md").read_text(), re.S)
    with lab.stopped("neutron"):
        POLICY.write_text(rules)

    old = pooled_ports(lab, "node1")
    eventually(lambda: lab.run("kuryr-pool", "pools", "free", "node1", "--yes", check=False).returncode == 0)
    eventually(lambda: not lab.ports(id=[*old, "none"]), timeout=120, interval=0.5)
    peer = namespace.pod("peer", "node1")
    homes = []
    for node in ("node1", "node2"):
        pod = namespace.pod("db", node, annotations={FIXED_ADDRESS: "true"})
        assert eventually(lambda pod=pod: peer.fetch(pod.ip)) == "db"
        homes.append((pod.port["id"], pod.port["binding:host_id"]))
        pod.delete()
    assert homes == [(homes[0][0], "node1"), (homes[0][0], "node2")]
    eventually(lambda: doctors_findings(lab) == {}, timeout=120, interval=1)
    lab.check_invariants()
