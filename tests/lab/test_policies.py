"""NetworkPolicy on the real stack. A table has every pair of pods, and calls each through its ClusterIP."""

import itertools
import json
import random
import socket
import sys
from contextlib import suppress
from functools import partial

import pytest

from contrib.lab.kuryr_lab import addresses, paths
from kuryr_pool.daemon.kernel import netns
from kuryr_pool.policy.coverage import MODE_ANNOTATION
from tests.lab.policy_cases import ALL, PORTS, Step, cases
from tests.support.policies import DENY_ALL, allow, block, deny, pods
from tests.support.pools import BRISK, wait_until_settled
from tests.support.probes import Probes
from tests.support.waiting import eventually
from tests.support.workloads import HTTP_PORT, events

pytestmark = pytest.mark.third_lab

NAMED_PORTS = [
    {"name": f"{protocol.lower()}-{port}", "protocol": protocol, "containerPort": port} for protocol, port in PORTS
]
SERVICE_PORTS = [
    {"name": one["name"], "protocol": one["protocol"], "port": one["containerPort"]} for one in NAMED_PORTS
]
SHORT = ["deny both ways, then delete", "both selectors in two peers", "named egress port", "ingress from one address"]
SHORT += ["a block but for one pod, which another policy allows", "UDP by port and selector"]


def reach(lab, source, destination):
    """Return whether it is allowed."""
    done = lab.run("kuryr-pool", "reach", source, destination, check=False)
    assert done.returncode in (0, 1), done.stderr
    return done.returncode == 0


@pytest.mark.parametrize("family", ["IPv4", pytest.param("IPv6", marks=pytest.mark.long)])
@pytest.mark.every_backend
def test_each_case_holds_for_every_pair_of_pods_and_reach_agrees(lab, make_namespace, family):
    small = {"vif_pool.ports_pool_min": 0, "vif_pool.ports_pool_batch": 5}
    lab.configure(
        {**BRISK, **small, "neutron_defaults.pod_subnet": lab.info["subnet6_id"]} if family == "IPv6" else BRISK
    )
    namespaces = {name: make_namespace(labels={"ns": name}) for name in "xyz"}
    found, services, chance = {}, {}, random.Random(14)
    for key, node in zip(sorted(ALL), itertools.cycle(["node1", "node2"])):
        namespace, name = namespaces[key[0]], key[2]
        found[key] = namespace.pod(name, node, wait=False, labels={"pod": name}, container={"ports": NAMED_PORTS})
        services[key] = namespace.service(name, ports=SERVICE_PORTS, ipFamilies=[family])["spec"]["clusterIP"]
    sandboxes = {key: pod.wait_until_ready().netns for key, pod in found.items()}
    calls = {
        (sandboxes[a], services[b], *port): (a, b, port)
        for a, b in itertools.permutations(sorted(ALL), 2)
        for port in PORTS
    }
    chosen = cases({key: one.name for key, one in namespaces.items()}, {key: pod.ip for key, pod in found.items()})

    def take(step):
        for namespace in namespaces.values() if step.policies is None else ():
            namespace.delete_policies()
        for name, spec in (step.policies or {}).items():
            namespaces[name.rpartition("/")[0] or "x"].policy(spec, name.rpartition("/")[2])
        for key, labels in step.labels.items():
            lab.kube.patch((found | namespaces)[key].path, {"metadata": {"labels": labels}})

    def check(name, step):
        expected = {call for call, question in calls.items() if step.allows(*question)}

        def agrees():
            wrong = probes.answered(calls, expected, patience=3) ^ expected
            assert sorted(map(calls.get, wrong)) == [], name
            return True

        eventually(agrees, timeout=60)
        return expected

    with Probes() as probes:
        for sandbox, port in itertools.product(sandboxes.values(), PORTS):
            probes.listen(sandbox, *port)
        check("no policy", Step({}))
        for name in chosen if family == "IPv4" else SHORT:
            take(Step(None))
            for step in chosen[name]:
                take(step)
                passing = check(name, step)
            # All cases are about x/a. Every other question is about a call that passes, if there is one.
            wanted = chance.random() < 0.5
            about = [call for call, (*ends, _) in calls.items() if "x/a" in ends]
            call = chance.choice([one for one in about if (one in passing) == wanted] or about)
            client, server, (protocol, port) = found[calls[call][0]], found[calls[call][1]], calls[call][2]
            target = f"svc/{server.namespace}/{server.name}:{port}/{protocol}"
            assert reach(lab, f"{client.namespace}/{client.name}", target) == (call in passing), (name, calls[call])


def test_nodes_probes_and_outsiders_under_a_deny_all_and_through_restarts_and_a_flush(lab, namespace):
    lab.configure(BRISK)
    namespace.policy(DENY_ALL, "shut")
    probed = {"readinessProbe": {"httpGet": {"port": HTTP_PORT}, "periodSeconds": 1}}
    server = namespace.pod("server", "node1", container=probed)
    client, stranger = (namespace.pod(name, "node2") for name in ("client", "stranger"))
    node_port = namespace.service("server", type="NodePort", externalTrafficPolicy="Local")["spec"]["ports"][0][
        "nodePort"
    ]
    address, target, other_node = server.ip, f"{namespace.name}/server:{HTTP_PORT}", addresses.management("node2")

    def answers(host, place):
        return lab.host(host).run("curl", "-s", "--max-time", "1", f"http://{place}/", check=False).stdout == "server\n"

    outside = "control", f"{addresses.management('node1')}:{node_port}"
    assert not answers("node2", f"{address}:{HTTP_PORT}")
    assert not reach(lab, other_node, target)
    namespace.policy(allow("ingress", block(f"{other_node}/32"), pods(app="client"), on={"app": "server"}))
    namespace.policy(allow("egress"), "out")
    eventually(lambda: answers("node2", f"{address}:{HTTP_PORT}") and client.fetch(address, wait=1))
    assert reach(lab, other_node, target)
    assert not answers(*outside)
    namespace.policy(allow("ingress", block(f"{addresses.CONTROL}/32")), "outside")
    eventually(lambda: answers(*outside))

    with Probes() as probes:
        allowed, _ = calls = [(pod.netns, address, "TCP", HTTP_PORT) for pod in (client, stranger)]
        changes = [(lab.kill, "controller"), (lab.kill, "daemon@node1"), (lab.start, "daemon@node1")]
        changes += [(lab.pause, "kube-apiserver"), (partial(lab.host("node1").run, "nft"), "flush ruleset")]
        for change, what in changes:
            change(what)
            assert probes.answered(calls, [allowed]) == {allowed}, what
    lab.restore()
    lab.stop("kube-proxy@node1")  # It would take minutes to notice the flush.
    lab.start("kube-proxy@node1")
    assert "isolates its ingress and egress" in lab.run("kuryr-pool", "explain", f"{namespace.name}/server").stdout


@pytest.mark.every_backend
def test_a_recycled_address_has_none_of_its_last_holders_rights(lab, namespace):
    lab.configure({**BRISK, "vif_pool.ports_pool_max": 0})  # so that the port does not go for lack of room
    namespace.policy(allow("ingress", pods(app="client"), on={"app": "server"}))
    server, client = namespace.pod("server", "node2"), namespace.pod("client", "node1")
    assert eventually(lambda: client.can_ping(server.ip, wait=1))
    address = client.ip

    client.delete()

    wait_until_settled(lab)
    call = {"command": ["ping", "-c", "1", "-W", "1", server.ip]}
    for number in range(len(lab.inventories()["node1"].spec.ports)):
        heir = namespace.pod(f"heir-{number}", "node1", wait=False, container=call, restartPolicy="Never")
        if eventually(lambda heir=heir: heir.vifs)[0].addresses[0].startswith(f"{address}/"):
            break
    assert eventually(lambda: {heir.read()["status"]["phase"]} & {"Succeeded", "Failed"}) == {"Failed"}
    assert heir.ip == address


@pytest.mark.parametrize("count", [10, pytest.param(100, marks=pytest.mark.long)])
def test_pods_that_call_in_their_first_instruction_get_nothing_through_while_daemons_are_killed(
    lab, make_namespace, count
):
    lab.configure(BRISK)
    target, shut = make_namespace().pod("target", "node1"), make_namespace()
    shut.policy(DENY_ALL)
    shut.policy(allow("egress", on={"app": "control"}), "control")
    call = {"container": {"command": ["ping", "-c", "3", "-i", "0.1", "-W", "1", target.ip]}, "restartPolicy": "Never"}
    with netns.entered(target.netns):
        listener = socket.socket(socket.AF_INET, socket.SOCK_RAW | socket.SOCK_NONBLOCK, socket.IPPROTO_ICMP)

    def sources():
        seen = set()
        with suppress(BlockingIOError):
            while True:
                seen.add(listener.recvfrom(256)[1][0])
        return seen

    def ended():
        return [pod["status"]["phase"] for pod in shut.read_pods() if pod["status"]["phase"] in ("Succeeded", "Failed")]

    with listener:
        nodes = itertools.cycle(["node1", "node2"])
        for first in range(0, count, 10):
            for number in range(first, first + 10):
                shut.pod(f"p{number}", next(nodes), wait=False, **call)
            eventually(lambda first=first: len(ended()) > first)
            lab.kill("daemon")
            lab.start("daemon")
        eventually(lambda: len(ended()) == count, timeout=400, interval=0.5)
        assert (ended(), sources()) == (["Failed"] * count, set())

        control = shut.pod("control", "node2", wait=False, **call)
        assert eventually(sources) == {eventually(lambda: control.ips)[0]}


def test_audit_mode_logs_pods_names_and_a_policy_past_a_limit_is_an_event(lab, make_namespace):
    namespace, unlisted = (make_namespace(annotations={MODE_ANNOTATION: "audit"}) for _ in range(2))
    lab.configure(BRISK, network_policy__audit_namespaces=namespace.name)
    for one in (namespace, unlisted):
        one.policy(deny("ingress"))
    unlisted.policy({"podSelector": {}, "ingress": [{}] * 1001}, "huge")
    server, shut = (one.pod("server", "node1") for one in (namespace, unlisted))
    client = namespace.pod("client", "node2")

    assert (client.fetch(server.ip), client.fetch(shut.ip, wait=1)) == ("server", None)

    flow = f"from {namespace.name}/client ({client.ip}) to {namespace.name}/server ({server.ip}), TCP port {HTTP_PORT}"
    eventually(lambda: flow in lab.log("daemon@node1"))
    assert f'dropped_packets_total{{direction="ingress",pod_namespace="{unlisted.name}"}}' in lab.http(
        "node1", 9655, "/metrics"
    )
    assert "1001 rules" in eventually(lambda: events(lab, "NetworkPolicy", "huge", unlisted.name))[0]["message"]
    assert eventually(lambda: events(lab, "Namespace", unlisted.name))[0]["reason"] == "AuditModeRefused"


@pytest.mark.vm
def test_policies_hold_in_a_vm_for_sctp_too(lab, namespace):
    lab.configure(BRISK)
    both = {"ports": [{"name": "signal", "protocol": "SCTP", "containerPort": 80}]}
    namespace.policy(
        allow("ingress", pods(app="client"), ports=[{"protocol": "SCTP", "port": "signal"}], on={"app": "server"})
    )
    server, client = (namespace.pod(name, "vm1", wait=False, container=both) for name in ("server", "client"))
    ports = list(itertools.product(("SCTP", "TCP", "UDP"), (80, 81)))
    served = [{"name": f"{protocol.lower()}-{port}", "protocol": protocol, "port": port} for protocol, port in ports]
    service = namespace.service("server", ports=served)["spec"]["clusterIP"]
    metal = namespace.pod("metal", "node1")
    ends = [pod.wait_until_ready().ip for pod in (client, server)]
    targets = [[address, *port] for address in (service, ends[1]) for port in ports]

    def check(*passing):
        expected = sorted(target for target in targets if tuple(target[1:]) in passing)
        question = json.dumps([*ends, targets, expected])
        program = ["env", f"PYTHONPATH={paths.CHECKOUT}", sys.executable, "-m", "tests.support.probes"]
        eventually(lambda: json.loads(lab.host("vm1").run(*program, stdin=question).stdout) == expected, timeout=200)

    check(("SCTP", 80))
    assert metal.fetch(ends[1], wait=3) is None

    namespace.policy(allow("ingress", pods(), on={"app": "server"}))
    namespace.policy(
        allow("egress", pods(app="server"), ports=[{"protocol": "SCTP", "port": 81}, 80], on={"app": "client"}), "out"
    )
    check(("SCTP", 81), ("TCP", 80))
    assert metal.fetch(ends[1], wait=20) == "server"
