"""Decide which pod has each claim, and keep the claim's status. It makes no call to Neutron, so none holds it up."""

import logging
import math
from collections.abc import Callable
from dataclasses import replace

from kuryr_pool.claims.addresses import check_spec
from kuryr_pool.claims.expiry import Expiry, expiry_of, is_owned_through
from kuryr_pool.claims.handover import Handover
from kuryr_pool.claims.lifetime import check_choices, makes_its_claim, metadata_changes, metadata_for
from kuryr_pool.claims.mover import Mover
from kuryr_pool.claims.requests import WAITS_FOR_NODE, Answer, Request, Requests
from kuryr_pool.claims.standing import Standing, record_of, served, standing_of
from kuryr_pool.claims.status import status_of
from kuryr_pool.claims.store import ClaimStore
from kuryr_pool.drivers.profiles import Profiles
from kuryr_pool.floating.worker import FloatingIpWorker
from kuryr_pool.kube.client import KubeError
from kuryr_pool.model.claim import ClaimId, ClaimState, PortClaim
from kuryr_pool.model.cluster import Pod
from kuryr_pool.model.trouble import NotYetError, TroubleError
from kuryr_pool.pools.dependencies import BY_CLAIM, BY_ID, Dependencies
from kuryr_pool.pools.view import BookView
from kuryr_pool.teams.directory import Directory

LOG = logging.getLogger(__name__)

_PATIENCE = 2.0  # A shorter wait is part of any start: nobody is told of it, and no write stands in its way.
_OVERDUE = 30.0  # A longer one is an Event, whatever its cause.
_REMIND_AFTER = 600.0  # the API server keeps an Event for an hour


class Keeper:
    def __init__(
        self,
        deps: Dependencies,
        profiles: Profiles,
        teams: Directory,
        floating_ips: FloatingIpWorker,
        wake_pod: Callable[[Pod], None],
        observe_move: Callable[[float], None],
    ) -> None:
        self._deps = deps
        self._teams = teams
        self._floating_ips = floating_ips
        self.queue = deps.queue("claim", self._reconcile, workers=4, first_pause=0.05)
        self._store = ClaimStore(deps)
        self.requests = Requests(deps.ledger.clock, lambda key: self.queue.add(key, urgent=True), wake_pod)
        self.mover = Mover(deps, self._store, profiles, teams, self.queue.add, observe_move)
        self._handover = Handover(deps, self.mover)
        self.troubles: dict[ClaimId, TroubleError] = {}  # that their statuses tell of
        self._planned: dict[str, set[tuple[object, ...]]] = {}  # by node: what mattered of its claims' ports
        deps.claims.subscribe(self._on_claim)
        deps.pods.subscribe(self._on_pod)
        floating_ips.subscribe_to_claims(lambda claim: self.queue.add(claim.key))

    def recover(self) -> None:
        """Call once the books are rebuilt, and before any pod is served: an inventory may not yet tell of a claim."""
        for claim in self._deps.claims.values():
            record_of(self._deps, claim, None)

    def reconsider(self, *, only_chosen: bool = False) -> None:
        for claim in self._deps.claims.values():
            if claim.addresses or not only_chosen:
                self.queue.add(claim.key)

    def plan(self, book: BookView) -> None:
        now = {
            (one.claim, one.id, one.holders, one.state, one.fault, one.surplus, book.is_free(one), book.machine.gone)
            for one in book.claimed
        }
        for claim_id, *_ in now ^ self._planned.pop(book.node, set()):
            for claim in self._deps.claims.by(BY_ID, claim_id):
                self.queue.add(claim.key, urgent=True)
        if now:
            self._planned[book.node] = {*now}

    def _on_claim(self, old: PortClaim | None, new: PortClaim | None) -> None:
        if old and (new is None or new.uid != old.uid):
            self.mover.forget(old.id)
            self.troubles.pop(old.id, None)
        elif old and new and old.spec != new.spec and self.mover.trouble_of(new):
            self.mover.queue.retry_now(new.id)
        if claim := new or old:
            self.queue.add(claim.key)

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        if new and new.chosen and (old is None or _bearing(old) != _bearing(new)):
            try:
                check_choices(new)
            except TroubleError as trouble:
                self._deps.events.warn(new, trouble)
            if new.claim and (old or new.vifs):  # A new pod comes with its request.
                self.queue.add(new.claim)
        if old and old.claim and (new is None or new.claim != old.claim):
            self.queue.add(old.claim)

    def _reconcile(self, key: str) -> None:
        before, requests = self._store.get(key), self._requests(key)
        try:
            if claim := before or self._make(key, requests):
                self._keep(claim, requests)
        except KubeError as error:
            # A write that has lost a race is simply made again.
            if not (error.outdated and self._store.get(key) != before):
                trouble = TroubleError("ClaimRefused", f"The API server will not store PortClaim {key}: {error}")
                for request in requests:
                    self._answer(request, trouble if error.refused else NotYetError(str(error)))
                for pod, record in served(self._deps, key) if error.refused else ():
                    if not (record and record.claim):
                        self._deps.events.warn(pod, trouble)
            raise

    def _requests(self, key: str) -> list[Request]:
        """With each pod as it is now. One that is being deleted will never start, and so takes no turn."""
        found = ((one, self._deps.pods.get(one.pod.key)) for one in self.requests.of(key))
        return [replace(one, pod=pod) for one, pod in found if pod and pod.claim == key and not pod.terminating]

    def _make(self, key: str, requests: list[Request]) -> PortClaim | None:
        """Answer the pods if there is to be none."""
        running = [pod for pod, record in served(self._deps, key) if record and not (record.claim or pod.terminating)]
        pod = next(filter(makes_its_claim, (*(one.pod for one in requests), *running)), None)
        if pod is None or self._deps.ledger.cluster.draining:
            missing = TroubleError("ClaimNotFound", f"There is no PortClaim {key}")
            for request in requests:
                self.requests.answer(request, missing)
            for pod in running:
                self._deps.events.warn(pod, missing)
            return None
        if pod.owner and pod.owner.uid == pod.uid:
            message = "Its name was drawn at random, so its claim goes with it: use a StatefulSet, or name a PortClaim"
            self._deps.events.warn(pod, TroubleError("AddressNotKept", message))
        LOG.info("Making claim %s", key)
        return self._store.create(key, metadata_for(pod))

    def _keep(self, claim: PortClaim, requests: list[Request]) -> None:
        standing = self._standing(claim, requests)
        standing = replace(standing, claim=(claim := self._keep_metadata(standing)))
        if claim.terminating and not standing.user:
            for one in requests:
                self._answer(one, TroubleError("ClaimTerminating", f"PortClaim {claim.name} is being deleted"))
            return
        fault = self._fault(claim)
        if standing.takes_from_pool and not fault and self._handover.take_from_pool(standing):
            standing = self._standing(claim, requests)
        self._tell_pods_with_other_ports(standing)
        answer = self._handover.advance(standing, fault)
        cause = fault if standing.user or isinstance(answer, str) else answer
        if isinstance(answer, str) and answer != claim.status.port_id:  # No pod has a port before its claim does.
            standing = replace(standing, claim=self._write_status(standing, answer, cause))
        for one in requests:
            self._answer(one, answer if one is standing.request else _in_use(standing))
        if standing.request and not isinstance(answer, str) and self._is_within(standing.request, _PATIENCE):
            return
        if (expiry := self._expiry(standing)).left > 0:
            self._write_status(standing, answer, cause, expiry.unneeded_since)
        else:
            LOG.info("Deleting claim %s, which has been kept for as long as it asks", claim)
            self._store.delete(standing.claim)

    def _standing(self, claim: PortClaim, requests: list[Request]) -> Standing:
        return standing_of(self._deps, claim, self.mover.port_of(claim), requests)

    def _keep_metadata(self, standing: Standing) -> PortClaim:
        deps, claim, request = self._deps, standing.claim, standing.request
        pod, starts = request.pod if request else standing.user, bool(request and not request.pod.addresses)
        owns = pod is not None and is_owned_through(deps, claim, pod, starts)
        protected = standing.user is not None or not (claim.terminating or deps.ledger.cluster.draining)
        changes = metadata_changes(claim, pod, starts=starts, owns=owns, protected=protected)
        return self._store.change_metadata(claim, changes)

    def _fault(self, claim: PortClaim) -> TroubleError | NotYetError | None:
        try:
            check_spec(claim, self._deps.namespaces.get(claim.namespace), self._teams)
        except (TroubleError, NotYetError) as error:
            return error
        return None

    def _tell_pods_with_other_ports(self, standing: Standing) -> None:
        claim = standing.claim
        for pod, record in () if standing.takes_from_pool else served(self._deps, claim.key):
            if record and record.claim != claim.id:
                message = f"It started without PortClaim {claim.name}, and keeps its port: recreate the pod"
                self._deps.events.warn(pod, TroubleError("ClaimNotUsed", message))

    def _answer(self, request: Request, answer: Answer) -> None:
        """A pod is spared an Event for a wait that usually ends at once, but for none that lasts."""
        usual = isinstance(answer, TroubleError) and answer.reason in (WAITS_FOR_NODE, "ClaimTerminating")
        if usual and self._is_within(request, _PATIENCE):
            answer = NotYetError(str(answer))
        elif isinstance(answer, NotYetError) and not self._is_within(request, _OVERDUE):
            answer = TroubleError("ClaimDelayed", f"It has waited for its claim for over {_OVERDUE:.0f} s: {answer}")
        self.requests.answer(request, answer)

    def _is_within(self, request: Request, seconds: float) -> bool:
        """If so, the claim is looked at again when they have passed."""
        left = request.since + seconds - self._deps.ledger.clock()
        if left > 0:
            self.queue.add(str(request.pod.claim), left)
        return left > 0

    def _expiry(self, standing: Standing) -> Expiry:
        deps, claim = self._deps, standing.claim
        if standing.user or deps.pods.by(BY_CLAIM, claim.key) or deps.ledger.cluster.draining:
            return Expiry()
        try:
            expiry = expiry_of(deps, claim)
        except TroubleError as trouble:
            deps.events.warn(claim, trouble)
            return Expiry()
        if expiry.look_again < math.inf:
            self.queue.add(claim.key, max(expiry.look_again, 1.0))
        return expiry

    def _write_status(
        self, standing: Standing, answer: Answer, cause: Exception | None, unneeded_since: str = ""
    ) -> PortClaim:
        claim = standing.claim
        message = str(cause or self._floating_ips.trouble_of(claim))
        status = status_of(standing, answer, message, self._floating_ips.address_kept_for(claim), unneeded_since)
        if isinstance(cause, TroubleError):
            self.troubles[claim.id] = cause
            if status.state != ClaimState.WAITING:
                self._deps.events.warn(claim, cause)
                self.queue.add(claim.key, _REMIND_AFTER)
        else:
            self.troubles.pop(claim.id, None)
        return self._store.set_status(claim, status)


def _bearing(pod: Pod) -> object:
    """What of a pod concerns its claim."""
    return pod.chosen, pod.owner, pod.terminating


def _in_use(standing: Standing) -> TroubleError:
    name, pod = standing.claim.name, standing.user or (standing.request.pod if standing.request else None)
    return TroubleError("ClaimInUse", f"PortClaim {name} is for one pod at a time: this one waits for {pod} to end")
