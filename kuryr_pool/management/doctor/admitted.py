"""Whether a security group expects Service traffic from the gateways. It comes from the client pod's own address."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from kuryr_pool.management.leader import Leader
from kuryr_pool.management.protocol import counted
from kuryr_pool.management.results import OK, WARNING, Diagnosis
from kuryr_pool.model.addresses import IpAddress, IpRange
from kuryr_pool.neutron.security_groups import GroupRule

CHECK = "admitted clients"


@dataclass
class _Senders:
    groups: set[str] = field(default_factory=set)
    addresses: list[IpAddress] = field(default_factory=list)
    _within: dict[IpRange, bool] = field(default_factory=dict)

    def are_named_by(self, rule: GroupRule) -> bool:
        if (cidr := rule.remote_range) is None:
            return rule.remote_group in self.groups
        if cidr not in self._within:
            self._within[cidr] = any(address in cidr for address in self.addresses)
        return self._within[cidr]


def check_admitted(leader: Leader) -> Iterator[Diagnosis]:
    """Raises NeutronError."""
    pods, gateways, in_use = _Senders(), _Senders(), set()
    for node in leader.nodes():
        gateways.addresses += [address.ip for address in node.gateway.addresses] if node.gateway else []
        for one in node.ports.values():
            pods.addresses += [address.ip for address in one.port.addresses]
            if one.holders and not one.pool.direct:
                in_use.add(one.pool.profile.security_groups)
    if not (in_use and gateways.addresses):
        return
    pods.groups.update(*in_use)
    gateways.groups.update(leader.profiles.default.security_groups, leader.cloud.security_groups.ours())
    rules = defaultdict(list)
    for rule in leader.cloud.security_groups.ingress_rules(pods.groups):
        rules[rule.group_id].append(rule)

    def admits_pods(rule: GroupRule) -> bool:
        # With neither, it admits everybody, or an address group into which we do not look.
        return not (rule.remote_range or rule.remote_group) or pods.are_named_by(rule)

    # A port admits what any of its groups does.
    closed = {one for groups in in_use if not any(admits_pods(r) for g in groups for r in rules[g]) for one in groups}
    only_gateways = sorted(group for group in closed if any(map(gateways.are_named_by, rules[group])))
    for group in only_gateways:
        message = f"Group {group} admits the gateway ports but no pod, and Services keep the client pod's own address"
        fix = f"openstack security group rule create --ingress --protocol any --remote-group CLIENTS_GROUP {group}"
        yield Diagnosis(CHECK, WARNING, message, fix)
    if not only_gateways:
        message = f"Pods use {counted(len(pods.groups), 'security group')}, and none admits only the gateway ports"
        yield Diagnosis(CHECK, OK, message)
