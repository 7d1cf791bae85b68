"""Find the namespaces whose own network is full. `namespaces` then gives each a further subnet."""

import math

from kuryr_pool.controller.namespaces import NamespaceNetworks
from kuryr_pool.model.trouble import TroubleError
from kuryr_pool.pools.dependencies import Dependencies
from kuryr_pool.pools.view import BookView

_LEAST_GAP = 5.0  # between two counts of one network


class Growth:
    """A network is full if Neutron refuses a port and a count agrees, so that one wrong answer takes no range."""

    def __init__(self, deps: Dependencies, networks: NamespaceNetworks) -> None:
        self._deps = deps
        self._networks = networks
        self._looked_at: dict[tuple[str, ...], float] = {}  # by a pool's subnets
        self.queue = deps.queue("growth", self._look)

    def plan(self, book: BookView) -> None:
        for key, pool in book.pools.items():
            if pool.trouble and pool.trouble.reason == "SubnetExhausted":
                looked_at = self._looked_at.get(key.profile.subnets, -math.inf)
                if pool.troubled_at > looked_at:
                    self.queue.add(key.profile.subnets, looked_at + _LEAST_GAP - book.now)

    def _look(self, subnets: tuple[str, ...]) -> None:
        deps, most = self._deps, self._deps.settings.namespace_subnet.max_subnets
        self._looked_at[subnets] = deps.ledger.clock()
        if not (namespace := self._networks.namespace_on(subnets)):
            return
        rooms = deps.cloud.subnets.rooms(subnets)
        for family in deps.cloud.subnets.families(subnets):
            if not all(one in rooms and rooms[one].free == 0 for one in family):
                continue
            if len(family) < most:
                self._networks.grow(namespace, family)
            else:
                message = f"Its network is full, and gets no further subnet: [namespace_subnet] max_subnets is {most}"
                deps.events.warn(namespace, TroubleError("SubnetLimitReached", message))
