"""Who had it: explain --at and history, in front of the real controller."""

import json
import logging
import random
from dataclasses import dataclass

import pytest

from kuryr_pool.history import archive, journal
from kuryr_pool.history.archive import PAGES
from kuryr_pool.kube import paths
from kuryr_pool.model.annotation import VIFS_ANNOTATION
from kuryr_pool.model.cluster import NETWORKS_ANNOTATION
from kuryr_pool.model.holding import pack
from kuryr_pool.model.times import time_text
from tests.support.fault_rules import FOREVER, Late, crash_after, crash_before, lose_reply, refuse

DAY = 86400
PAGE_WRITES = "(POST|PUT) .*/porthistories.*"
TEN_ADDRESSES = {"ports_pool_min": 0, "ports_pool_batch": 10, "ports_pool_max": 10}
EXTRAS = {"multi_vif_drivers": ("npwg_multiple_interfaces",), "allowed_networks": ("*",)}
MIRROR = {"kubernetes.io/config.mirror": "hash-of-the-manifest"}


@dataclass(frozen=True)
class Ran:
    name: str
    uid: str
    ip: str
    mac: str
    port: str
    at: str


def now(world):
    return time_text(int(world.now * 1000))


def seen(world, pod):
    return Ran(pod.name, pod.uid, pod.ip, pod.vifs[0].mac, pod.port_id, now(world))


def run_pods(world, count=1, *where, seconds=2, **details):
    pods = world.start_pods(count, *where, **details)
    world.run(seconds / 2)
    ran = [seen(world, pod) for pod in pods]
    world.run(seconds / 2)
    for pod in pods:  # Their releases do not share a write.
        pod.delete()
        world.run(0.05)
    world.run(0.95)
    return ran


def run_waves(world, waves):
    """Each has ten pods, on the same ten ports."""
    ran = []
    for _ in range(waves):
        ran += run_pods(world, 10)
        world.run(25)
    return ran


def at(cli, subject, time):
    return cli.run("explain", subject, "--at", time, "-o", "json").json


def uids(answer):
    return [one["uid"] for one in answer["holdings"]]


def assert_known(cli, ran):
    answers = [at(cli, one.ip, one.at) for one in ran]
    assert [(uids(answer), answer["certain"]) for answer in answers] == [([one.uid], True) for one in ran]


def pages(world):
    return {name: page for (_, name), page in sorted(world.kube.objects["porthistories"].items())}


def change_page(world, name, **spec):
    return world.kube.admin("PATCH", paths.named(PAGES, name), {"spec": spec})


def change_note(world, note):
    for node in world.nodes:
        world.kube.admin("PATCH", paths.named(paths.INVENTORIES, node), {"spec": {"history": note}})


def logged(caplog):
    lines = [one.getMessage() for one in caplog.records]
    return [json.loads(line.removeprefix("port-history ")) for line in lines if line.startswith("port-history ")]


@pytest.fixture
def small_pages(monkeypatch):
    monkeypatch.setattr(archive, "MOST_HOLDINGS", 10)
    monkeypatch.setattr(journal, "_PODS_A_BATCH", 10)


# Questions


def test_an_address_a_mac_or_a_ports_id_names_the_pod_that_had_it_then(either_way, world):
    cli = either_way
    cli.start(ports_pool_min=0, ports_pool_batch=1)
    [first] = run_pods(world, name="first")
    world.run(25)
    second = world.start_pod(name="second")
    assert second.ip == first.ip
    for subject in (first.ip, f"{first.ip}/16", first.mac.upper(), first.port):
        answer = cli.ask("explain", subject, "--at", first.at)
        [holding] = answer["holdings"]
        assert answer["summary"] == f"Pod default/first had it at {first.at}."
        assert [holding[key] for key in ("uid", "node", "interface")] == [first.uid, "node1", "eth0"]
        assert holding["began"] < first.at < holding["ended"]
    assert uids(cli.ask("explain", first.ip, "--at", "0s")) == [second.uid]


def test_the_text_shows_the_pod_its_uid_node_interface_and_period(cli, world):
    cli.start()
    [ran] = run_pods(world, name="web")
    [holding] = cli.ask("history", "web")["holdings"]
    for words in (("explain", ran.ip, "--at", "2s"), ("history", ran.ip)):
        outcome = cli.run(*words)
        wanted = ("default/web", ran.uid, "node1", "eth0", ran.port, holding["began"], holding["ended"])
        assert (outcome.status, [word for word in wanted if word not in outcome.out]) == (0, [])


def test_between_two_holders_no_pod_had_it_and_the_last_is_named(cli, world):
    cli.start()
    [ran] = run_pods(world, name="web")
    world.run(10)
    outcome = cli.run("explain", ran.ip, "--at", "5s")
    assert (outcome.status, "No pod had it at" in outcome.out) == (0, True)
    assert "Its last holder before that was default/web" in outcome.out


def test_a_time_with_no_fraction_stands_for_its_whole_second(cli, world):
    cli.start()
    run_pods(world)
    world.run(1.3 - world.now % 1)
    [ran] = run_pods(world, seconds=0.2)
    assert uids(at(cli, ran.ip, f"{ran.at[:-5]}Z")) == [ran.uid]
    assert uids(at(cli, ran.ip, f"{ran.at[:-5]}.000Z")) == []


def test_a_pods_history_lists_each_namesake_also_those_that_are_gone(cli, world):
    cli.start()
    [old] = run_pods(world, name="web-0")
    new = world.start_pod("node2", name="web-0")
    found = cli.ask("history", "default/web-0")["holdings"]
    assert [(one["addresses"], one["node"], bool(one["ended"])) for one in found] == [
        ([old.ip], "node1", True),
        ([new.ip], "node2", False),
    ]
    assert uids(cli.ask("history", old.uid)) == [old.uid]
    assert at(cli, "web-0", old.at)["summary"] == f"It had {old.ip} at {old.at}."


def test_history_is_cut_by_limit_since_and_until_and_reads_only_the_pages_that_it_needs(cli, world, small_pages):
    cli.start(**TEN_ADDRESSES)
    ran = run_waves(world, 8)
    holders = [one for one in ran if one.ip == ran[0].ip]

    def ask(*words):
        world.kube.faults.calls.clear()
        answer = cli.ask(*words)
        return uids(answer), answer.get("more"), len(world.kube.faults.seen("GET .*/porthistories/.*"))

    wanted = [one.uid for one in holders]
    assert ask("history", ran[0].ip) == (wanted, False, 8)
    assert ask("history", ran[0].ip, "--limit", 2) == (wanted[-2:], True, 3)
    assert ask("history", ran[0].ip, "--since", holders[2].at, "--until", holders[3].at) == (wanted[2:4], False, 2)
    assert ask("explain", ran[0].ip, "--at", holders[4].at) == ([wanted[4]], None, 1)
    assert ask("history", holders[1].name) == ([wanted[1]], False, 1)
    assert ask("history", "192.0.2.1") == ([], False, 0)


def test_a_holding_of_days_is_found_for_any_time_in_it(cli, world, small_pages):
    cli.start()
    pod = world.start_pod()
    world.now += DAY
    ran = seen(world, pod)
    world.now += DAY
    pod.delete()
    run_waves(world, 2)
    cli.start()
    assert_known(cli, [ran])


def test_each_interface_and_each_family_is_found(cli, world):
    v6 = world.neutron.add_subnet("fd00:10::/64", beside=world.neutron.subnet)
    world.define_network("storage", world.neutron.add_subnet("10.30.0.0/24"))
    cli.start(**EXTRAS, pod_subnets=(world.neutron.subnet, v6))
    [ran] = run_pods(world, name="web", annotations={NETWORKS_ANNOTATION: "storage@net7"})
    main, extra = sorted(cli.ask("history", "web")["holdings"], key=lambda one: one["interface"])
    assert (main["interface"], len(main["addresses"]), extra["interface"]) == ("eth0", 2, "net7")
    spelt_out = next(one for one in main["addresses"] if ":" in one).upper().replace("::", ":0::")
    assert at(cli, spelt_out, ran.at)["holdings"] == [main]
    assert at(cli, extra["addresses"][0], ran.at)["holdings"] == [extra]


def test_an_address_on_two_networks_has_two_holders(cli, world):
    for name in ("red", "blue"):
        world.define_network(name, world.neutron.add_subnet("10.30.0.0/24"))
    cli.start(**EXTRAS, ports_pool_min=0, ports_pool_batch=1)
    pods = [world.start_pod(annotations={NETWORKS_ANNOTATION: name}) for name in ("red", "blue")]
    [address] = {pod.vifs[1].addresses[0] for pod in pods}
    answer = at(cli, address, "0s")
    assert (uids(answer), "on different networks" in answer["summary"]) == ([pod.uid for pod in pods], True)


def test_a_static_pod_is_named_by_the_mirror_that_it_had_then(cli, world):
    cli.start()
    first = world.start_pod(name="static", annotations=MIRROR)
    world.run(5)
    before = seen(world, first)
    world.run(5)
    first.delete(lingers=100)
    second = world.create_pod(name="static", annotations=MIRROR)
    world.run(5)
    assert second.ip == before.ip
    assert_known(cli, [before, seen(world, second)])


@pytest.mark.parametrize("restart", [False, True])
def test_a_copied_annotation_makes_no_holder(cli, world, restart):
    cli.start()
    victim, forger = world.start_pods(2)
    world.run(30)
    if restart:
        world.kill()
    copied = victim.document["metadata"]["annotations"][VIFS_ANNOTATION]
    forger.annotate({VIFS_ANNOTATION: copied.replace(victim.uid, forger.uid)})
    if restart:
        cli.start()
    world.run(5)
    assert uids(cli.ask("history", victim.ip)) == [victim.uid]


def test_a_pod_whose_patch_got_no_answer_is_recorded_though_it_ends_at_once(cli, world):
    cli.start()
    run_pods(world)
    world.kube.faults.on("PATCH .*/pods/.*", lose_reply)
    world.leader.feeds["pods"].deliver()
    pod = world.start_pod()
    ran = seen(world, pod)
    pod.delete()
    world.run(5)
    assert uids(cli.ask("history", ran.ip)) == [ran.uid]


def test_a_viewer_may_ask(cli, world):
    cli.start()
    [ran] = run_pods(world)
    cli.transport = "kubernetes"
    world.kube.faults.on(f"POST {paths.CONTROLLER_REQUESTS}", refuse(403, "Forbidden"), times=FOREVER)
    assert uids(cli.ask("history", ran.ip)) == uids(cli.ask("explain", ran.ip, "--at", ran.at)) == [ran.uid]


@pytest.mark.parametrize(
    ("words", "status", "complaint"),
    [
        (("explain", "10.10.0.5", "--at", "yesterday"), 2, "nor an age such as 90m"),
        (("explain", "10.10.0.5", "--at", ""), 2, "nor an age such as 90m"),
        (("explain", "10.10.0.5", "--at", "90"), 2, "nor an age such as 90m"),
        (("explain", "10.10.0.5", "--at", "2026-03-01T14:05:00"), 2, "has no time zone"),
        (("explain", "10.10.0.5", "--at", "2026-02-30T14:05:00Z"), 2, "is not a time"),
        (("explain", "10.10.0.5", "--at", "9999-12-31T23:59:59-23:00"), 1, "is in the future"),
        (("explain", "10.10.0.999", "--at", "1m"), 1, "is not NAMESPACE/POD, an IP address"),
        (("history", "a/b/c"), 1, "is not NAMESPACE/POD, an IP address"),
        (("history", "web", "--limit", "0"), 2, "from 1 to 1000"),
        (("history", "web", "--since", "1m", "--until", "2m"), 1, "is later than --until"),
    ],
)
def test_bad_input_is_refused_in_words(cli, words, status, complaint):
    cli.start()
    outcome = cli.run(*words)
    assert (outcome.status, complaint in outcome.err) == (status, True), outcome


# Restarts


@pytest.mark.parametrize("count", [40, pytest.param(200, marks=pytest.mark.long)])
@pytest.mark.parametrize("rest", [2, 20])
def test_short_pods_on_10_addresses_are_known_after_a_kill_and_pools_free(cli, world, rest, count):
    cli.start(ports_pool_update_frequency=rest, **TEN_ADDRESSES)
    run_pods(world)
    world.neutron.leave_quota(0)
    lengths, waiting, running, ran = random.Random(rest), [world.create_pod() for _ in range(count)], {}, []
    while waiting or running:
        world.run(0.25)
        for pod in [pod for pod in waiting if pod.running]:
            waiting.remove(pod)
            running[pod] = world.now + lengths.uniform(0.5, 3)
        for pod in [pod for pod, end in running.items() if end <= world.now]:
            ran.append(seen(world, pod))
            del running[pod]
            pod.finish()
    world.run(0.5)
    cli.start()
    cli.ask("pools", "free")
    assert (len({one.ip for one in ran}), world.port_ids()) == (10, set())
    assert_known(cli, ran)


def test_the_last_of_twenty_waves_is_known_after_a_kill_that_follows_at_once(cli, world):
    cli.start(**TEN_ADDRESSES)
    run_waves(world, 19)
    ran = run_pods(world, 10, seconds=0.1)
    cli.start()
    assert_known(cli, ran)


def test_a_clean_restart_keeps_all_exactly_and_no_holding_twice(cli, world):
    cli.start()
    ran, pod = run_pods(world, 3) + run_pods(world, 3), world.start_pod()
    world.run(1)
    ran.append(seen(world, pod))
    before = [cli.ask("history", one.ip)["holdings"] for one in ran]
    for _ in range(2):
        world.stop()
        cli.start()
    assert [cli.ask("history", one.ip)["holdings"] for one in ran] == before
    assert [page["spec"]["count"] for page in pages(world).values()] == [6]


def test_a_pod_that_ended_while_no_leader_ran_has_the_bounds_of_its_end(cli, world):
    cli.start()
    pod = world.start_pod(name="web")
    world.run(3600)
    ran = seen(world, pod)
    world.stop()
    world.run(60)
    pod.delete()
    meanwhile = now(world)
    world.run(60)
    cli.start()
    assert_known(cli, [ran])
    answer = cli.ask("explain", ran.ip, "--at", meanwhile)
    [holding] = answer["holdings"]
    assert (answer["certain"], "default/web may have had" in answer["summary"]) == (False, True)
    assert ran.at <= holding["ended_after"] < meanwhile < holding["ended"]


def test_a_take_on_a_quiet_node_is_stored_within_a_minute(cli, world):
    cli.start()
    world.start_pod()
    world.run(100)
    pod = world.start_pod()
    world.run(1)
    ran = seen(world, pod)
    world.run(59)
    world.kill()
    pod.delete()
    cli.start()
    assert_known(cli, [ran])


@pytest.mark.parametrize("restarts", [1, 3, 25])
def test_what_a_crash_may_have_lost_is_a_gap(cli, world, restarts):
    cli.start()
    world.start_pod()
    world.run(100)
    pod = world.start_pod()
    lost = seen(world, pod)
    world.kill()
    pod.delete()
    for _ in range(restarts - 1):
        cli.start()
        run_pods(world, 1, "node2")
    cli.start()
    outcome = cli.run("explain", lost.ip, "--at", lost.at)
    assert (outcome.status, "does not cover" in outcome.out, "No pod" in outcome.out) == (1, True, False)
    assert "Holders may be missing from" in cli.run("history", lost.ip).out


def test_a_running_pod_whose_take_was_lost_has_the_bounds_of_its_beginning(cli, world):
    cli.start()
    world.start_pod()
    world.run(100)
    pod = world.start_pod()
    ran = seen(world, pod)
    world.run(5)
    cli.start()
    [holding] = at(cli, ran.ip, ran.at)["holdings"]
    assert holding["began"] <= ran.at < holding["began_by"]
    assert_known(cli, [seen(world, pod)])


@pytest.mark.parametrize("fault", [lose_reply, refuse(500), refuse(409), refuse(404), crash_after])
def test_a_page_write_that_fails_loses_and_doubles_nothing(cli, world, fault):
    cli.start(**TEN_ADDRESSES)
    ran = run_waves(world, 1)
    rule = world.kube.faults.on(PAGE_WRITES, fault)
    ran += run_waves(world, 1)
    cli.start()
    world.stop()
    cli.start()
    assert (rule.hits, [page["spec"]["count"] for page in pages(world).values()]) == (1, [20])
    assert [uids(at(cli, one.ip, one.at)) for one in ran] == [[one.uid] for one in ran]


@pytest.mark.parametrize("seed", range(3))
def test_through_random_crashes_and_faults_a_certain_answer_is_always_right(cli, world, seed):
    chance, running, ran = random.Random(seed), [], []
    cli.start(ports_pool_min=0, ports_pool_batch=2, ports_pool_update_frequency=chance.choice([0, 2, 20]))
    for _ in range(120):
        if not world.leader and chance.random() < 0.5:
            world.start()
        elif (draw := chance.random()) < 0.4:
            running.append(world.create_pod(chance.choice(list(world.nodes))))
        elif draw < 0.75 and running:
            pod = running.pop(chance.randrange(len(running)))
            ran += [seen(world, pod)] if pod.running else []
            pod.delete()
        elif draw < 0.82:
            fault = chance.choice([lose_reply, refuse(500), refuse(409), crash_before, crash_after])
            world.kube.faults.on("(POST|PUT) .*/(porthistories|portinventories).*", fault)
        elif draw < 0.9:
            world.kill()
        world.run(chance.choice([0.01, 0.3, 1, 10]))
    world.kube.faults.lift_all()
    cli.start()
    answers = [(one.uid, at(cli, one.ip, one.at)) for one in ran]
    certain = [(uid, answer) for uid, answer in answers if answer["certain"]]
    assert certain
    assert [answer for uid, answer in certain if uids(answer) != [uid]] == []


@pytest.mark.parametrize("lands", ["before the new leader's write", "after it"])
def test_a_deposed_leaders_late_write_does_no_harm(cli, world, lands):
    cli.start(**TEN_ADDRESSES)
    late = Late()
    rule = world.kube.faults.on(PAGE_WRITES, late, times=FOREVER)
    ran = run_waves(world, 1)
    rule.lift()
    cli.start()
    if lands == "after it":
        ran += run_waves(world, 1)
        assert {answer.status for answer in late.commit()} == {409}
    else:
        assert late.commit()[0].status == 201
        ran += run_waves(world, 1)
    assert [page["spec"]["count"] for page in pages(world).values()] == [20]
    assert_known(cli, ran)


def test_an_etcd_restore_makes_a_gap_of_what_it_undid(cli, world):
    cli.start()
    kept = run_pods(world, 2)
    world.run(60)
    snapshot = world.kube.snapshot()
    [undone] = run_pods(world)
    world.run(60)
    world.restore(snapshot)
    cli.start()
    assert_known(cli, kept)
    answer = at(cli, undone.ip, undone.at)
    assert (answer["certain"], uids(answer), len(answer["gaps"])) == (False, [], 1)


def test_a_deleted_nodes_holdings_outlast_its_inventory(cli, world):
    cli.start()
    ran = run_pods(world, 2)
    world.unplug_all("node1")
    world.delete_node("node1")
    world.wait_until(lambda: ("", "node1") not in world.kube.objects["portinventories"])
    cli.start()
    assert_known(cli, ran)


def test_after_an_upgrade_running_pods_are_known_from_then_on_and_nothing_earlier_is_claimed(cli, world):
    cli.start()
    pod, [earlier] = world.start_pod(), run_pods(world)
    world.kill()
    change_note(world, None)
    cli.start()
    ran = seen(world, pod)
    assert "no history was kept yet" in at(cli, earlier.ip, earlier.at)["summary"]
    world.run(60)
    cli.start()
    assert_known(cli, [ran])


# What is not covered


def test_a_time_before_the_history_began_is_not_covered(cli, world):
    cli.start()
    outcome = cli.run("explain", "10.10.0.5", "--at", "5m")
    assert (outcome.status, "no history was kept yet" in outcome.out) == (1, True)


def test_what_is_older_than_keep_days_is_deleted_and_said_to_be(cli, world, small_pages):
    cli.start(keep_days=2, **TEN_ADDRESSES)
    old = run_waves(world, 1)
    world.now += DAY + 60
    recent = run_waves(world, 1)
    assert len(pages(world)) == 2
    world.now += DAY
    world.run(1)
    assert list(pages(world)) == ["page-0000000002"]
    assert_known(cli, recent)
    outcome = cli.run("explain", old[0].ip, "--at", old[0].at)
    assert (outcome.status, "older than [history] keep_days = 2" in outcome.out) == (1, True)


def test_the_oldest_pages_go_when_the_size_is_reached_and_the_next_leader_knows(cli, world, small_pages):
    cli.start(max_megabytes=0.007, **TEN_ADDRESSES)
    ran = run_waves(world, 6)
    assert 1 < len(pages(world)) < 5
    assert sum(len(json.dumps(page)) for page in pages(world).values()) <= 7000
    cli.start()
    assert_known(cli, ran[-10:])
    answer = at(cli, ran[0].ip, ran[0].at)
    assert (answer["certain"], "max_megabytes" in answer["summary"]) == (False, True)


@pytest.mark.parametrize("name", ["page-0000000002", "page-0000000003"], ids=["an older page", "the newest"])
@pytest.mark.parametrize(
    "damage",
    [None, {"version": 2}, {"index": "AAAA"}, {"holdings": "?"}, {"holdings": pack(b"[[1]]")}, {"until": -1}],
    ids=["deleted", "newer", "index", "packing", "rows", "time"],
)
def test_a_page_that_cannot_be_read_is_left_alone_and_is_a_gap(cli, world, small_pages, name, damage):
    cli.start(**TEN_ADDRESSES)
    ran = run_waves(world, 3)
    lost = ran[10 * int(name[-1]) - 1]
    world.kill()
    damaged = change_page(world, name, **damage) if damage else world.kube.admin("DELETE", paths.named(PAGES, name))
    cli.start()
    later = run_waves(world, 1)
    assert pages(world).get(name) == (damaged if damage else None)
    assert_known(cli, ran[:10] + later)
    answer = at(cli, lost.ip, lost.at)
    assert (answer["certain"], uids(answer), bool(answer["gaps"])) == (False, [], True)


def test_pages_that_are_deleted_under_the_leader_are_a_gap_and_it_goes_on(cli, world, small_pages):
    cli.start(**TEN_ADDRESSES)
    lost, *_ = run_waves(world, 2)
    for name in pages(world):
        world.kube.admin("DELETE", paths.named(PAGES, name))
    assert not at(cli, lost.ip, lost.at)["certain"]
    later = run_waves(world, 1)
    cli.start()
    assert not at(cli, lost.ip, lost.at)["certain"]
    assert_known(cli, later)


@pytest.mark.parametrize("note", ["?", 7, pack(b'{"version": 2}'), pack(b'{"version": 1, "holdings": [7]}')])
def test_a_note_that_cannot_be_read_is_a_gap_and_costs_no_port(cli, world, note):
    cli.start()
    [lost] = run_pods(world)
    world.run(60)
    ports = world.port_ids()
    world.kill()
    change_note(world, note)
    cli.start()
    assert world.start_pod().port_id in ports
    assert "does not cover" in at(cli, lost.ip, lost.at)["summary"]


@pytest.mark.parametrize("status", [403, 404], ids=["no rights", "no CRD"])
def test_without_its_pages_pods_are_served_the_cause_is_told_and_it_catches_up(cli, world, status):
    rule = world.kube.faults.on(".*/porthistories.*", refuse(status), times=FOREVER)
    cli.start(**TEN_ADDRESSES)
    ran = run_waves(world, 6)
    assert_known(cli, ran[::7])
    assert "apply the CRDs and RBAC" in at(cli, ran[0].ip, "0s")["summary"]
    assert "the history worker" in cli.run("status").out
    rule.lift()
    world.run(20)
    assert [page["spec"]["count"] for page in pages(world).values()] == [60]


def test_what_cannot_be_kept_while_no_page_can_be_written_becomes_a_gap(cli, world, monkeypatch):
    monkeypatch.setattr(journal, "_MOST_ENDED_ON_A_NODE", 20)
    cli.start(**TEN_ADDRESSES)
    rule = world.kube.faults.on(PAGE_WRITES, refuse(403), times=FOREVER)
    ran = run_waves(world, 3)
    rule.lift()
    cli.start()
    assert_known(cli, ran[10:])
    assert [at(cli, one.ip, one.at)["certain"] for one in ran[:10]] == [False] * 10


# The log, and the cost


def test_each_take_and_release_is_one_line_of_json_also_across_a_restart(cli, world, caplog):
    caplog.set_level(logging.INFO)
    cli.start()
    pod = world.start_pod(name='say "%s"\nnothing')
    ran = seen(world, pod)
    world.stop()
    cli.start()
    pod.delete()
    world.run(1)
    take, release = logged(caplog)
    assert take == {
        "event": "take",
        "namespace": "default",
        "pod": pod.name,
        "uid": pod.uid,
        "node": "node1",
        "interface": "eth0",
        "port": ran.port,
        "mac": ran.mac,
        "addresses": [ran.ip],
        "network": take["network"],
        "began": take["began"],
    }
    assert release == take | {"event": "release", "ended": release["ended"]}
    assert take["began"] <= ran.at < release["ended"]
    assert not [one for one in caplog.messages if one.startswith("port-history") and "\n" in one]
