"""Kuryr enforced a NetworkPolicy with rules that name pods' addresses, and nobody updates those now.

A new pod on such an address would reach Kuryr's pods with its last holder's rights. So its port is kept out of use for
as long as the rule's group is on any port.
"""

from kuryr_pool.config.kuryr import POLICY_HANDLERS
from kuryr_pool.config.settings import Settings
from kuryr_pool.pools.dependencies import CLUSTER, Dependencies

_RULE = "Kuryr-Kubernetes NetPolicy SG rule"


def _enforced_policies(settings: Settings) -> bool:
    """Whether kuryr.conf is that of a Kuryr which did."""
    names = settings.kubernetes
    return names.pod_security_groups_driver == "policy" or not POLICY_HANDLERS.isdisjoint(names.enabled_handlers)


class KuryrRules:
    def __init__(self, deps: Dependencies) -> None:
        self._deps = deps
        self.queue = deps.queue("kuryr-rules", self._read)
        if _enforced_policies(deps.settings):
            deps.ledger.update(reserved=None)
            self.queue.add(CLUSTER)

    def _read(self, _: str) -> None:
        cloud, ledger = self._deps.cloud, self._deps.ledger
        rules = cloud.security_groups.described_as(_RULE)
        named = [
            (one.group_id, cidr.network_address)
            for one in rules
            if (cidr := one.remote_range) and cidr.num_addresses == 1
        ]
        # The reserved ports themselves are in such groups, and so only those count that a pod may be on.
        ports = cloud.ports.in_groups({group for group, _ in named})
        idle = {record.id for book in ledger.read_all() for record in book.records.values() if not record.holders}
        in_use = {group for port in ports if port.id not in idle for group in port.profile.security_groups}
        reserved = frozenset(address for group, address in named if group in in_use)
        ledger.update(reserved=reserved)
        for node, port_id in (found for address in sorted(reserved, key=str) for found in ledger.find(address)):
            with ledger.edit(node) as book:
                book.suspected(port_id)
        if reserved:
            self.queue.add(CLUSTER, ledger.cluster.settings.audit_interval)
