"""Two controllers and one Lease."""

import pytest

from tests.support.pools import BRISK, held_ports, wait_until_settled
from tests.support.waiting import eventually

LEASE = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/kuryr-controller"


def holder(lab):
    return lab.kube.get(LEASE)["spec"]["holderIdentity"]


@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_the_standby_takes_over_the_pools_as_they_are(lab, namespace, ending):
    lab.configure(BRISK)
    first = namespace.pod("first", "node1")
    wait_until_settled(lab)
    lab.start("standby")
    leader, ports = holder(lab), {port["id"] for port in lab.ports()}

    getattr(lab, ending)("controller")
    second = namespace.pod("second", "node1")

    assert holder(lab) != leader
    assert second.vifs[0].port_id in ports
    assert first.fetch(second.ip) == "second"
    assert ports <= {port["id"] for port in lab.ports()}


def test_a_leader_that_wakes_from_a_pause_stands_down_and_does_no_harm(lab, namespace):
    lab.configure(BRISK)
    lab.start("standby")
    leader, web = holder(lab), namespace.deployment("web")
    web.scale(16, wait=False)
    eventually(lambda: len(held_ports(lab)) >= 2, interval=0.02)

    lab.pause("controller")
    eventually(lambda: holder(lab) != leader)
    pods = web.wait_for(16)
    before = {pod.name: pod.vifs for pod in pods}
    lab.resume("controller")

    eventually(lambda: "kuryr_controller_leader 0.0" in lab.http("control", 9654, "/metrics"))
    assert lab.http("control", 8082, "/alive") == "ok"
    assert {pod.name: pod.vifs for pod in web.wait_for(16)} == before
    assert held_ports(lab) <= {port["id"] for port in lab.ports()}
    lab.check_invariants()
