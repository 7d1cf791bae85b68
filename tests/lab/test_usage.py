"""usage against Neutron's own counts, and the shipped alerts against the metrics of limits that are nearly spent."""

import json

import pytest

from tests.support.alerts import check_that_it_fires
from tests.support.pools import BRISK, held_ports, wait_until_settled
from tests.support.waiting import eventually

pytestmark = pytest.mark.third_lab


def test_usage_agrees_with_neutron_and_a_nearly_spent_quota_makes_its_alert_true(lab, make_namespace, tmp_path):
    lab.configure(BRISK)
    project, subnet, namespace = lab.info["project_id"], lab.info["subnet_id"], make_namespace()
    for name in ("one", "two"):
        namespace.pod(name, "node1")
    quota = f"/quotas/{project}"

    def quota_used():
        return lab.neutron.get(f"{quota}/details")["quota"]["port"]["used"]

    def agrees():
        # Earlier tests' ports may still be going, so the limit follows.
        limit = quota_used() + 9
        lab.neutron.put(quota, {"quota": {"port": limit, "force": True}})
        usage = json.loads(lab.run("kuryr-pool", "usage", "-o", "json").stdout)
        rooms = {room["id"]: room for room in usage["room"]}
        assert (usage["total"]["held"], usage["total"]["total"]) == (len(held_ports(lab)), len(lab.ports()))
        assert [row["held"] for row in usage["rows"] if row["name"] == namespace.name] == [2]
        assert (rooms[project]["size"], rooms[project]["used"]) == (limit, limit - 9)
        network = lab.neutron.get(f"/network-ip-availabilities/{lab.info['network_id']}")["network_ip_availability"]
        (addresses,) = [one for one in network["subnet_ip_availability"] if one["subnet_id"] == subnet]
        # Neutron counts the router's address too, which lies outside the allocation pools.
        assert (rooms[subnet]["size"], rooms[subnet]["used"] + 1) == (addresses["total_ips"], addresses["used_ips"])
        return rooms[project]

    wait_until_settled(lab)
    try:
        room = eventually(agrees, timeout=120, interval=1)
        assert room["nearly_spent"]
        check_that_it_fires(lab, tmp_path, "KuryrPortQuotaLow", f'{{project="{project}"}}', room["free"])
    finally:
        lab.neutron.put(quota, {"quota": {"port": -1}})
