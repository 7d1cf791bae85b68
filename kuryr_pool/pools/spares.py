"""Tell a port that someone made for us from one that someone uses."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace

from kuryr_pool.drivers.contracts import Placement
from kuryr_pool.model.addresses import IpAddress
from kuryr_pool.model.port import Profile, VlanPlug
from kuryr_pool.model.proof import Proof
from kuryr_pool.model.reading import NEUTRON_ID, Json
from kuryr_pool.neutron.cloud import Cloud
from kuryr_pool.neutron.mark import Mark
from kuryr_pool.neutron.ports import POD_OWNER, POOLED_NAME, NeutronPort

_SPARE_NAME = re.compile(r"|(available-port|spare|kuryr)([-_ .\d].*)?|subport[-_]?\d*", re.IGNORECASE)


@dataclass(frozen=True)
class Surroundings:
    """What is known of a set of ports, besides what they show themselves."""

    mark: Mark
    in_use: Collection[IpAddress | str]  # pods' addresses, and the ids of their ports
    exposed: Collection[str]  # the ports that a floating IP points at
    plain_groups: Collection[str]  # the pods' security groups, and projects' default ones

    @classmethod
    def read(
        cls,
        cloud: Cloud,
        ports: Collection[NeutronPort],
        in_use: Collection[IpAddress | str],
        pod_groups: Collection[str],
    ) -> "Surroundings":
        """Raises NeutronError."""
        floating_ips = (cloud.floating_ips.all() or cloud.floating_ips.all()) if ports else []
        exposed = {port_id for one in floating_ips for port_id in one.port_ids}
        groups = {group for port in ports if port.is_subport for group in port.profile.security_groups}
        defaults = cloud.security_groups.defaults_among(groups.difference(pod_groups))
        return cls(cloud.mark, in_use, exposed, {*pod_groups, *defaults})


@dataclass(frozen=True)
class Spare(Proof):
    """A port of Kuryr's kind shows no sign of another owner or use. Write with its revision, so that this holds."""

    port: NeutronPort
    placement: Placement | None
    around: Surroundings
    other_vlans: Collection[int] = ()  # on which its VM has a link
    in_takeover: bool = False

    def objection(self) -> str | None:
        port, around, mark = self.port, self.around, self.around.mark
        plug = self.placement.plug if self.placement else None
        # Kuryr gives all ports of a batch the UID of the pod that caused it.
        from_kuryrs_batch = port.owner == POD_OWNER and NEUTRON_ID.fullmatch(port.device_id)
        signs = {
            "it carries another cluster's mark": mark.is_another_clusters(port.description),
            "it lacks a tag of [neutron_defaults] resource_tags": not set(mark.tags) <= set(port.tags),
            "it is a node's own port": port.name.startswith("kubelet-"),
            "a pod holds it": port.id in around.in_use or any(ip in around.in_use for _, ip in port.fixed_ips),
            # A subport is ACTIVE whether or not anything is on it.
            "it is ACTIVE, so something has plugged it": port.active and not isinstance(plug, VlanPlug),
            "its VM has a link on its VLAN id": isinstance(plug, VlanPlug) and plug.vlan in self.other_vlans,
            "it has a description": port.description,
            "it has a device id": port.device_id and not (self.in_takeover and from_kuryrs_batch),
            "it has address pairs, or no port security": port.address_pairs or not port.port_security,
            "it has two addresses on one subnet": len(port.fixed_ips) > len(port.profile.subnets),
            "it has a floating IP": port.id in around.exposed,
            "it has a DNS name, DHCP options or a QoS policy": port.dns_name
            or port.has_dhcp_options
            or port.qos_policy,
            "it is disabled, or a trunk's parent": not port.enabled or port.parent_of,
        }
        # Neutron gives every subport one owner, so only our tags or the pools' name say that it was meant for us.
        if port.is_subport and not mark.tags and port.name != POOLED_NAME:
            signs |= {
                "it is a subport with a name of its own": not _SPARE_NAME.fullmatch(port.name),
                "it is a subport with tags of its own": port.tags,
                "it is a subport with security groups of its own": set(port.profile.security_groups).difference(
                    around.plain_groups
                ),
            }
        return next((sign for sign, shown in signs.items() if shown), None)


def fitting_profile(cloud: Cloud, port: NeutronPort, profiles: Collection[Profile], default: Profile) -> Profile | None:
    """Return the port's own profile as it must be for a pool: with one subnet of each family. Raises TroubleError."""
    own, groups = set(port.profile.subnets), port.profile.security_groups
    near = [one for one in profiles if one.project == port.profile.project and own.intersection(one.subnets)]
    for profile in sorted(near, key=lambda one: (one.security_groups != groups, one != default, one)):
        cloud.subnets.learn(profile.subnets)
        kept = [own.intersection(family) for family in cloud.subnets.families(profile.subnets)]
        if all(kept):
            return replace(profile, subnets=tuple(map(min, kept)))
    return None


def fit(port: NeutronPort, profile: Profile) -> Json:
    """A port made with no more than a network has an address of each family, and the project's default group."""
    if port.profile == profile and len(port.fixed_ips) == len(profile.subnets):
        return {}
    addresses = dict(port.fixed_ips)
    return {
        "fixed_ips": [{"subnet_id": subnet, "ip_address": str(addresses[subnet])} for subnet in profile.subnets],
        "security_groups": list(profile.security_groups),
    }
