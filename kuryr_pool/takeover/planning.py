"""Compare what Kuryr left with what is ours already. This only reads, and needs no running controller."""

import contextlib
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from kuryr_pool.config.controller import NeutronDefaults
from kuryr_pool.config.settings import Settings
from kuryr_pool.drivers.contracts import Context, Placement
from kuryr_pool.drivers.owners import Owners
from kuryr_pool.drivers.selection import choose
from kuryr_pool.kube import paths
from kuryr_pool.kube.client import KubeClient
from kuryr_pool.model.cluster import Namespace, Node
from kuryr_pool.model.inventory_format import parse_inventory
from kuryr_pool.model.proof import Proof
from kuryr_pool.model.reading import FormatError
from kuryr_pool.neutron.cloud import Cloud
from kuryr_pool.neutron.ports import POD_OWNER, SUBPORT_OWNER, NeutronPort
from kuryr_pool.pools.spares import Spare, Surroundings
from kuryr_pool.takeover.holders import Holder, Holdings, read_holdings
from kuryr_pool.takeover.networks import kuryr_networks
from kuryr_pool.takeover.proofs import ReleasedByKuryr, RunsOn
from kuryr_pool.takeover.steps import HeldPorts, IdlePort, KuryrNetwork, Plan, Refusal

_UNTAGGED = "lacks a tag of [neutron_defaults] resource_tags"


def make_plan(settings: Settings, kube: KubeClient, cloud: Cloud) -> Plan:
    """The number of calls does not grow with the pods. Raises KubeError, TroubleError or ConfigError."""
    namespaces = [Namespace.from_json(one) for one in kube.items(paths.NAMESPACES)]
    nodes = {node.name: node for node in map(Node.from_json, kube.items(paths.NODES))}
    holdings = read_holdings(kube)
    ports = {port.id: port for port in cloud.ports.matching({"device_owner": [POD_OWNER, SUBPORT_OWNER]})}
    planner = _Planner(
        cloud, holdings, ports, _on_our_nodes(settings, cloud, ports.values(), nodes), Plan([], [], [], [])
    )

    ours = cloud.networks.ours()
    for network in kuryr_networks(kube, cloud, namespaces):
        planner.consider_network(network, has_ours=any(one.namespace_uid == network.namespace.uid for one in ours))
    planner.consider_pods()
    namespace_networks = {one.id for one in ours} | {one.id for one in planner.plan.networks}
    planner.consider_idle_ports(namespace_networks, settings.neutron_defaults, _other_vlans(kube))
    return planner.plan


def _other_vlans(kube: KubeClient) -> dict[str, Collection[int]]:
    found: dict[str, Collection[int]] = {}
    for document in kube.items_if_served(paths.INVENTORIES):
        with contextlib.suppress(FormatError):
            inventory = parse_inventory(document)
            found[inventory.node] = inventory.status.other_vlans if inventory.status else ()
    return found


def _on_our_nodes(
    settings: Settings, cloud: Cloud, ports: Collection[NeutronPort], nodes: Mapping[str, Node]
) -> dict[str, Placement]:
    placements: dict[str, Placement] = {}
    context = Context(settings, cloud, {}, tuple, Owners(cloud))
    for driver in choose(settings).vifs.values():
        for port_id, place in driver(context).placements(ports, nodes.values(), {}).items():
            # A subport may also show the host of its VM.
            if place.node in nodes and (place.trunk or port_id not in placements):
                placements[port_id] = place
    return placements


@dataclass
class _Planner:
    cloud: Cloud
    holdings: Holdings
    ports: Mapping[str, NeutronPort]
    placements: Mapping[str, Placement]  # of the ports that are on this cluster's nodes
    plan: Plan

    def consider_network(self, network: KuryrNetwork, has_ours: bool) -> None:
        if has_ours:
            reason = f"it has a network of ours besides Kuryr's {network.id}: recreate its pods, then delete Kuryr's"
        elif not set(self.cloud.mark.tags) <= set(network.tags):
            reason = f"its network {network.id} {_UNTAGGED}: add the tag, or delete Kuryr's object for the namespace"
        else:
            self.plan.networks.append(network)
            return
        self.plan.refusals.append(Refusal("namespace", network.namespace.name, reason))

    def consider_pods(self) -> None:
        holders = [holder for holder in self.holdings.holders if not self._has_moved_on(holder)]
        self.holdings.in_use.update(one for holder in holders for one in holder.mentioned)
        times_named = Counter(one for holder in holders if self._runs_on_them(holder) for one in holder.ports.values())
        for holder in holders:
            pod, ids = holder.pod, tuple(holder.ports.values())
            if pod.port_ids == ids and all(self._is_ours(one) for one in ids) and ids:
                continue
            if reason := self._objection_to_pod(holder, times_named):
                self.plan.refusals.append(Refusal("pod", str(pod), reason))
            else:
                self.plan.pods.append(HeldPorts(pod, {name: self.ports[one] for name, one in holder.ports.items()}))

    def consider_idle_ports(
        self, namespace_networks: set[str], defaults: NeutronDefaults, other_vlans: Mapping[str, Collection[int]]
    ) -> None:
        # Extra interfaces are pooled on subnets that no option names.
        adopted = [*(held.ids for held in self.plan.pods), *(one.pod.port_ids for one in self.holdings.holders)]
        named = self.holdings.released.union(*adopted)
        used = [self.ports[one].profile for one in named & self.placements.keys()]
        subnets = set(defaults.subnets).union(*(profile.subnets for profile in used))
        groups = set(defaults.pod_security_groups).union(*(profile.security_groups for profile in used))
        idle = []
        for port in self.ports.values():
            in_use = not self.holdings.in_use.isdisjoint([port.id, *(address for _, address in port.fixed_ips)])
            if in_use or self._is_ours(port.id):
                continue
            place, in_namespace = self.placements.get(port.id), port.network_id in namespace_networks
            if place:
                concerns_us = in_namespace or not subnets.isdisjoint(port.profile.subnets)
            else:
                # On a shared network it could be any cluster's. Here it would keep the network from being deleted.
                concerns_us = in_namespace and port.owner == POD_OWNER and not port.active
            if concerns_us:
                idle.append((port, place))
        around = Surroundings.read(self.cloud, [port for port, _ in idle], self.holdings.in_use, groups)
        for port, place in idle:
            proof: Proof = ReleasedByKuryr(port, self.holdings.released)
            if proof.objection():
                proof = Spare(port, place, around, other_vlans.get(place.node, ()) if place else (), in_takeover=True)
            marked = self._objection_to_port(port)
            if reason := f"it {marked}" if marked else proof.objection():
                self.plan.refusals.append(Refusal("port", port.id, reason))
            else:
                self.plan.idle.append(IdlePort(port, place.node if place else None, proof))

    def _is_ours(self, port_id: str) -> bool:
        return port_id in self.ports and self.cloud.ports.is_ours(self.ports[port_id])

    def _runs_on_them(self, holder: Holder) -> bool:
        main = self.ports.get(next(iter(holder.ports.values()), ""))
        return main is not None and not RunsOn(holder.pod, main).objection()

    def _has_moved_on(self, holder: Holder) -> bool:
        """It runs on other ports, which we gave it: Kuryr never wired it, or its record is a copy."""
        pod = holder.pod
        on_ours = pod.vifs and any(one.partition("/")[0] in map(str, pod.addresses) for one in pod.vifs[0].addresses)
        return bool(on_ours) and pod.port_ids != tuple(holder.ports.values())

    def _objection_to_pod(self, holder: Holder, times_named: Counter[str]) -> str | None:
        pod = holder.pod
        if not pod.addresses:
            return "it has no address yet: let it start, or delete it"
        if fault := holder.fault or self._objection_to_ports(holder, times_named):
            return f"{fault}: recreate the pod"
        return None

    def _objection_to_ports(self, holder: Holder, times_named: Counter[str]) -> str | None:
        pod, ids = holder.pod, list(holder.ports.values())
        if not ids:
            return "Kuryr left no record of its ports"
        if missing := [one for one in ids if one not in self.ports]:
            return f"Neutron shows no port {missing[0]} of Kuryr's"
        if not self._runs_on_them(holder):
            return f"its address is not that of port {ids[0]}"
        if not pod.wired_by_kuryr:
            # Only that finalizer keeps the controller from replacing a port which has no mark yet.
            return "Kuryr's finalizer was taken off it too early"
        main = self.ports[ids[0]]
        for port in (self.ports[one] for one in ids):
            place = self.placements.get(port.id)
            if place is None or place.node != pod.node:
                return f"port {port.id} is neither bound to {pod.node} nor on its trunk"
            if reason := self._objection_to_port(port):
                return f"port {port.id} {reason}"
            if not port.port_security or port.address_pairs:
                return f"port {port.id} has address pairs or no port security, which the audit would undo"
            # Whoever may edit a pod could add any port to its annotation.
            if port is not main and not self._could_be_extra(holder, port, main, times_named):
                return f"port {port.id} cannot be an extra interface of this pod"
        return None

    def _could_be_extra(self, holder: Holder, port: NeutronPort, main: NeutronPort, times_named: Counter[str]) -> bool:
        alike = replace(port.profile, subnets=()) == replace(main.profile, subnets=())
        pooled_by_us = self._is_ours(port.id) and port.id not in holder.pod.port_ids
        return alike and bool(holder.pod.networks) and times_named[port.id] == 1 and not pooled_by_us

    def _objection_to_port(self, port: NeutronPort) -> str | None:
        if self.cloud.mark.is_another_clusters(port.description):
            return "carries another cluster's mark"
        return None if set(self.cloud.mark.tags) <= set(port.tags) else _UNTAGGED
