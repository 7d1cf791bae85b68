"""Give each pod and claim the floating IP that it asks for, take it away afterwards, and say which it has."""

import contextlib
from collections.abc import Callable, Collection
from http import HTTPStatus

from kuryr_pool.drivers.profiles import Profiles
from kuryr_pool.floating.holders import Holders, Subject, holder_of, uid_of
from kuryr_pool.floating.placing import Placer
from kuryr_pool.floating.refusals import IN_USE, NETWORK_FULL, QUOTA_SPENT, UnmetError, in_plain_words
from kuryr_pool.floating.register import Register
from kuryr_pool.floating.retries import Retries
from kuryr_pool.floating.stating import annotate_pod, hand_wish_to_claim
from kuryr_pool.floating.wishes import Existing, Wishes, written_on
from kuryr_pool.kube.client import KubeError
from kuryr_pool.model.choices import FLOATING_IP, FLOATING_IP_ADDRESS
from kuryr_pool.model.claim import PortClaim
from kuryr_pool.model.cluster import Pod
from kuryr_pool.model.trouble import NotYetError, TroubleError
from kuryr_pool.neutron.errors import NeutronError
from kuryr_pool.neutron.floating_ips import FloatingIp
from kuryr_pool.pools.dependencies import BY_CLAIM, Dependencies
from kuryr_pool.pools.view import BookView
from kuryr_pool.teams.directory import Directory

_REMIND_AFTER = 600.0  # the API server keeps an Event for an hour
_AWAIT_MIRROR = 2.0


class FloatingIpWorker:
    """Its keys are the holders' UIDs. A holder whose floating IP is known to be in place costs no call."""

    def __init__(
        self,
        deps: Dependencies,
        profiles: Profiles,
        teams: Directory,
        on_pod: Callable[[Pod, str | None, float], None],
    ) -> None:
        """`on_pod` hears which address leads to a pod, and since when."""
        self._deps = deps
        self._on_pod = on_pod
        self._on_claim: list[Callable[[PortClaim], None]] = []
        self.holders = Holders(deps, profiles)
        self.wishes = Wishes(deps, teams)
        self.register = Register()
        self._placer = Placer(deps.cloud.floating_ips, self.holders, self.register)
        self.wanting: set[str] = set()
        self.troubles: dict[str, UnmetError] = {}
        self._before_survey: set[str] = set()
        self.queue = deps.queue("floating-ip", self._reconcile, workers=deps.share_of_calls(0.25), first_pause=0.5)
        self._retries = Retries(deps.ledger.clock, self.queue.add)
        deps.pods.subscribe(self._pod_changed)
        deps.claims.subscribe(self._claim_changed)
        deps.namespaces.subscribe(self._namespace_changed)

    def subscribe_to_claims(self, on_claim: Callable[[PortClaim], None]) -> None:
        """It hears that the `address_kept_for` a claim, or its trouble, may have changed."""
        self._on_claim.append(on_claim)

    def address_kept_for(self, claim: PortClaim) -> str:
        """For its status, which stays as it is until Neutron has been read."""
        if not self._deps.ledger.cluster.surveyed:
            return claim.status.floating_ip
        held = (one for one in self.register.of(claim.uid) if one.is_for(claim.uid))
        return next((one.address for one in held if one.port_ids <= {claim.status.port_id}), "")

    def trouble_of(self, claim: PortClaim) -> str:
        """For its status."""
        return trouble.summary if (trouble := self.troubles.get(claim.uid)) else ""

    def floating_ip_of(self, subject: Subject) -> FloatingIp | None:
        """The one that leads to its port, or is kept for a claim that has none."""
        claim = self.holders.claim_under(subject) if isinstance(subject, Pod) else None
        uid, port_id = uid_of(claim or subject), self.holders.port_id_of(subject)
        if port_id is None and isinstance(subject, Pod):
            return None
        return next((one for one in self.register.of(uid) if one.is_for(uid) and one.port_id == port_id), None)

    # What gives it keys

    def plan(self, book: BookView) -> None:
        while book.cluster.surveyed and self._before_survey:
            self.queue.add(self._before_survey.pop())

    def listed(self, floating_ips: Collection[FloatingIp]) -> None:
        """Others read the whole list anyway. It shows what was left behind, and what someone has changed."""
        for uid in self.register.listed(floating_ips):
            self._retries.hurry(uid)

    def is_placed(self, floating_ip: FloatingIp, port_id: str) -> bool:
        """Whether it is on that port for the port's pod or claim."""
        holder = floating_ip.holder
        return bool(holder and floating_ip.port_id == port_id and self.holders.serves_nobody_but(holder.uid, port_id))

    def reconsider(self, doubting: bool = False) -> None:
        for uid in list(self.wanting):
            if doubting:
                self.register.doubt(uid)
            self.queue.add(uid)

    def _namespace_changed(self, *_: object) -> None:
        for uid in list(self.troubles):
            self.queue.add(uid)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old and new and (old.chosen, old.vifs_text) == (new.chosen, new.vifs_text):
            return
        for pod in (one for one in (old, new) if one and one.chosen):
            claim = self._deps.claims.get(pod.claim) if pod.claim else None
            if pod.choices.keys() & {FLOATING_IP, FLOATING_IP_ADDRESS} or (claim and claim.uid in self.wanting):
                self.queue.add(uid_of(pod))
                if claim:
                    self.queue.add(claim.uid)

    def _claim_changed(self, old: PortClaim | None, new: PortClaim | None) -> None:
        if old and new and _gist(old) == _gist(new):
            return
        for claim in filter(None, (old, new)):
            subjects: list[Subject] = [claim, *self._deps.pods.by(BY_CLAIM, claim.key)]
            if claim.status.floating_ip or any(written_on(one) is not None for one in subjects):
                for one in subjects:  # A claim that is gone cannot tell its pods.
                    self.queue.add(uid_of(one))

    # The work

    def _reconcile(self, uid: str) -> None:
        if not self._deps.ledger.cluster.surveyed:  # which has listed the floating IPs too
            self._before_survey.add(uid)
            if not self._deps.ledger.cluster.surveyed:
                return
        subject = self.holders.find(uid)
        if subject is None and any(self.holders.awaits_mirror(uid, one.port_id) for one in self.register.of(uid)):
            self.queue.add(uid, _AWAIT_MIRROR)
            return
        try:
            self._serve_and_state(uid, subject)
        except KubeError as error:
            if error.refused and not error.outdated:
                self._warn(subject, error.as_trouble())
            raise

    def _serve_and_state(self, uid: str, subject: Subject | None) -> None:
        before = self.register.of(uid)
        if isinstance(subject, PortClaim) and (pod := self.holders.pod_on(subject)):
            subject = hand_wish_to_claim(self._deps.writer, pod, subject)
        try:
            self._try_to_serve(uid, subject)
        finally:
            held = {one.id for one in self.register.of(uid)}
            for one in (one for one in before if one.id not in held):
                self._retries.freed([one.project, one.network_id] if one.allocated else [one.id, one.address])
            self._state(subject, before)

    def _try_to_serve(self, uid: str, subject: Subject | None) -> None:
        asked = subject and (written_on(subject), self._asks_for_itself(subject), self.holders.port_id_of(subject))
        if self._retries.put_off(uid, asked):
            return
        try:
            self._serve(uid, subject)
        except TroubleError as error:
            if isinstance(error, NeutronError) and error.status == HTTPStatus.PRECONDITION_FAILED:
                raise NotYetError(str(error)) from error  # Its revision moves with its status too.
            self._complain(uid, subject, trouble := in_plain_words(error, written_on(subject) if subject else None))
            if isinstance(error, NeutronError) and (error.unclear or error.throttled):
                raise
            self._retries.refused(uid, asked, self._awaited(subject, trouble.reason) if subject else None)
        else:
            self._retries.forget(uid)

    def _awaited(self, subject: Subject, reason: str) -> str | None:
        with contextlib.suppress(TroubleError, NotYetError):
            wish, place = self.wishes.of(subject), self.holders.place_of(subject)
            if isinstance(wish, Existing):
                return wish.word if reason == IN_USE else None
            if wish and place:
                return {QUOTA_SPENT: place.project, NETWORK_FULL: wish.id}.get(reason)
        return None

    def _serve(self, uid: str, subject: Subject | None) -> None:
        fresh = self.register.is_doubted(uid)
        if fresh:
            self._placer.read(uid)
        asking = subject if subject and self._asks_for_itself(subject) else None
        (self.wanting.add if asking else self.wanting.discard)(uid)
        if isinstance(subject, PortClaim) and (subject.fault or self._awaits_its_pods(subject)):
            return  # Missing data releases nothing.
        if (
            isinstance(subject, Pod)
            and (fresh or self.register.of(uid))
            and (heir := self.holders.claim_under(subject))
        ):
            # A running pod has made its port a claim's, and keeps its address.
            self._change(uid, fresh, lambda: self._placer.pass_on(uid, holder_of(heir)))
            self.queue.add(heir.uid)
        try:
            wish = self.wishes.of(asking) if asking else None
        except TroubleError as refusal:
            self._complain(uid, subject, UnmetError(refusal.reason, str(refusal)))
            self.queue.add(uid, _REMIND_AFTER)
            # It keeps what it has, but does not keep from others what has been taken from it.
            if asking and (port_id := self.holders.port_id_of(asking)) and self._placer.borrowed_in_vain(uid, port_id):
                self._change(uid, fresh, lambda: self._placer.give_back_unused(uid, port_id))
            return
        if asking is None or wish is None:
            if self.register.of(uid):
                self._change(uid, fresh, lambda: self._placer.clear(uid))
        elif not self._deps.ledger.cluster.draining:
            place = self.holders.place_of(asking)
            if place and not self._placer.is_in_place(uid, wish, place):
                self._change(uid, fresh, lambda: self._placer.place(holder_of(asking), wish, place))
        self.troubles.pop(uid, None)

    def _awaits_its_pods(self, claim: PortClaim) -> bool:
        """Whether its pod has yet to pass on, or give up, one from before the claim."""
        pod = self.holders.pod_on(claim)
        return pod is not None and any(one.port_id == claim.status.port_id for one in self.register.of(uid_of(pod)))

    def _asks_for_itself(self, subject: Subject) -> bool:
        return written_on(subject) is not None and not (isinstance(subject, Pod) and self.holders.claim_under(subject))

    def _change(self, uid: str, fresh: bool, calls: Callable[[], None]) -> None:
        try:
            if not fresh:
                self._placer.read(uid)
            calls()
        except BaseException:
            self.register.doubt(uid)
            raise

    def _complain(self, uid: str, subject: Subject | None, trouble: UnmetError) -> None:
        self.troubles[uid] = trouble
        self._warn(subject, trouble)

    def _warn(self, subject: Subject | None, trouble: TroubleError) -> None:
        pod = self.holders.pod_on(subject) if isinstance(subject, PortClaim) else None
        for one in filter(None, (subject, pod)):
            self._deps.events.warn(one, trouble)

    def _state(self, subject: Subject | None, before: list[FloatingIp]) -> None:
        deps = self._deps
        if isinstance(subject, PortClaim):
            for on_claim in self._on_claim:
                on_claim(subject)
            for one in deps.pods.by(BY_CLAIM, subject.key):
                self.queue.add(uid_of(one))
        elif subject and (pod := deps.pods.get(subject.key)):
            claim, found = self.holders.claim_under(pod), self.floating_ip_of(pod)
            if claim and (contradiction := self.wishes.contradiction(pod, claim)):
                deps.events.warn(pod, contradiction)
            self._on_pod(pod, found.address if found else None, found.updated if found in before else deps.wall_clock())
            annotate_pod(deps.writer, pod, found.address if found else None)


def _gist(claim: PortClaim) -> object:
    return claim.uid, claim.spec, claim.fault, claim.annotations, claim.status.port_id
