"""What is checked before the controller starts. A wrong option stops it; an outage does not."""

import contextlib
import logging
import re
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from kuryr_pool.config import kuryr
from kuryr_pool.config.declaring import ConfigError
from kuryr_pool.config.settings import Settings
from kuryr_pool.drivers.selection import choose
from kuryr_pool.kube import paths
from kuryr_pool.kube.client import KubeClient, KubeError
from kuryr_pool.model.annotation import link_name
from kuryr_pool.model.families import MOST_SUBNETS
from kuryr_pool.model.reading import FormatError
from kuryr_pool.model.trouble import TroubleError
from kuryr_pool.neutron.cloud import Cloud
from kuryr_pool.neutron.errors import NeutronError
from kuryr_pool.startup.ranges import namespace_ranges
from kuryr_pool.startup.resolving import resolve

LOG = logging.getLogger(__name__)

T = TypeVar("T")

ANNOTATION_POLICY = "kuryr-pool-pod-annotation"
_MAX_CLUSTER_ID = 200  # the mark must fit a description of 255 characters
_FIX = "set it to a name or an id that OpenStack shows"
_ATTEMPTS = 3  # the right answer twice, and one wrong one
_RETRY_WITHIN = 4.0  # a call that hung is not tried again: warm pools are waiting to be served


def check_options(settings: Settings) -> None:
    """Raises ConfigError. Makes no request."""
    names, defaults, pools = settings.kubernetes, settings.neutron_defaults, settings.vif_pool
    by_namespace = choose(settings).subnets.per_namespace
    required = {
        "[neutron_defaults] project": defaults.project,
        "[neutron_defaults] pod_security_groups": defaults.pod_security_groups,
        "[neutron_defaults] pod_subnet": defaults.subnets or (by_namespace and not settings.services.enabled),
        "[namespace_subnet] pod_router": settings.namespace_subnet.pod_router or not by_namespace,
        "[namespace_subnet] pod_subnet_pool": settings.namespace_subnet.pools or not by_namespace,
    }
    for option, value in required.items():
        if not value:
            raise ConfigError(f"{option} is missing: {_FIX}")
    if len(defaults.subnets) > MOST_SUBNETS:
        raise ConfigError(
            f"[neutron_defaults] pod_subnets has {len(defaults.subnets)} subnets: list {MOST_SUBNETS} at most"
        )
    for option, size in (("ports_pool_min", pools.ports_pool_min), ("ports_pool_batch", pools.ports_pool_batch)):
        if 0 < pools.ports_pool_max < size:
            raise ConfigError(
                f"[vif_pool] {option} = {size} is above ports_pool_max = {pools.ports_pool_max}: lower it, or raise "
                "ports_pool_max (0 is no limit)"
            )
    handlers = kuryr.POD_HANDLERS | kuryr.PREFILL_HANDLERS | kuryr.POLICY_HANDLERS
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


def resolve_names(settings: Settings, cloud: Cloud) -> Settings:
    """Return the settings with an id for each name. Raises ConfigError, or NeutronError: a name is never guessed."""
    return _confirmed(lambda: resolve(settings, cloud.catalogue))


def check_surroundings(settings: Settings, kube: KubeClient, cloud: Cloud) -> None:
    """Raises ConfigError if the cloud shows an option to be wrong. The settings hold only ids."""
    with _unless_down("the cloud"):
        check_cloud(settings, cloud)
    with _unless_down("the cluster"):
        _warn_if_annotation_is_unguarded(kube)


def check_cloud(settings: Settings, cloud: Cloud) -> None:
    """Raises ConfigError or NeutronError."""
    _confirmed(lambda: _check_cloud(settings, cloud))


def _confirmed(check: Callable[[], T]) -> T:
    """A server that is starting gives wrong answers, so a refusal counts only when it comes a second time."""
    refusals: list[str] = []
    deadline = time.monotonic() + _RETRY_WITHIN
    for attempt in range(1, _ATTEMPTS + 1):
        try:
            return check()
        except ConfigError as error:
            if str(error) in refusals:
                raise
            refusals.append(str(error))
        except (NeutronError, KubeError):
            if attempt == _ATTEMPTS or time.monotonic() > deadline:
                raise
    raise NeutronError(f"The answers keep changing; the last was: {refusals[-1]}")


@contextlib.contextmanager
def _unless_down(subject: str) -> Iterator[None]:
    try:
        yield
    except (NeutronError, KubeError) as error:
        LOG.warning("Starting without checking %s: %s", subject, error)


@contextlib.contextmanager
def _blaming(option: str, fix: str = _FIX) -> Iterator[None]:
    try:
        yield
    except NeutronError:
        raise
    except TroubleError as error:
        raise ConfigError(f"{option}: {error}; {fix}") from None


def _check_cloud(settings: Settings, cloud: Cloud) -> None:
    defaults, per_namespace = settings.neutron_defaults, settings.namespace_subnet
    option = f"[neutron_defaults] {'pod_subnets' if defaults.pod_subnets else 'pod_subnet'}"
    with _blaming(option, f"{_FIX}, or take it off the list" if len(defaults.subnets) > 1 else _FIX):
        subnets = cloud.subnets.get(defaults.subnets)
    if apart := [one.id for one in subnets if one.network_id != subnets[0].network_id]:
        raise ConfigError(f"{option} has {subnets[0].id} and {apart[0]}: list only subnets of the same network")
    slaac = cloud.subnets.automatic(subnets[0].network_id) if subnets else set()
    if slaac and sum(one.cidr.version == 6 for one in subnets) > 1:
        raise ConfigError(
            f"{option} has several IPv6 subnets, but Neutron gives each port an address on {min(slaac)} by SLAAC: "
            "list no other"
        )
    if unasked := slaac - set(defaults.subnets):
        raise ConfigError(
            f"{option} leaves out subnet {min(unasked)}, on which Neutron gives each port of that network an "
            "address by SLAAC: list both in pod_subnets, or use another network"
        )
    with _blaming("[pod_vif_nested] worker_nodes_subnets"):
        cloud.subnets.get(settings.pod_vif_nested.worker_nodes_subnets)
    _require(cloud, "[neutron_defaults] pod_security_groups", "security-groups", defaults.pod_security_groups)
    if choose(settings).subnets.per_namespace:
        _require(cloud, "[namespace_subnet] pod_router", "routers", (per_namespace.pod_router,))
    with _blaming(f"[namespace_subnet] {'pod_subnet_pools' if per_namespace.pod_subnet_pools else 'pod_subnet_pool'}"):
        namespace_ranges(settings, cloud)
    with _blaming("[neutron_defaults] project"):
        cloud.check_project(defaults.project)


def _require(cloud: Cloud, option: str, collection: str, ids: Sequence[str]) -> None:
    if missing := cloud.catalogue.missing(collection, ids):
        raise ConfigError(f"{option}: {min(missing)} does not exist, or we may not see it; {_FIX}")


def _warn_if_annotation_is_unguarded(kube: KubeClient) -> None:
    collections = (paths.ADMISSION_POLICIES, paths.ADMISSION_BINDINGS)
    if not all(kube.find(paths.named(collection, ANNOTATION_POLICY)) for collection in collections):
        LOG.warning(
            "The admission policy %s is missing, so whoever may edit a pod can point it at another port of its node: "
            "apply the policy (Kubernetes 1.30 or later)",
            ANNOTATION_POLICY,
        )
