"""Refuse a change of options that would cut running pods off, before the controller has touched anything.

The inventories show what the last leader ran with. Only a difference from that is judged: a fault in the cloud, which
a refusal would not mend, never keeps an unchanged controller from starting.
"""

import contextlib
import itertools
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass

from kuryr_pool.config.declaring import ConfigError
from kuryr_pool.config.settings import Settings
from kuryr_pool.drivers.projects import DefaultProject
from kuryr_pool.drivers.selection import choose
from kuryr_pool.kube import paths
from kuryr_pool.kube.client import KubeClient, KubeError
from kuryr_pool.model.cluster import Pod
from kuryr_pool.model.inventory import Entry, Inventory
from kuryr_pool.model.inventory_format import parse_inventory
from kuryr_pool.model.port import Subnet
from kuryr_pool.model.reading import FormatError
from kuryr_pool.model.trouble import NotYetError, TroubleError
from kuryr_pool.neutron.cloud import Cloud
from kuryr_pool.old_pods.needs import has_old_pods

_SAMPLE = 20  # inventories, which all tell the same of the options
_MOST_NAMED = 5
_GUIDE = "see docs/changing.md"


@dataclass(frozen=True)
class _Running:
    pod: Pod
    entry: Entry  # of its main interface
    inventory: Inventory

    @property
    def subnets(self) -> list[Subnet]:
        return [address.subnet for address in self.entry.port.addresses]

    @property
    def is_direct(self) -> bool:
        status = self.inventory.status
        return bool(
            status and has_old_pods(status) and self.entry.port.id in (status.direct_ports or self.pod.port_ids)
        )


def refuse_what_cuts_pods(settings: Settings, kube: KubeClient, cloud: Cloud) -> None:
    """Raises ConfigError, or NotYetError if there is a change and it cannot be judged. The settings hold only ids."""
    try:
        sample = list(itertools.islice(_inventories(kube, {"limit": str(_SAMPLE)}), _SAMPLE))
    except KubeError as error:
        if error.not_found:  # It is not installed yet.
            return
        raise NotYetError(f"the stored state cannot be compared with the options: {error}") from None
    change = _Change(settings, cloud, sample)
    if checks := list(change.checks()):
        try:
            running = list(_running(kube))
            for check in checks:
                check(running)
        except (TroubleError, KubeError) as error:
            raise NotYetError(f"the options have changed, and it is not known what that would do: {error}") from None


class _Change:
    def __init__(self, settings: Settings, cloud: Cloud, sample: list[Inventory]) -> None:
        self._settings = settings
        self._defaults = defaults = settings.neutron_defaults
        self._cloud = cloud
        self._choice = choose(settings)
        self._subnet_option = f"[neutron_defaults] {'pod_subnets' if defaults.pod_subnets else 'pod_subnet'}"
        self._entries = [entry for one in sample for entry in one.spec.ports.values() if not entry.pool.direct]
        self._gateways = [one.spec.gateway for one in sample if one.spec.gateway]

    def checks(self) -> Iterator[Callable[[list[_Running]], None]]:
        """Return those for the options that have changed."""
        pools, defaults = {entry.pool for entry in self._entries}, self._defaults
        if any(pool.driver not in self._choice.vifs for pool in pools):
            yield self._check_drivers
        if pools and all(pool.profile.project != defaults.project for pool in pools):
            yield self._check_project
        if self._gateways and not self._settings.services.enabled:
            yield self._check_services
        if self._former_subnets and not self._former_subnets <= set(defaults.subnets):
            yield self._check_subnets
        if self._added_subnets():
            yield self._check_added_subnets
        if self._choice.subnets.per_namespace and self._router_has_changed():
            yield self._check_router

    @property
    def _former_subnets(self) -> set[str]:
        if self._gateways:
            return {address.subnet.id for gateway in self._gateways for address in gateway.port.addresses}
        used = {
            one.subnet.id for entry in self._entries for one in entry.port.addresses if not one.subnet.namespace_uid
        }
        return set() if self._choice.subnets.per_namespace or not used.isdisjoint(self._defaults.subnets) else used

    def _added_subnets(self) -> list[Subnet]:
        """Those that are new beside another of their family."""
        listed = self._defaults.subnets
        known = {one for entry in self._entries for one in entry.pool.profile.subnets}
        known.update(one for gateway in self._gateways for one in gateway.port.subnets)
        if known.isdisjoint(listed) or known.issuperset(listed):
            return []
        reached = {cidr for gateway in self._gateways for cidr in gateway.pod_ranges}
        with contextlib.suppress(TroubleError):  # It cuts no running pod off, and so need not wait for Neutron.
            return [one for one in self._cloud.subnets.get(listed) if one.id not in known and one.cidr not in reached]
        return []

    def _router_has_changed(self) -> bool:
        made = {one.subnet for entry in self._entries for one in entry.port.addresses if one.subnet.namespace_uid}
        with contextlib.suppress(TroubleError):  # Warm pools must serve while Neutron is down.
            routers = self._cloud.routers.serving(made)
            return bool(routers) and self._settings.namespace_subnet.pod_router not in routers
        return False

    def _check_drivers(self, running: list[_Running]) -> None:
        cut = [one for one in running if one.entry.pool.driver not in self._choice.vifs]
        if cut:
            why = f"their nodes use {cut[0].entry.pool.driver}, which no option names any more"
            way = "keep that driver in [vif_pool] vif_pool_mapping, and label their nodes with it"
            raise _refusal("[kubernetes] pod_vif_driver", cut, why, way)

    def _check_project(self, running: list[_Running]) -> None:
        try:
            seen = self._cloud.ports.by_id([one.entry.port.id for one in running[:_SAMPLE]])
        except TroubleError:
            if self._choice.project is DefaultProject:
                raise
            return  # Where namespaces name projects, pools in others are no sign of a change.
        if running and not seen:
            why = f"their ports are project {running[0].entry.pool.profile.project}'s, which this login does not see"
            way = "use a login that sees both projects until they have been recreated"
            raise _refusal("[neutron_defaults] project", running, why, way)

    def _check_services(self, running: list[_Running]) -> None:
        if cut := [one for one in running if one.is_direct]:
            why = "they have the direct link, and reach Services through the gateway ports"
            raise _refusal("[services] enabled = false", cut, why, "recreate them first")

    def _check_subnets(self, running: list[_Running]) -> None:
        option, new = self._subnet_option, self._cloud.subnets.get(self._defaults.subnets)
        if cut := [one for one in running if one.is_direct]:
            why = "they have the direct link, and reach Services through a gateway port on their own subnet"
            raise _refusal(option, cut, why, "recreate them first")
        families = {subnet.cidr.version for subnet in new}
        if cut := [one for one in running if new and families.isdisjoint(own.cidr.version for own in one.subnets)]:
            why = "they have no address of the new subnet's IP version"
            raise _refusal(option, cut, why, "list a subnet of each version, and recreate them before you drop one")
        left = [(one, own) for one in running for own in one.subnets if own.id not in self._defaults.subnets]
        for subnet in new:
            if cut := [one for one, own in left if own.cidr.overlaps(subnet.cidr)]:
                raise _refusal(option, cut, f"{subnet.cidr} overlaps their subnet", "choose another range")
        self._require_one_router(left, new)

    def _check_added_subnets(self, running: list[_Running]) -> None:
        staying = [(one, own) for one in running for own in one.subnets if own.id in self._defaults.subnets]
        self._require_one_router(staying, self._added_subnets())

    def _require_one_router(self, pods: list[tuple[_Running, Subnet]], new: list[Subnet]) -> None:
        option, routers = self._subnet_option, self._cloud.routers.by_subnet({*new, *(own for _, own in pods)})
        for subnet in new:
            apart = [one for one, own in pods if _are_apart(own, subnet, routers)]
            if apart:
                router = next((routers[own.id] for own in apart[0].subnets if own.id in routers), "ROUTER")
                way = f"put both on one router first (openstack router add subnet {router} {subnet.id})"
                raise _refusal(option, apart, f"no router joins their subnet and {subnet.cidr}", way)

    def _check_router(self, running: list[_Running]) -> None:
        if cut := [one for one in running if one.subnets[0].namespace_uid]:
            way = "keep the router while their namespaces exist"
            raise _refusal("[namespace_subnet] pod_router", cut, "their namespaces' subnets are on another router", way)


def _are_apart(old: Subnet, new: Subnet, routers: dict[str, str]) -> bool:
    """Where Neutron shows no router on either, the gateways may be a provider's, and nothing tells."""
    if old.cidr.version != new.cidr.version:
        return False
    return not (old.gateway and new.gateway) or routers.get(old.id) != routers.get(new.id)


def _refusal(option: str, cut: Collection[_Running], why: str, way: str) -> ConfigError:
    names = sorted({str(one.pod) for one in cut})
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ConfigError(
        f"{option} has changed, which would cut off the running pods {', '.join(names[:_MOST_NAMED])}{more}: {why}. "
        f"Nothing was touched. Undo the change, or {way}; {_GUIDE}"
    )


def _inventories(kube: KubeClient, query: dict[str, str] | None = None) -> Iterator[Inventory]:
    for document in kube.items(paths.INVENTORIES, query):
        with contextlib.suppress(FormatError):
            yield parse_inventory(document)


def _running(kube: KubeClient) -> Iterator[_Running]:
    inventories = {inventory.node: inventory for inventory in _inventories(kube)}
    for pod in map(Pod.from_json, kube.items(paths.PODS)):
        inventory = inventories.get(pod.node or "") if pod.needs_ports and pod.addresses and pod.vifs else None
        if inventory and (entry := inventory.spec.ports.get(pod.port_ids[0])):
            yield _Running(pod, entry, inventory)
