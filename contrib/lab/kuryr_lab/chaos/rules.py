"""What must never be seen, and what must not last. No I/O."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from .looking import Claim, Cluster, Sandbox

# Seconds without any fault for which a state may last. A picture is not taken in one instant, so
# even what is never right may show in one; BRIEF asks for it to be seen again.
NEVER, BRIEF, REPAIRABLE = 0.0, 1.0, 120.0


@dataclass(frozen=True, order=True)
class Finding:
    kind: str
    text: str
    patience: float = NEVER

    def __str__(self) -> str:
        return f"{self.kind}: {self.text}"


@dataclass(frozen=True)
class Expected:
    mark: str
    project: str
    groups: Mapping[str, frozenset[str]]  # by namespace
    strangers: Mapping[str, Any]  # the ports that were there at the start and are not the product's


def shared(sandboxes: Iterable[Sandbox]) -> Iterator[Finding]:
    holders = defaultdict(list)
    for sandbox in sandboxes:
        for item in (sandbox.mac, sandbox.address):
            holders[item].append(sandbox.pod)
    for item, pods in holders.items():
        if len(pods) > 1:
            yield Finding("shared", f"{item} is in the sandboxes of {' and '.join(sorted(pods))}")


def misgiven(sandboxes: Iterable[Sandbox], cluster: Cluster, expected: Expected) -> Iterator[Finding]:
    """Judge each sandbox by the Neutron port that its link really is, whatever the pod's annotation says."""
    by_mac = {port["mac_address"]: port for port in cluster.ports.values()}
    namespaces = {pod.name: pod.namespace for pod in cluster.pods if pod.namespace in expected.groups}
    for sandbox in sandboxes:
        if (port := by_mac.get(sandbox.mac)) is None:
            yield Finding("vanished", f"{sandbox.pod} is on {sandbox.mac}, which no port has", BRIEF)
            continue
        due: dict[str, object] = {
            "project_id": expected.project,
            "port_security_enabled": True,
            "allowed_address_pairs": [],
            "binding:host_id": sandbox.node,
        }
        if sandbox.pod in namespaces:
            due["security_groups"] = sorted(expected.groups[namespaces[sandbox.pod]])
        actual = port | {"security_groups": sorted(port["security_groups"])}
        for name, value in due.items():
            if actual[name] != value:
                yield Finding("wrongly secured", f"{sandbox.pod} has {name} {actual[name]}, not {value}")
        if sandbox.address not in (fixed["ip_address"] for fixed in port["fixed_ips"]):
            yield Finding("wrongly secured", f"{sandbox.pod} has {sandbox.address}, which is not its port's")


def lost(cluster: Cluster, expected: Expected) -> Iterator[Finding]:
    claimed = {claim.port for claim in cluster.claims}
    for port_id, port in cluster.ports.items():
        if port["description"] != expected.mark:
            # Neutron makes one for each floating IP.
            if port_id not in expected.strangers and port["device_owner"] != "network:floatingip":
                yield Finding("lost", f"port {port_id} was made without the cluster's mark")
        elif port_id not in cluster.listed and port_id not in claimed:
            yield Finding("lost", f"port {port_id} is in Neutron and in no inventory", REPAIRABLE)
    for port_id, entry in cluster.listed.items():
        if port_id not in cluster.ports:
            yield Finding("vanished", f"port {port_id} is listed for {entry.node}, but not in Neutron", REPAIRABLE)
        elif entry.broken:
            yield Finding("lost", f"port {port_id} stays broken on {entry.node}", REPAIRABLE)
        elif entry.recycling and port_id not in claimed:
            yield Finding("lost", f"port {port_id} does not return from recycling on {entry.node}", REPAIRABLE)
    of_routers = [port_id for port_id, port in cluster.ports.items() if port["device_owner"].startswith("network:")]
    accounted_for = {f"tap{port_id[:11]}" for port_id in (*cluster.listed, *of_routers)}
    for link in cluster.taps.keys() - accounted_for:
        yield Finding("lost", f"link {link} on {cluster.taps[link]} belongs to no listed port", REPAIRABLE)


def trespassed(cluster: Cluster, expected: Expected) -> Iterator[Finding]:
    for port_id, before in expected.strangers.items():
        now = cluster.ports.get(port_id, {})
        if any(now.get(name) != before[name] for name in ("name", "description", "device_owner", "security_groups")):
            yield Finding("trespass", f"port {port_id} is not the product's, and was changed or deleted", BRIEF)


def stuck(cluster: Cluster, expected: Expected) -> Iterator[Finding]:
    named = defaultdict(list)
    for pod in cluster.pods:
        if pod.namespace not in expected.groups:
            continue
        if pod.ending or pod.phase not in ("Running", "Succeeded"):
            yield Finding("stuck", f"{pod.name} does not {'end' if pod.ending else 'start'}", REPAIRABLE)
        elif pod.port and pod.phase == "Running":
            named[pod.port].append(pod.name)
    for port_id, pods in named.items():
        if len(pods) > 1:
            yield Finding("shared", f"port {port_id} is named by {' and '.join(sorted(pods))}", REPAIRABLE)


def unkept(sandboxes: Collection[Sandbox], cluster: Cluster, first_seen: Mapping[str, Claim]) -> Iterator[Finding]:
    """`first_seen` has each claim, by its UID, as it first had each of its addresses."""
    for claim in cluster.claims:
        first = first_seen.get(claim.uid, claim)
        if (claim.port, claim.address) != (first.port, first.address):
            yield Finding("not kept", f"claim {claim.name} had {first.address} on port {first.port}, and has no longer")
        if first.floating_ip and claim.floating_ip not in (None, first.floating_ip):
            yield Finding("not kept", f"claim {claim.name} had the floating IP {first.floating_ip}, and has another")
        if claim.port not in cluster.ports:
            yield Finding("vanished", f"port {claim.port} of claim {claim.name} is not in Neutron", BRIEF)
        for sandbox in sandboxes:
            if (sandbox.pod == claim.name) != (sandbox.address == claim.address):
                yield Finding(
                    "not kept", f"{sandbox.pod} has {sandbox.address}, and claim {claim.name} {claim.address}"
                )


def misled(cluster: Cluster, expected: Expected) -> Iterator[Finding]:
    """Only claims have floating IPs here."""
    ours = {one["floating_ip_address"]: one["port_id"] for one in cluster.floating_ips if _is_ours(one, expected)}
    due = {claim.floating_ip: claim.port for claim in cluster.claims}
    for address, port_id in ours.items():
        if address not in due:
            yield Finding("lost", f"floating IP {address} is no claim's", REPAIRABLE)
        elif port_id not in (None, due[address]):
            yield Finding("shared", f"floating IP {address} leads to port {port_id}, which is not its claim's")
    for claim in cluster.claims:
        if claim.wants_floating_ip and ours.get(claim.floating_ip) != claim.port:
            yield Finding("stuck", f"no floating IP leads to claim {claim.name}", REPAIRABLE)


def _is_ours(floating_ip: Any, expected: Expected) -> bool:
    return bool(floating_ip["description"].startswith(expected.mark))


def judge(sandboxes: list[Sandbox], cluster: Cluster, expected: Expected) -> set[Finding]:
    return {
        *misgiven(sandboxes, cluster, expected),
        *lost(cluster, expected),
        *trespassed(cluster, expected),
        *stuck(cluster, expected),
        *misled(cluster, expected),
    }


class Suspicions:
    """Tells what has outlasted its patience from what is only work in flight."""

    def __init__(self) -> None:
        self.since: dict[Finding, float] = {}

    def confirmed(self, seen: set[Finding], now: float) -> set[Finding]:
        self.since = {finding: self.since.get(finding, now) for finding in seen}
        return {finding for finding, since in self.since.items() if now - since >= finding.patience}
