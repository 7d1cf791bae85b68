"""A Neutron port as a node needs to know it, and the key of the pool that it belongs to."""

import zlib
from dataclasses import dataclass

from kuryr_pool.model.addresses import IpAddress, IpRange

BARE_METAL = "neutron-vif"
NESTED = "nested-vlan"


@dataclass(frozen=True, slots=True)
class Route:
    destination: IpRange
    next_hop: IpAddress


@dataclass(frozen=True, slots=True)
class Subnet:
    id: str
    network_id: str
    cidr: IpRange
    gateway: IpAddress | None = None
    mtu: int = 0  # 0: Neutron did not say
    routes: tuple[Route, ...] = ()
    dns: tuple[IpAddress, ...] = ()
    namespace_uid: str | None = None  # set when the subnet was made for one namespace
    subnet_pool: str = ""  # that a NetworkProfile had it made from


@dataclass(frozen=True, slots=True)
class Address:
    ip: IpAddress
    subnet: Subnet

    @property
    def with_prefix(self) -> str:
        return f"{self.ip}/{self.subnet.cidr.prefixlen}"


@dataclass(frozen=True, slots=True)
class BridgePlug:
    """The port is a link on the node's own Open vSwitch."""

    bridge: str
    hybrid: bool = False  # security groups are iptables rules on a Linux bridge of the port's own
    netdev: bool = False  # the switch runs in user space, and cannot finish offloaded checksums


@dataclass(frozen=True, slots=True)
class VlanPlug:
    """The port is a subport of the trunk of the VM that is the node."""

    vlan: int


Plug = BridgePlug | VlanPlug


@dataclass(frozen=True, slots=True)
class Trunk:
    id: str
    parent_mac: str
    server: str = ""  # that had the parent port when the trunk was found


@dataclass(frozen=True, slots=True)
class Port:
    id: str
    mac: str
    addresses: tuple[Address, ...]
    plug: Plug
    active: bool = False  # Neutron has reported it ACTIVE

    @property
    def subnets(self) -> tuple[str, ...]:
        return tuple(address.subnet.id for address in self.addresses)


@dataclass(frozen=True, slots=True, order=True)
class Profile:
    """All that is due to one interface of a pod. Ports of one profile can stand in for each other."""

    project: str
    security_groups: tuple[str, ...]
    subnets: tuple[str, ...]  # those that its ports may be on: see `families`. A port's own has just those it is on.

    def __post_init__(self) -> None:
        # Both are sets: Neutron lists them in any order.
        object.__setattr__(self, "security_groups", tuple(sorted(set(self.security_groups))))
        object.__setattr__(self, "subnets", tuple(sorted(set(self.subnets))))

    def covers(self, own: "Profile") -> bool:
        """Whether a port with the profile `own` has nothing that is not due."""
        alike = (self.project, self.security_groups) == (own.project, own.security_groups)
        return alike and set(own.subnets).issubset(self.subnets)


@dataclass(frozen=True, slots=True, order=True)
class PoolKey:
    node: str
    driver: str  # the pod VIF driver that made the ports
    profile: Profile
    direct: bool = False  # its ports are for extra interfaces, and so are parked for the direct link

    @property
    def label(self) -> str:
        """Tells a node's pools apart in metrics. It is the same on every node, and for every leader."""
        words = (self.profile.project, *self.profile.security_groups, *self.profile.subnets, "direct" * self.direct)
        return f"{zlib.crc32(' '.join(words).encode()):08x}"

    def __str__(self) -> str:
        profile = self.profile
        return (
            f"{self.node} ({'direct, ' if self.direct else ''}project {profile.project}, "
            f"subnets {','.join(profile.subnets)}, "
            f"security groups {','.join(profile.security_groups)})"
        )
