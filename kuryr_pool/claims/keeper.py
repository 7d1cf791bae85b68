"""Decide which pod has each claim, and keep the claim's status. It makes no call to Neutron, so none holds it up."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import msgspec

from kuryr_pool.claims.addresses import check_spec
from kuryr_pool.claims.expiry import Expiry, expiry_of, is_owned_through
from kuryr_pool.claims.lifetime import check_choices, makes_its_claim, metadata_changes, metadata_for
from kuryr_pool.claims.mover import Mover
from kuryr_pool.claims.requests import Answer, Request, Requests
from kuryr_pool.claims.status import WAITS_FOR_NODE, describe, state_of
from kuryr_pool.claims.store import ClaimStore
from kuryr_pool.drivers.profiles import Profiles
from kuryr_pool.floating.worker import FloatingIpWorker
from kuryr_pool.kube.client import KubeError
from kuryr_pool.model.claim import ClaimId, ClaimState, PortClaim
from kuryr_pool.model.cluster import OUT_OF_SERVICE, Pod
from kuryr_pool.model.trouble import NotYetError, TroubleError
from kuryr_pool.pools.dependencies import BY_CLAIM, BY_ID, Dependencies
from kuryr_pool.pools.record import IDLE, Purpose, Record
from kuryr_pool.pools.view import BookView, Wish
from kuryr_pool.teams.directory import Directory

LOG = logging.getLogger(__name__)

_PATIENCE = 2.0  # A shorter wait is part of any start: nobody is told of it, and no write stands in its way.
_OVERDUE = 30.0  # A longer one is an Event, whatever its cause.
_REMIND_AFTER = 600.0  # the API server keeps an Event for an hour


@dataclass(frozen=True)
class _Standing:
    """One claim, at one moment."""

    claim: PortClaim
    record: Record | None
    user: Pod | None  # the pod that has its port
    request: Request | None  # of the pod whose turn it is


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
        self.troubles: dict[ClaimId, TroubleError] = {}  # that their statuses tell of
        self._planned: dict[str, set[tuple[object, ...]]] = {}  # by node: what mattered of its claims' ports
        deps.claims.subscribe(self._on_claim)
        deps.pods.subscribe(self._on_pod)
        floating_ips.subscribe_to_claims(lambda claim: self.queue.add(claim.key))

    def recover(self) -> None:
        """Call once the books are rebuilt, and before any pod is served: an inventory may not yet tell of a claim."""
        for claim in self._deps.claims.values():
            self._record_of(claim)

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
                    self._hold_back(request, trouble if error.status else NotYetError(str(error)))
                for pod, record in self._running(key) if error.status else ():
                    if not (record and record.claim):
                        self._deps.events.warn(pod, trouble)
            raise

    def _requests(self, key: str) -> list[Request]:
        """With each pod as it is now. One that is being deleted will never start, and so takes no turn."""
        found = ((one, self._deps.pods.get(one.pod.key)) for one in self.requests.of(key))
        return [replace(one, pod=pod) for one, pod in found if pod and pod.claim == key and not pod.terminating]

    def _make(self, key: str, requests: list[Request]) -> PortClaim | None:
        """Answer the pods if there is to be none."""
        running = [pod for pod, record in self._running(key) if record and not (record.claim or pod.terminating)]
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
        deps = self._deps
        standing = self._standing(claim, requests)
        user, request = standing.user, standing.request
        protected = user is not None or not (claim.terminating or deps.ledger.cluster.draining)
        pod = request.pod if request else user
        starts = bool(request and not request.pod.addresses)
        owns = pod is not None and is_owned_through(deps, claim, pod, starts)
        claim = self._store.change_metadata(
            claim, metadata_changes(claim, pod, starts=starts, owns=owns, protected=protected)
        )
        if claim.terminating and not user:
            for one in requests:
                self._hold_back(one, TroubleError("ClaimTerminating", f"PortClaim {claim.name} is being deleted"))
            return
        fault = self._fault(claim)
        if not (fault or standing.record or claim.status.port_id or claim.addresses) and self._take_port(
            claim, request
        ):
            standing = self._standing(claim, requests)
        answer = self._advance(standing, fault)
        if isinstance(answer, str) and answer != claim.status.port_id:
            claim = self._write_status(claim, standing, answer, Expiry())  # No pod has a port before its claim does.
        for one in requests:
            self._hold_back(one, answer if one is standing.request else _in_use(claim, standing))
        if standing.request and not isinstance(answer, str) and self._is_within(standing.request, _PATIENCE):
            return
        self._write_status(claim, standing, answer, self._expiry(claim, standing))

    # What is so

    def _standing(self, claim: PortClaim, requests: list[Request]) -> _Standing:
        record, user = self._record_of(claim), None
        if record and record.holders:
            user = self._deps.pods.get(record.holders[0])
        for pod, own in self._running(claim.key):
            if record is None and pod.port_ids[0] == claim.status.port_id:
                user = pod  # The books have yet to learn of the port.
            elif own and (record or claim.status.port_id or claim.addresses) and own.claim != claim.id:
                message = f"It started without PortClaim {claim.name}, and keeps its port: recreate the pod"
                self._deps.events.warn(pod, TroubleError("ClaimNotUsed", message))
        request = next((one for one in requests if user is None or one.pod.key == user.key), None)
        return _Standing(claim, record, user, request)

    def _record_of(self, claim: PortClaim) -> Record | None:
        ledger, known = self._deps.ledger, self.mover.port_of(claim)
        port_id = known.id if known else claim.status.port_id
        for node, found in ledger.find(port_id or claim.id):
            with ledger.read(node) as view:
                record = view.records.get(found)
            if record and record.purpose is Purpose.POOLED and self._is_at_home(claim, record):
                with ledger.edit(node) as book:
                    book.given_to_claim(found, claim.id)
                    record = book.records.get(found)
            if record and record.claim == claim.id and not record.surplus:
                return record
        return None

    def _is_at_home(self, claim: PortClaim, record: Record) -> bool:
        """Where two leaders overlapped, another namespace's pod may have the port."""
        return all(pod.namespace == claim.namespace for pod in map(self._deps.pods.get, record.holders) if pod)

    def _running(self, key: str) -> list[tuple[Pod, Record | None]]:
        """Return the pods that name the claim and have their ports, each with its main one."""
        found = []
        for pod in self._deps.pods.by(BY_CLAIM, key):
            with self._deps.ledger.read(str(pod.node)) as book:
                if pod.vifs and book.bookings.get(pod.key) == pod.port_ids:
                    found.append((pod, book.records.get(pod.port_ids[0])))
        return found

    def _fault(self, claim: PortClaim) -> TroubleError | NotYetError | None:
        try:
            check_spec(claim, self._deps.namespaces.get(claim.namespace), self._teams)
        except (TroubleError, NotYetError) as error:
            return error
        return None

    # What is to be done

    def _take_port(self, claim: PortClaim, request: Request | None) -> bool:
        """Make the claim's the port that its first pod has from a pool. That pod may be running already."""
        for pod in [*(pod for pod, _ in self._running(claim.key)), *([request.pod] if request else ())]:
            with self._deps.ledger.edit(str(pod.node)) as book:
                record = book.main_port_of(pod.key)
                if record and record.purpose is Purpose.POOLED and not self.mover.port_of(claim):
                    book.given_to_claim(record.id, claim.id)
                    return True
        return False

    def _advance(self, standing: _Standing, fault: TroubleError | NotYetError | None) -> Answer:
        """Have the port brought to where it is wanted. Return what stands in the way, or what its next pod is told."""
        claim, record, request = standing.claim, standing.record, standing.request
        if request and request.pod.addresses and request.pod.vifs and record and request.pod.port_ids[0] != record.id:
            # With the new port in its annotation, nothing would show that its sandbox is still on the old one.
            return TroubleError(
                "PortLost", f"It runs on a port that PortClaim {claim.name} has no more: delete the pod"
            )
        if standing.user and record:
            self.mover.want(claim, None, needed=False)
            return record.id
        target = request.pool if request and not fault else None
        if record:
            return self._hand_over(standing, record, fault)
        known = self.mover.port_of(claim)
        if fault or not (known or claim.status.port_id or claim.addresses):
            self.mover.want(claim, None, needed=False)
            return fault
        is_made = known or claim.status.port_id
        self.mover.want(claim, target, needed=bool(target or standing.user or not is_made))
        return self.mover.trouble_of(claim) or (_moving(claim) if target else None)

    def _hand_over(self, standing: _Standing, record: Record, fault: TroubleError | NotYetError | None) -> Answer:
        claim, request, node = standing.claim, None if fault else standing.request, record.pool.node
        with self._deps.ledger.read(node) as view:
            record = view.records.get(record.id, record)
            wish = Wish((request.pool,), request.pod.addresses) if request else None
            ready = request and wish and view.is_ready_for(record, request.pod.key, wish)
            free, gone, rights = view.is_free(record), view.machine.gone, view.has_rights(record)
        self.mover.want(claim, request.pool if request else None, needed=free and bool(request or gone) and not ready)
        if ready and request:
            self._check_families(claim, record, request)
            return record.id
        if record.state in IDLE:
            with self._deps.ledger.edit(node) as book:
                book.suspected(record.id)
        if request is None:
            return fault
        if free:
            return self.mover.trouble_of(claim) or _moving(claim)
        if rights:
            return NotYetError(f"the address of PortClaim {claim.name} has yet to lose its last pod's rights")
        return TroubleError(
            WAITS_FOR_NODE,
            f"PortClaim {claim.name} waits for node {node} to confirm that its last pod has let go of the port. That "
            f"ends when the kubelet and kuryr-daemon run there, when the Node is deleted, or when the machine is off "
            f"and the Node gets the taint {OUT_OF_SERVICE}",
        )

    def _check_families(self, claim: PortClaim, record: Record, request: Request) -> None:
        due = request.pool.profile
        if due.covers(record.own_profile) and len(due.subnets) > 1:
            missing = self._deps.cloud.subnets.versions(due.subnets) - {one.ip.version for one in record.port.addresses}
            for version in missing:
                message = (
                    f"PortClaim {claim.name} is older than the IPv{version} subnet: delete it, to get both families"
                )
                self._deps.events.warn(request.pod, TroubleError("ClaimLacksFamily", message))

    def _hold_back(self, request: Request, answer: Answer) -> None:
        """Answer a pod. It is spared an Event for a wait that usually ends at once, but for none that lasts."""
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

    def _expiry(self, claim: PortClaim, standing: _Standing) -> Expiry:
        deps = self._deps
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

    def _write_status(self, claim: PortClaim, standing: _Standing, answer: Answer, expiry: Expiry) -> PortClaim:
        if expiry.left <= 0:
            LOG.info("Deleting claim %s, which has been kept for as long as it asks", claim)
            self._store.delete(claim)
            return claim
        status = describe(claim, standing.record, self.mover.port_of(claim))
        next_pod = standing.request.pod if standing.request else None
        user = standing.user or (next_pod if isinstance(answer, str) else None)
        trouble = self._fault(claim) if user else answer
        state = state_of(claim, bool(status.port_id), in_use=user is not None, wanted=bool(next_pod), answer=answer)
        if isinstance(trouble, TroubleError):
            self.troubles[claim.id] = trouble
        else:
            self.troubles.pop(claim.id, None)
        if isinstance(trouble, TroubleError) and state is not ClaimState.WAITING:
            self._deps.events.warn(claim, trouble)
            self.queue.add(claim.key, _REMIND_AFTER)
        status = msgspec.structs.replace(
            status,
            state=state.value,
            floating_ip=self._floating_ips.address_kept_for(claim),
            message=str(trouble)[:1024] if isinstance(trouble, Exception) else "",
            pod=user.name if user else "",
            unneeded_since=expiry.unneeded_since,
        )
        return self._store.set_status(claim, status)


def _bearing(pod: Pod) -> object:
    """What of a pod concerns its claim."""
    return pod.chosen, pod.owner, pod.terminating


def _in_use(claim: PortClaim, standing: _Standing) -> TroubleError:
    pod = standing.user or (standing.request.pod if standing.request else None)
    return TroubleError(
        "ClaimInUse", f"PortClaim {claim.name} is for one pod at a time: this one waits for {pod} to end"
    )


def _moving(claim: PortClaim) -> NotYetError:
    return NotYetError(f"the port of PortClaim {claim.name} is on its way")
