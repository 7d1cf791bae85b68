"""What a port's security groups say to a connection."""

import functools
from collections.abc import Collection

from kuryr_pool.management.protocol import some_of
from kuryr_pool.management.results import Step
from kuryr_pool.model.addresses import IpAddress
from kuryr_pool.neutron.cloud import Cloud
from kuryr_pool.neutron.ports import NeutronPort
from kuryr_pool.neutron.security_groups import GroupRule

_FILTER = "security group"


class Groups:
    """It asks Neutron once for each thing. Every method raises NeutronError."""

    def __init__(self, cloud: Cloud) -> None:
        self._cloud = cloud
        self._rules = functools.cache(cloud.security_groups.rules)
        self._address_group = functools.cache(cloud.security_groups.address_group)
        self._ports: dict[IpAddress, NeutronPort | None] = {}

    def port_at(self, address: IpAddress) -> NeutronPort | None:
        """Ours, or else the only one that the controller can see with the address."""
        if address not in self._ports:
            found = self._cloud.ports.matching({"fixed_ips": f"ip_address={address}"})
            found = [port for port in found if self._cloud.ports.is_ours(port)] or found
            self._ports[address] = found[0] if len(found) == 1 else None
        return self._ports[address]

    def judge(
        self, name: str, own: IpAddress, direction: str, peer: IpAddress, protocol: str, number: int
    ) -> Step | None:
        """None if the address is no port's."""
        if (port := self.port_at(own)) is None:
            return None
        if not port.port_security:
            return Step(name, _FILTER, direction, True, f"port {port.id} has no port security")
        groups, other = port.profile.security_groups, self.port_at(peer)
        peers_groups = other.profile.security_groups if other else ()
        for rule in self._rules(groups):
            if rule.covers(direction, peer.version, protocol, number) and self._names(rule, peer, peers_groups):
                return Step(name, _FILTER, direction, True, f"rule {rule.id} of group {rule.group_id}")
        if not groups:
            return Step(name, _FILTER, direction, False, f"port {port.id} is in no group")
        # A pod's address changes when it is replaced, and its group does not.
        lasting = other and self._cloud.ports.is_ours(other) and peers_groups
        remote = f"--remote-group {peers_groups[-1]}" if lasting else f"--remote-ip {peer}/{peer.max_prefixlen}"
        fix = (
            f"openstack security group rule create --{direction} --ethertype IPv{peer.version} "
            f"--protocol {protocol.lower()} --dst-port {number} {remote} {groups[0]}"
        )
        return Step(name, _FILTER, direction, False, f"no rule of {some_of(list(groups))} allows it", fix)

    def _names(self, rule: GroupRule, peer: IpAddress, peers_groups: Collection[str]) -> bool:
        if rule.remote_group:
            return rule.remote_group in peers_groups
        if rule.remote_address_group:
            return any(peer in cidr for cidr in self._address_group(rule.remote_address_group))
        return rule.remote_range is None or peer in rule.remote_range
