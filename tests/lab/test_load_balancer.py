"""The Kubernetes API, Keystone and Neutron behind haproxy."""

import json
import re
from collections import Counter
from contextlib import contextmanager

import pytest

from contrib.lab.kuryr_lab import haproxy, image
from tests.support.pools import BRISK, wait_until_settled
from tests.support.waiting import eventually

pytestmark = pytest.mark.third_lab
COMPLAINT = re.compile(r".* (?:WARNING|ERROR) .*(?:\b429 |\(429\)|WATCH|Connection aborted).*")
BATCH = 2
SMALL = {"vif_pool.ports_pool_min": 0, "vif_pool.ports_pool_batch": BATCH}


@contextmanager
def behind_haproxy(lab, idle_seconds):
    """Gives a function for what the product has complained of since."""
    with haproxy.running(idle_seconds):
        try:
            lab.configure(BRISK | SMALL | haproxy.options())
            logged = {part: len(lab.log(part)) for part in ("controller", *(f"daemon@{one}" for one in lab.workers))}
            yield lambda: [line for part, size in logged.items() for line in COMPLAINT.findall(lab.log(part)[size:])]
        finally:
            lab.restore()
            lab.configure(BRISK)


def command(lab, *words):
    return lab.run("kuryr-pool", "--kubeconfig", haproxy.KUBECONFIG, *words).stdout


def quiet_watches():
    """Those of a kind that no test here changes, and that the controller and every daemon watch."""
    return [one for one in haproxy.exchanges() if "/networkpolicies?" in one.url and "watch=true" in one.url]


def watchers_within(idle_seconds):
    """How many watches each client has had that were shorter than the limit, and were not cut."""
    return Counter(
        one.client
        for one in quiet_watches()
        if (one.status, one.ending) == (200, "--")
        and int(re.search(r"timeoutSeconds=(\d+)", one.url)[1]) < idle_seconds
    )


def further_lists():
    """Each client lists before it watches, so a list after the end of its first watch is a further one."""
    watching, again = set(), []
    for one in haproxy.exchanges():
        if one.status == 200 and "/networkpolicies?" in one.url and "watch=true" in one.url:
            watching.add((one.client, one.agent))
        elif (one.client, one.agent) in watching and "/networkpolicies?limit=500" in one.url:
            again.append(one)
    return again


def test_pods_start_and_commands_work_behind_an_idle_limit_and_a_rate_limit(lab, namespace):
    idle = 4
    with behind_haproxy(lab, idle) as complaints:
        command(lab, "pools", "free", "node1", "--yes")
        server, client = namespace.pod("server", "node2", wait=False), namespace.pod("client", "node1")
        assert client.fetch(server.wait_until_ready().ip) == "server"

        eventually(lambda: len(watchers_within(idle)) == 1 + len(lab.workers), interval=0.5)

        assert further_lists() == []
        assert complaints() == []
        throttled = {one.api for one in haproxy.exchanges() if one.status == 429}
        assert throttled == {haproxy.KUBERNETES, haproxy.KEYSTONE, haproxy.NEUTRON}
        wait_until_settled(lab)  # so that the restart leaves no create under way


@pytest.mark.long
@pytest.mark.timeout(900)
def test_nothing_fails_or_is_listed_anew_in_minutes_behind_a_limit_of_20_seconds(lab, namespace):
    """It ends before etcd's compaction, which expires a quiet watch of the lab's server with or without a proxy."""
    lease = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/kuryr-controller"
    with behind_haproxy(lab, 20) as complaints:
        leading = lab.kube.get(lease)["spec"]["acquireTime"]
        web = namespace.deployment("web")
        for watches in (1, 3, 5):
            # By now every pooled connection to the cloud has been closed.
            eventually(lambda n=watches: min(watchers_within(20).values(), default=0) >= n, timeout=120, interval=1)
            command(lab, "pools", "free", "--yes")
            web.scale(watches + 1)
        assert further_lists() == []

        assert json.loads(command(lab, "status", "-o", "json"))["troubles"] == []
        command(lab, "doctor")
        command(lab, "connectivity", "--image", image.NAME)
        assert complaints() == []
        assert lab.kube.get(lease)["spec"]["acquireTime"] == leading
        lab.check_invariants()


@pytest.mark.long
def test_a_create_that_haproxy_cuts_with_504_is_adopted_and_not_repeated(lab, namespace):
    def creates():
        return [one.status for one in haproxy.exchanges() if (one.method, one.url) == ("POST", "/v2.0/ports")]

    with behind_haproxy(lab, 20):
        namespace.pod("first", "node1")  # so that the create is the next refill's first call
        wait_until_settled(lab)
        command(lab, "pools", "free", "node1", "--yes")
        before, created = {port["id"] for port in lab.ports()}, creates().count(201)
        lab.pause("neutron")
        pod = namespace.pod("second", "node1", wait=False)
        eventually(lambda: 504 in creates(), interval=0.5)
        assert creates().count(201) == created
        lab.resume("neutron")

        pod.wait_until_ready()
        wait_until_settled(lab)
        lab.check_invariants()
        new = {port["id"] for port in lab.ports()} - before
        assert pod.vifs[0].port_id in new
        assert len(new) == BATCH
