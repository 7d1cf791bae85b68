"""Looks at the stack again and again, and keeps what it finds."""

import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from ..api import Api
from ..tasks import say
from . import looking, rules
from .looking import Cluster
from .rules import Expected, Finding, Suspicions


def read_expected(kube: Api, neutron: Api, project: str, groups: Mapping[str, frozenset[str]]) -> Expected:
    mark = f"kuryr-pool:v1:{kube.get('/api/v1/namespaces/kube-system')['metadata']['uid']}"
    strangers = {port["id"]: port for port in neutron.get("/ports")["ports"] if port["description"] != mark}
    return Expected(mark, project, groups, strangers)


@dataclass
class Checker:
    kube: Api
    neutron: Api
    nodes: Sequence[str]
    expected: Expected
    calm_seconds: Callable[[], float]
    findings: set[Finding] = field(default_factory=set)
    kernel_checks: int = 0
    full_checks: int = 0
    _suspicions: Suspicions = field(default_factory=Suspicions)
    _claims: dict[str, looking.Claim] = field(default_factory=dict)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def check_kernel(self) -> None:
        """Needs no API, so it goes on through every outage."""
        self.report(rules.shared(looking.sandboxes(self.nodes)))
        self.kernel_checks += 1

    def check_all(self) -> Cluster | None:
        """Return what was seen, unless an API is down."""
        before = looking.sandboxes(self.nodes)
        try:
            cluster = looking.cluster(self.kube, self.neutron, self.nodes)
        except looking.OUTAGE:
            return None
        # Only a sandbox that was there all the while can be compared with what the APIs said.
        lasting = list(set(before) & set(looking.sandboxes(self.nodes)))
        seen = {*rules.judge(lasting, cluster, self.expected), *rules.unkept(lasting, cluster, self._claims)}
        self.report(self._suspicions.confirmed(seen, self.calm_seconds()))
        for claim in cluster.claims:
            first = self._claims.get(claim.uid, claim)
            self._claims[claim.uid] = replace(first, floating_ip=first.floating_ip or claim.floating_ip)
        self.full_checks += 1
        return cluster

    def settle(self) -> Cluster | None:
        """Return the cluster if all that is still amiss in it has been reported."""
        cluster = self.check_all()
        return cluster if self._suspicions.since.keys() <= self.findings else None

    def report(self, findings: Iterable[Finding]) -> None:
        with self._lock:
            for finding in sorted(set(findings) - self.findings):
                say(f"FINDING {finding}")
                self.findings.add(finding)
