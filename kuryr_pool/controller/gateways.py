"""Work out what all gateway ports have in common. The pools' workers make and mend them."""

import threading
from collections import Counter
from dataclasses import replace

from kuryr_pool.controller.in_use import InUseTracker
from kuryr_pool.drivers.selection import Choice
from kuryr_pool.model.addresses import in_order
from kuryr_pool.model.port import Profile
from kuryr_pool.model.trouble import TroubleError
from kuryr_pool.pools.cluster_state import ClusterState
from kuryr_pool.pools.dependencies import CLUSTER, Dependencies
from kuryr_pool.pools.gateway import GatewayTemplate, InUse
from kuryr_pool.pools.view import BookView
from kuryr_pool.startup.ranges import namespace_ranges
from kuryr_pool.teams.directory import Directory


class GatewayTemplates:
    def __init__(
        self, deps: Dependencies, choice: Choice, default: Profile, in_use: InUseTracker, teams: Directory
    ) -> None:
        self._deps = deps
        self._default = default
        self._in_use = in_use
        self._teams = teams
        self._needs_group = not choice.security_groups.is_same_for_all()
        self._lock = threading.Lock()  # or the audit and the queue could each make a group
        self._made_for: InUse | None = None
        self.queue = deps.queue("gateway", self._prepare)

    def plan(self, book: BookView) -> None:
        if book.wants_gateway and book.cluster.cluster_id and self._is_outdated(book.cluster):
            self.queue.add(CLUSTER)

    def prepare(self) -> None:
        """For the audit, which a failure here must not stop."""
        if any(book.wants_gateway for book in self._deps.ledger.read_all()):
            try:
                self._prepare(CLUSTER)
            except TroubleError:
                self.queue.add(CLUSTER, 1.0)

    def profiles_changed(self) -> None:
        if any(ids.security_groups or ids.allowed_security_groups for ids in self._teams.last_resolved().values()):
            self._needs_group = True
        if self._deps.ledger.cluster.gateways:
            self.queue.add(CLUSTER)

    def draining_changed(self) -> None:
        self._deps.ledger.update(gateways=None)  # a purge deletes their group

    def _is_outdated(self, cluster: ClusterState) -> bool:
        template = cluster.gateways
        return template is None or cluster.in_use != self._made_for or (self._needs_group and not template.group)

    def _prepare(self, _: str) -> None:
        ledger = self._deps.ledger
        if ledger.cluster.draining or not self._is_outdated(ledger.cluster):
            return
        try:
            with self._lock:
                if (template := ledger.cluster.gateways) is None or (self._needs_group and not template.group):
                    template = self._template()
                    self._in_use.learn()
                in_use = self._made_for = ledger.cluster.in_use
                ledger.update(gateways=self._serving(template, in_use), gateway_trouble=None)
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
        groups = cloud.security_groups
        # One that is there stays: the groups of a deleted profile's pods may still admit it.
        group = groups.of_gateways(default.project) if self._needs_group else next(iter(groups.ours()), None)
        return GatewayTemplate(default, subnets[0].network_id, own, beyond, group)

    def _serving(self, template: GatewayTemplate, in_use: InUse) -> GatewayTemplate:
        groups = (*self._default.security_groups, *filter(None, [template.group]), *in_use.gateway_groups)
        families = Counter(cidr.version for cidr in template.subnet_ranges)
        # A gateway is on one subnet of a family, and reaches the others through the router.
        siblings = (cidr for cidr in template.subnet_ranges if families[cidr.version] > 1)
        used = (cidr for cidr in in_use.ranges if cidr.version in families)
        routed = in_order((*template.namespace_ranges, *siblings, *used))
        return replace(template, profile=replace(self._default, security_groups=groups), routed=routed)
