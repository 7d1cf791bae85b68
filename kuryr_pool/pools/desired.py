"""What a port should look like in Neutron, and how one differs from that."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from kuryr_pool.model.addresses import IpAddress
from kuryr_pool.model.port import Address, PoolKey, Port
from kuryr_pool.model.reading import Json
from kuryr_pool.neutron.ports import GATEWAY_OWNER, GATEWAY_PREFIX, POD_OWNER, NeutronPort
from kuryr_pool.pools.gateway import Ranges
from kuryr_pool.pools.record import Purpose, Record
from kuryr_pool.pools.view import BookView


@dataclass(frozen=True)
class Desired:
    key: PoolKey
    name: str
    owner: str
    ranges: Ranges | None = None
    in_a_pod: bool = False  # or in a claim: then only its filters are ours to decide
    addresses: tuple[Address, ...] = ()  # a gateway's present or last ones: direct pods route through them
    subnets: tuple[str, ...] = ()  # of its pool's, those that it is on, or is to be. With none, its addresses stay.

    @property
    def address_pairs(self) -> list[Json]:
        return [{"ip_address": str(cidr)} for cidr in self.ranges.pairs.all] if self.ranges else []

    @property
    def create_fields(self) -> Json:
        pairs = {"allowed_address_pairs": self.address_pairs} if self.address_pairs else {}
        addresses = {"fixed_ips": self.fixed_ips({})} if self.addresses else {}
        return {"name": self.name, "device_owner": self.owner, **pairs, **addresses}

    def fixed_ips(self, present: Mapping[str, IpAddress]) -> list[Json]:
        """A gateway can gain or lose a family, or leave a subnet, and keeps its other address."""
        kept = {**present, **{address.subnet.id: address.ip for address in self.addresses}}
        return [
            {"subnet_id": subnet} | ({"ip_address": str(kept[subnet])} if subnet in kept else {})
            for subnet in self.subnets
        ]

    def repairs(self, port: NeutronPort) -> Json:
        """Return the update that makes the port so."""
        profile, pairs = self.key.profile, frozenset(self.ranges.pairs.all if self.ranges else ())
        other_groups = port.profile.security_groups != profile.security_groups or not port.port_security
        wrong = {
            "security_groups": (other_groups, list(profile.security_groups)),
            "port_security_enabled": (not port.port_security, True),
            "allowed_address_pairs": (port.address_pairs != pairs, self.address_pairs),
            "admin_state_up": (not port.enabled, True),
        }
        if not self.in_a_pod:
            own = {(one.subnet.id, one.ip) for one in self.addresses if one.subnet.id in self.subnets}
            moved = set(port.profile.subnets) != set(self.subnets) or not own <= set(port.fixed_ips)
            wrong |= {
                "name": (port.name != self.name, self.name),
                "device_id": (bool(port.device_id), ""),
                "device_owner": (port.owner != self.owner and not port.is_subport, self.owner),
                "qos_policy_id": (port.qos_policy is not None and not self.ranges, None),
                "dns_name": (bool(port.dns_name) and not self.ranges, ""),
                "fixed_ips": (moved and bool(self.subnets), self.fixed_ips(dict(port.fixed_ips))),
            }
        return {field: right for field, (differs, right) in wrong.items() if differs}


def desired_when_new(book: BookView, key: PoolKey, purpose: Purpose, pooled_name: str) -> Desired:
    if purpose is Purpose.GATEWAY:
        addresses = book.gateway.port.addresses if book.gateway else book.machine.gateway_addresses
        return Desired(key, gateway_name(book.node), GATEWAY_OWNER, book.gateway_ranges, addresses=addresses)
    return Desired(key, pooled_name, POD_OWNER)


def desired_for(book: BookView, record: Record, pooled_name: str) -> Desired | None:
    """None for a gateway while it is not known what one should be."""
    if record.purpose is Purpose.GATEWAY:
        pool = book.gateway_pool
        desired = desired_when_new(book, pool.key, pool.purpose, pooled_name) if pool else None
        return desired and replace(desired, subnets=_listed(record.port, desired.key) or desired.key.profile.subnets)
    return Desired(
        record.pool, pooled_name, POD_OWNER, in_a_pod=bool(record.holders or record.claim), subnets=record.port.subnets
    )


def _listed(port: Port, key: PoolKey) -> tuple[str, ...]:
    return tuple(one for one in port.subnets if one in key.profile.subnets)


def gateway_name(node: str) -> str:
    return f"{GATEWAY_PREFIX}{node}"[:255]


def has_other_addresses(port: NeutronPort, known: Port) -> bool:
    """Its MAC or addresses are not those that the node knows."""
    addresses = {(address.subnet.id, address.ip) for address in known.addresses}
    return port.mac != known.mac or set(port.fixed_ips) != addresses
