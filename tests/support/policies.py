"""NetworkPolicies as users write them, and a second evaluator that works straight from that text."""

import uuid
from dataclasses import dataclass, field
from ipaddress import ip_address, ip_network

from hypothesis import strategies as st

from kuryr_pool.model.cluster import NamedPort, Traits

NAME = "kubernetes.io/metadata.name"
PORTS = (80, 81, 90)
DENY_ALL = {"podSelector": {}, "policyTypes": ["Ingress", "Egress"]}


def labelled(**labels):
    return {"matchLabels": labels}


def expression(key, operator, *values):
    return {"matchExpressions": [{"key": key, "operator": operator} | ({"values": list(values)} if values else {})]}


def pods(**labels):
    return {"podSelector": labelled(**labels)}


def block(cidr, *exceptions):
    return {"ipBlock": {"cidr": cidr} | ({"except": list(exceptions)} if exceptions else {})}


def rule(direction, *peers, ports=()):
    entries = [port if isinstance(port, dict) else {"port": port} for port in ports]
    return ({"from" if direction == "ingress" else "to": list(peers)} if peers else {}) | (
        {"ports": entries} if entries else {}
    )


def allow(direction, *peers, ports=(), on=None):
    """A spec with one rule, for the pods with the labels `on`."""
    selector = labelled(**on or {})
    return {
        "podSelector": selector,
        "policyTypes": [direction.title()],
        direction: [rule(direction, *peers, ports=ports)],
    }


def deny(direction, **on):
    return {"podSelector": labelled(**on), "policyTypes": [direction.title()]}


def document(spec, name="policy", namespace="default"):
    metadata = {"name": name, "namespace": namespace, "uid": str(uuid.uuid4()), "resourceVersion": "1"}
    return {"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": metadata, "spec": spec}


@dataclass
class Host:
    """A pod, or with no namespace anything else."""

    addresses: list
    namespace: str | None = None
    labels: dict = field(default_factory=dict)
    ports: list = field(default_factory=list)  # (protocol, name, number)

    @property
    def traits(self):
        return Traits(self.namespace, frozenset(self.labels.items()), frozenset(NamedPort(*one) for one in self.ports))


def naive_allows(policies, namespaces, client, server, version, protocol, port):
    """`policies` are (namespace, spec), and `namespaces` has each one's labels."""

    def selects(selector, labels):
        holds = [labels.get(key) == value for key, value in selector.get("matchLabels", {}).items()]
        for one in selector.get("matchExpressions", ()):
            found = labels.get(one["key"]) in one["values"] if "values" in one else one["key"] in labels
            holds.append(found if one["operator"] in ("In", "Exists") else not found)
        return all(holds)

    def is_peer(peer, home, host):
        if "ipBlock" in peer:
            (address,) = (one for one in map(ip_address, host.addresses) if one.version == version)
            within = [
                address in ip_network(one) for one in (peer["ipBlock"]["cidr"], *peer["ipBlock"].get("except", ()))
            ]
            return within[0] and not any(within[1:])
        if host.namespace is None or not selects(peer.get("podSelector", {}), host.labels):
            return False
        if "namespaceSelector" in peer:
            return selects(peer["namespaceSelector"], {NAME: host.namespace, **namespaces.get(host.namespace, {})})
        return host.namespace == home

    def is_port(entry):
        wanted = entry.get("port")
        if entry.get("protocol", "TCP") != protocol or wanted is None:
            return entry.get("protocol", "TCP") == protocol
        return (
            (protocol, wanted, port) in server.ports
            if isinstance(wanted, str)
            else wanted <= port <= entry.get("endPort", wanted)
        )

    def lets(pod, direction, key, other):
        isolated = False
        for home, spec in policies:
            types = spec.get("policyTypes") or ["Ingress"] + ["Egress"] * bool(spec.get("egress"))
            if home == pod.namespace and direction.title() in types and selects(spec["podSelector"], pod.labels):
                isolated = True
                for one in spec.get(direction, ()):
                    by_peer = not one.get(key) or any(is_peer(peer, home, other) for peer in one[key])
                    if by_peer and (not one.get("ports") or any(map(is_port, one["ports"]))):
                        return True
        return not isolated

    return lets(client, "egress", "to", server) and lets(server, "ingress", "from", client)


def specs(addresses, protocols=("TCP", "UDP", "SCTP")):
    """Policies about the labels app and tier, the namespaces x and y with their label team, and these addresses."""

    def selectors(choices):
        keys = st.sampled_from(sorted(choices))

        def about(key):
            values = st.lists(st.sampled_from(choices[key]), min_size=1, max_size=2)
            return st.one_of(
                st.sampled_from(choices[key]).map(lambda value: {"matchLabels": {key: value}}),
                st.builds(lambda how, chosen: expression(key, how, *chosen), st.sampled_from(["In", "NotIn"]), values),
                st.sampled_from(["Exists", "DoesNotExist"]).map(lambda how: expression(key, how)),
            )

        return st.lists(keys.flatmap(about), max_size=2).map(lambda parts: {k: v for p in parts for k, v in p.items()})

    @st.composite
    def blocks(draw):
        address = ip_address(draw(st.sampled_from(addresses)))
        cidr = ip_network(
            (address, draw(st.sampled_from([0, address.max_prefixlen - 8, address.max_prefixlen]))), False
        )
        inside = [one for one in map(ip_address, addresses) if one in cidr and cidr.num_addresses > 1]
        holes = st.tuples(st.sampled_from(inside or [address]), st.integers(0, 2))
        chosen = draw(st.lists(holes, max_size=2 * bool(inside)))
        return block(str(cidr), *(str(ip_network((one, one.max_prefixlen - bits), False)) for one, bits in chosen))

    of_pods = selectors({"app": ["a", "b", "c"], "tier": ["front", "back"]})
    of_namespaces = selectors({NAME: ["x", "y"], "team": ["red", "blue"]})
    peers = st.one_of(
        blocks(),
        st.fixed_dictionaries({"podSelector": of_pods}, optional={"namespaceSelector": of_namespaces}),
        st.fixed_dictionaries({"namespaceSelector": of_namespaces}),
    )
    protocol = {"protocol": st.sampled_from(protocols)}
    ports = st.one_of(
        st.fixed_dictionaries({}, optional=protocol | {"port": st.sampled_from([*PORTS, "web", "admin"])}),
        st.fixed_dictionaries(
            {"port": st.sampled_from([79, 81]), "endPort": st.sampled_from([81, 95])}, optional=protocol
        ),
    )

    def rules(key):
        parts = {key: st.lists(peers, max_size=3), "ports": st.lists(ports, max_size=3)}
        return st.lists(st.fixed_dictionaries({}, optional=parts), max_size=2)

    types = st.sampled_from([["Ingress"], ["Egress"], ["Ingress", "Egress"]])
    spec = st.fixed_dictionaries(
        {"podSelector": of_pods, "ingress": rules("from"), "egress": rules("to")}, optional={"policyTypes": types}
    )
    return st.lists(st.tuples(st.sampled_from(["x", "y"]), spec), min_size=1, max_size=4)


NAMESPACES = {"x": {"team": "red"}, "y": {}}
# Namespace, labels and named ports of the pods that `specs` is about.
PODS = [
    ("x", {"app": "a", "tier": "front"}, [("TCP", "web", 80), ("UDP", "web", 81)]),
    ("x", {"app": "b"}, [("TCP", "web", 81), ("TCP", "web", 90), ("TCP", "admin", 80)]),
    ("y", {"app": "a", "tier": "back"}, [("UDP", "admin", 90), ("SCTP", "web", 80)]),
    ("y", {}, []),
]
