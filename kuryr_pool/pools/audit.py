"""Compare the books with Neutron, at start and then now and again, and mend what differs."""

import logging
import math
import threading
from collections.abc import Callable

from kuryr_pool.drivers.profiles import Profiles
from kuryr_pool.kube.client import KubeError
from kuryr_pool.model.trouble import TroubleError
from kuryr_pool.pools.book import Book
from kuryr_pool.pools.dependencies import CLUSTER, Dependencies
from kuryr_pool.pools.handouts import HandoutCheck
from kuryr_pool.pools.id_check import IdCheck
from kuryr_pool.pools.mending import Mender
from kuryr_pool.pools.orphans import GRACE, Orphans
from kuryr_pool.pools.precreated import Adopter
from kuryr_pool.pools.survey import Survey, take_survey

LOG = logging.getLogger(__name__)

_THOROUGH_EVERY = 5  # audits; these also read subnets, floating IPs and the quota
_MOST_BUSY = 0.05  # the share of its time that a large cluster's controller may spend auditing
_FOLLOW_UPS = (GRACE, 2 * GRACE)  # a create that got no answer, ours or the last leader's, may still land


class Auditor:
    def __init__(
        self,
        deps: Dependencies,
        profiles: Profiles,
        on_deleted: Callable[[], None],
        learn_subnets: Callable[[], None],
        on_survey: Callable[[Survey], None],
    ) -> None:
        self._deps = deps
        self._profiles = profiles
        self._learn_subnets = learn_subnets
        self._on_survey = on_survey
        self._mender = Mender(deps)
        self._id_check = IdCheck(deps)
        self.adopter = Adopter(deps)
        self.handouts = HandoutCheck(deps, self._mender)
        self._follow_ups = list(_FOLLOW_UPS)
        self._until_thorough = 0
        self._impatient = False
        self.orphans = Orphans(deps, on_deleted)
        self.tried = threading.Event()  # the first audit has ended, well or not
        self.began = -math.inf  # of the last audit that ended well
        self.free_quota: float | None = None  # of the default project; infinite if it has no limit
        self.free_addresses: dict[str, int] = {}
        self.queue = deps.queue("audit", self._audit)

    def plan(self, book: Book) -> None:
        if book.status.challenge == self._id_check.challenge and not book.policy.cluster_id:
            self.queue.retry_now(CLUSTER)
        elif book.spares_unjudged and book.answered:
            self.queue.add(CLUSTER)

    def soon(self) -> None:
        self._follow_ups = list(_FOLLOW_UPS[1:])
        self.queue.add(CLUSTER, GRACE)

    def now(self) -> None:
        """Audit thoroughly at once, and give changes to held ports no grace."""
        self._until_thorough, self._impatient = 0, True
        self.queue.retry_now(CLUSTER)

    def _audit(self, _: str) -> None:
        ledger = self._deps.ledger
        began, thorough, impatient = ledger.clock(), self._until_thorough <= 0, self._impatient
        try:
            survey = self._compare(thorough, impatient)
        except (TroubleError, KubeError) as error:
            if not ledger.surveyed:
                ledger.trouble = error.as_trouble() if isinstance(error, KubeError) else error
                self._deps.events.warn_cluster(ledger.trouble)
                for book in ledger.books():
                    book.woken.update(book.waiting)
            raise
        finally:
            self.tried.set()
        if not ledger.surveyed:
            LOG.info("Recovered %d ports", len(survey.ports))
            ledger.surveyed, ledger.trouble = True, None
        self._drain_pools_that_no_pod_can_use()
        self._on_survey(survey)
        ledger.replan_all()
        self.orphans.delete_the_unused(survey)
        if thorough:
            self._measure()
            self._until_thorough = _THOROUGH_EVERY
        self._until_thorough -= 1
        self._impatient &= not impatient
        self.began = began

        pause = max(ledger.policy.settings.audit_interval, (ledger.clock() - began) / _MOST_BUSY)
        if self._follow_ups:
            pause = min(pause, self._follow_ups.pop(0))
        if self._mender.doubted or any(when >= began for when in self.orphans.unused_since.values()):
            pause = min(pause, GRACE)
        self.queue.add(CLUSTER, pause)

    def _compare(self, thorough: bool, impatient: bool) -> Survey:
        deps, ledger = self._deps, self._deps.ledger
        survey = take_survey(deps)
        if not ledger.policy.cluster_id:
            self._id_check.confirm(survey)
        heard = [book.node for book in ledger.books() if book.spares_unjudged and book.answered]
        adopting = (heard or not ledger.surveyed) and not ledger.policy.draining
        if adopting:
            self._learn_subnets()  # else the ports on them would seem to be of no use
            if self.adopter.adopt(self._profiles.verified_profiles(deps.namespaces.values()), self._profiles.default):
                survey = take_survey(deps)
        floating_ips = []
        if thorough and survey.ports:
            deps.cloud.subnets.refresh({subnet for port in survey.ports.values() for subnet in port.profile.subnets})
            floating_ips = deps.cloud.floating_ips.changed()
        self.orphans.take_in(survey)
        for book in ledger.books() if heard or adopting else ():
            book.spares_unjudged = bool(adopting) and book.node in self.adopter.deferred
        self._mender.mend(survey, impatient)
        self._mender.mend_floating_ips(floating_ips)
        self.handouts.audited(survey.ports.values(), floating_ips)
        return survey

    def _drain_pools_that_no_pod_can_use(self) -> None:
        """Their idle ports would keep a security group or a subnet from being deleted."""
        possible = self._profiles.possible_profiles(self._deps.namespaces.values())
        for book in self._deps.ledger.books():
            for key in book.pools:
                if key.profile not in possible:
                    book.close(key)

    def _measure(self) -> None:
        cloud, default = self._deps.cloud, self._profiles.default
        try:
            quota = cloud.free_ports(default.project)
            self.free_quota = math.inf if quota is None else quota
            self.free_addresses = {
                one.id: cloud.subnets.free_addresses(one) for one in cloud.subnets.get(default.subnets)
            }
        except TroubleError as error:
            LOG.warning("Cannot read the quota and the free addresses: %s", error)
