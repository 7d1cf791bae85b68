"""The socket's routes, the request parser, and the life of a ControllerRequest."""

import contextlib
import json
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from werkzeug.test import Client

from kuryr_pool.controller.leader import TermLeader
from kuryr_pool.kube import paths
from kuryr_pool.management import stored_requests
from kuryr_pool.management.operations import OPERATIONS, OperationRequest
from kuryr_pool.management.protocol import MAX_REQUEST, ROUTE, parse_body, unpack
from kuryr_pool.management.socket_api import SocketApi
from kuryr_pool.model.reading import FormatError
from tests.support.fault_rules import crash_after, lose_reply, unreachable
from tests.support.waiting import eventually

SUBPORTS = Path(__file__).parents[3] / "contrib/pools-management/subports.py"
STATUS_WRITE = "PATCH .*/controllerrequests/.*/status"


def subports(*words):
    result = subprocess.run([sys.executable, "-I", SUBPORTS, *words], capture_output=True, text=True)
    return result.returncode, result.stdout + result.stderr


# Kuryr's routes


def test_subports_gives_kuryrs_replies(cli, world):
    world.add_vm()
    cli.start()
    ip = str(world.leader.term.deps.nodes.get("vm1").addresses[0])
    project, group = world.neutron.project, world.neutron.group
    show = ["show", "--trunk", ip, "-p", project, "--sg", group]
    title = f"Pool ('{ip}', '{project}', ('{group}',)) ports are:\n"

    assert subports("list") == (0, "Pools:\nThere are no pools\n")
    assert subports("create", "--trunks", ip, "-n", "2") == (0, f"Ports pool at ['{ip}'] was populated with 2 ports.\n")
    assert subports("list", "-t", "5") == (0, f'Pools:\n["{ip}", "{project}", ["{group}"]] has 2 ports\n')
    assert subports(*show) == (0, title + "".join(f"{port}\n" for port in sorted(world.port_ids())))
    assert subports("free") == (0, "Ports pool belonging to all was freed.\n")
    assert (subports(*show), world.ports()) == ((0, title + "Empty pool\n"), [])
    status, reply = subports("create", "--trunks", "192.0.2.9")
    assert (status, reply.splitlines()[0]) == (1, "Error while populating pool ['192.0.2.9'] with 1 ports.")


@pytest.mark.parametrize(
    ("method", "target", "body", "status", "reply"),
    [
        ("GET", "/listPools", b"", 200, "Pools:"),
        ("POST", "http://localhost/populatePool", {"num_ports": 1}, 400, "Trunk port IP(s) missing."),
        ("POST", "http://localhost/freePool", {"trunk": ["node1"]}, 400, "unknown field 'trunk'"),
        ("GET", "http://localhost/freePool", {}, 405, "Method not allowed."),
        ("GET", "http://localhost/other", {}, 405, "Method not allowed."),
        ("POST", ROUTE, {"operation": "pools.free", "arguments": {"node": ["node1"]}}, 400, "no argument 'node'"),
        ("POST", ROUTE, b"[" * 60_000, 400, "not a JSON object"),
        ("POST", ROUTE, b'{"operation": "status"}'.ljust(MAX_REQUEST), 200, '"result"'),
        ("POST", ROUTE, b'{"operation": "status"}'.ljust(MAX_REQUEST + 1), 400, "longer than 65536 bytes"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_the_socket_answers_odd_requests_plainly(cli, method, target, body, status, reply):
    cli.start()
    answered, text = cli.exchange(method, target, body)
    assert (answered, reply in text) == (status, True), text


def test_a_client_that_hangs_up_cancels_its_order(cli, world):
    cli.start()
    world.leader.term.ledger.update(surveyed=False)  # so that the order is neither filled nor refused
    world.leader.term.queues.remove(world.leader.term.auditor.queue)
    body = json.dumps({"operation": "pools.create", "arguments": {"nodes": ["node1"], "count": 9}})
    with socket.socket(socket.AF_UNIX) as client:
        client.connect(cli.socket)
        client.sendall(f"POST {ROUTE} HTTP/1.1\r\nHost: x\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
        assert client.recv(12) == b"HTTP/1.1 200"
        assert cli.ask("pools", "list")["pools"][0]["creating"] == 9

    eventually(lambda: cli.ask("pools", "list")["pools"][0]["creating"] == 0, timeout=10)


# The parser

WORDS = st.sampled_from(["node1", "default", "default/x", "10.10.0.2", "::1", "fe80::1%a", ""]) | st.text(max_size=8)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 3) | st.integers(min_value=1001) | st.floats() | WORDS,
    lambda values: st.lists(values, max_size=3) | st.dictionaries(WORDS, values, max_size=2),
    max_leaves=5,
)
REQUESTS = st.sampled_from(sorted(OPERATIONS)).flatmap(
    lambda name: st.fixed_dictionaries(
        {
            "operation": st.just(name),
            "arguments": st.dictionaries(st.sampled_from([*OPERATIONS[name].arguments, "x"]), VALUES, max_size=2)
            | VALUES,
        }
    )
)
KURYR_BODIES = st.dictionaries(st.sampled_from(["trunks", "num_ports", "pool_key"]), VALUES)


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(st.binary(max_size=40) | (REQUESTS | VALUES).map(lambda document: json.dumps(document).encode()), st.data())
def test_any_bytes_are_a_request_or_a_format_error(body, data):
    cut = data.draw(st.integers(0, len(body)))
    for variant in (body, body[:cut] + data.draw(st.binary(max_size=2)) + body[cut + 1 :]):
        with contextlib.suppress(FormatError):
            request = OperationRequest.from_json(parse_body(variant))
            assert request.arguments.keys() <= request.operation.arguments.keys()


def test_no_request_is_met_with_a_fault(cli, world):
    cli.start()
    client = Client(SocketApi(lambda: TermLeader(world.leader.term), world.run).application())
    kuryrs = st.sampled_from(["POST /populatePool", "POST /freePool", "GET /listPools", "GET /showPool"])

    @settings(derandomize=True, max_examples=250, deadline=None, database=None)
    @given(st.tuples(st.just(f"POST {ROUTE}"), REQUESTS) | st.tuples(kuryrs, KURYR_BODIES))
    def answered(call):
        method, path = call[0].split()
        reply = client.open(path, method=method, data=json.dumps(call[1]))
        assert reply.status_code in (200, 400, 409)
        assert "has a fault" not in reply.text

    answered()


# ControllerRequests


def submit(world, operation="pools.create", **arguments):
    spec = {"operation": operation, "arguments": arguments}
    created = world.kube.admin("POST", paths.CONTROLLER_REQUESTS, {"metadata": {"generateName": "r-"}, "spec": spec})
    return paths.named(paths.CONTROLLER_REQUESTS, created["metadata"]["name"])


def status(world, path):
    return world.kube.admin("GET", path).get("status", {})


@pytest.mark.parametrize("fault", [lose_reply, unreachable])
@pytest.mark.parametrize("phase", ["Running", "Succeeded"])
def test_a_request_runs_once_whichever_write_fails(cli, world, fault, phase):
    cli.start()
    rule = world.kube.faults.on(STATUS_WRITE, fault, when=lambda call: call.body[-1]["value"]["phase"] == phase)

    path = submit(world, nodes=["node1"], count=3)
    world.run(60)
    cli.start()
    world.run(60)

    assert (rule.hits, unpack(status(world, path)["result"])["created"], len(world.ports())) == (1, 3, 3)


def test_a_create_that_a_fail_over_cuts_short_is_not_run_again(cli, world):
    cli.start()
    world.neutron.faults.on("POST /ports", crash_after)
    path = submit(world, nodes=["node1"], count=3)
    world.wait_until(lambda: world.leader is None)

    cli.start(ports_pool_min=0)
    world.run(60)

    assert (len(world.ports()), "The leader changed" in status(world, path)["error"]) == (3, True)


def test_a_request_that_nobody_waits_for_is_not_run_and_is_swept(cli, world):
    stale = submit(world, "purge.begin", cluster_id="this-cluster")
    world.run(stored_requests.START_WITHIN + 1)
    cli.start()
    wrong = submit(world, "pools.drop")
    huge = submit(world, "pools.list", nodes=["node1"] * MAX_REQUEST)
    world.run(5)

    assert "longer than" in status(world, huge)["error"]
    assert "too old" in status(world, stale)["error"]
    assert "there is no operation 'pools.drop'" in status(world, wrong)["error"]
    world.run(stored_requests.KEEP_ANSWER + 1)
    assert (world.kube.objects["controllerrequests"], any(spec.draining for spec in world.specs())) == ({}, False)


def test_deleting_a_request_cancels_it(cli, world):
    cli.start()
    ledger = world.leader.term.ledger
    ledger.update(surveyed=False)
    path = submit(world, nodes=["node1"], count=3)
    world.run(1)
    assert status(world, path)["progress"] == "Made 0 of 3 ports"

    world.kube.admin("DELETE", path)
    world.run(600)

    assert (ledger.cluster.surveyed, world.ports()) == (True, [])


def test_the_command_deletes_its_request_even_when_no_leader_answers(cli, world):
    cli.transport = "kubernetes"
    assert cli.run("pools", "create", "-t", "0.1").status == 3
    assert (len(world.kube.history["controllerrequests"]), world.kube.objects["controllerrequests"]) == (2, {})
