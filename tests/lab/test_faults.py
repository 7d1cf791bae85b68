"""The faults that are worth seeing on the real Neutron. tests/unit/controller has the rest."""

from pathlib import Path

import pytest

from tests.support.fault_proxy import FaultProxy
from tests.support.fault_rules import time_out_at_the_gateway
from tests.support.pools import wait_until_settled
from tests.support.waiting import eventually

NODE = "node1"
BATCH = 3


@pytest.fixture(scope="module")
def proxy(lab, control_network):
    """The controller reaches Neutron through it."""
    wait_until_settled(lab)  # what a stopped controller was making would land in the pools that the tests empty
    with FaultProxy(lab.info["neutron_url"]) as proxy:
        sizes = {"ports_pool_min": 1, "ports_pool_batch": BATCH, "ports_pool_update_frequency": 1, "audit_interval": 3}
        lab.configure(
            {f"vif_pool.{name}": value for name, value in sizes.items()}, neutron__endpoint_override=proxy.url
        )
        yield proxy
        lab.configure()


@pytest.fixture
def empty_pools(lab, proxy):
    lab.check_invariants()
    wait_until_settled(lab)
    lab.run("kuryr-pool", "pools", "free")


def port_ids(lab):
    return {port["id"] for port in lab.ports(device_owner="compute:kuryr", **{"binding:host_id": NODE})}


def reasons(pod):
    return {event["reason"] for event in pod.events()}


def test_a_bulk_create_that_times_out_at_a_proxy_is_adopted_and_not_repeated(lab, proxy, empty_pools, namespace):
    before = port_ids(lab)
    proxy.faults.calls.clear()
    proxy.faults.on("POST /v2.0/ports", time_out_at_the_gateway)
    pod = namespace.pod("web", NODE)

    def made():
        """How the rest of the batch is split depends on Neutron's pace."""
        first, *rest = [(call.status, len(call.body["ports"])) for call in proxy.faults.seen("POST /v2.0/ports")]
        new = port_ids(lab) - before
        assert (first, {status for status, _ in rest}) == ((504, 1), {201})
        assert len(new) == 1 + sum(count for _, count in rest) <= BATCH
        assert new <= lab.inventories()[NODE].spec.ports.keys()
        return new

    wait_until_settled(lab)
    assert pod.vifs[0].port_id in eventually(made)
    lab.check_invariants()


def test_a_pod_waits_for_quota_with_an_event_and_starts_when_it_is_raised(lab, empty_pools, namespace):
    quota = f"/quotas/{lab.info['project_id']}"
    lab.neutron.put(quota, {"quota": {"port": 0, "force": True}})
    try:
        pod = namespace.pod("web", NODE, wait=False)
        eventually(lambda: "NeutronQuotaExceeded" in reasons(pod), timeout=30)
        lab.http("control", 8082, "/alive")
    finally:
        lab.neutron.put(quota, {"quota": {"port": -1}})
    pod.wait_until_ready(timeout=45)
    lab.check_invariants()


def test_ports_deleted_behind_our_back_are_replaced_and_their_pod_is_told(lab, proxy, namespace):
    victim = namespace.pod("victim", NODE)
    wait_until_settled(lab)
    deleted = set(lab.inventories()[NODE].spec.ports) & port_ids(lab)
    for port_id in deleted:
        lab.neutron.delete(f"/ports/{port_id}")
    eventually(lambda: "PortLost" in reasons(victim), timeout=30)
    eventually(lambda: deleted.isdisjoint(lab.inventories()[NODE].spec.ports), timeout=30)
    server, client = (namespace.pod(name, NODE) for name in ("server", "client"))
    assert client.fetch(server.ip) == "server"
    lab.check_invariants()


@pytest.mark.long
def test_pods_on_a_cold_pool_all_start_while_a_batch_outlasts_the_time_out(lab, namespace):
    """Neutron takes seconds for ten ports, so a time-out of two makes it too slow."""
    lab.configure(neutron__timeout=2, vif_pool__ports_pool_min=0)
    lab.run("kuryr-pool", "pools", "free")
    access_log = Path(lab.info["neutron_access_log"])
    logged, controller_log = len(access_log.read_text()), len(lab.log("controller"))

    pods = namespace.deployment("web", NODE).scale(30)

    calls = [line.split() for line in access_log.read_text()[logged:].splitlines()]
    creates = [
        (int(status), int(took)) for _, method, path, status, took, *_ in calls if method == "POST" if "ports" in path
    ]
    assert max(took for _, took in creates) > 2000
    assert {status for status, _ in creates} == {201}
    assert [call for call in calls if call[1] == "DELETE" or call[3] == "500"] == []
    told = {
        event["reason"]
        for pod in pods
        for event in pod.events()
        if event["source"].get("component") == "kuryr-controller"
    }
    assert told == set()
    assert "PortBindingFailed" not in lab.log("controller")[controller_log:]
    lab.check_invariants()
