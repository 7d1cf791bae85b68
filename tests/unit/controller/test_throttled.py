"""A rate limit that outlasts a call's patience is waited out in the queues, and is nobody's refusal."""

import types

from kuryr_pool.runtime import throttling
from tests.support.fault_rules import before, refuse


def times_of(world, faults, pattern, times):
    """Answer so many calls with 429 and two minutes, and return the list of their times."""
    sent, wait = [], refuse(429, retry_after=120)
    faults.on(pattern, lambda work: before(lambda: sent.append(world.now))(lambda: wait(work)), times)
    return sent


def test_a_create_is_sent_again_no_sooner_than_told_and_its_pod_learns_why_it_waits(world):
    world.start()
    sent = times_of(world, world.neutron.faults, "POST /ports", 2)
    pod = world.create_pod()
    world.wait_for(pod)
    assert round(sent[1] - sent[0]) >= 120
    assert list(pod.events) == ["RateLimited"]
    world.settle()


def test_an_annotation_is_sent_again_no_sooner_than_told_and_with_no_event(world):
    world.start()
    sent = times_of(world, world.kube.faults, "PATCH .*/pods/.*", 2)
    pod = world.create_pod()
    world.wait_for(pod)
    assert round(sent[1] - sent[0]) >= 120
    assert pod.events == {}


def test_the_wait_for_a_rate_limit_does_not_pass_for_a_slow_neutron(world, monkeypatch):
    def sleep(seconds):
        world.now += seconds

    monkeypatch.setattr(throttling, "time", types.SimpleNamespace(sleep=sleep))
    world.start(ports_pool_min=0, ports_pool_batch=5)
    world.neutron.faults.on("POST /ports", refuse(429, retry_after=50))
    world.start_pod()
    world.run(10)
    world.neutron.faults.calls.clear()
    world.start_pod("node2")
    world.run(10)
    assert max(len(call.body["ports"]) for call in world.neutron.faults.seen("POST /ports")) == 4
