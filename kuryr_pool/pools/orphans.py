"""Ports that carry our mark and are in no book: left by a crash, a late create, or a lost inventory."""

import logging
import math

from kuryr_pool.model.port import PoolKey, Profile
from kuryr_pool.neutron.ports import GATEWAY_PREFIX, NeutronPort
from kuryr_pool.pools.retire import Retirer
from kuryr_pool.pools.survey import Survey
from kuryr_pool.pools.workshop import Workshop

LOG = logging.getLogger(__name__)

GRACE = 10.0  # a port that is on no node is deleted only if it still is this much later


class Orphanage:
    def __init__(self, shop: Workshop, retirer: Retirer) -> None:
        self._shop = shop
        self._retirer = retirer
        self.first_seen: dict[str, float] = {}  # the orphans that are left

    def take_in(self, survey: Survey) -> None:
        """Book each orphan that is on a node."""
        ledger = self._shop.ledger
        unbooked = survey.ports.keys() - survey.booked.keys() - survey.retired
        with ledger.reserve(unbooked) as orphans:
            left = {port_id for port_id in sorted(orphans) if not self._book(survey, survey.ports[port_id])}
        self.first_seen = {port_id: self.first_seen.get(port_id, ledger.clock()) for port_id in left}

    def delete_the_rest(self, survey: Survey) -> None:
        ledger = self._shop.ledger
        spared: set[str] = set()
        refills: dict[Profile, float] = {}  # when the oldest one under way began; it may have made any later orphan
        for book in ledger.books():
            spared.update(port_id for port_ids in book.claims.values() for port_id in port_ids)
            for key, pool in book.pools.items():
                if pool.creating:
                    refills[key.profile] = min(pool.creating_since, refills.get(key.profile, math.inf))
        overdue = [
            port_id
            for port_id, when in self.first_seen.items()
            if ledger.clock() - when >= GRACE and port_id not in spared
            if when < refills.get(survey.ports[port_id].profile, math.inf)
        ]
        with ledger.reserve(overdue) as strays:
            for port_id in self._retirer.delete(strays):
                LOG.info("Deleted port %s, which was in no pool", port_id)
                del self.first_seen[port_id]

    def _book(self, survey: Survey, port: NeutronPort) -> bool:
        """Return whether the port is taken care of."""
        shop = self._shop
        if port.is_gateway:
            return self._is_awaited_gateway(port)
        if port.id not in survey.placements or not port.fixed_ips:
            return False
        driver, placement = survey.placements[port.id]
        described = shop.cloud.subnets.describe(port, placement.plug)
        with shop.ledger.open(placement.node) as book:
            # A refill books its own ports, and no pod has one of those yet.
            maybe_of_a_refill = not book.claimants(port.id) and any(pool.creating for pool in book.pools.values())
            if not (book.knows(port.id) or maybe_of_a_refill):
                LOG.info("Taking port %s into the pools of node %s", port.id, book.node)
                book.trunk = book.trunk or placement.trunk
                book.recall(book.admit(described, PoolKey(book.node, driver, port.profile), port.name))
        return True

    def _is_awaited_gateway(self, port: NeutronPort) -> bool:
        """A node that lacks a gateway looks for one by name before it makes one."""
        node, policy = port.name.removeprefix(GATEWAY_PREFIX), self._shop.ledger.policy
        if not (policy.services and self._shop.nodes.get(node)) or policy.draining:
            return False
        with self._shop.ledger.open(node, replan=False) as book:
            return book.gateway is None
