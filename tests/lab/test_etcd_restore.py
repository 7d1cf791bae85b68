"""etcd goes back to a real snapshot under a controller and daemons that run on."""

from concurrent.futures import ThreadPoolExecutor

from tests.support.lab import run_lab
from tests.support.pools import BRISK, held_ports
from tests.support.waiting import eventually

LOST_WRITES = 600  # more than the restored cluster makes during the test


def product_processes(lab):
    places = (("control", "controller"), ("node1", "daemon"), ("node2", "daemon"))
    return [lab.host(host).run("cat", f"/run/lab/{service}.pid").stdout for host, service in places]


def test_new_pods_start_after_etcd_is_restored_and_no_port_is_shared_or_lost(lab, namespace):
    lab.configure(BRISK)
    old = namespace.pod("old", "node1")
    vifs, processes = old.vifs, product_processes(lab)
    run_lab("snapshot")
    namespace.deployment("forgotten", "node1").scale(6)
    filler = {"metadata": {"generateName": "filler-"}}
    with ThreadPoolExecutor(4) as writers:
        list(writers.map(lambda _: lab.kube.post(f"{namespace.path}/configmaps", filler), range(LOST_WRITES)))

    run_lab("restore")
    new = [namespace.pod(f"new-{number}", f"node{number % 2 + 1}", wait=False) for number in range(4)]

    eventually(lambda: all(pod.ips for pod in new), timeout=60, interval=0.5)
    for pod in new:
        assert eventually(lambda pod=pod: pod.wait_until_ready().fetch(old.ip)) == "old"
    assert (old.vifs, product_processes(lab)) == (vifs, processes)
    assert held_ports(lab) <= {port["id"] for port in lab.ports()}
    lab.check_invariants()
