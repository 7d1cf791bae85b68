"""What NetworkPolicy costs a pod's start, and how soon a change holds."""

import itertools
import select
import socket
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

from kuryr_lab import echo
from kuryr_lab.chaos import looking
from kuryr_lab.pods import pod_spec
from kuryr_lab.state import State
from kuryr_lab.tasks import LabError, say, wait_for

from .rig import QUICK_RETURN, Rig

OFF, NONE, TEN, ADMITTED = CONTENDERS = ("enforcement off", "no policy", "10 policies", "admitted by its peer")
_TIMED = {"role": "timed"}
_IS_TIMED = {"matchLabels": _TIMED}
_IS_PINGED = {"matchExpressions": [{"key": "role", "operator": "DoesNotExist"}]}
_PODS_A_TURN = 12
_PING_EVERY, _SILENCE, _PATIENCE = 0.005, 0.25, 30.0


def measure(rig: Rig, rounds: int, changes: int) -> dict[str, Any]:
    if len(State.load().nodes) < 2:
        raise LabError("the part `policy` needs a lab with two nodes")
    rig.fill(_PODS_A_TURN + 8)
    try:
        return {"first_packet": _first_packets(rig, rounds), "changes": _changes(rig, changes)}
    finally:
        rig.namespace.delete_policies()


def ten_policies(selector: Mapping[str, Any], reached: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Each isolates both ways, with selectors, a block and ports of its own. The last lets the pod call `reached`."""

    def spec(number: int) -> dict[str, Any]:
        peers = [{"podSelector": {"matchLabels": {"peer": str(number)}}}, {"ipBlock": {"cidr": f"192.0.{number}.0/24"}}]
        ports = [{"port": 1000 + number}, {"port": 2000 + number}]
        last = [{"to": [{"podSelector": reached}]}] * (number == 9)
        return {
            "podSelector": selector,
            "ingress": [{"from": peers, "ports": ports}],
            "egress": [{"to": peers, "ports": ports}, *last],
        }

    return {f"policy-{number}": spec(number) for number in range(10)}


def _first_packets(rig: Rig, rounds: int) -> dict[str, list[float]]:
    admitting = {"podSelector": _IS_PINGED, "ingress": [{"from": [{"podSelector": _IS_TIMED}]}]}
    policies = {TEN: ten_policies(_IS_TIMED, _IS_PINGED), ADMITTED: {"admitting": admitting}}
    samples: dict[str, list[float]] = {name: [] for name in CONTENDERS}
    for number in range(rounds):
        for name in CONTENDERS[:: -1 if number % 2 else 1]:
            rig.namespace.delete_policies()
            rig.use_product(QUICK_RETURN | ({"network_policy.enabled": "false"} if name == OFF else {}))
            for policy, spec in policies.get(name, {}).items():
                rig.namespace.policy(spec, policy)
            rig.wait_until_quiet()
            # The first is left out: a program that has only just started is slow with it.
            turn = [round(answered, 4) for ((_, answered),) in rig.play([1] * _PODS_A_TURN, labels=_TIMED)][1:]
            samples[name] += turn
            say(f"{name}: {sorted(turn)[len(turn) // 2] * 1000:.0f} ms")
    return samples


def _changes(rig: Rig, count: int) -> dict[str, list[float]]:
    """Seconds from a write until a client's pings to a pod on each node all pass, or the last one has."""
    namespace, nodes = rig.namespace, State.load().nodes[:2]
    namespace.delete_policies()
    rig.use_product(QUICK_RETURN)
    rig.use_kubelet(True)
    for name, node in zip(("client", "server-1", "server-2"), (nodes[0], *nodes), strict=True):
        namespace.create_pod(name, pod_spec(node), labels={"role": name.partition("-")[0], "pass": "0"})
    wait_for("the pods", lambda: all(pod["status"]["phase"] == "Running" for pod in namespace.read_pods()))
    found = {sandbox.pod: sandbox for sandbox in looking.sandboxes(nodes)}
    values = map(str, itertools.count(1))

    def admit(role: str) -> None:
        # A selector that is new each time, so that the controller must resolve it.
        unused = {"key": next(values), "operator": "DoesNotExist"}
        peer = {"matchLabels": {"role": role, "pass": "0"}, "matchExpressions": [unused]}
        namespace.policy(
            {"podSelector": {"matchLabels": {"role": "server"}}, "ingress": [{"from": [{"podSelector": peer}]}]}
        )

    steps: list[tuple[str, Callable[[], None], bool]] = [
        ("a policy forbids", partial(admit, "nobody"), False),
        ("a policy allows", partial(admit, "client"), True),
        ("a label forbids", partial(namespace.label_pod, "client", {"pass": "1"}), False),
        ("a label allows", partial(namespace.label_pod, "client", {"pass": "0"}), True),
    ]
    seconds: dict[str, list[float]] = {name: [] for name, _, _ in steps}
    with ExitStack() as cleanup:
        probe = cleanup.enter_context(echo.open_socket(found["client"].netns))
        cleanup.callback(rig.clear)
        targets = [found[name].address for name in ("server-1", "server-2")]
        for number, (name, write, passes) in zip(range(1, count + 1), itertools.cycle(steps)):
            began = time.monotonic()
            write()
            seconds[name].append(round(_takes_effect(probe, targets, number, passes) - began, 4))
    return seconds


def _takes_effect(probe: socket.socket, targets: Sequence[str], identifier: int, passes: bool) -> float:
    began = last = time.monotonic()
    answered: set[int] = set()
    while (now := time.monotonic()) < began + _PATIENCE:
        if len(answered) == len(targets) if passes else now - last > _SILENCE:
            return last
        for number, target in enumerate(targets):
            probe.sendto(echo.request(identifier, number), (target, 0))
        while select.select([probe], [], [], _PING_EVERY)[0]:
            if (which := echo.answered(probe.recv(256), identifier)) is not None:
                answered.add(which)
                last = time.monotonic()
    raise LabError(f"a change has not taken effect in {_PATIENCE:.0f} s")
