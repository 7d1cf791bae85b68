"""The parts of the policy table, as nft's text.

Each is named by a digest of what it holds. So pods that are treated alike share their chains, a part never changes
once it is installed, and no tenant's word comes near nft.

Every packet is judged, a reply by the rules of its call with the ends swapped. So a change cuts the connections that
it forbids, and no tracked connection keeps a right.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address
from weakref import WeakKeyDictionary

from kuryr_pool.daemon.guard.routed import POD_PREFIX, PORT_PREFIX
from kuryr_pool.daemon.kernel.nftables import FAMILY
from kuryr_pool.model.cluster import Traits
from kuryr_pool.policy.permits import Permit, permits
from kuryr_pool.policy.policies import Direction, NetworkPolicy
from kuryr_pool.policy.ranges import Ranges
from kuryr_pool.policy.selectors import PodQuery, Query, digest

LINKS = "links"  # the map from a pod's link to its chain
DROPPED, AUDITED = "dropped", "audited"
_POD, _PORT = f'"{POD_PREFIX}*"', f'"{PORT_PREFIX}*"'
_ADDRESS = {4: IPv4Address, 6: IPv6Address}
_ERRORS = "ct state related meta l4proto { icmp, icmpv6 } accept"  # keywords: an image may lack /etc/protocols


@dataclass(frozen=True, slots=True)
class Part:
    kind: str  # chain, set, map or counter
    name: str
    declaration: str = ""
    content: tuple[str, ...] = ()  # a chain's rules, or a set's fixed elements
    peers: tuple[Query, int] | None = None  # whose answer fills the set, in one IP version


Parts = dict[str, Part]  # by name; each comes after those that it refers to


@dataclass(frozen=True, slots=True, eq=False)
class PodFilter:
    chain: str | None  # None if no policy isolates the pod
    parts: Parts
    of_policies: dict[str, Parts]  # by the policy's key: the parts that follow from it alone
    queries: frozenset[Query]


_made: WeakKeyDictionary[NetworkPolicy, dict[object, tuple[str | None, Parts]]] = WeakKeyDictionary()
OPEN = PodFilter(None, {}, {}, frozenset())
MAP = Part("map", LINKS, "type ifname : verdict;")
# A link that the map lacks passes nothing. Only the node itself reaches a pod without passing `forward`.
HOOKS = (
    Part(
        "chain",
        "forward",
        "type filter hook forward priority filter + 1;",
        (
            f"iifname != {_POD} oifname != {_POD} accept",
            # Our other table lets a packet go straight from link to link only if a pod calls itself.
            f"iifname {_POD} oifname {_POD} accept",
            _ERRORS,
            # Between local pods a packet passes twice, and a reset is no longer tracked the second time.
            f"iifname {_POD} ct state invalid tcp flags & rst == rst drop",
            f"iifname {_PORT} ct state untracked tcp flags & rst == rst accept",
            f"iifname vmap @{LINKS}",
            f"oifname vmap @{LINKS}",
            "drop",
        ),
    ),
    Part(
        "chain",
        "input",
        "type filter hook input priority filter + 1;",
        (f"iifname != {_POD} accept", "ct direction reply accept", _ERRORS, f"iifname vmap @{LINKS}", "drop"),
    ),
)


def counter_name(namespace: str, direction: Direction, fate: str) -> str:
    return f"{fate}_{direction}_{digest(namespace)}"


def audit_set_name(direction: Direction, version: int, *, with_port: bool) -> str:
    """Its keys are the source, the destination, the protocol and perhaps the port, each padded to four bytes."""
    return f"audit_{direction}_{version}{'_port' * with_port}"


def pod_filter(policies: Sequence[NetworkPolicy], pod: Traits, *, audited: bool) -> PodFilter:
    """`policies` are those that select the pod."""
    if not policies:
        return OPEN
    parts: Parts = {}
    of_policies: dict[str, Parts] = {}
    verdicts = {(direction, reply): "accept" for direction in Direction for reply in (False, True)}
    for direction, reply in verdicts:
        isolating = [policy for policy in policies if direction in policy.rules]
        rules = []
        for policy in isolating:
            chain, own = _policy_chain(policy, direction, reply, pod)
            parts |= own
            of_policies.setdefault(policy.key, {}).update(own)
            rules += [f"jump {chain}"] if chain else []
        if isolating:
            rules += (_let_pass if audited else _drop)(parts, pod.namespace, direction, reply)
            verdicts[direction, reply] = f"goto {_chain(parts, direction, dict.fromkeys(rules))}"
    dispatch = [
        f"iifname {_POD} ct direction reply {verdicts[Direction.INGRESS, True]}",
        f"iifname {_POD} {verdicts[Direction.EGRESS, False]}",
        f"ct direction reply {verdicts[Direction.EGRESS, True]}",
        verdicts[Direction.INGRESS, False],
    ]
    queries = frozenset(part.peers[0] for part in parts.values() if part.peers)
    return PodFilter(_chain(parts, "pod", dispatch), parts, of_policies, queries)


def _drop(parts: Parts, namespace: str, direction: Direction, reply: bool) -> list[str]:
    counter = _add(parts, Part("counter", counter_name(namespace, direction, DROPPED)))
    return [f'counter name "{counter}" drop']


def _let_pass(parts: Parts, namespace: str, direction: Direction, reply: bool) -> list[str]:
    """A set of what would have been dropped is its own limit on the rate, and holds each flow once."""
    if reply:
        return ["accept"]
    counter = _add(parts, Part("counter", counter_name(namespace, direction, AUDITED)))
    rules = [f'counter name "{counter}"']
    for version, ip in FAMILY.items():
        for with_port in (True, False):
            key = f"ipv{version}_addr . ipv{version}_addr . inet_proto{' . inet_service' * with_port}"
            name = audit_set_name(direction, version, with_port=with_port)
            _add(parts, Part("set", name, f"type {key}; flags dynamic, timeout; timeout 1m; size 4096;"))
            flow = f"{ip} saddr . {ip} daddr . meta l4proto{' . th dport' * with_port}"
            rules.append(f"meta l4proto {'' if with_port else '!= '}{{ tcp, udp, sctp }} add @{name} {{ {flow} }}")
    return [*rules, "accept"]


def _policy_chain(policy: NetworkPolicy, direction: Direction, reply: bool, pod: Traits) -> tuple[str | None, Parts]:
    # Of a pod's traits, only its named ports make a difference here.
    made, key = _made.setdefault(policy, {}), (direction, reply, pod.named_ports)
    if key not in made:
        writer = _RuleWriter(direction, reply)
        rules = [rule for permit in permits(policy, direction, pod) for rule in writer.rules(permit)]
        made[key] = _chain(writer.parts, "policy", dict.fromkeys(rules)) if rules else None, writer.parts
    return made[key]


class _RuleWriter:
    def __init__(self, direction: Direction, reply: bool) -> None:
        self.parts: Parts = {}
        self._address = "saddr" if (direction is Direction.INGRESS) != reply else "daddr"
        self._port = "sport" if reply else "dport"
        self._written: dict[int, tuple[Ranges, str]] = {}  # by id: a rule's permits share their long lists

    def rules(self, permit: Permit) -> Iterator[str]:
        protocol, query, on_ports = (permit.protocol or "").lower(), permit.query, []
        if permit.ports:
            on_ports.append(f"{protocol} {self._port} {self._ranges('inet_service', permit.ports, str)}")
        if not (permit.addresses or query):
            yield " ".join([*on_ports, "accept"])
            return
        for version, ip in FAMILY.items():
            conditions, kind = list(on_ports), f"ipv{version}_addr"
            if permit.addresses:
                if not (ranges := permit.addresses.of(version)):
                    continue
                conditions.append(f"{ip} {self._address} {self._ranges(kind, ranges, _ADDRESS[version])}")
            if query:
                named = isinstance(query, PodQuery) and query.port is not None
                declaration = f"type {kind}{' . inet_service' * named};"
                name = _add(self.parts, Part("set", f"peers{version}_{query.key}", declaration, peers=(query, version)))
                conditions.append(f"{ip} {self._address}{f' . {protocol} {self._port}' * named} @{name}")
            yield " ".join([*conditions, "accept"])

    def _ranges(self, kind: str, ranges: Ranges, show: Callable[[int], object]) -> str:
        if id(ranges) not in self._written:
            texts = tuple(f"{show(first)}" + f"-{show(last)}" * (first != last) for first, last in ranges)
            part = Part("set", f"ranges_{digest(kind, texts)}", f"type {kind}; flags interval;", texts)
            self._written[id(ranges)] = ranges, texts[0] if len(texts) == 1 else f"@{_add(self.parts, part)}"
        return self._written[id(ranges)][1]


def _chain(parts: Parts, prefix: str, rules: Iterable[str]) -> str:
    content = tuple(rules)
    return _add(parts, Part("chain", f"{prefix}_{digest(content)}", content=content))


def _add(parts: Parts, part: Part) -> str:
    parts[part.name] = part
    return part.name
