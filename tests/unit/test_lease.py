"""The election, on a virtual clock."""

import contextlib

import pytest
import urllib3

from kuryr_pool.config.shared import Kubernetes
from kuryr_pool.kube import paths
from kuryr_pool.kube.client import KubeClient, KubeError
from kuryr_pool.kube.lease import LEASE_NAME, Election
from kuryr_pool.model.trouble import NotYetError
from tests.support.fault_rules import FOREVER, lose_reply, refuse
from tests.support.kube_standin import Feed, KubeStandIn

LEASE = paths.named(paths.leases("kube-system"), LEASE_NAME)


class Candidate:
    def __init__(self, world):
        self.tenures, self.paused, self.due = [], False, 0
        self.election = Election(world.kube.client, Kubernetes(), self.tenures.append, clock=lambda: world.now)
        self.feed = Feed(world.kube, self.election.leases)
        self.feed.relist()

    @property
    def may_write(self):
        with contextlib.suppress(NotYetError, IndexError):
            self.tenures[-1].check()
            return True
        return False

    def turn(self, now):
        with contextlib.suppress(KubeError):
            self.feed.follow()
        if now >= self.due:
            self.due = now + self.election.step()


class World:
    def __init__(self):
        self.now, self.kube, self.candidates = 0, KubeStandIn(), []
        self.kube.admin("POST", paths.NAMESPACES, {"metadata": {"name": "kube-system"}})

    def join(self):
        self.candidates.append(Candidate(self))
        self.run(1)
        return self.candidates[-1]

    def run(self, seconds):
        for _ in range(seconds):
            self.now += 1
            for candidate in self.candidates:
                if not candidate.paused:
                    candidate.turn(self.now)
            assert sum(candidate.may_write for candidate in self.candidates) <= 1


@pytest.fixture
def world():
    world = World()
    yield world
    for candidate in world.candidates:
        candidate.election.stop()


def test_the_first_leads_in_one_tenure_for_as_long_as_it_renews(world):
    first, second = world.join(), world.join()
    world.run(600)
    assert (len(first.tenures), first.may_write, second.tenures) == (1, True, [])
    assert (first.election.another_leads, second.election.another_leads) == (False, True)


def test_a_paused_leader_stops_writing_before_the_standby_leads_and_then_stands_down(world):
    first, second = world.join(), world.join()
    first.paused = True
    world.run(10)
    assert (first.may_write, second.may_write) == (False, False)
    world.run(6)
    assert second.may_write
    first.paused = False
    world.run(60)
    assert (first.tenures[0].ended.is_set(), second.may_write) == (True, True)
    assert world.kube.admin("GET", LEASE)["spec"]["leaseTransitions"] == 1


def test_a_leader_that_stops_frees_the_lease_at_once(world):
    first, second = world.join(), world.join()
    first.paused = True
    first.election.stop()
    world.run(1)
    assert second.may_write


def test_a_tenure_outlasts_an_outage_during_which_it_writes_nothing(world):
    leader = world.join()
    outage = world.kube.faults.on(".*", refuse(503), FOREVER)
    world.run(120)
    assert not leader.may_write
    outage.lift()
    world.run(1)
    assert (leader.may_write, len(leader.tenures)) == (True, 1)


def test_a_renewal_whose_reply_is_lost_ends_no_tenure(world):
    leader = world.join()
    world.kube.faults.on("PUT .*", lose_reply)
    world.run(30)
    assert (leader.may_write, len(leader.tenures)) == (True, 1)


@pytest.mark.parametrize("cause", ["deleted", "restored", "resigned"])
def test_a_new_tenure_follows_when_the_lease_is(world, cause):
    leader = world.join()
    snapshot = world.kube.snapshot()
    world.run(60)
    if cause == "deleted":
        world.kube.admin("DELETE", LEASE)
    elif cause == "restored":
        world.kube.restore(snapshot)
    else:
        leader.election.resign(leader.tenures[0])
    world.run(6)
    assert ([tenure.ended.is_set() for tenure in leader.tenures], leader.may_write) == ([True, False], True)


def test_a_standby_whose_watch_waits_in_the_future_still_takes_over(world):
    first, second = world.join(), world.join()
    snapshot = world.kube.snapshot()
    world.run(60)
    first.paused = True
    world.kube.restore(snapshot)
    world.run(33)
    assert second.may_write


class SlowKube:
    """The way to a server that takes `delays` for the next requests, and then `latency` for each."""

    def __init__(self, world, latency, delays=()):
        self.world, self.latency, self.delays = world, latency, list(delays)
        self.tenures, self.gaps = [], 0
        client = KubeClient(self, "http://kubernetes.invalid", dict, connect_timeout=1)
        self.election = Election(client, Kubernetes(), self.tenures.append, clock=lambda: world.now)
        self.election.leases.synced.set()

    def urlopen(self, method, url, body, headers, timeout, **_):
        takes = self.delays.pop(0) if self.delays else self.latency
        self.world.now += min(takes, timeout.read_timeout)
        self.gaps += bool(self.tenures) and self.world.now >= self.tenures[-1].deadline
        if takes > timeout.read_timeout:
            raise urllib3.exceptions.TimeoutError
        return self.world.kube.urlopen(method, url, body, headers)

    def run(self, steps):
        for _ in range(steps):
            pause = self.election.step()
            self.world.now += pause
        self.election.stop()
        return self


@pytest.mark.parametrize("latency", [2.5, 4.9])
def test_a_leader_never_stops_writing_while_a_busy_server_takes_seconds_for_each_renewal(world, latency):
    leader = SlowKube(world, latency).run(50)
    assert (len(leader.tenures), leader.gaps) == (1, 0)


def test_a_server_that_is_slower_still_elects_a_leader_and_keeps_it(world):
    leader = SlowKube(world, 8).run(50)
    assert len(leader.tenures) == 1
    assert world.now - leader.tenures[0].deadline < 1


def test_a_renewal_on_a_dead_connection_is_repeated_before_the_deadline(world):
    leader = SlowKube(world, 0.1, delays=[0.1, 0.1, 1000]).run(10)
    assert (len(leader.tenures), leader.gaps) == (1, 0)


def test_a_renewal_that_is_told_to_wait_does(world):
    leader = world.join()
    world.kube.faults.on("PUT .*", refuse(429, retry_after=3))
    assert leader.election.step() == 3
