"""The claims as management and the metrics see them."""

from collections import Counter
from collections.abc import Iterator
from http import HTTPStatus

from prometheus_client.metrics_core import GaugeMetricFamily, Metric

from kuryr_pool.claims.keeper import Keeper
from kuryr_pool.kube.client import KubeError
from kuryr_pool.management.results import Trouble
from kuryr_pool.management.snapshot import ClaimSnapshot
from kuryr_pool.management.usage.snapshot import ClaimedPort
from kuryr_pool.model.claim import ClaimState, PortClaim
from kuryr_pool.model.port import Profile
from kuryr_pool.model.trouble import TroubleError
from kuryr_pool.pools.dependencies import Dependencies
from kuryr_pool.pools.survey import Survey

_REFUSALS = (HTTPStatus.BAD_REQUEST, HTTPStatus.FORBIDDEN, HTTPStatus.CONFLICT, HTTPStatus.UNPROCESSABLE_ENTITY)


class ClaimReader:
    def __init__(self, deps: Dependencies, keeper: Keeper) -> None:
        self._deps = deps
        self._keeper = keeper
        self._profiles: dict[str, Profile] = {}  # by id, of the claims' ports as the last audit saw them

    def surveyed(self, survey: Survey) -> None:
        port_ids = (claim.status.port_id for claim in self._deps.claims.values())
        self._profiles = {one: survey.ports[one].profile for one in port_ids if one in survey.ports}

    def all(self) -> list[ClaimSnapshot]:
        return [self.snapshot(claim) for claim in sorted(self._deps.claims.values(), key=str)]

    def snapshot(self, claim: PortClaim) -> ClaimSnapshot:
        ledger, port_id, trouble = self._deps.ledger, claim.status.port_id, self._keeper.troubles.get(claim.id)
        node, port_id = next(iter(ledger.find(port_id or claim.id)), (None, port_id))
        # A purge deletes it, and the status keeps its addresses for the case that the purge is cancelled.
        unbooked = bool(port_id) and not (ledger.node_of(port_id) or ledger.cluster.draining)
        seen = self._keeper.mover.port_of(claim) if unbooked else None
        return ClaimSnapshot(
            claim=claim,
            state=claim.status.state or ClaimState.PENDING.value,
            trouble=Trouble(trouble.reason, str(trouble)) if trouble else None,
            waiting=tuple(one.pod.key for one in self._keeper.requests.of(claim.key)),
            port_id=port_id,
            node=node,
            unbooked=unbooked,
            profile=seen.profile if seen else self._profiles.get(port_id),
        )

    def ports(self) -> list[ClaimedPort]:
        """Those in a book, whose claims may be gone, and those on no node."""
        booked = {
            record.id: ClaimedPort(record.claim.namespace, book.node, record.own_profile, bool(record.holders))
            for book in self._deps.ledger.read_all()
            for record in book.claimed
            if record.claim
        }
        unbooked = (one for one in self.all() if one.unbooked and one.port_id not in booked)
        return [*booked.values(), *(ClaimedPort(one.claim.namespace, None, one.profile, False) for one in unbooked)]

    def failures(self) -> Iterator[tuple[str, Exception]]:
        """Only the controller's own. What is wrong with one claim is that claim's trouble."""
        for queue in (self._keeper.queue, self._keeper.mover.queue):
            for error in queue.failures().values():
                if not (isinstance(error, TroubleError) or _is_about_the_claim(error)):
                    yield f"the {queue.name} worker", error

    def metrics(self) -> Iterator[Metric]:
        states = Counter(claim.status.state or ClaimState.PENDING.value for claim in self._deps.claims.values())
        claims = GaugeMetricFamily("kuryr_claims", "PortClaims", labels=["state"])
        for state in ClaimState:
            claims.add_metric([state.value], states[state.value])
        held = Counter(one.held for one in self.ports())
        ports = GaugeMetricFamily("kuryr_claimed_ports", "Ports that are kept for claims", labels=["state"])
        ports.add_metric(["held"], held[True])
        ports.add_metric(["unused"], held[False])
        yield from (claims, ports)


def _is_about_the_claim(error: Exception) -> bool:
    """As with a spent ResourceQuota. A missing right has the same status, and differs only in its words."""
    return isinstance(error, KubeError) and error.status in _REFUSALS and " in API group " not in str(error)
