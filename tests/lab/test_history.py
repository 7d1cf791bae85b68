"""Who had an address when, against the real controller, kubelet and API server."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from contrib.lab.kuryr_lab.pods import pod_spec
from tests.support.pools import BRISK, pooled_ports
from tests.support.waiting import eventually

_LOGGED = re.compile(r"port-history (\{.*\})")


def ask(lab, *words):
    return json.loads(lab.run("kuryr-pool", *words, "-o", "json").stdout)


def run_short_pods(namespace, count, at_once):
    """Return each pod's UID, its address, and a time at which kubelet says that it ran."""

    def run(number):
        name = f"short-{number}"
        namespace.create_pod(name, pod_spec("node1", seconds=1))

        def ended():
            pod = namespace.api.get(f"{namespace.path}/pods/{name}")
            return pod["status"]["phase"] == "Succeeded" and pod

        pod = eventually(ended, timeout=240, interval=0.2)
        namespace.api.delete(f"{namespace.path}/pods/{name}")
        state = pod["status"]["containerStatuses"][0]["state"]["terminated"]
        vifs = json.loads(pod["metadata"]["annotations"]["pool.kuryr.openstack.org/vifs"])
        return pod["metadata"]["uid"], vifs["interfaces"][0]["addresses"][0].partition("/")[0], state["startedAt"]

    with ThreadPoolExecutor(at_once) as workers:
        return list(workers.map(run, range(count)))


def assert_known_after_a_kill_and_pools_free(lab, ran):
    lab.kill("controller")
    lab.start("controller")
    eventually(lambda: lab.run("kuryr-pool", "pools", "free", "node1", check=False).returncode == 0, interval=0.5)
    assert not {address for _, address, _ in ran} & {
        ip["ip_address"] for port in lab.ports() for ip in port["fixed_ips"]
    }
    listed = {address: ask(lab, "history", address)["holdings"] for address in {address for _, address, _ in ran}}
    for uid, address, when in ran:
        assert [(one["uid"], one["began_by"]) for one in listed[address] if _was_held_in(one, when)] == [(uid, None)]
    in_order = sorted(ran, key=lambda one: one[2])
    for uid, address, when in {*in_order[::20], *in_order[-2:]}:
        answer = ask(lab, "explain", address, "--at", when)
        assert ([one["uid"] for one in answer["holdings"]], answer["certain"]) == ([uid], True), answer


def _was_held_in(holding, second):
    return holding["began"][:19] <= second[:19] <= (holding["ended_after"] or holding["ended"])[:19]


def test_a_few_short_pods_are_known_after_a_kill_and_pools_free_and_are_in_the_log(lab, namespace):
    lab.configure(BRISK)
    ran = run_short_pods(namespace, 5, at_once=5)

    def logged():
        lines = map(json.loads, _LOGGED.findall(lab.log("controller")))
        return sorted((one["uid"], one["event"]) for one in lines if one["namespace"] == namespace.name)

    eventually(lambda: logged() == sorted((uid, event) for uid, _, _ in ran for event in ("take", "release")))
    assert_known_after_a_kill_and_pools_free(lab, ran)


@pytest.mark.long
@pytest.mark.timeout(1200)
def test_200_short_pods_on_10_addresses_are_known_after_a_kill_and_pools_free(lab, namespace):
    lab.configure({**BRISK, "vif_pool.ports_pool_min": 0, "vif_pool.ports_pool_batch": 1})
    ask(lab, "pools", "free", "node1")
    ask(lab, "pools", "create", "node1", "-n", "10")
    quota, project = f"/quotas/{lab.info['project_id']}", {"project_id": lab.info["project_id"]}
    lab.neutron.put(quota, {"quota": {"port": len(lab.neutron.get("/ports", **project)["ports"])}})
    try:
        ran = run_short_pods(namespace, 200, at_once=10)
        assert len(pooled_ports(lab, "node1")) == len({address for _, address, _ in ran}) == 10
        assert_known_after_a_kill_and_pools_free(lab, ran)
    finally:
        lab.neutron.put(quota, {"quota": {"port": -1}})
