"""Make sure that the cluster id is this cluster's, before anything is written to Neutron.

Another cluster may have been given the same id, or started from a copy of this one's etcd. No stored record can
tell them apart. The nodes can: each follows one cluster.
"""

import secrets
from collections.abc import Collection
from datetime import datetime

from kuryr_pool.kube import paths
from kuryr_pool.model.trouble import NotYetError, TroubleError
from kuryr_pool.neutron.ports import GATEWAY_PREFIX
from kuryr_pool.neutron.proofs import describe, is_in_use
from kuryr_pool.pools.dependencies import Dependencies
from kuryr_pool.pools.survey import Survey, locate

# A kubelet renews its Lease every 10 s. A copy is older than this, since its controller waited 15 s for ours.
_FRESH_HEARTBEAT = 12.0
_NODES_ANSWER_WITHIN = 20.0
_MOST_CHALLENGED = 20
_SAMPLE = 100


class IdCheck:
    def __init__(self, deps: Dependencies) -> None:
        self._deps = deps
        self.challenge = secrets.token_hex(8)
        self._asked_at: float | None = None
        self._heartbeats: dict[str, str] = {}

    def confirm(self, survey: Survey) -> None:
        """Raises TroubleError, KubeError or NotYetError, and must then be called again."""
        deps = self._deps
        if not survey.ports:
            self._refuse_another_id(survey)
        elif in_use := [port for port in survey.ports.values() if is_in_use(port, deps.ledger.cluster.dead_hosts)]:
            placements = locate(deps, survey.ports.values(), afresh=True).values()
            nodes = {placement.node for _, placement in placements if deps.nodes.get(placement.node)}
            if not nodes:
                self._require_bindings(survey)
            if not (nodes and self._one_follows_us(nodes)):
                raise TroubleError(
                    "ClusterIdInUse",
                    f"Nothing is changed in Neutron: ports with the cluster id {deps.cloud.mark.cluster_id} are in "
                    f"use, but none of their nodes follows this cluster. Another has that id, or this is a copy of "
                    f"it; see docs/troubleshooting.md. They are {describe(in_use)}",
                )
        deps.ledger.update(cluster_id=deps.cloud.mark.cluster_id)

    def _require_bindings(self, survey: Survey) -> None:
        if any(survey.cannot_tell(one.port) for book in self._deps.ledger.read_all() for one in book.records.values()):
            raise TroubleError(
                "NeutronForbidden",
                "Nothing is changed in Neutron: the user may not see on which bare-metal node a port is, and so "
                "whether it is this cluster's. Give it the role admin, or one that is allowed get_port:binding:host_id "
                "and the other rules in docs/security.md",
            )

    def _refuse_another_id(self, survey: Survey) -> None:
        """With no port under our id, those of our records or nodes under another would all be leaked."""
        deps, cloud = self._deps, self._deps.cloud
        claimed = [port_id for pod in deps.pods.values() if pod.addresses for port_id in pod.port_ids[:1]]
        ports = list(cloud.ports.by_id([*survey.booked, *claimed][:_SAMPLE]).values())
        gateways = cloud.ports.named([f"{GATEWAY_PREFIX}{node.name}" for node in deps.nodes.values()])
        placements = locate(deps, [*ports, *gateways], afresh=True)
        for port in (*ports, *gateways):
            _, placement = placements.get(port.id, (None, None))
            if placement and deps.nodes.get(placement.node) and cloud.mark.is_another_clusters(port.description):
                other = cloud.mark.cluster_in(port.description)
                raise TroubleError(
                    "ClusterIdChanged",
                    f"Nothing is changed in Neutron: node {placement.node} has ports of cluster {other}, but this is "
                    f"{cloud.mark.cluster_id}. Set [kubernetes] cluster_id = {other} to keep them, or remove them "
                    f"with kuryr-pool purge --cluster-id {other}",
                )

    def _one_follows_us(self, nodes: Collection[str]) -> bool:
        """A kubelet's heartbeat takes no write. Failing that, the daemons are asked."""
        ledger = self._deps.ledger
        answers = [book.status.challenge for book in ledger.read_all() if book.node in nodes]
        if self.challenge in answers or self._has_heartbeat(nodes):
            return True
        ready_first = sorted(nodes, key=lambda name: (not getattr(self._deps.nodes.get(name), "ready", False), name))
        for node in ready_first[:_MOST_CHALLENGED]:
            with ledger.edit(node) as book:
                book.challenged(self.challenge)
        self._asked_at = self._asked_at or ledger.clock()
        if ledger.clock() < self._asked_at + _NODES_ANSWER_WITHIN:
            raise NotYetError("waiting for a node that has our ports to show that it follows this cluster")
        return False

    def _has_heartbeat(self, nodes: Collection[str]) -> bool:
        for lease in self._deps.kube.items(paths.leases("kube-node-lease")):
            node, renewed = lease["metadata"]["name"], lease["spec"].get("renewTime")
            if node in nodes and renewed:
                fresh = abs(self._deps.wall_clock() - datetime.fromisoformat(renewed).timestamp()) < _FRESH_HEARTBEAT
                if fresh or self._heartbeats.setdefault(node, renewed) != renewed:
                    return True
        return False
