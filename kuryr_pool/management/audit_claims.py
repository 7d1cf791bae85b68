"""What claims change in an audit's findings."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from kuryr_pool.kube import paths
from kuryr_pool.management.leader import Leader
from kuryr_pool.management.results import Discrepancy
from kuryr_pool.management.snapshot import NeutronSnapshot, NodeSnapshot
from kuryr_pool.model.addresses import addresses_among, listed
from kuryr_pool.model.claim import ClaimId, claim_in, parse_claim

_OF_NO_BOOK = ("OrphanPort", "UnknownPortInUse")
_NEXT_POD = "start its next pod, for which it is put right"


class ClaimAudit:
    def __init__(
        self, leader: Leader, nodes: Mapping[str, NodeSnapshot], neutron: NeutronSnapshot, by_audit: str
    ) -> None:
        """It reads the claims anew. During a purge they keep nothing. Raises KubeError."""
        self._neutron = neutron
        self._by_audit = by_audit
        self._draining = leader.cluster().draining
        self._booked = {port_id: one for node in nodes.values() for port_id, one in node.ports.items()}
        claims = [] if self._draining else list(map(parse_claim, leader.kube.items(paths.PORT_CLAIMS)))
        self._by_id = {claim.id: claim for claim in claims}
        self._by_port = {claim.status.port_id: claim for claim in claims if claim.status.port_id}

    def revise(self, found: Iterable[Discrepancy]) -> set[Discrepancy]:
        return {*filter(None, map(self._revised, found)), *self._of_unbooked(), *self._of_booked()}

    def _revised(self, finding: Discrepancy) -> Discrepancy | None:
        claim = self._by_port.get(finding.subject)
        if finding.kind in _OF_NO_BOOK:
            port = self._neutron.ports[finding.subject]
            maker = self._by_id.get(named) if (named := claim_in(port.name)) else None
            if claim or (maker and not maker.status.port_id):
                return None
            return self._unclaimed(port.id, "", named) if named and finding.kind == "OrphanPort" else finding
        if claim is None:
            return finding
        waits = finding.kind == "BrokenPort" and finding.fix == self._by_audit
        return replace(finding, detail=f"PortClaim {claim}: {finding.detail}", fix=_NEXT_POD if waits else finding.fix)

    def _of_unbooked(self) -> Iterator[Discrepancy]:
        for port_id, claim in self._by_port.items():
            if port_id in self._booked or claim.terminating:
                continue
            port, addresses = self._neutron.ports.get(port_id), addresses_among(claim.status.addresses)
            if port is None:
                detail = f"PortClaim {claim}: Neutron has no such port with this cluster's mark"
                yield Discrepancy("MissingPort", port_id, "", detail, self._by_audit)
            elif {ip for _, ip in port.fixed_ips} != set(addresses):
                detail = f"PortClaim {claim}: its addresses are no longer {listed(addresses)}"
                yield Discrepancy("BrokenPort", port_id, "", detail, _NEXT_POD)

    def _of_booked(self) -> Iterator[Discrepancy]:
        for port_id, one in self._booked.items():
            if one.claim and one.claim not in self._by_id and not self._draining:
                finding = self._unclaimed(port_id, one.pool.node, one.claim)
                yield replace(finding, fix="none: it is deleted when its pod ends") if one.holders else finding

    def _unclaimed(self, port_id: str, node: str, claim: ClaimId) -> Discrepancy:
        detail = f"it was kept for a PortClaim of namespace {claim.namespace}, which is gone or keeps it no longer"
        return Discrepancy("UnclaimedPort", port_id, node, detail, self._by_audit)
