"""A claim's pods, beside a pooled one and beside Neutron's own move of a port."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from kuryr_lab.hosts import Host
from kuryr_lab.tasks import say, wait_for

from kuryr_pool.kube.paths import port_claims

from .rig import Rig, at_rest, port_counts

POOLED, FIRST, NEXT = "a pooled pod", "a claim's first pod", "its next on the same node"
AT_ONCE = "its next on the same node, the moment the last is deleted"
MOVED, NEUTRON_ALONE = "its next on another node", "Neutron's own move, until ACTIVE"
_SETTLE = 1.0
_LINK = "bench-moved"


def measure(rig: Rig, rounds: int) -> dict[str, list[float]]:
    """Seconds to the first packet, in each round."""
    other = replace(rig, host=Host("node2"))
    results: dict[str, list[float]] = {name: [] for name in (POOLED, FIRST, NEXT, AT_ONCE, MOVED, NEUTRON_ALONE)}

    def play(on: Rig, *names: str, **plan: Any) -> None:
        wait_for("the pools to come to rest", lambda: at_rest(port_counts()))
        time.sleep(_SETTLE)
        for name, ((_, answered),) in zip(names, on.play([1] * len(names), **plan), strict=True):
            results[name].append(round(answered, 4))

    for one in (rig, other):
        one.fill(rounds + 8)
    try:
        with _plain_port(rig) as port_id:
            for number in range(rounds):
                here, there = (rig, other) if number % 2 else (other, rig)
                play(here, POOLED, POOLED)
                play(here, FIRST, NEXT, replica=f"db-{number}", gap=_SETTLE)
                play(here, NEXT, AT_ONCE, replica=f"db-{number}", gap=0.0)
                play(there, MOVED, replica=f"db-{number}")
                results[NEUTRON_ALONE].append(_move(rig, port_id, there.host))
                say(", ".join(f"{name}: {seconds[-1] * 1000:.0f} ms" for name, seconds in results.items()))
    finally:
        rig.namespace.api.delete(port_claims(rig.namespace.name))
        other.use_kubelet(True)
    return results


@contextmanager
def _plain_port(rig: Rig) -> Iterator[str]:
    (port,) = rig.make_ports(1)
    try:
        yield port["id"]
    finally:
        rig.delete_ports([port])


def _move(rig: Rig, port_id: str, host: Host) -> float:
    """From the other node, where it is unplugged. Plugged any sooner, it would stay DOWN: Neutron drops early news."""

    def wait_until(status: str) -> None:
        wait_for(f"a port to be {status}", lambda: rig.neutron.get(path)["port"]["status"] == status, 30, pause=0.02)

    path = f"/ports/{port_id}"
    rig.neutron.put(path, {"port": {"binding:host_id": "node1" if host.name == "node2" else "node2"}})
    plug = f"add-port br-int {_LINK} -- set interface {_LINK} external_ids:iface-id={port_id}"
    host.ip(f"link add {_LINK} up type veth peer name {_LINK}2")
    try:
        time.sleep(_SETTLE)
        wait_until("DOWN")
        began = time.monotonic()
        rig.neutron.put(path, {"port": {"binding:host_id": host.name}})
        host.run("ovs-vsctl", *plug.split())
        wait_until("ACTIVE")
        return round(time.monotonic() - began, 4)
    finally:
        host.run("ovs-vsctl", "--if-exists", "del-port", _LINK)
        host.ip(f"link delete {_LINK}")
