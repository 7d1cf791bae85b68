"""Work out what all gateway ports have in common. The pools' workers make and mend them."""

import threading
from dataclasses import replace

from kuryr_pool.drivers.selection import Choice
from kuryr_pool.kube.client import KubeError
from kuryr_pool.model.addresses import IpRange, in_order
from kuryr_pool.model.port import Profile
from kuryr_pool.model.trouble import TroubleError
from kuryr_pool.pools.dependencies import CLUSTER, Dependencies
from kuryr_pool.pools.gateway import GatewayTemplate, Ranges
from kuryr_pool.pools.view import BookView
from kuryr_pool.startup.ranges import namespace_ranges, node_ranges, service_ranges


class GatewayTemplates:
    def __init__(self, deps: Dependencies, choice: Choice, default: Profile) -> None:
        self._deps = deps
        self._default = default
        self._needs_group = not choice.security_groups.is_same_for_all()
        self._told: tuple[IpRange, ...] = ()  # the Service ranges, once the options or the cluster have told them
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
        if ledger.cluster.draining or (ledger.cluster.gateways and self._told):
            return
        try:
            with self._lock:
                ledger.update(gateways=self._template(ledger.cluster.gateways), gateway_trouble=None)
        except (TroubleError, KubeError) as error:
            trouble = error.as_trouble() if isinstance(error, KubeError) else error
            ledger.update(gateway_trouble=trouble)
            for node in ledger.nodes():
                self._deps.tell_of_trouble(node)
            raise trouble from None

    def _template(self, known: GatewayTemplate | None) -> GatewayTemplate:
        """A gateway is in the pods' default groups. Where pods can have others, it needs one that admits them."""
        settings, cloud, default = self._deps.settings, self._deps.cloud, self._default
        services = self._service_ranges()
        if known:
            return replace(known, ranges=replace(known.ranges, services=services))
        cloud.check_project(default.project)
        subnets, pods = cloud.subnets.get(default.subnets), namespace_ranges(settings, cloud)
        own, groups = tuple(subnet.cidr for subnet in subnets), default.security_groups
        if self._needs_group:
            groups += (cloud.security_groups.admit_to_gateways(default.project, own + pods),)
        profile = Profile(default.project, groups, default.subnets)
        return GatewayTemplate(profile, subnets[0].network_id, own, Ranges(services, node_ranges(settings), pods))

    def _service_ranges(self) -> tuple[IpRange, ...]:
        """Until the cluster tells, each audit asks again, and those that the gateways have stand."""
        if self._told:
            return self._told
        present = [ranges for book in self._deps.ledger.read_all() if book.gateway and (ranges := book.gateway.ranges)]
        stored = in_order(cidr for ranges in present for cidr in ranges.services)
        try:
            self._told = service_ranges(self._deps.settings, self._deps.kube)
        except KubeError:
            if not stored:
                raise
        return self._told or stored
