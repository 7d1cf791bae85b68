"""Whether the security groups let in what Kubernetes sends: pods' traffic under their own addresses, and the nodes'."""

import functools
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

from kuryr_pool.kube import paths
from kuryr_pool.management.leader import Leader
from kuryr_pool.management.protocol import counted, some_of
from kuryr_pool.management.results import ERROR, NOTE, OK, WARNING, Diagnosis
from kuryr_pool.management.snapshot import NodeSnapshot
from kuryr_pool.model.addresses import IpAddress
from kuryr_pool.model.cluster import Labels, Pod
from kuryr_pool.neutron.security_groups import GroupRule

CHECK = "admitted clients"
_DNS = ("k8s-app", "kube-dns")
_MOST_ADDRESSES, _MOST_NAMED = 50, 20
_Groups = tuple[str, ...]


@dataclass(eq=False)
class _Ports:
    """Those that are in the same groups, and have an address of one IP version."""

    groups: _Groups
    addresses: list[IpAddress] = field(default_factory=list)  # some of them
    pods: list[Pod] = field(default_factory=list)

    def add(self, address: IpAddress) -> None:
        if len(self.addresses) < _MOST_ADDRESSES:
            self.addresses.append(address)

    def are_named_by(self, rule: GroupRule) -> bool:
        if rule.remote_group:
            return rule.remote_group in self.groups
        # With no range either, it is about everybody, or an address group into which we do not look.
        return rule.remote_range is None or any(address in rule.remote_range for address in self.addresses)


def check_admitted(leader: Leader, nodes: Sequence[NodeSnapshot]) -> Iterator[Diagnosis]:
    """Raises NeutronError or KubeError."""
    by_version: dict[int, dict[_Groups, _Ports]] = defaultdict(dict)
    gateway_groups, default = leader.cluster().gateway_groups, leader.profiles.default.security_groups
    gateways: dict[int, _Ports] = defaultdict(lambda: _Ports(gateway_groups))
    for node in nodes:
        for address in node.gateway.addresses if node.gateway else ():
            gateways[address.ip.version].add(address.ip)
        for one in (one for one in node.ports.values() if not one.pool.direct):
            groups = one.pool.profile.security_groups
            for address in one.port.addresses if one.holders or groups == default else ():
                ports = by_version[address.ip.version].setdefault(groups, _Ports(groups))
                ports.add(address.ip)
                ports.pods += filter(None, map(leader.pod_cache.get, one.holders))
    for version, gateway in gateways.items():
        by_version[version].setdefault(default, _Ports(default, gateway.addresses))
    in_use = {group for sets in by_version.values() for groups in sets for group in groups}
    rules = defaultdict(list)
    for rule in leader.cloud.security_groups.rules(in_use):
        rules[rule.group_id].append(rule)
    found = [
        finding
        for version, sets in sorted(by_version.items())
        for finding in _Family(leader, version, sets.values(), gateways.get(version), rules).check()
    ]
    yield from sorted(found, key=lambda finding: finding.level == NOTE)[:_MOST_NAMED]
    if in_use and all(finding.level == NOTE for finding in found):
        message = f"Of {counted(len(in_use), 'group')} in use, none shuts out the default groups, DNS or a NodePort"
        yield Diagnosis(CHECK, OK, message)


class _Family:
    """It looks at a rule's two ends, and not at its protocol or ports, except for DNS."""

    def __init__(
        self,
        leader: Leader,
        version: int,
        sets: Collection[_Ports],
        gateways: _Ports | None,
        rules: dict[str, list[GroupRule]],
    ) -> None:
        self._leader, self._version, self._sets, self._gateways, self._rules = leader, version, sets, gateways, rules
        # The default groups, and those that were the default when running pods started.
        default, of_gateways = leader.profiles.default.security_groups, set(gateways.groups if gateways else ())
        self._own = [one for one in sets if one.groups == default or of_gateways.issuperset(one.groups)]

    def check(self) -> Iterator[Diagnosis]:
        for ports in self._sets:
            subject = f"No rule of group {', '.join(ports.groups)}"
            if ports in self._own:
                yield from self._of_the_default(ports, subject)
            elif self._gateways and self._admits(ports, self._gateways):
                if not any(self._admits(ports, clients) for clients in (ports, *self._sets) if clients.pods):
                    message = f"Group {', '.join(ports.groups)} admits the gateway ports but no pod, and Services keep"
                    fix = self._command("ingress", ports, "CLIENTS_GROUP")
                    yield Diagnosis(CHECK, WARNING, f"{message} the client pod's own address", fix)
            elif self._gateways:
                services = self._node_ports_to(ports.pods)
                lost = f"the NodePorts of {some_of(services)} fail" if services else "no NodePort would reach its pods"
                message = f"{subject} admits the gateway ports, so {lost} from other nodes"
                fix = self._command("ingress", ports, self._gateways_group)
                yield Diagnosis(CHECK, WARNING if services else NOTE, message, fix)
            yield from self._of_dns(ports, subject)

    def _of_the_default(self, ports: _Ports, subject: str) -> Iterator[Diagnosis]:
        if not self._rules_of(ports, "egress"):
            message = f"{subject} lets IPv{self._version} out, so its pods can call nobody"
            yield Diagnosis(CHECK, ERROR, message, self._command("egress", ports))
        for clients in (one for one in self._own if not self._admits(ports, one)):
            who = "its own pods" if clients is ports else f"the pods in group {', '.join(clients.groups)}"
            message = f"{subject} admits {who} over IPv{self._version}, so their calls fail, through Services too"
            yield Diagnosis(CHECK, ERROR, message, self._command("ingress", ports, clients.groups[0]))
        if self._gateways and not self._admits(ports, self._gateways):
            message = f"{subject} admits the gateway ports, so NodePorts and webhooks fail from other nodes"
            yield Diagnosis(CHECK, ERROR, message, self._command("ingress", ports, self._gateways_group))

    def _of_dns(self, ports: _Ports, subject: str) -> Iterator[Diagnosis]:
        if any(pod.namespace == "kube-system" and _DNS in pod.labels for pod in ports.pods):
            rules = [one for one in self._rules_of(ports, "ingress") if one.covers("ingress", self._version, "UDP", 53)]
            for clients in (one for one in self._sets if not any(map(one.are_named_by, rules))):
                message = f"{subject} lets the pods in group {', '.join(clients.groups)} ask cluster DNS"
                yield Diagnosis(CHECK, WARNING, message, self._command("ingress", ports, clients.groups[0], "udp"))

    def _node_ports_to(self, pods: list[Pod]) -> list[str]:
        return [
            f"{namespace}/{name}"
            for namespace, name, selector in self._node_ports
            if any(pod.namespace == namespace and selector <= pod.labels for pod in pods)
        ]

    @functools.cached_property
    def _node_ports(self) -> list[tuple[str, str, Labels]]:
        return [
            (one["metadata"]["namespace"], one["metadata"]["name"], frozenset(spec["selector"].items()))
            for one in self._leader.kube.items(paths.SERVICES)
            if (spec := one["spec"]).get("externalTrafficPolicy") == "Cluster" and spec.get("selector")
        ]

    @functools.cached_property
    def _gateways_group(self) -> str:
        """Their own, if they have one: it admits no pod."""
        return [*self._leader.cloud.security_groups.ours(), *self._leader.profiles.default.security_groups][0]

    def _admits(self, ports: _Ports, clients: _Ports) -> bool:
        return any(map(clients.are_named_by, self._rules_of(ports, "ingress")))

    def _rules_of(self, ports: _Ports, direction: str) -> list[GroupRule]:
        """A port admits what any of its groups does."""
        rules = (rule for group in ports.groups for rule in self._rules.get(group, ()))
        return [rule for rule in rules if (rule.direction, rule.version) == (direction, self._version)]

    def _command(self, direction: str, ports: _Ports, remote: str = "", protocol: str = "any") -> str:
        words = [f"openstack security group rule create --{direction} --ethertype IPv{self._version}"]
        words += [
            f"--protocol {protocol}",
            "--dst-port 53" * (protocol == "udp"),
            remote and f"--remote-group {remote}",
        ]
        return " ".join(filter(None, [*words, ports.groups[0]]))
