"""The cases that Kubernetes' own suite has for NetworkPolicy, and a few that it lacks.

There are the namespaces x, y and z, with the label ns, and in each the pods a, b and c, with the label pod. A case is a
list of steps. Each adds or replaces policies, which are in x unless their name says "y/", sets labels, and says which
calls then pass.
"""

from dataclasses import dataclass, field

from tests.support.policies import DENY_ALL, NAME, allow, block, deny, expression, labelled, pods, rule

A, B = {"pod": "a"}, {"pod": "b"}
XA = {"x/a"}
X, Y, Z = ({f"{namespace}/{pod}" for pod in "abc"} for namespace in "xyz")
ALL = X | Y | Z
TCP80, TCP81, UDP80, UDP81 = PORTS = ("TCP", 80), ("TCP", 81), ("UDP", 80), ("UDP", 81)


@dataclass
class Step:
    policies: dict  # None in place of all of them deletes them
    into: dict = field(default_factory=dict)  # by a set of isolated pods: who may call them, as `only` gives it
    out_of: dict = field(default_factory=dict)
    labels: dict = field(default_factory=dict)  # by namespace or pod

    def allows(self, client, server, port):
        return all(
            (other, port) in allowed
            for pod, other, limits in ((client, server, self.out_of), (server, client, self.into))
            for isolated, allowed in limits.items()
            if pod in isolated
        )


def only(peers=(), *ports):
    return {(peer, port) for peer in peers for port in ports or PORTS}


def within(**labels):
    return {"namespaceSelector": labelled(**labels)}


def udp(port):
    return {"protocol": "UDP", "port": port}


def cases(names, addresses):
    """`names` are the namespaces' real ones, and `addresses` the pods'."""
    xa, x = frozenset(XA), frozenset(X)
    bits = 128 if ":" in addresses["x/b"] else 32
    everywhere, xb, yb = "::/0" if bits == 128 else "0.0.0.0/0", *(f"{addresses[one]}/{bits}" for one in ("x/b", "y/b"))

    def into_a(peers, allowed, ports=()):
        return [Step({"p": allow("ingress", *peers, ports=ports, on=A)}, into={xa: allowed})]

    def out_of_a(peers, allowed, ports=()):
        return [Step({"p": allow("egress", *peers, ports=ports, on=A)}, out_of={xa: allowed})]

    def stacked(direction, side):
        first, second = (allow(direction, within(ns="y"), ports=[port], on=A) for port in (80, 81))
        return [
            Step({"p": first}, **{side: {xa: only(Y, TCP80)}}),
            Step({"q": second}, **{side: {xa: only(Y, TCP80, TCP81)}}),
            Step({"r": allow(direction, on=A)}),
        ]

    both_ways = {
        "podSelector": labelled(**A),
        "ingress": [rule("ingress", pods(**B))],
        "egress": [rule("egress", ports=[80])],
    }
    return {
        "deny ingress, then allow all": [Step({"p": deny("ingress")}, into={x: only()}), Step({"q": allow("ingress")})],
        "deny both ways, then delete": [Step({"p": DENY_ALL}, into={x: only()}, out_of={x: only()}), Step(None)],
        "deny egress of a pod, then of all": [
            Step({"p": deny("egress", **A)}, out_of={xa: only()}),
            Step({"p": deny("egress")}, out_of={x: only()}),
        ],
        "reopen one pod": [Step({"p": deny("ingress"), "q": allow("ingress", on=A)}, into={x - xa: only()})],
        "pod by label": into_a([pods(**B)], only({"x/b"})),
        "pod by expression": into_a([{"podSelector": expression("pod", "NotIn", "b")}], only({"x/c"})),
        "several pod peers": into_a([pods(**B), pods(pod="c")], only(X)),
        "own namespace": [Step({"p": allow("ingress", pods())}, into={x: only(X)})],
        "namespace by label": into_a([within(ns="y")], only(Y)),
        "namespace by In": into_a([{"namespaceSelector": expression("ns", "In", "y", "z")}], only(Y | Z)),
        "namespace by NotIn": into_a([{"namespaceSelector": expression("ns", "NotIn", "y")}], only(X | Z)),
        "all namespaces": into_a([within()], only(ALL, TCP80), [80]),
        "namespace by name": into_a([within(**{NAME: names["z"]})], only(Z)),
        "both selectors in one peer": into_a([within(ns="y") | pods(**B)], only({"y/b"})),
        "both selectors in two peers": into_a([within(ns="y"), pods(**B)], only(Y | {"x/b"})),
        "egress to one pod elsewhere": out_of_a([within(ns="y") | pods(**A)], only({"y/a"})),
        "one port": into_a([within(ns="y")], only(Y, TCP81), [81]),
        "a protocol with no port": into_a([], only(ALL, TCP80, TCP81), [{"protocol": "TCP"}]),
        "a range": into_a([], only(ALL, TCP80, UDP81), [{"port": 70, "endPort": 80}, udp(81) | {"endPort": 90}]),
        "named port": into_a([], only(ALL, TCP81), ["tcp-81"]),
        "named port with peers": into_a([within(ns="y")], only(Y, UDP80), [udp("udp-80"), "udp-81"]),
        "named egress port": out_of_a([], only(ALL, TCP80), ["tcp-80"]),
        "ingress policies add up": stacked("ingress", "into"),
        "egress policies add up": stacked("egress", "out_of"),
        "both directions in one policy": [Step({"p": both_ways}, {xa: only({"x/b"})}, {xa: only(ALL, TCP80)})],
        "the client's egress blocks what the server admits": [
            Step(
                {"p": allow("egress", within(ns="y") | pods(**A), on=A), "y/p": allow("ingress", within(ns="x"))},
                into={frozenset(Y): only(X)},
                out_of={xa: only({"y/a"})},
            )
        ],
        "a peer pod gains a label and loses it": [
            *into_a([pods(extra="yes")], only()),
            Step({}, {xa: only({"x/b"})}, labels={"x/b": {"extra": "yes"}}),
            Step({}, {xa: only()}, labels={"x/b": {"extra": None}}),
        ],
        "a peer namespace gains a label and loses it": [
            *into_a([within(extra="yes")], only()),
            Step({}, {xa: only(Y)}, labels={"y": {"extra": "yes"}}),
            Step({}, {xa: only()}, labels={"y": {"extra": None}}),
        ],
        "a label isolates a pod": [
            Step({"p": deny("ingress", extra="yes")}),
            Step({}, {xa: only()}, labels={"x/a": {"extra": "yes"}}),
            Step({}, labels={"x/a": {"extra": None}}),
        ],
        "egress to one address": out_of_a([block(yb)], only({"y/b"})),
        "a block but for one pod, which another policy allows": [
            *out_of_a([block(everywhere, xb)], only(ALL - {"x/b"})),
            Step({"q": allow("egress", block(xb), on=A)}),
        ],
        "ingress from one address": into_a([block(yb)], only({"y/b"})),
        "UDP by port and selector": into_a([pods(**B)], only({"x/b"}, UDP81), [udp(81)]),
        "SCTP opens no other protocol": into_a([], only(), [{"protocol": "SCTP", "port": 80}]),
    }
