"""Mark the ports that someone made for us beforehand. The audit then takes them in like any orphan."""

import logging
from collections.abc import Collection

from kuryr_pool.drivers.contracts import Placement
from kuryr_pool.kube import paths
from kuryr_pool.model.port import Profile
from kuryr_pool.model.reading import Json, ids_in
from kuryr_pool.neutron.errors import NeutronError
from kuryr_pool.neutron.ports import POD_OWNER, SUBPORT_OWNER, NeutronPort
from kuryr_pool.pools.survey import locate
from kuryr_pool.pools.workshop import Workshop

LOG = logging.getLogger(__name__)


def mark_precreated(shop: Workshop, profiles: Collection[Profile], default: Profile) -> None:
    """`profiles` are those that pods can ask for. Raises TroubleError or KubeError, and is safe to repeat."""
    cloud = shop.cloud
    listed = cloud.ports.matching({"device_owner": [POD_OWNER, SUBPORT_OWNER]})
    candidates = [port for port in listed if port.description != cloud.mark.description]
    if not candidates:
        return
    placements = locate(shop, candidates)
    on_trunks = any(placement.trunk for _, placement in placements.values())
    active_trunks = {trunk.id for trunk in cloud.trunks.all() if trunk.active} if on_trunks else set()
    in_use = _in_use_by_pods(shop)
    for port in candidates:
        _, placement = placements.get(port.id, (None, None))
        profile = fitting_profile(port, profiles, default)
        objection = _objection(shop, port, placement, in_use, active_trunks)
        if objection or profile is None:
            LOG.info("Not adopting port %s: %s", port.id, objection or "it is not on a pod subnet, in a pod project")
            continue
        try:
            # The revision makes sure that what we judged is what we mark.
            cloud.ports.update(port.id, {"description": cloud.mark.description} | fit(port, profile), port.revision)
            LOG.info("Adopted pre-created port %s", port.id)
        except NeutronError as error:
            if error.outage:
                raise
            LOG.warning("Not adopting port %s: %s", port.id, error)


def _objection(
    shop: Workshop, port: NeutronPort, placement: Placement | None, in_use: set[str], active_trunks: set[str]
) -> str | None:
    if shop.cloud.mark.is_another_clusters(port.description):
        return "it carries another cluster's mark"
    if not set(shop.cloud.mark.tags) <= set(port.tags):
        return "it lacks a tag of [neutron_defaults] resource_tags"
    if placement is None or shop.nodes.get(placement.node) is None:
        return "it is neither bound to one of our nodes nor on the trunk of one"
    if placement.trunk and placement.trunk.id not in active_trunks:
        return "its trunk is not ACTIVE"
    if port.name.startswith("kubelet-"):
        return "it is a node's own port"
    if port.id in in_use or any(address in in_use for _, address in port.fixed_ips):
        return "a pod holds it"
    if port.active and not placement.trunk:
        return "it is ACTIVE, so something has plugged it"
    return None


def _in_use_by_pods(shop: Workshop) -> set[str]:
    """Return the addresses of the pods, and the ids of the ports that Kuryr gave to any."""
    in_use = {one for pod in shop.pods.values() if pod.needs_ports for one in (*pod.addresses, *pod.kuryr_ids)}
    for kuryr_port in shop.kube.items_if_served(paths.KURYR_PORTS):
        in_use.update(ids_in(str(kuryr_port.get("status"))))
    return in_use


def fitting_profile(port: NeutronPort, profiles: Collection[Profile], default: Profile) -> Profile | None:
    fitting = [
        profile
        for profile in profiles
        if profile.project == port.profile.project and set(profile.subnets) <= set(port.profile.subnets)
    ]
    groups = port.profile.security_groups
    return min(fitting, key=lambda one: (one.security_groups != groups, one != default, one), default=None)


def fit(port: NeutronPort, profile: Profile) -> Json:
    """A port made with no more than a network has an address of each family, and the project's default group."""
    if port.profile == profile and len(port.fixed_ips) == len(profile.subnets):
        return {}
    addresses = dict(port.fixed_ips)
    return {
        "fixed_ips": [{"subnet_id": subnet, "ip_address": addresses[subnet]} for subnet in profile.subnets],
        "security_groups": list(profile.security_groups),
    }
