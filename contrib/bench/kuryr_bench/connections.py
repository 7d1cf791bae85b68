"""New connections of a pod, with and without a thousand policies for another pod of its node."""

import socket
import struct
import time
from ipaddress import ip_address
from pathlib import Path

from kuryr_pool.daemon.filtering.chains import pod_filter
from kuryr_pool.daemon.filtering.table import PolicyTable
from kuryr_pool.daemon.guard.routed import pod_link
from kuryr_pool.daemon.kernel import netns
from kuryr_pool.model.cluster import Traits
from kuryr_pool.policy.parsing import parse_policy
from kuryr_pool.policy.policies import NetworkPolicy

from . import packets
from .policies import ten_policies

OTHERS = 1000
_BATCH = 1000
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)


def measure(rounds: int) -> dict[str, list[float]]:
    """Microseconds for one, in each round. Ten policies select the pod itself."""
    with packets.namespaces() as namespace:
        nodes = {name: packets.make_node(2, namespace) for name in ("none", "many")}
        for name, node in nodes.items():
            _filter(node, OTHERS if name == "many" else 0)
        costs: dict[str, list[float]] = {name: [] for name in nodes}
        for number in range(rounds * 5):
            for name in sorted(nodes, reverse=bool(number % 2)):
                costs[name].append(_cost(nodes[name].pod, nodes[name].far))
    return costs


def _filter(node: packets.Node, others: int) -> None:
    own = [_policy(name, spec) for name, spec in ten_policies({}, {}).items()]
    peers = [{"podSelector": {"matchLabels": {"app": str(number)}}} for number in range(others)]
    theirs = [
        _policy(str(n), {"ingress": [{"from": [peer], "ports": [{"port": n + 1}]}]}) for n, peer in enumerate(peers)
    ]
    filters = [pod_filter(policies, Traits("bench"), audited=False) for policies in (theirs, own)]
    far_end, table = frozenset([ip_address(packets.FAR_ADDRESS).packed]), PolicyTable()
    with netns.entered(node.path):
        table.add(filters[0].parts | filters[1].parts)
        links = {pod_link(port_id): one.chain for port_id, one in zip(node.port_ids, filters, strict=True)}
        table.install(links, lambda part: far_end if part.name.startswith("peers4") else frozenset())
        table.close()


def _policy(name: str, spec: object) -> NetworkPolicy:
    return parse_policy({"metadata": {"namespace": "bench", "name": name, "uid": name}, "spec": spec})


def _cost(pod: Path, far: Path) -> float:
    with netns.entered(far):
        listener = socket.create_server(("", 0))
    with listener, netns.entered(pod):
        target, began = (packets.FAR_ADDRESS, listener.getsockname()[1]), time.perf_counter()
        for _ in range(_BATCH):
            with socket.socket() as client:
                client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
                client.connect(target)
                accepted, _ = listener.accept()
            accepted.close()
        return round((time.perf_counter() - began) / _BATCH * 1e6, 1)
