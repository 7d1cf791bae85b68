"""The proofs that rest on what Neutron shows."""

from collections.abc import Collection
from dataclasses import dataclass

from kuryr_pool.model.addresses import IpAddress
from kuryr_pool.model.claim import claim_in
from kuryr_pool.model.port import Route
from kuryr_pool.model.proof import Proof
from kuryr_pool.neutron.floating_ips import FloatingIp
from kuryr_pool.neutron.mark import Mark
from kuryr_pool.neutron.ports import NeutronPort

_MOST_NAMED = 5


def is_in_use(port: NeutronPort, dead_hosts: Collection[str] = ()) -> bool:
    """Neutron leaves the ports of a host that died ACTIVE, so only an operator can say that it is dead."""
    set_aside = not (port.enabled or port.host) and claim_in(port.name) is not None
    return (port.active and not set_aside and port.host.lower() not in dead_hosts) or port.parent_of is not None


def describe(ports: Collection[NeutronPort]) -> str:
    """Tell an operator which ports these are, and where."""
    named = [
        f"{port.id} ({', '.join(filter(None, (port.name, port.owner, port.host and f'on {port.host}')))})"
        for port in sorted(ports, key=lambda port: port.id)[:_MOST_NAMED]
    ]
    return ", ".join(named) + (f" and {len(ports) - len(named)} more" if len(ports) > len(named) else "")


@dataclass(frozen=True)
class Unused(Proof):
    """The ports, as just read, carry the mark, and nothing has them plugged."""

    mark: Mark
    ports: Collection[NeutronPort]
    dead_hosts: Collection[str] = ()

    def objection(self) -> str | None:
        if others := [port for port in self.ports if port.description != self.mark.description or port.is_taken]:
            return f"Not this cluster's: port {describe(others)}"
        used = [port for port in self.ports if is_in_use(port, self.dead_hosts)]
        return f"In use: port {describe(used)}" if used else None


@dataclass(frozen=True)
class Vacant(Proof):
    """A network or a subnet of ours has no port but Neutron's own, and is on no router but ours."""

    ports: Collection[NeutronPort]  # all that are on it, as just read
    router: str = ""

    def objection(self) -> str | None:
        users = [
            port
            for port in self.ports
            if not port.owner.startswith("network:") or ("router" in port.owner and port.device_id != self.router)
        ]
        return f"It is used by port {describe(users)}" if users else None


@dataclass(frozen=True)
class Unreferenced(Proof):
    """A security group is in a list of those with our mark. Neutron itself refuses while a port is in it."""

    group_id: str
    marked: Collection[str]

    def objection(self) -> str | None:
        return None if self.group_id in self.marked else f"Security group {self.group_id} is not this cluster's"


@dataclass(frozen=True)
class LeadsNowhereElse(Proof):
    """Each route's next hop is one of our gateways, or an address that no port has."""

    routes: Collection[Route]
    ours_or_free: Collection[IpAddress]

    def objection(self) -> str | None:
        others = [str(route.next_hop) for route in self.routes if route.next_hop not in self.ours_or_free]
        return f"The route via {min(others)} leads to somebody else's port" if others else None


@dataclass(frozen=True)
class Predates(Proof):
    """A floating IP was put on our port before the port's pod had it, so it was meant for another."""

    floating_ip: FloatingIp
    handed_out: float  # seconds since the epoch

    def objection(self) -> str | None:
        known_to_be_older = 0 < self.floating_ip.updated <= self.handed_out
        return None if known_to_be_older else f"Floating IP {self.floating_ip.address} may be the pod's own"


@dataclass(frozen=True)
class LeadsOnlyTo(Proof):
    """As just read, a floating IP has a holder in this cluster, and leads to no port but these, which are to go."""

    floating_ip: FloatingIp
    port_ids: Collection[str]

    def objection(self) -> str | None:
        one = self.floating_ip
        if one.holder is None:
            return f"Floating IP {one.address} is not this cluster's"
        if one.forwarded and not one.forwardings:
            return f"Floating IP {one.address} has port forwardings"
        others = one.port_ids.difference(self.port_ids)
        return f"Floating IP {one.address} is in use on port {min(others)}" if others else None
