"""Compare the books with Neutron, at start and then now and again, and mend what differs."""

import contextlib
import functools
import logging
import math
import threading
from collections.abc import Callable, Iterator

from kuryr_pool.drivers.profiles import PossibleProfiles, Profiles
from kuryr_pool.kube.client import KubeError
from kuryr_pool.model.trouble import TroubleError
from kuryr_pool.neutron.errors import NeutronError
from kuryr_pool.pools.dependencies import CLUSTER, Dependencies
from kuryr_pool.pools.exposure import Exposure
from kuryr_pool.pools.id_check import IdCheck
from kuryr_pool.pools.mending import Mender
from kuryr_pool.pools.orphans import GRACE, Orphans
from kuryr_pool.pools.precreated import Adopter
from kuryr_pool.pools.succession import pass_on
from kuryr_pool.pools.survey import Survey, take_survey
from kuryr_pool.pools.view import BookView

LOG = logging.getLogger(__name__)

_THOROUGH_EVERY = 5  # audits; these also read subnets and floating IPs
_MOST_BUSY = 0.05  # the share of its time that a large cluster's controller may spend auditing
_MOST_BUSY_FOR_NODES = 0.25  # while nodes wait for one
_FOLLOW_UPS = (GRACE, 2 * GRACE)  # a create that got no answer, ours or the last leader's, may still land


class Auditor:
    def __init__(
        self,
        deps: Dependencies,
        profiles: Profiles,
        mender: Mender,
        exposure: Exposure,
        on_deleted: Callable[[], None],
        learn_subnets: Callable[[], None],
        prepare_gateways: Callable[[], None],
        on_survey: Callable[[Survey], None],
    ) -> None:
        self._deps = deps
        self._profiles = profiles
        self._learn_subnets = learn_subnets
        self._prepare_gateways = prepare_gateways
        self._on_survey = on_survey
        self._mender = mender
        self._exposure = exposure
        self._id_check = IdCheck(deps)
        self._follow_ups = list(_FOLLOW_UPS)
        self._until_thorough = 0
        self._impatient = self._challenge_answered = False
        self._rested = 0.0  # no node has an audit begin sooner
        self._gateways_due: dict[str, object] = {}  # by node: what its gateway should be, if an audit is due for that
        self.adopter = Adopter(deps)
        self.orphans = Orphans(deps, on_deleted)
        self.tried = threading.Event()  # the first audit has ended, well or not
        self.began = -math.inf  # of the last audit that ended well
        self.queue = deps.queue("audit", self._audit)

    def plan(self, book: BookView) -> None:
        if book.status.challenge == self._id_check.challenge and not self._challenge_answered:
            self._challenge_answered = True
            self.queue.retry_now(CLUSTER)
        if book.machine.awaits_audit and book.exchange.answered:
            self.queue.add(CLUSTER, self._rested - book.now)
        pool, gateway = book.gateway_pool if book.cluster.surveyed else None, book.gateway
        due = (book.gateway_ranges, pool.key.profile.security_groups) if pool else None
        if not (due and gateway and (gateway.ranges, gateway.pool.profile.security_groups) != due):
            self._gateways_due.pop(book.node, None)
        elif self._gateways_due.get(book.node) != due:
            self._gateways_due[book.node] = due
            self.next()

    def next(self) -> None:
        """Audit as soon as a large cluster's controller can afford to."""
        self.queue.add(CLUSTER, self._rested - self._deps.ledger.clock())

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
        if not ledger.cluster.surveyed:
            self._sort_pools_by_kind(possible := self._possible_profiles())  # first, to serve with Neutron down
            pass_on(self._deps, possible)
        try:
            survey = self._compare(thorough, impatient)
        except (TroubleError, KubeError) as error:
            if not ledger.cluster.surveyed:
                self._hold_up(error.as_trouble() if isinstance(error, KubeError) else error)
            raise
        finally:
            self.tried.set()
        if not ledger.cluster.surveyed:
            LOG.info("Recovered %d ports", len(survey.ports))
        ledger.update(surveyed=True, trouble=None)
        self._close_pools_that_no_pod_can_use()
        ledger.replan_all()
        self._on_survey(survey)
        with _step("delete orphans"):
            self.orphans.delete_the_unused(survey)
        if thorough:
            self._until_thorough = _THOROUGH_EVERY
        self._until_thorough -= 1
        self._impatient &= not impatient
        self.began, self._rested = began, began + (ledger.clock() - began) / _MOST_BUSY_FOR_NODES

        pause = max(ledger.cluster.settings.audit_interval, (ledger.clock() - began) / _MOST_BUSY)
        if self._follow_ups:
            pause = min(pause, self._follow_ups.pop(0))
        if self._mender.doubted or any(when + GRACE > began for when in self.orphans.unused_since.values()):
            pause = min(pause, GRACE)
        self.queue.add(CLUSTER, pause)

    def _compare(self, thorough: bool, impatient: bool) -> Survey:
        deps, ledger = self._deps, self._deps.ledger
        awaiting = [book.node for book in ledger.read_all() if book.machine.awaits_audit and book.exchange.answered]
        survey = take_survey(deps)
        if not ledger.cluster.cluster_id:
            self._id_check.confirm(survey)
        deferred: set[str] = set()
        if (awaiting or not ledger.cluster.surveyed) and not ledger.cluster.draining:
            self._learn_subnets()  # else the ports on them would seem to be of no use
            profiles = self._profiles.verified_profiles(deps.namespaces.values())
            if self.adopter.adopt(profiles.all, self._profiles.default):
                survey = take_survey(deps)
            deferred = self.adopter.deferred
        self._prepare_gateways()
        if thorough:
            with _step("read the subnets"):
                self._read_subnets(survey)
        pass_on(deps, possible := self._possible_profiles(), ask_neutron=True)
        self.orphans.take_in(survey, possible)
        for node in filter(ledger.has, {*awaiting, *deferred}):
            with ledger.edit(node) as book:
                book.audited(must_look_again=node in deferred)
        self._mender.mend(survey, impatient)
        if thorough and survey.ports:
            with _step("read the floating IPs"):
                self._exposure.check_all()
        return survey

    def _hold_up(self, trouble: TroubleError) -> None:
        ledger = self._deps.ledger
        ledger.update(trouble=trouble)
        self._deps.events.warn_cluster(trouble)
        for node in [book.node for book in ledger.read_all() if book.waiting]:
            with ledger.edit(node) as book:
                book.held_up()

    def _read_subnets(self, survey: Survey) -> None:
        ledger = self._deps.ledger
        subnets = self._deps.cloud.subnets.refresh(
            {one for port in survey.ports.values() for one in port.profile.subnets}
        )
        for node in ledger.nodes():
            with ledger.edit(node) as book:
                used = {address.subnet.id for record in book.records.values() for address in record.port.addresses}
                book.subnets_seen(subnets[one] for one in used & subnets.keys())

    def _possible_profiles(self) -> PossibleProfiles:
        return self._profiles.possible_profiles(self._deps.namespaces.values())

    def _sort_pools_by_kind(self, possible: PossibleProfiles) -> None:
        """An earlier release's pools have no kind, and their idle ports are not to be made again."""
        ledger, extras = self._deps.ledger, possible.only_for_extras
        for key in [key for view in ledger.read_all() for key in view.pools if key.profile in extras]:
            if not key.direct:
                with ledger.edit(key.node) as book:
                    book.only_for_extras(key)

    def _close_pools_that_no_pod_can_use(self) -> None:
        """Their idle ports would keep a security group or a subnet from being deleted."""
        ledger, possible = self._deps.ledger, self._possible_profiles()
        self._sort_pools_by_kind(possible)
        pass_on(self._deps, possible)
        include = functools.cache(possible.include)
        for key in [key for view in ledger.read_all() for key in view.pools if not include(key.profile, key.direct)]:
            with ledger.edit(key.node) as book:
                book.close(key)


@contextlib.contextmanager
def _step(what: str) -> Iterator[None]:
    """A step that Neutron refuses does not stop the rest. In an outage they would fail too."""
    try:
        yield
    except TroubleError as error:
        if isinstance(error, NeutronError) and error.outage:
            raise
        LOG.warning("Cannot %s: %s", what, error)
