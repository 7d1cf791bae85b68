"""Ports that carry our mark and are in no book: left by a crash, a late create or a lost inventory, or not ours at all.

Another cluster may use the same mark. So a port on none of our nodes goes only if Neutron keeps showing it unused.
"""

import logging
import math
from collections.abc import Callable

from kuryr_pool.drivers.profiles import PossibleProfiles
from kuryr_pool.model.claim import claim_in
from kuryr_pool.model.port import PoolKey, Profile
from kuryr_pool.model.trouble import TroubleError
from kuryr_pool.neutron.errors import NeutronError
from kuryr_pool.neutron.ports import NeutronPort
from kuryr_pool.neutron.proofs import Unused, describe, is_in_use
from kuryr_pool.pools.claimed import is_kept, may_keep
from kuryr_pool.pools.dependencies import Dependencies
from kuryr_pool.pools.record import Purpose
from kuryr_pool.pools.shortfall import room_in_inventory
from kuryr_pool.pools.succession import pool_profile
from kuryr_pool.pools.survey import Survey

LOG = logging.getLogger(__name__)

GRACE = 10.0  # for a port that is neither bound nor on a trunk
_RESTART_TAKES = 300.0  # any other may be DOWN only while its machine or its switch restarts
_NOT_BOUND = ("binding_failed", "unbound")  # a Neutron that dies during a create leaves the host with no binding


class Orphans:
    def __init__(self, deps: Dependencies, on_deleted: Callable[[], None]) -> None:
        self._deps = deps
        self._on_deleted = on_deleted
        self.unused_since: dict[str, float] = {}
        self.in_use: list[NeutronPort] = []

    def take_in(self, survey: Survey, possible: PossibleProfiles) -> None:
        """Book each orphan that is on one of our nodes."""
        ledger = self._deps.ledger
        unbooked = survey.ports.keys() - survey.booked.keys() - survey.retired
        orphans = [survey.ports[one] for one in sorted(unbooked) if ledger.node_of(one) is None]
        orphans = [port for port in orphans if not is_kept(self._deps, port)]  # Those are their claims' to place.
        left = [port for port in orphans if not self._book(survey, port, possible)]
        self.in_use = [port for port in left if is_in_use(port, ledger.cluster.dead_hosts)]
        unused = {port.id for port in left}.difference(port.id for port in self.in_use)
        self.unused_since = {port_id: self.unused_since.get(port_id, ledger.clock()) for port_id in unused}
        ledger.update(has_orphans=bool(left))

    def delete_the_unused(self, survey: Survey) -> None:
        deps, ledger = self._deps, self._deps.ledger
        spared: set[str] = set()
        refills: dict[Profile, float] = {}  # when the oldest one under way began; it may have made any later orphan
        for book in ledger.read_all():
            spared.update(port_id for port_ids in book.bookings.values() for port_id in port_ids)
            for pool in book.refills:
                refills[pool.key.profile] = min(pool.creating_since, refills.get(pool.key.profile, math.inf))

        def refill_began(port: NeutronPort) -> float:
            return min((when for one, when in refills.items() if one.covers(port.profile)), default=math.inf)

        if strangers := [port for port in self.in_use if port.id not in spared and refill_began(port) == math.inf]:
            message = (
                f"Left alone, as in use on no node of this cluster: port {describe(strangers)}; see kuryr-pool audit"
            )
            deps.events.warn_cluster(TroubleError("UnknownPortsInUse", message))
        overdue = [
            port_id
            for port_id, when in self.unused_since.items()
            if survey.began - when >= GRACE and port_id not in spared
            if when < refill_began(survey.ports[port_id])
        ]
        if overdue and not ledger.cluster.settings.halt_deletes:
            trunks = deps.cloud.trunks.by_subport()
            with ledger.reserve(overdue) as port_ids:
                for port_id in sorted(port_ids):
                    self._delete(survey.ports[port_id], trunks.get(port_id))

    def _delete(self, listed: NeutronPort, trunk_id: str | None) -> None:
        cloud, ledger = self._deps.cloud, self._deps.ledger
        placed = trunk_id or (listed.host and listed.vif_type not in _NOT_BOUND)
        waited = ledger.clock() - self.unused_since[listed.id]
        if placed and listed.host.lower() not in ledger.cluster.dead_hosts and waited < _RESTART_TAKES:
            return
        port = cloud.ports.find(listed.id)
        if port is None or (proof := Unused(cloud.mark, [port], ledger.cluster.dead_hosts)).objection():
            return
        if is_kept(self._deps, port) or ((claim := claim_in(port.name)) and may_keep(self._deps, claim, port.id)):
            return
        try:
            if trunk_id:
                cloud.trunks.detach(trunk_id, [port.id], proof)
            cloud.ports.delete(port.id, proof)
        except NeutronError as error:
            if error.outage:
                raise
            LOG.warning("Cannot delete port %s: %s", port.id, error)
            return
        LOG.info("Deleted port %s, which was unused and in no pool", port.id)
        del self.unused_since[port.id]
        self._on_deleted()

    def _book(self, survey: Survey, port: NeutronPort, possible: PossibleProfiles) -> bool:
        """Return whether the port is taken care of."""
        deps = self._deps
        driver, placement = survey.placements.get(port.id, ("", None))
        if placement is None or deps.nodes.get(placement.node) is None or not port.fixed_ips:
            return False
        try:
            described = deps.cloud.subnets.describe(port, placement.plug)
            profile = port.profile if port.is_gateway else pool_profile(deps, port.profile, possible)
        except TroubleError as error:
            if isinstance(error, NeutronError) and error.outage:
                raise
            LOG.warning("Cannot take in port %s: %s", port.id, error)
            return True
        purpose = Purpose.GATEWAY if port.is_gateway else Purpose.POOLED
        only_for_extras = possible.include(profile, direct=True) and not possible.include(profile, direct=False)
        with deps.ledger.edit(placement.node) as book:
            # Neutron does not show a port's kind.
            direct = book.is_an_extra(port.id) if book.pods_on(port.id) else only_for_extras and not port.is_gateway
            key = PoolKey(placement.node, driver, profile, direct)
            # A refill books its own ports, and no pod has one of those yet.
            refilling = not book.pods_on(port.id) and any(pool.purpose is purpose for pool in book.refills)
            wanted = not (refilling or book.exchange.unreadable) and room_in_inventory(book) > 0
            with deps.ledger.reserve([port.id] if wanted else []) as mine:
                if mine:
                    LOG.info("Taking port %s into the book of node %s", port.id, book.node)
                    book.trunk_found(book.machine.trunk or placement.trunk)
                    if claim := claim_in(port.name):
                        book.arrived(described, key, claim, port.name)
                        book.suspected(port.id)
                    else:
                        book.found(described, key, purpose, port.name, port.address_pairs)
        return True
