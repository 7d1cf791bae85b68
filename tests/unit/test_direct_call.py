"""Both ends of the direct call, over real TLS on loopback."""

import dataclasses
import queue
import socket
import subprocess
import threading
import uuid
from contextlib import ExitStack, closing, suppress

import pytest
from prometheus_client import CollectorRegistry

from kuryr_pool.config.declaring import ConfigError
from kuryr_pool.config.direct import DirectCall
from kuryr_pool.config.settings import Settings
from kuryr_pool.controller.direct import DirectCallServer, lease_annotations
from kuryr_pool.daemon.cluster.direct import LeaderLine
from kuryr_pool.daemon.names import PodName
from kuryr_pool.kube import paths
from kuryr_pool.kube.tokens import NodeTokens
from kuryr_pool.model.annotation import Vif, dump_vifs
from kuryr_pool.model.cluster import Pod
from kuryr_pool.model.direct import AUDIENCE, MAX_LINE, MAX_QUESTIONS
from tests.support.direct_call import Caller
from tests.support.fault_rules import FOREVER, Answer
from tests.support.kube_standin import KubeStandIn
from tests.support.waiting import eventually

DAEMON = "system:serviceaccount:kube-system:kuryr-cni"
REVIEW = f"POST {paths.TOKEN_REVIEWS}"


def verdict(node="node1", user=DAEMON, audiences=(AUDIENCE,)):
    extra = {"authentication.kubernetes.io/node-name": [node]} if node else {}
    return {"authenticated": True, "audiences": list(audiences), "user": {"username": user, "extra": extra}}


VERDICTS = {
    "of-node1": verdict(),
    "of-node2": verdict("node2"),
    "of-no-node": verdict(None),
    "of-another-account": verdict(user="system:serviceaccount:default:kuryr-cni"),
    "of-no-audience": verdict(audiences=()),
    "expired": {"user": {}, "error": "token has expired"},
}


def certificate(folder, name="kuryr-controller"):
    files = {"cert_file": f"{folder}/{uuid.uuid4()}.crt", "key_file": f"{folder}/{uuid.uuid4()}.key"}
    request = f"openssl req -x509 -newkey ed25519 -nodes -subj /CN={name} -addext subjectAltName=DNS:{name}".split()
    subprocess.run(
        [*request, "-out", files["cert_file"], "-keyout", files["key_file"]], check=True, capture_output=True
    )
    return files | {"ca_file": files["cert_file"]}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def annotated(node="node1", uid=None, version="2"):
    uid, vifs = uid or str(uuid.uuid4()), (Vif("eth0", str(uuid.uuid4()), "fa:16:3e:00:00:01", ("10.0.0.5/24",)),)
    return Pod("shop", "web", uid, version, node, vifs_text=dump_vifs(uid, vifs), vifs=vifs)


class Rig:
    def __init__(self, folder, cleanup):
        self._cleanup = cleanup
        self.kube, self.pods, self.metrics = KubeStandIn(), {}, CollectorRegistry()
        for token, status in VERDICTS.items():
            answer = Answer(201, {"status": status})
            self.kube.faults.on(REVIEW, lambda _, a=answer: a, FOREVER, lambda c, t=token: c.body["spec"]["token"] == t)
        self.kube.admin("POST", paths.NAMESPACES, {"metadata": {"name": "kube-system"}})
        self.kube.admin("POST", paths.leases("kube-system"), {"metadata": {"name": "kuryr-controller"}})
        (folder / "token").write_text("of-node1\n")
        self.options = DirectCall(True, "127.0.0.1", token_file=str(folder / "token"), **certificate(folder))

    def lead(self, **changes):
        options = dataclasses.replace(self.options, port=free_port(), **changes)
        leader = DirectCallServer(Settings(direct_call=options), self.kube.client, self.pods.get)
        leader.start()
        self._cleanup.callback(leader.stop)
        lease = paths.named(paths.leases("kube-system"), "kuryr-controller")
        self.kube.admin("PATCH", lease, {"metadata": {"annotations": lease_annotations(options)}})
        self.address = (options.address, options.port)
        eventually(self._listens, interval=0.005)
        return leader

    def caller(self, token=None):
        caller = self._cleanup.enter_context(closing(Caller(self.address, self.options.ca_file)))
        assert token is None or "node" in caller.greet(token)
        return caller

    def daemon(self, **changes):
        line = LeaderLine(Settings(direct_call=dataclasses.replace(self.options, **changes)), self.kube.client, "node1")
        line.start(self.metrics)
        self._cleanup.callback(line.stop)
        return line

    def connected(self):
        return self.metrics.get_sample_value("kuryr_direct_call_connected") == 1

    def assert_nothing_is_answered(self, caller, node="node1"):
        """Questions are handled in order, so an answer to an earlier one would come first."""
        last = annotated(node)
        self.pods[last.uid] = last
        caller.say(pod=last.uid)
        assert caller.hear()["pod"] == last.uid

    def _listens(self):
        with socket.socket() as probe:
            return probe.connect_ex(self.address) == 0


@pytest.fixture
def rig(tmp_path, caplog):
    before = set(threading.enumerate())
    with ExitStack() as cleanup:
        yield Rig(tmp_path, cleanup)
    assert set(threading.enumerate()) <= before
    assert [record for record in caplog.get_records("call") if record.levelname == "ERROR"] == []


def ask(line, pod):
    offers = queue.SimpleQueue()
    line.ask(PodName(pod.namespace, pod.name, pod.uid), offers.put)
    return offers


def test_the_daemon_hears_of_a_pods_ports_though_no_watch_shows_them(rig):
    leader, line, early, late = rig.lead(), rig.daemon(), annotated(), annotated()
    eventually(rig.connected, interval=0.005)
    leader.announce(early)
    asked_first, asked_afterwards = ask(line, late), ask(line, early)
    assert asked_afterwards.get(timeout=20).vifs == early.vifs
    assert asked_first.empty()
    leader.announce(late)
    offered = asked_first.get(timeout=20)
    assert (offered.key, offered.vifs, offered.needs_ports) == (late.key, late.vifs, True)


def test_a_pod_without_its_annotation_is_not_answered(rig):
    rig.lead()
    caller, rig.pods["bare"] = rig.caller("of-node1"), Pod("shop", "web", "bare", node="node1")
    caller.say(pod="bare")
    rig.assert_nothing_is_answered(caller)


def test_the_newer_of_the_write_and_the_watch_is_the_answer(rig):
    leader, written, watched = rig.lead(), annotated(uid="a", version="9"), annotated(uid="a", version="10")
    leader.announce(written)
    caller = rig.caller("of-node1")
    for rig.pods["a"], right in ((annotated(uid="a", version="8"), written), (watched, watched)):
        caller.say(pod="a")
        assert caller.hear()["vifs"] == right.vifs_text


def test_a_node_learns_nothing_of_another_nodes_pods(rig):
    leader, known, coming = rig.lead(), annotated("node1"), annotated("node1")
    rig.pods[known.uid] = known
    caller = rig.caller("of-node2")
    for pod in (known, coming):
        caller.say(pod=pod.uid)
    rig.assert_nothing_is_answered(caller, "node2")
    leader.announce(coming)
    rig.assert_nothing_is_answered(caller, "node2")


@pytest.mark.parametrize("token", ["of-no-node", "of-another-account", "of-no-audience", "expired", ""])
def test_only_a_daemons_own_token_is_taken(rig, token):
    rig.lead()
    caller = rig.caller()
    assert "refused" in caller.greet(token)
    assert caller.hear() is None


@pytest.mark.parametrize(
    "line",
    [
        b"\xff\n",
        b"[]\n",
        b'{"pod":"a"}\n',
        b'{"version":2,"token":"of-node1"}\n',
        b"[" * 9999 + b"\n",
        b"x" * 2 * MAX_LINE,
    ],
    ids=["bytes", "list", "question", "version", "deep", "long"],
)
def test_a_bad_greeting_ends_only_its_own_call(rig, line):
    rig.lead()
    good, bad = rig.caller("of-node1"), rig.caller()
    with suppress(OSError):
        bad.socket.sendall(line)
    assert bad.hear() is None
    rig.assert_nothing_is_answered(good)


def test_waiting_questions_take_no_threads_and_only_the_latest_are_kept(rig):
    leader = rig.lead()
    caller = rig.caller("of-node1")
    threads = threading.active_count()
    for number in range(2 * MAX_QUESTIONS):
        caller.say(pod=str(number))
    rig.assert_nothing_is_answered(caller)
    assert threading.active_count() == threads
    for uid in ("0", str(2 * MAX_QUESTIONS - 1)):
        leader.announce(annotated(uid=uid))
    assert caller.hear()["pod"] == uid


def test_a_verdict_is_remembered_for_a_minute(rig):
    now = 0
    tokens = NodeTokens(rig.kube.client, DAEMON, AUDIENCE, lambda: now)
    for now, reviews in ((0, 2), (59, 2), (60, 4)):  # noqa: B007
        assert (tokens.node_of("of-node1"), tokens.node_of("expired")) == ("node1", None)
        assert len(rig.kube.faults.seen(REVIEW)) == reviews


@pytest.mark.parametrize("wrong", ["issuer", "name"])
def test_the_token_goes_to_nobody_with_a_wrong_certificate(rig, tmp_path, caplog, wrong):
    other = certificate(tmp_path, "someone-else" if wrong == "name" else "kuryr-controller")
    rig.lead(**other)
    offers = ask(rig.daemon(**(other if wrong == "name" else {})), annotated())
    eventually(lambda: "CERTIFICATE_VERIFY_FAILED" in caplog.text, interval=0.005)
    assert (rig.kube.faults.seen(REVIEW), rig.connected(), offers.empty()) == ([], False, True)


def test_the_daemon_waits_for_a_leader_and_follows_the_lease_to_the_next(rig, caplog):
    line = rig.daemon()
    eventually(lambda: "names no controller" in caplog.text, interval=0.005)
    first = rig.lead()
    eventually(rig.connected, interval=0.005)
    first.stop()
    eventually(lambda: not rig.connected(), interval=0.005)
    pod = annotated()
    rig.lead().announce(pod)
    eventually(rig.connected, interval=0.005)
    assert ask(line, pod).get(timeout=20).vifs == pod.vifs


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"address": ""}, "address is missing"),
        ({"address": "0.0.0.0"}, "own IP"),
        ({"address": "controller-1"}, "own IP"),
        ({"key_file": "/dev/null"}, "cert_file and key_file cannot be used"),
    ],
)
def test_a_controller_with_wrong_options_does_not_start(rig, changes, message):
    with pytest.raises(ConfigError, match=message):
        lease_annotations(dataclasses.replace(rig.options, **changes))


@pytest.mark.parametrize("changes", [{"ca_file": ""}, {"ca_file": "/dev/null"}, {"token_file": ""}])
def test_a_daemon_with_wrong_options_does_not_start(rig, changes):
    with pytest.raises(ConfigError, match=next(iter(changes))):
        rig.daemon(**changes)


def test_nodes_beyond_a_share_of_the_descriptors_are_left_to_the_watch(rig, monkeypatch):
    monkeypatch.setattr("kuryr_pool.controller.direct.descriptor_share", lambda parts: 1)
    rig.lead()
    rig.caller("of-node1")
    assert "limit on open files" in rig.caller().greet("of-node2")["refused"]
    rig.assert_nothing_is_answered(rig.caller("of-node1"))
