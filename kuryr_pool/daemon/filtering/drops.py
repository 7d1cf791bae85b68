"""Tells what the policies drop, in the metrics, and what they would drop in audit mode, in the log."""

import logging
import socket
from collections.abc import Iterator
from contextlib import suppress
from ipaddress import ip_address

from prometheus_client.core import CounterMetricFamily
from prometheus_client.registry import Collector

from kuryr_pool.daemon.errors import NodeError
from kuryr_pool.daemon.filtering.chains import AUDITED, DROPPED, audit_set_name, counter_name
from kuryr_pool.daemon.filtering.enforcer import Enforcer, PolicySource
from kuryr_pool.daemon.filtering.table import TABLE
from kuryr_pool.daemon.kernel import nft_netlink
from kuryr_pool.daemon.state.shared import SharedState
from kuryr_pool.kube.client import KubeError
from kuryr_pool.model.addresses import IpAddress
from kuryr_pool.policy.policies import Direction

LOG = logging.getLogger(__name__)

_METRICS = {
    DROPPED: (
        "kuryr_policy_dropped_packets",
        "Packets that NetworkPolicy has dropped, by the isolated pod's namespace.",
    ),
    AUDITED: ("kuryr_policy_audited_packets", "Packets that NetworkPolicy would have dropped, but for audit mode."),
}
_PROTOCOLS = {
    socket.IPPROTO_TCP: "TCP",
    socket.IPPROTO_UDP: "UDP",
    socket.IPPROTO_SCTP: "SCTP",
    socket.IPPROTO_ICMP: "ICMP",
    socket.IPPROTO_ICMPV6: "ICMPv6",
}
_LINES_A_PASS, _LOOKUPS_A_PASS = 20, 2  # a look-up makes the API server walk all pods
_NAME_LASTS = 15.0  # less than an address rests between two pods

_Flow = tuple[Direction, int, bytes]  # with the IP version, and the key in the audit set


class DropCounters(Collector):
    def __init__(self, enforcer: Enforcer) -> None:
        self._enforcer = enforcer

    def collect(self) -> Iterator[CounterMetricFamily]:
        namespaces, counts = self._enforcer.namespaces(), {}
        if namespaces:
            with suppress(NodeError, OSError), nft_netlink.connect() as netlink:
                counts = TABLE.counters(netlink)
        for fate, (name, meaning) in _METRICS.items():
            family = CounterMetricFamily(name, meaning, labels=("pod_namespace", "direction"))
            for namespace in namespaces:
                for direction in Direction:
                    if (count := counts.get(counter_name(namespace, direction, fate))) is not None:
                        family.add_metric((namespace, direction.value), count)
            yield family


class AuditLog:
    """One thread calls `write`, every few seconds. A flow is logged once a minute, or waits for a later pass."""

    def __init__(self, state: SharedState, enforcer: Enforcer, source: PolicySource) -> None:
        self._state = state
        self._enforcer = enforcer
        self._source = source
        self._logged: set[_Flow] = set()
        self._names: dict[IpAddress, tuple[str | None, float]] = {}  # of other nodes' pods, and when they were read

    def write(self) -> None:
        flows = _flows() if any(self._enforcer.namespaces().values()) else set()
        self._logged &= flows
        if not (new := sorted(flows - self._logged)):
            return
        now = self._state.clock()
        self._names = {address: one for address, one in self._names.items() if now - one[1] < _NAME_LASTS}
        with self._state.lock:
            attachments = list(self._state.ports.attachments.values())
        local = {own.ip: one.pod_name for one in attachments for link in one.links for own in link.layout.addresses}
        lookups = _LOOKUPS_A_PASS
        for flow in new[:_LINES_A_PASS]:
            direction, ends, target = flow[0], *_decode(flow)
            for address in (one for one in ends if one not in local and one not in self._names):
                if lookups:
                    lookups -= 1
                    with suppress(KubeError):
                        self._names[address] = self._source.pod_at(address), now
            names = [local.get(one) or self._names.get(one, (None, now))[0] for one in ends]
            shown = [f"{name} ({one})" if name else one for name, one in zip(names, ends, strict=True)]
            LOG.warning("Audit mode: NetworkPolicy would drop %s from %s to %s, %s", direction, *shown, target)
            self._logged.add(flow)


def _flows() -> set[_Flow]:
    with nft_netlink.connect() as netlink:
        return {
            (direction, version, key)
            for direction in Direction
            for version in (4, 6)
            for with_port in (True, False)
            for key in TABLE.keys(netlink, audit_set_name(direction, version, with_port=with_port))
        }


def _decode(flow: _Flow) -> tuple[tuple[IpAddress, IpAddress], str]:
    _, version, key = flow
    size = 4 if version == 4 else 16
    protocol, port = key[2 * size], key[2 * size + 4 : 2 * size + 6]
    target = _PROTOCOLS.get(protocol, f"protocol {protocol}") + (f" port {int.from_bytes(port)}" if port else "")
    return (ip_address(key[:size]), ip_address(key[size : 2 * size])), target
