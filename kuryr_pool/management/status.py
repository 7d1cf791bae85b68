"""The whole cluster at a glance."""

from collections import Counter

from kuryr_pool.management import troubles
from kuryr_pool.management.daemons import Health
from kuryr_pool.management.leader import Leader
from kuryr_pool.management.results import ClusterStatus, NodeView
from kuryr_pool.management.snapshot import NodeSnapshot
from kuryr_pool.management.usage.addresses import left_behind, nearly_full
from kuryr_pool.management.views import pool_view


def status(leader: Leader) -> ClusterStatus:
    cluster, nodes = leader.cluster(), sorted(leader.nodes(), key=lambda node: node.name)
    health = leader.daemon_health([node.name for node in nodes if node.answered])
    usage = leader.usage()
    return ClusterStatus(
        cluster_id=leader.cloud.mark.cluster_id,
        draining=cluster.draining,
        halt_deletes=leader.settings.vif_pool.halt_deletes,
        trouble=cluster.trouble,
        refused_pods=len(cluster.refusals),
        nodes=tuple(_node_view(node, health.get(node.name)) for node in nodes),
        pools=tuple(pool_view(leader, node, key) for node in nodes for key in sorted(node.pools)),
        troubles=tuple(troubles.everywhere(leader, nodes, health)),
        unchecked=tuple(troubles.unchecked_daemons(health)),
        claims=dict(sorted(Counter(one.state for one in leader.claims()).items())),
        gateways=leader.settings.services.enabled,
        network_policy=leader.settings.network_policy.enabled,
        nearly_full=nearly_full(usage),
        left_behind=left_behind(leader, usage),
    )


def _node_view(node: NodeSnapshot, health: Health | None) -> NodeView:
    gateway = str(node.gateway.addresses[0].ip) if node.gateway else None
    daemon = health.state.value if health else "absent"
    return NodeView(node.name, node.driver, node.answered, gateway, node.starting, node.trouble, daemon)
