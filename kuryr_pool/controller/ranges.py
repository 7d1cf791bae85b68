"""The address ranges of Services, nodes and pods."""

import logging
from collections.abc import Iterable

from kuryr_pool.config.settings import Settings
from kuryr_pool.kube.client import KubeClient, KubeError
from kuryr_pool.model.addresses import IpRange, in_order
from kuryr_pool.model.inventory import Gateway
from kuryr_pool.model.port import Port
from kuryr_pool.neutron.cloud import Cloud
from kuryr_pool.startup.ranges import first_overlap, namespace_ranges, node_ranges, service_ranges

LOG = logging.getLogger(__name__)

_MAX_ADDRESS_PAIRS = 10  # Neutron's default limit for one port


class Ranges:
    def __init__(self, settings: Settings, cloud: Cloud, kube: KubeClient) -> None:
        self._settings = settings
        self._cloud = cloud
        self._kube = kube
        self._services: tuple[IpRange, ...] = ()
        self._told: tuple[IpRange, ...] = ()
        self._nodes = node_ranges(settings)
        self._reported: set[IpRange] = set()
        self._of_gateways: tuple[IpRange, ...] = ()
        self._of_namespaces: tuple[IpRange, ...] = ()

    @property
    def of_pods(self) -> tuple[IpRange, ...]:
        return self._of_gateways + self._of_namespaces

    @property
    def through_gateway(self) -> tuple[IpRange, ...]:
        return self._usable(self._services + self._nodes)

    def read_service_ranges(self, stored: Iterable[IpRange]) -> None:
        """Raises KubeError. Until the cluster tells, it is asked again, and those of the stored gateways stand."""
        if self._told:
            return
        known = self._services = self._services or in_order(stored)
        try:
            self._told = service_ranges(self._settings, self._kube)
        except KubeError:
            if not known:
                raise
        self._services = self._told or known

    def read_pod_ranges(self) -> None:
        """Call this before all else. Raises TroubleError."""
        self._of_namespaces = namespace_ranges(self._settings, self._cloud)
        self._of_gateways = tuple(one.cidr for one in self._cloud.subnets.get(self._settings.neutron_defaults.subnets))

    def learn(self, reported: Iterable[IpRange]) -> bool:
        """Add the networks that a node says it is on, unless the options list them. Return whether any is new."""
        before = self._nodes
        for cidr in () if self._settings.services.node_cidrs else in_order(set(reported) - self._reported):
            self._reported.add(cidr)
            if clash := first_overlap([cidr], self._services + self.of_pods):
                LOG.warning(
                    "A node's network %s overlaps %s, so pods get no route to it: set [services] node_cidrs", *clash
                )
            elif len(self.through_gateway) >= _MAX_ADDRESS_PAIRS:
                LOG.warning("Nodes are on too many networks to route %s too: cover them in [services] node_cidrs", cidr)
            else:
                self._nodes = in_order((*self._nodes, cidr))
        return self._nodes != before

    def around(self, port: Port) -> Gateway:
        return Gateway(port, self._usable(self._services), self._usable(self._nodes), self._usable(self._of_namespaces))

    def _usable(self, ranges: Iterable[IpRange]) -> tuple[IpRange, ...]:
        families = {cidr.version for cidr in self._of_gateways}
        return tuple(cidr for cidr in ranges if cidr.version in families)
