"""Compare the books with Neutron, at start and then now and again, and mend what differs."""

import logging
import math
import threading
from collections.abc import Callable

from kuryr_pool.drivers.dues import Dues
from kuryr_pool.kube.client import KubeError
from kuryr_pool.model.trouble import TroubleError
from kuryr_pool.pools.mending import Mender
from kuryr_pool.pools.orphans import GRACE, Orphanage
from kuryr_pool.pools.precreated import mark_precreated
from kuryr_pool.pools.retire import Retirer
from kuryr_pool.pools.survey import Survey, take_survey
from kuryr_pool.pools.workshop import CLUSTER, Workshop

LOG = logging.getLogger(__name__)

_THOROUGH_EVERY = 5  # audits; these also read subnets, floating IPs and the quota
_MOST_BUSY = 0.05  # the share of its time that a large cluster's controller may spend auditing
_FOLLOW_UPS = (GRACE, 2 * GRACE)  # a create that got no answer, ours or the last leader's, may still land


class Auditor:
    def __init__(
        self,
        shop: Workshop,
        dues: Dues,
        retirer: Retirer,
        learn_subnets: Callable[[], None],
        on_survey: Callable[[Survey], None],
    ) -> None:
        self._shop = shop
        self._dues = dues
        self._learn_subnets = learn_subnets
        self._on_survey = on_survey
        self._mender = Mender(shop)
        self._follow_ups = list(_FOLLOW_UPS)
        self._until_thorough = 0
        self._impatient = False
        self.orphanage = Orphanage(shop, retirer)
        self.tried = threading.Event()  # the first audit has ended, well or not
        self.began = -math.inf  # of the last audit that ended well
        self.free_quota: float | None = None  # of the default project; infinite if it has no limit
        self.free_addresses: dict[str, int] = {}
        self.queue = shop.queue("audit", self._audit)

    def soon(self) -> None:
        self._follow_ups = list(_FOLLOW_UPS[1:])
        self.queue.add(CLUSTER, GRACE)

    def now(self) -> None:
        """Audit thoroughly at once, and give changes to held ports no grace."""
        self._until_thorough, self._impatient = 0, True
        self.queue.retry_now(CLUSTER)

    def _audit(self, _: str) -> None:
        ledger = self._shop.ledger
        began, thorough, impatient = ledger.clock(), self._until_thorough <= 0, self._impatient
        try:
            survey = self._compare(thorough, impatient)
        except (TroubleError, KubeError) as error:
            if not ledger.surveyed:
                ledger.trouble = error.as_trouble() if isinstance(error, KubeError) else error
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
        self.orphanage.delete_the_rest(survey)
        if thorough:
            self._measure()
            self._until_thorough = _THOROUGH_EVERY
        self._until_thorough -= 1
        self._impatient &= not impatient
        self.began = began

        pause = max(ledger.policy.settings.audit_interval, (ledger.clock() - began) / _MOST_BUSY)
        if self._follow_ups:
            pause = min(pause, self._follow_ups.pop(0))
        if self._mender.doubted or any(when >= began for when in self.orphanage.first_seen.values()):
            pause = min(pause, GRACE)
        self.queue.add(CLUSTER, pause)

    def _compare(self, thorough: bool, impatient: bool) -> Survey:
        shop = self._shop
        if not (shop.ledger.surveyed or shop.ledger.policy.draining):
            self._learn_subnets()  # else the ports on them would seem to be of no use
            mark_precreated(shop, self._dues.verified_profiles(shop.namespaces.values()), self._dues.default)
        survey = take_survey(shop)
        exposed: set[str] = set()
        if thorough and survey.ports:
            shop.cloud.subnets.refresh({subnet for port in survey.ports.values() for subnet in port.profile.subnets})
            exposed = shop.cloud.ports.with_floating_ip()
        self.orphanage.take_in(survey)
        self._mender.mend(survey, exposed, impatient)
        return survey

    def _drain_pools_that_no_pod_can_use(self) -> None:
        """Their idle ports would keep a security group or a subnet from being deleted."""
        possible = self._dues.possible_profiles(self._shop.namespaces.values())
        for book in self._shop.ledger.books():
            for key in book.pools:
                if key.profile not in possible:
                    book.close(key)

    def _measure(self) -> None:
        cloud, default = self._shop.cloud, self._dues.default
        try:
            quota = cloud.free_ports(default.project)
            self.free_quota = math.inf if quota is None else quota
            self.free_addresses = {
                one.id: cloud.subnets.free_addresses(one) for one in cloud.subnets.get(default.subnets)
            }
        except TroubleError as error:
            LOG.warning("Cannot read the quota and the free addresses: %s", error)
