"""What the commands and the metrics say of claims, and of their ports, which are in no pool."""

import json
import tarfile
from collections import Counter

import msgspec
import pytest

from kuryr_pool.kube import paths
from kuryr_pool.management.pod_questions import POLICY_SETTLES
from kuryr_pool.model.choices import FIXED_ADDRESS, PORT_CLAIM
from kuryr_pool.model.holding import Holding, decode
from kuryr_pool.model.times import time_text
from tests.support.breakages import change, findings
from tests.support.fault_rules import FOREVER, refuse

CHOSEN = "10.10.7.7"
NO_RIGHT = 'User "kuryr-controller" cannot patch resource "portclaims/status" in API group "pool.kuryr.openstack.org"'


@pytest.fixture
def shop(world, cli):
    """Its namespace may choose addresses."""
    world.add_namespace("shop", team="red")
    world.put_profile("red", allowed={"addresses": ["10.10.0.0/17"]})
    cli.start(ports_pool_min=1, ports_pool_batch=2)
    world.run(2)
    return world


@pytest.fixture
def three(shop):
    """Claims with a pod, with none, and with no node."""
    shop.used, left = started(shop), started(shop, name="db-1")
    left.delete()
    shop.add_claim("ledger", "shop", addresses=[CHOSEN])
    shop.run(30)
    return shop


def replica(world, node="node1", name="db-0"):
    return world.create_pod(node, "shop", name, {FIXED_ADDRESS: "true"})


def started(world, *where, **details):
    world.wait_for(pod := replica(world, *where, **details))
    return pod


def port_of(world, name):
    return world.claim(name, "shop").status.port_id


def stuck(world):
    """Return a pod that waits for the node of its claim's last one."""
    started(world).delete(lingers=1000)
    return replica(world, "node2")


def as_tenant(cli, *words):
    cli.world.run(POLICY_SETTLES + 1)
    for collection in (paths.CONTROLLER_REQUESTS, paths.CONTROLLER_QUERIES):
        cli.world.kube.faults.on(f"POST {collection}", refuse(403, "Forbidden"))
    cli.transport = "kubernetes"
    answer = cli.ask(*words)
    cli.transport = "socket"
    return answer


def audited(cli, *more):
    return {(one["kind"], one["subject"]): one for one in cli.run("audit", "-o", "json", *more).json["findings"]}


def errors(cli):
    return [one["message"] for one in cli.run("doctor", "-o", "json").json["findings"] if one["level"] == "error"]


# explain


def test_a_claims_port_is_explained_with_or_without_a_pod_or_a_node(three, cli):
    said = {"db-0": "Pod shop/db-0 holds the port", "db-1": "It stays on node1", "ledger": "which is on no node"}
    for name, words in said.items():
        status = three.claim(name, "shop").status
        for subject in (status.addresses[0], status.mac, status.port_id):
            answer = cli.ask("explain", subject)
            assert answer["summary"].startswith(f"It is kept for PortClaim shop/{name}."), subject
            assert words in answer["summary"]
            assert [(one["id"], one["state"]) for one in answer["ports"]] == [(status.port_id, "claimed")]
            assert answer["pools"] == []
        assert words in cli.run("explain", f"claim:{name}", "-n", "shop").out


def test_a_pod_names_its_claim_and_a_claim_is_found_by_its_name_or_its_ports(three, cli):
    shown = cli.run("explain", "shop/db-0").out
    assert "PortClaim shop/db-0 is InUse." in shown
    assert "Pool:" not in shown
    assert as_tenant(cli, "explain", "shop/db-0")["claim"] == "shop/db-0"
    assert "The pod is gone" in cli.ask("explain", "shop/db-1")["summary"]
    for subject in ("shop/ledger", " Claim:shop/ledger", three.claim("ledger", "shop").port_name):
        assert cli.ask("explain", subject)["claim"]["state"] == "Unused"
    assert cli.run("explain", "claim:absent").err == "kuryr-pool: There is no PortClaim default/absent\n"


def test_a_wait_that_is_no_event_is_explained_to_the_operator_and_to_the_pods_owner(shop, cli):
    shop.add_policy({"podSelector": {}, "ingress": [{"from": [{"podSelector": {}}]}]}, namespace="shop")
    first = started(shop)
    shop.wait_until(lambda: first.ip in shop.peers())
    shop.kube.faults.on("(PUT|DELETE) .*/peersets/.*", refuse(503), FOREVER)
    first.delete()
    pod = replica(shop, "node2")
    shop.run(3)
    for answer in (cli.ask("explain", "shop/db-0"), as_tenant(cli, "explain", "shop/db-0")):
        assert answer["summary"].startswith("It is waiting until its claim's address has lost the rights")
    assert pod.events == {}


def test_a_wait_for_the_last_node_is_explained_from_its_first_moment(shop, cli):
    pod = stuck(shop)
    shop.run(0.5)
    assert "waiting for the last node" in cli.ask("explain", "shop/db-0")["summary"]
    assert pod.events == {}
    shop.run(5)
    assert "waits for node node1" in cli.ask("explain", "shop/db-0")["summary"]
    claim = cli.ask("explain", "claim:shop/db-0")
    assert (claim["claim"]["waiting"], claim["troubles"][0]["reason"]) == (["shop/db-0"], "ClaimWaitsForNode")
    assert [one["reason"] for one in as_tenant(cli, "explain", "shop/db-0")["troubles"]] == ["ClaimWaitsForNode"]


def test_the_owner_of_a_second_pod_learns_that_it_waits_but_not_for_whom(shop, cli):
    started(shop, name="secret")
    shop.create_pod("node2", "shop", "second", {PORT_CLAIM: "secret"})
    shop.run(5)
    assert "waits for shop/secret to end" in cli.ask("explain", "shop/second")["summary"]
    answer = as_tenant(cli, "explain", "shop/second")
    assert ([one["reason"] for one in answer["troubles"]], answer["ports"]) == (["ClaimInUse"], [])
    assert "secret" not in f"{answer['summary']}{answer['troubles']}"


def test_a_running_pod_that_is_not_on_its_claims_port_is_told_so(three, cli):
    three.start_pod("node1", "shop", "web").annotate({PORT_CLAIM: "ledger"})
    three.run(1)
    assert [one["reason"] for one in cli.ask("explain", "shop/web")["troubles"]] == ["ClaimNotUsed"]


# history


@pytest.mark.parametrize("restarts", [False, True])
def test_the_history_follows_a_claims_port_from_pod_to_pod_and_node_to_node(shop, cli, restarts):
    had, between = [], []
    for node in ("node1", "node1", "node2"):
        pod = replica(shop, node)
        shop.wait_for(pod)
        shop.run(10)
        address = pod.ip
        had.append((shop.now - 5, pod.uid, node))
        if restarts:
            shop.stop()
            cli.start()
        shop.run(10)
        pod.delete(lingers=4)  # so that the next one waits
        between.append(shop.now + 2)
        shop.run(0.5)

    def at(when):
        answer = cli.ask("explain", address, "--at", time_text(int(when * 1000)))
        return answer["certain"], [(one["uid"], one["node"], one["claim"]) for one in answer["holdings"]]

    assert [at(when) for when, *_ in had] == [(True, [(uid, node, "db-0")]) for _, uid, node in had]
    assert [at(when) for when in between[:2]] == [(True, [])] * 2
    assert [one["uid"] for one in cli.ask("history", "claim:db-0", "-n", "shop")["holdings"]] == [one[1] for one in had]
    assert "CLAIM" in cli.run("history", address).out


def test_a_running_pods_holding_gains_the_claim_that_it_is_given(shop, cli):
    pod = shop.start_pod("node1", "shop", "db-0")
    shop.run(5)
    pod.annotate({FIXED_ADDRESS: "true"})
    shop.run(5)
    shop.stop()
    cli.start()
    assert [(one["claim"], one["ended"]) for one in cli.ask("history", pod.ip)["holdings"]] == [("db-0", None)]


def test_a_holding_that_was_stored_before_there_were_claims_has_none():
    stored = ["port", "mac", ["10.0.0.1"], "network", "node", "shop", "web", "uid", "eth0", 1, 2, None, None]
    assert decode(msgspec.json.encode(stored), Holding).claim is None


# Counts


@pytest.mark.parametrize("restarts", [False, True])
def test_usage_counts_claimed_ports_apart_and_misses_none(three, cli, restarts):
    if restarts:
        cli.start()
        three.run(5)
    project, subnet = three.neutron.project, three.neutron.subnet
    due = {"namespace": {"shop": 3}, "profile": {"red": 3}, "project": {project: 3}, "subnet": {subnet: 3}}
    for by, rows in (due | {"node": {"node1": 2, "(none)": 1}}).items():
        usage = cli.ask("usage", "--by", by)
        assert {row["name"]: row["claimed"] for row in usage["rows"] if row["claimed"]} == rows
    everything = len(three.ports()) + usage["total"]["gateways"]
    assert [usage["total"][name] for name in ("held", "resting", "total")] == [0, 0, everything]
    assert {room["ours"] for room in usage["room"]} == {everything}
    assert "CLAIMED" in cli.run("usage").out


def test_pools_neither_count_nor_free_a_claims_port(three, cli):
    claimed = {claim.status.port_id for claim in three.claims()}
    listed = cli.ask("pools", "list")
    idle = len(three.port_ids() - claimed)
    assert [(one["held"], one["recyclable"], one["available"]) for one in listed["pools"]] == [(0, 0, idle)]
    assert (listed["claimed"], cli.ask("status")["claims"]) == (3, {"InUse": 1, "Unused": 2})
    assert "1 InUse, 2 Unused" in cli.run("status").out
    assert cli.ask("pools", "free", "--dry-run")["freed"] == idle
    assert "Claims keep 3, which stay" in cli.run("pools", "free", "--yes").out
    assert three.port_ids() == claimed


def test_ports_list_filters_claimed_ports_by_what_is_their_own(three, cli):
    def listed(*words):
        return {
            one["claim"].removeprefix("shop/") for one in cli.ask("ports", "list", *words)["ports"] if "claim" in one
        }

    for words in (["-n", "shop"], ["--state", "claimed"], ["--subnet", three.neutron.subnet]):
        assert listed(*words) == {"db-0", "db-1", "ledger"}
    for words in (["-n", "default"], ["--state", "held,recyclable"], ["--link", "direct"], ["--project", "f" * 32]):
        assert listed(*words) == set()
    assert [listed("node1"), listed("--pod", "shop/db-0")] == [{"db-0", "db-1"}, {"db-0"}]
    assert cli.run("ports", "list", "--address", CHOSEN).out.split()[-6:] == [
        "-",
        CHOSEN,
        "claimed",
        "-",
        "-",
        "shop/ledger",
    ]


def test_the_metrics_count_claims_their_ports_and_their_moves_and_no_pool_or_orphan_has_those(three):
    term, metrics = three.leader.term, three.leader.metrics
    metrics.leading = term.measured

    def value(name, **labels):
        return metrics.registry.get_sample_value(name, labels)

    three.run(2 * three.settings.vif_pool.audit_interval)
    assert [value("kuryr_claims", state=state) for state in ("InUse", "Unused", "Waiting")] == [1, 2, 0]
    assert [value("kuryr_claimed_ports", state=state) for state in ("held", "unused")] == [1, 2]
    samples = (one for family in metrics.registry.collect() for one in family.samples if one.value)
    assert {one.labels["state"] for one in samples if one.name.endswith("pool_ports")} == {"available"}
    assert [value(name) for name in ("kuryr_orphan_ports", "kuryr_pool_waiting_pods")] == [0, 0]

    three.used.delete(lingers=60)
    pod = replica(three, "node2")
    three.run(30)
    assert [value("kuryr_claims", state="Waiting"), value("kuryr_claim_move_seconds_count")] == [1, 0]
    three.wait_for(pod, seconds=60)
    assert value("kuryr_claim_move_seconds_count") == 1
    assert value("kuryr_claim_move_seconds_sum") < 5  # without the wait for the node


# audit


def test_a_claims_port_is_no_orphan_wherever_it_is(three, cli):
    three.run(100)
    assert audited(cli) == {}
    three.used.delete()
    three.delete_node("node1")
    three.run(30)
    assert audited(cli) == {}


@pytest.mark.parametrize("name", ["db-1", "ledger"])
def test_the_audit_names_the_claim_whose_port_is_missing_and_has_it_made_again(three, cli, name):
    three.run(60)
    three.delete_port(port_id := port_of(three, name))
    assert f"PortClaim shop/{name}" in audited(cli)["MissingPort", port_id]["detail"]
    assert audited(cli, "--fix") == {}
    assert port_of(three, name) in three.port_ids()


@pytest.mark.parametrize(
    ("name", "fields", "kind"),
    [
        ("db-1", {"admin_state_up": False}, "ChangedPort"),
        ("db-1", {"fixed_ips": [{"ip_address": "10.10.9.9"}]}, "BrokenPort"),
        ("ledger", {"fixed_ips": [{"ip_address": "10.10.9.9"}]}, "BrokenPort"),
    ],
)
def test_the_audit_names_the_claim_whose_port_differs_and_the_fix_holds(three, cli, name, fields, kind):
    three.run(60)
    change(three, "port", port_id := port_of(three, name), **fields)
    assert f"PortClaim shop/{name}" in audited(cli)[kind, port_id]["detail"]
    if kind == "BrokenPort":
        assert "next pod" in audited(cli, "--fix")[kind, port_id]["fix"]
        assert started(three, name=name).ip == three.claim(name, "shop").status.addresses[0]
    assert audited(cli, "--fix") == {}


def test_the_audit_names_the_ports_whose_claims_are_gone(three, cli):
    cli.start(halt_deletes=True)
    gone = {port_of(three, "db-1"), port_of(three, "ledger")}
    three.delete_claim("db-1", "shop"), three.delete_claim("ledger", "shop")
    three.run(5)
    assert set(audited(cli)) == {("UnclaimedPort", port_id) for port_id in gone}
    cli.start(halt_deletes=False)
    assert audited(cli, "--fix") == {}
    assert not gone & three.port_ids()


# doctor and status


def test_a_tenants_bad_claims_are_warnings_that_end_with_their_cause(three, cli):
    assert findings(cli, "claims") == [("ok", "3 PortClaims, none in trouble")]
    usual = errors(cli)
    three.add_claim("wrong", "shop", addresses=["10.10.200.1"])
    three.add_claim("taken", "shop", addresses=[CHOSEN])
    three.kube.faults.on("POST .*/portclaims", refuse(403, "exceeded quota"), FOREVER)
    pods = [three.create_pod("node1", "shop", annotations={PORT_CLAIM: name}) for name in ("wrong", "db-0", "no", "?")]
    pods.append(replica(three, name="db-9"))
    three.run(30)
    found = findings(cli, "claims")
    reasons = {"AddressNotAllowed", "AddressTaken", "ClaimInUse", "ClaimNotFound", "InvalidClaim", "ClaimRefused"}
    assert {(level, text.partition(":")[0]) for level, text in found} == {("warning", reason) for reason in reasons}
    assert errors(cli) == usual
    assert "AddressTaken: claim:shop/taken" in cli.run("status").out
    for pod in pods:
        pod.delete()
    three.delete_claim("wrong", "shop"), three.delete_claim("taken", "shop")
    three.run(30)
    assert findings(cli, "claims")[0][0] == "ok"


def test_a_claim_that_waits_for_a_node_shows_in_doctor_and_status(shop, cli):
    stuck(shop)
    shop.run(5)
    [(level, text)] = findings(cli, "claims")
    assert (level, "waits for node node1" in text) == ("warning", True)
    assert "ClaimWaitsForNode" in cli.run("status").out


@pytest.mark.parametrize("answer", [refuse(403, NO_RIGHT), refuse(404), refuse(503)])
def test_a_controller_that_cannot_write_claims_is_in_error(shop, cli, answer):
    shop.kube.faults.on("PATCH .*/portclaims/.*/status", answer, FOREVER)
    shop.add_claim("ledger", "shop")
    shop.run(30)
    [(level, text)] = findings(cli, "controller")
    assert (level, "the claim worker" in text) == ("error", True)
    assert "the claim worker" in cli.run("status").out


def test_a_move_that_neutron_forbids_is_an_error(shop, cli):
    started(shop).delete()
    shop.run(5)
    shop.neutron.faults.on("PUT /ports/.*", refuse(403, "PolicyNotAuthorized"), FOREVER)
    replica(shop, "node2")
    shop.run(30)
    assert [(level, text.partition(":")[0]) for level, text in findings(cli, "claims")] == [
        ("error", "NeutronForbidden")
    ]


def test_with_no_leader_doctor_names_the_missing_crd(shop, cli):
    shop.kill()
    shop.kube.faults.on(f"GET {paths.PORT_CLAIMS}.*", refuse(404), FOREVER)
    cli.transport = "kubernetes"
    cli.write_config("[neutron_defaults]\n")
    report = cli.run("doctor", "-t", "1", "-o", "json").json["findings"]
    assert any(one["level"] == "error" and "portclaims" in one["message"] for one in report), report


# purge and report


def test_a_purge_names_the_claims_deletes_their_ports_and_leaves_no_finalizer(three, cli):
    lost = [{"name": claim.key, "addresses": list(claim.status.addresses)} for claim in sorted(three.claims(), key=str)]
    assert cli.ask("purge", "--dry-run")["claims"] == lost
    three.kube.faults.on("PATCH .*/portclaims/ledger", refuse(503), 10)
    cli.transport = "kubernetes"

    outcome = cli.run("purge", "--evict", "--yes")

    assert (outcome.status, f"loses {CHOSEN}" in outcome.out, "3 claims" in outcome.out) == (0, True, True)
    assert (three.port_ids(), [claim.finalizers for claim in three.claims()]) == (set(), [()] * 3)
    assert (cli.ask("purge", "--dry-run")["claims"], cli.ask("ports", "list")["ports"]) == ([], [])


@pytest.mark.parametrize("how_far", ["begun", "held up by the node", "finished"])
def test_claims_work_again_with_their_addresses_after_a_purge_is_cancelled(three, cli, how_far):
    had = {claim.name: claim.status.addresses[0] for claim in three.claims()}
    if how_far == "finished":
        cli.transport = "kubernetes"
        assert cli.run("purge", "--evict", "--yes").status == 0
    else:
        three.used.delete(lingers=30 if how_far != "begun" else 0)
        three.leader.term.set_draining(True)
        three.run(5)
    assert cli.ask("purge", "--cancel") == {"cancelled": True}
    pods = [replica(three, node, name) for node, name in (("node1", "db-0"), ("node2", "db-1"), ("node2", "ledger"))]
    three.wait_for(*pods)
    assert {pod.name: pod.ip for pod in pods} == had
    assert all(claim.finalizers for claim in three.claims())


def test_a_report_has_the_claims(three, cli, tmp_path):
    three.used.delete()
    three.run(5)
    cli.transport = "kubernetes"
    assert cli.run("report", tmp_path / "report.tar.gz").status == 0
    with tarfile.open(tmp_path / "report.tar.gz") as archive:
        [name] = [name for name in archive.getnames() if name.endswith("portclaims.json")]
        states = Counter(one["status"]["state"] for one in json.load(archive.extractfile(name)))
    assert states == {"Unused": 3}
