"""Work out what all gateway ports have in common. The pools' workers make and mend them."""

import threading

from kuryr_pool.drivers.selection import Choice
from kuryr_pool.model.port import Profile
from kuryr_pool.model.trouble import TroubleError
from kuryr_pool.pools.dependencies import CLUSTER, Dependencies
from kuryr_pool.pools.gateway import GatewayTemplate
from kuryr_pool.pools.view import BookView
from kuryr_pool.startup.ranges import namespace_ranges


class GatewayTemplates:
    def __init__(self, deps: Dependencies, choice: Choice, default: Profile) -> None:
        self._deps = deps
        self._default = default
        self._needs_group = not choice.security_groups.is_same_for_all()
        self._lock = threading.Lock()  # or the audit and the queue could each make a group
        self.queue = deps.queue("gateway", self._prepare)

    def plan(self, book: BookView) -> None:
        if book.wants_gateway and book.cluster.cluster_id and book.cluster.gateways is None:
            self.queue.add(CLUSTER)

    def prepare(self) -> None:
        """For the audit, which a failure here must not stop."""
        if any(book.wants_gateway for book in self._deps.ledger.read_all()):
            try:
                self._prepare(CLUSTER)
            except TroubleError:
                self.queue.add(CLUSTER, 1.0)

    def draining_changed(self) -> None:
        self._deps.ledger.update(gateways=None)  # a purge deletes their group

    def _prepare(self, _: str) -> None:
        ledger = self._deps.ledger
        if ledger.cluster.draining or ledger.cluster.gateways:
            return
        try:
            with self._lock:
                ledger.update(gateways=ledger.cluster.gateways or self._template(), gateway_trouble=None)
        except TroubleError as trouble:
            ledger.update(gateway_trouble=trouble)
            for node in ledger.nodes():
                self._deps.tell_of_trouble(node)
            raise

    def _template(self) -> GatewayTemplate:
        """A gateway is in the pods' default groups. Where pods can have others, it has one for their rules to name."""
        settings, cloud, default = self._deps.settings, self._deps.cloud, self._default
        cloud.check_project(default.project)
        subnets = cloud.subnets.get(default.subnets)
        own = tuple(subnet.cidr for subnet in subnets)
        families = {cidr.version for cidr in own}
        beyond = tuple(cidr for cidr in namespace_ranges(settings, cloud) if cidr.version in families)
        group = cloud.security_groups.of_gateways(default.project) if self._needs_group else None
        profile = Profile(default.project, (*default.security_groups, *filter(None, [group])), default.subnets)
        return GatewayTemplate(profile, subnets[0].network_id, own, beyond, group)
