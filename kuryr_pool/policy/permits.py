"""What a policy allows one pod, in the one form that the node's filter and `reach` both work from."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from kuryr_pool.model.addresses import IpAddress
from kuryr_pool.model.cluster import Labels, Traits
from kuryr_pool.policy.policies import PROTOCOLS, Direction, NetworkPolicy, PortRange, Rule
from kuryr_pool.policy.ranges import AddressRanges, Ranges, includes, merged
from kuryr_pool.policy.selectors import NodeQuery, PodQuery, Query


@dataclass(frozen=True, slots=True)
class Peer:
    """The other end of a connection, as the pod's node sees it."""

    address: IpAddress
    pod: Traits | None = None
    namespace_labels: Labels = frozenset()
    node: tuple[IpAddress, ...] = ()  # if the address is a gateway's: its node's own


@dataclass(frozen=True, slots=True)
class Permit:
    """It admits a connection that meets each of its conditions. None is no condition."""

    rule: int  # its position in the policy
    addresses: AddressRanges | None = None
    query: Query | None = None
    protocol: str | None = None
    ports: Ranges | None = None

    def admits(self, peer: Peer, protocol: str, port: int) -> bool:
        return (
            self.protocol in (None, protocol)
            and (self.ports is None or includes(self.ports, port))
            and (self.addresses is None or self.addresses.include(peer.address))
            and (self.query is None or not {0, port}.isdisjoint(ports_of(self.query, peer)))
        )


def ports_of(query: Query, peer: Peer) -> list[int]:
    """The ports with which the peer is in the query's answer. 0 stands for all."""
    if isinstance(query, PodQuery):
        return query.ports_on(peer.pod, peer.namespace_labels) if peer.pod else []
    return [0] if any(own.version == peer.address.version and query.ranges.include(own) for own in peer.node) else []


def permits(policy: NetworkPolicy, direction: Direction, pod: Traits) -> Iterator[Permit]:
    for position, rule in enumerate(policy.rules.get(direction, ())):
        peers = _peers(position, rule, direction)
        if rule.any_port:
            yield from peers
        ports = list(rule.ports)
        # A port's name is looked up on the pod that is called.
        for name in rule.port_names:
            if direction is Direction.INGRESS:
                ports += [PortRange(name.protocol, number, number) for number in name.numbers(pod)]
                continue
            for one in peers:
                query = one.query if isinstance(one.query, PodQuery) else PodQuery()
                yield replace(one, query=replace(query, port=name), protocol=name.protocol)
        for protocol in PROTOCOLS:
            if ranges := merged((one.first, one.last) for one in ports if one.protocol == protocol):
                yield from (replace(one, protocol=protocol, ports=ranges) for one in peers)


def queries(policy: NetworkPolicy) -> frozenset[Query]:
    """All that its permits can ask, whichever pod they are for."""
    ingress = policy.rules.get(Direction.INGRESS, ())
    found = [one for rule in ingress for one in _peers(0, rule, Direction.INGRESS)]
    found += permits(policy, Direction.EGRESS, Traits(policy.namespace))
    return frozenset(one.query for one in found if one.query)


def _peers(position: int, rule: Rule, direction: Direction) -> list[Permit]:
    if rule.any_peer:
        return [Permit(position)]
    found = [Permit(position, query=query) for query in rule.pods]
    if any(rule.addresses):
        found.append(Permit(position, addresses=rule.addresses))
        found += [Permit(position, query=NodeQuery(rule.addresses))] if direction is Direction.INGRESS else []
    return found
