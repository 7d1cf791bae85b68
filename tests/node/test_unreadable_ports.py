"""A port whose entry in the inventory is malformed is reported, and stays as it is."""

import pytest

from tests.node.machine import until
from tests.node.rig import ip, new_port
from tests.support.waiting import throughout


@pytest.mark.parametrize("restart", [False, True])
def test_an_unreadable_port_is_broken_but_undisturbed_and_serves_again_once_mended(rig, ovs, restart):
    parked = new_port()
    rig.park(parked)
    running, plugged = rig.run_pod(), ovs.interfaces_of(parked)
    entries = rig.spec.ports

    rig.write(ports={}, unreadable_ports=dict.fromkeys(entries, "a bad MAC"))
    if restart:
        rig.restart()

    assert rig.run_pod().namespace.reaches(ip(running.port))
    throughout(lambda: ovs.interfaces_of(parked) == plugged, seconds=1)
    status = rig.status()
    assert {port_id for port_id, cause in status.broken.items() if "a bad MAC" in cause} == set(entries)
    assert status.held == {running.port.id: running.pod.key}

    rig.write(ports=rig.spec.ports | entries, unreadable_ports={})
    until(lambda: not rig.status().broken)
    assert rig.run_pod(parked).namespace.reaches(ip(running.port))
