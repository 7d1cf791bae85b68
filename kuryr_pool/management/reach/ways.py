"""Follow a connection's way, as docs/services.md draws it, and ask each filter on it."""

from collections.abc import Iterator

import yaml

from kuryr_pool.kube import paths
from kuryr_pool.management.leader import Leader
from kuryr_pool.management.policies import policies_of, why_not_enforced
from kuryr_pool.management.protocol import OperationError, Steps, counted, some_of
from kuryr_pool.management.reach.ends import End, Target, find_end, find_targets
from kuryr_pool.management.reach.groups import Groups
from kuryr_pool.management.results import Path, Reach, Step
from kuryr_pool.model.address_set import CLOUD, parse_address_set
from kuryr_pool.model.addresses import IpAddress
from kuryr_pool.old_pods.links import has_direct_link
from kuryr_pool.policy.permits import Peer
from kuryr_pool.policy.policies import Direction
from kuryr_pool.policy.verdicts import judge, smallest_policy

_POLICY = "NetworkPolicy"


def reach(leader: Leader, source: str = "", destination: str = "") -> Steps[Reach]:
    yield "Following the connection"
    client, targets, groups = find_end(leader, source), find_targets(leader, destination), Groups(leader.cloud)
    if not targets:
        return Reach(False, "Denied: the Service has no ready endpoint.", ())
    found = [
        _Way(leader, groups, client, own, target, address).follow()
        for target in targets
        for address in target.end.addresses
        for own in client.addresses
        if own.version == address.version
    ]
    if not found:
        raise OperationError(f"{source} and {destination} have no IP version in common")
    denied = sum(not path.allowed for path in found)
    if 0 < denied < len(found):
        return Reach(False, f"Denied on {denied} of {counted(len(found), 'path')}.", tuple(found))
    return Reach(not denied, "Denied." if denied else "Allowed.", tuple(found))


class _Way:
    def __init__(
        self, leader: Leader, groups: Groups, client: End, source: IpAddress, target: Target, destination: IpAddress
    ) -> None:
        self._leader, self._groups = leader, groups
        self._client, self._source = client, source
        self._target, self._destination = target, destination

    def follow(self) -> Path:
        steps, target = tuple(filter(None, self._steps())), self._target
        ends = (_shown(self._client, self._source), _shown(target.end, self._destination))
        return Path(*ends, target.protocol, target.port, all(step.allowed for step in steps), steps)

    def _steps(self) -> Iterator[Step | None]:
        client, target = self._client, self._target
        if not (client.pod or target.end.pod):
            raise OperationError(f"Neither {client.name} nor {target.end.name} is a pod on a port of ours")
        if target.entry and target.entry[0].node_name != client.node_name:
            node, port = target.entry
            if client.pod:
                yield self._policy(client, Direction.EGRESS, Peer(self._own(node.addresses)), port)
                client = self._node_of(client)
            yield from self._arriving(client, node)
        elif not client.node_name and target.through_service:
            yield from self._arriving(client, target.end)
        elif target.through_service and self._is_direct(client):
            yield from self._by_the_ports(self._node_of(client))
        else:
            yield from self._from(client)

    def _from(self, client: End) -> Iterator[Step | None]:
        server = self._target.end
        if server.pod and client.node_name == server.node_name and (not client.pod or client.pod.key == server.pod.key):
            who = "a pod always reaches itself" if client.pod else "a pod's own node always reaches it"
            yield Step(server.name, _POLICY, Direction.INGRESS.value, True, who)
            return
        if client.pod:
            yield self._policy(client, Direction.EGRESS, self._peer(server, self._destination), self._target.port)
        if not (client.pod and self._leaves_by_the_node()):
            yield from self._by_the_ports(client)

    def _arriving(self, client: End, at: End) -> Iterator[Step | None]:
        """At a node, from outside it. The node hands it to its own pod, or calls another node's itself."""
        server = self._target.end
        if at.node_name != server.node_name:
            yield from self._by_the_ports(self._node_of(at))
        elif server.pod:
            yield self._policy(server, Direction.INGRESS, Peer(self._own(client.addresses)), self._target.port)

    def _by_the_ports(self, client: End) -> Iterator[Step | None]:
        server, protocol, port = self._target.end, self._target.protocol, self._target.port
        source = (client.node and self._gateway(client.node.name)) or self._own(client.addresses)
        yield self._groups.judge(client.name, source, Direction.EGRESS.value, self._destination, protocol, port)
        yield self._groups.judge(server.name, self._destination, Direction.INGRESS.value, source, protocol, port)
        if server.pod:
            yield self._policy(server, Direction.INGRESS, self._peer(client, source), port)

    def _own(self, addresses: tuple[IpAddress, ...]) -> IpAddress:
        return next((one for one in addresses if one.version == self._source.version), self._source)

    def _node_of(self, end: End) -> End:
        node = self._leader.node_cache.get(end.node_name or "")
        return End(f"node {node.name}", node.own_addresses, node=node) if node else end

    def _is_direct(self, end: End) -> bool:
        node = self._leader.node(end.node_name or "")
        return bool(node and end.pod and has_direct_link(node, end.pod))

    def _leaves_by_the_node(self) -> bool:
        if self._target.end.pod or self._target.end.node or not self._target.through_service:
            return self._target.end.node is not None
        cloud = self._leader.kube.find(paths.named(paths.ADDRESS_SETS, CLOUD))
        return not (cloud and any(self._destination in cidr for cidr in parse_address_set(cloud).ranges))

    def _gateway(self, node_name: str) -> IpAddress | None:
        node = self._leader.node(node_name)
        addresses = (one.ip for one in node.gateway.addresses) if node and node.gateway else ()
        return next((address for address in addresses if address.version == self._source.version), None)

    def _peer(self, end: End, address: IpAddress) -> Peer:
        if end.pod and (namespace := self._leader.namespace_cache.get(end.pod.namespace)):
            return Peer(address, end.pod.traits, namespace.labels)
        return Peer(address, node=end.node.own_addresses if end.node and address not in end.addresses else ())

    def _policy(self, end: End, direction: Direction, peer: Peer, port: int) -> Step:
        leader, pod, target = self._leader, end.pod, (self._target.protocol, port)
        assert pod is not None
        node = leader.node(pod.node or "")
        verdict = judge(policies_of(leader, node, pod), pod.traits, direction, peer, *target)
        allowed, fix = verdict.allowed, None
        if not leader.settings.network_policy.enabled:
            reason = "kuryr-pool does not enforce it here"
        elif verdict.allowed_by:
            reason = f"{verdict.allowed_by[0]}, spec.{direction}[{verdict.allowed_by[1]}]"
        elif allowed:
            reason = "no policy isolates it"
        else:
            names = [f"{one} (refused: {one.fault})" if one.fault else str(one) for one in verdict.isolated_by]
            reason = f"it is isolated by {some_of(names)}, and no rule allows this"
            fix = yaml.safe_dump(smallest_policy(pod.traits, direction, peer, *target), sort_keys=False)
            if unenforced := why_not_enforced(leader, node, pod):
                allowed, reason = True, f"{reason}; but that is not enforced, as {unenforced}"
        return Step(end.name, _POLICY, direction.value, allowed, reason, fix)


def _shown(end: End, address: IpAddress) -> str:
    return end.name if end.name == str(address) else f"{end.name} ({address})"
