"""What is checked before the controller starts. A wrong option stops it; an outage does not."""

import itertools
import logging
import re
from dataclasses import dataclass

from kuryr_pool.config import kuryr
from kuryr_pool.config.declaring import ConfigError
from kuryr_pool.config.settings import Settings
from kuryr_pool.controller.ranges import first_overlap, namespace_ranges, service_ranges
from kuryr_pool.drivers.selection import choose
from kuryr_pool.kube import paths
from kuryr_pool.kube.client import KubeClient, KubeError
from kuryr_pool.model.annotation import link_name
from kuryr_pool.model.cluster import Node
from kuryr_pool.model.reading import FormatError
from kuryr_pool.model.trouble import TroubleError
from kuryr_pool.neutron.cloud import Cloud
from kuryr_pool.neutron.errors import NeutronError

LOG = logging.getLogger(__name__)

ANNOTATION_POLICY = "kuryr-pool-pod-annotation"
_MAX_CLUSTER_ID = 200  # the mark must fit a description of 255 characters


@dataclass(frozen=True)
class Identity:
    cluster_id: str
    service_ranges: tuple[str, ...] = ()


def identify(settings: Settings, kube: KubeClient) -> Identity:
    """Raises KubeError."""
    cluster_id = settings.kubernetes.cluster_id
    if not cluster_id:
        cluster_id = kube.request("GET", paths.named(paths.NAMESPACES, "kube-system"))["metadata"]["uid"]
    return Identity(cluster_id, service_ranges(settings, kube))


def check_options(settings: Settings) -> None:
    """Raises ConfigError. Makes no request."""
    names, defaults, pools = settings.kubernetes, settings.neutron_defaults, settings.vif_pool
    choose(settings)
    by_namespace = names.pod_subnets_driver == "namespace"
    required = {
        "[neutron_defaults] project": defaults.project,
        "[neutron_defaults] pod_security_groups": defaults.pod_security_groups,
        "[neutron_defaults] pod_subnet": defaults.subnets or (by_namespace and not settings.services.enabled),
        "[namespace_subnet] pod_router": settings.namespace_subnet.pod_router or not by_namespace,
        "[namespace_subnet] pod_subnet_pool": settings.namespace_subnet.pools or not by_namespace,
    }
    for option, value in required.items():
        if not value:
            raise ConfigError(f"{option} is missing: set it to the id that OpenStack shows")
    for option, size in (("ports_pool_min", pools.ports_pool_min), ("ports_pool_batch", pools.ports_pool_batch)):
        if 0 < pools.ports_pool_max < size:
            raise ConfigError(
                f"[vif_pool] {option} = {size} is above ports_pool_max = {pools.ports_pool_max}: lower it, or raise "
                "ports_pool_max (0 is no limit)"
            )
    handlers = kuryr.POD_HANDLERS | kuryr.PREFILL_HANDLERS
    if unknown := set(names.enabled_handlers) - handlers - kuryr.SERVICE_HANDLERS:
        raise ConfigError(
            f"[kubernetes] enabled_handlers: {min(unknown)} is unknown; use {', '.join(sorted(handlers))}"
        )
    for entry in settings.multi_vif.allowed_networks:
        if "*" not in entry and not re.fullmatch(r"[^\s:/]+:[^\s:/]+/[^\s:/]+", entry):
            raise ConfigError(
                f"[multi_vif] allowed_networks has {entry!r:.80}, which matches nothing: write "
                "POD_NAMESPACE:NAMESPACE/NETWORK"
            )
    if len(names.cluster_id) > _MAX_CLUSTER_ID:
        raise ConfigError(f"[kubernetes] cluster_id is too long: use at most {_MAX_CLUSTER_ID} characters")
    try:
        link_name(f"{names.additional_ifname_prefix}99")
    except FormatError:
        raise ConfigError("[kubernetes] additional_ifname_prefix is not valid: use at most 13 letters") from None


def check_surroundings(settings: Settings, kube: KubeClient, cloud: Cloud) -> None:
    """Raises ConfigError if Neutron or Kubernetes shows an option to be wrong."""
    ranges: dict[str, tuple[str, ...]] = {"node range ([services] node_cidrs)": settings.services.node_cidrs}
    try:
        services = ranges["Service range ([services] service_cidrs)"] = service_ranges(settings, kube)
        if not settings.services.node_cidrs:
            nodes = map(Node.from_json, next(kube.pages(paths.NODES))["items"] or ())
            ranges["node address"] = tuple(address for node in nodes for address in node.addresses)
        _announce(settings, services)
        _warn_if_annotation_is_unguarded(kube)
    except KubeError as error:
        LOG.warning("Starting without checking the cluster: %s", error)
    try:
        ranges["pod range ([neutron_defaults] pod_subnet, [namespace_subnet])"] = _pod_ranges(settings, cloud)
    except NeutronError as error:
        LOG.warning("Starting without checking the subnets: %s", error)
    for (kind, some), (other_kind, others) in itertools.combinations(ranges.items(), 2):
        if settings.services.enabled and (clash := first_overlap(some, others)):
            raise ConfigError(f"The {kind} {clash[0]} overlaps the {other_kind} {clash[1]}: change one of them")


def _pod_ranges(settings: Settings, cloud: Cloud) -> tuple[str, ...]:
    defaults = settings.neutron_defaults
    option = f"[neutron_defaults] {'pod_subnets' if defaults.pod_subnets else 'pod_subnet'}"
    try:
        subnets = cloud.subnets.get(defaults.subnets)
        if len({one.network_id for one in subnets}) > 1 or len({":" in one.cidr for one in subnets}) < len(subnets):
            raise ConfigError(f"{option} is not valid: list one IPv4 and one IPv6 subnet of the same network")
        if subnets and (unasked := cloud.subnets.automatic(subnets[0].network_id) - set(defaults.subnets)):
            raise ConfigError(
                f"{option} leaves out subnet {min(unasked)}, on which Neutron gives each port of that network an "
                "address by SLAAC: list both in pod_subnets, or use another network"
            )
        option = "[pod_vif_nested] worker_nodes_subnets"
        cloud.subnets.get(settings.pod_vif_nested.worker_nodes_subnets)
        option = "[namespace_subnet] pod_subnet_pool"
        return (*(subnet.cidr for subnet in subnets), *namespace_ranges(settings, cloud))
    except NeutronError:
        raise
    except TroubleError as error:
        raise ConfigError(f"{option}: {error}; set it to the id that OpenStack shows") from None


def _announce(settings: Settings, services: tuple[str, ...]) -> None:
    if not settings.services.enabled:
        LOG.info("Services are left to you: [services] enabled is false")
    elif not services:
        LOG.warning(
            "The cluster does not tell its Service range, so pods reach no Service: set [services] service_cidrs"
        )
    else:
        nodes = ", ".join(settings.services.node_cidrs) or "as the nodes report them"
        LOG.info(
            "Service ranges ([services] service_cidrs): %s; node ranges (node_cidrs): %s", ", ".join(services), nodes
        )


def _warn_if_annotation_is_unguarded(kube: KubeClient) -> None:
    collections = (paths.ADMISSION_POLICIES, paths.ADMISSION_BINDINGS)
    if not all(kube.find(paths.named(collection, ANNOTATION_POLICY)) for collection in collections):
        LOG.warning(
            "The admission policy %s is missing, so whoever may edit a pod can point it at another port of its node: "
            "apply the policy (Kubernetes 1.30 or later)",
            ANNOTATION_POLICY,
        )
