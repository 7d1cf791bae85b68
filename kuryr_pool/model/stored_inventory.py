"""The PortInventory as it is stored. The docstrings and descriptions here go into its CRD."""

from typing import Annotated

from msgspec import Meta, field

from kuryr_pool.model.reading import FormatError
from kuryr_pool.model.stored import Mac, NeutronId, Stored, Versioned

VERSION = 1
MAX_PORTS = 4096  # a full trunk
MAX_SPEC_BYTES = 1_400_000  # etcd takes 1.5 MiB, which the status shares


class StoredPool(Stored):
    """Ports of one pool can stand in for each other."""

    driver: str
    project: str
    security_groups: list[str] = field(default_factory=list)
    subnets: list[NeutronId] = field(default_factory=list)
    prefilled: Annotated[bool, Meta(description="The pool has yet to see a pod.")] = False
    direct: Annotated[bool, Meta(description="Its ports are for extra interfaces.")] = False
    emptied: Annotated[bool, Meta(description="It is filled again once the node is not cordoned.")] = False


class StoredRoute(Stored):
    destination: str
    next_hop: str


class StoredSubnet(Stored, kw_only=True):
    id: NeutronId
    network_id: NeutronId = field(name="networkID")
    cidr: str
    gateway: str = ""
    mtu: int = 0
    routes: list[StoredRoute] = field(default_factory=list)
    dns: list[str] = field(default_factory=list)
    namespace_uid: str = field(default="", name="namespaceUID")
    subnet_pool: str = ""


class StoredAddress(Stored):
    ip: str
    subnet: Annotated[str, Meta(description="The id of one of spec.subnets.")]


class StoredPort(Stored):
    id: NeutronId
    mac: Mac
    addresses: Annotated[list[StoredAddress], Meta(min_length=1)]
    active: bool = False
    vlan: Annotated[int, Meta(ge=1, le=4094)] | None = None
    bridge: str = ""
    hybrid: bool = False
    netdev: bool = False

    def __post_init__(self) -> None:
        if self.vlan is None and not self.bridge:
            raise FormatError("it has neither a bridge nor a VLAN id")


class StoredClaim(Stored):
    """The PortClaim for which a port is kept."""

    namespace: str
    uid: str


class StoredEntry(StoredPort, kw_only=True):
    """Each port for pods is on a bridge of the node, or has a VLAN id on its trunk."""

    pool: Annotated[int, Meta(ge=0, description="A position in spec.pools.")]
    release: Annotated[str, Meta(description="Set while the port is being recycled.")] = ""
    claim: StoredClaim | None = None


class StoredGateway(StoredPort):
    """The node's own port on the pod network, and the ranges that are routed through it."""

    service_ranges: list[str] = field(default_factory=list)
    node_ranges: list[str] = field(default_factory=list)
    pod_ranges: list[str] = field(default_factory=list)
    security_groups: list[str] = field(default_factory=list)


class StoredTrunk(Stored):
    """The trunk of the VM that is the node."""

    id: NeutronId
    parent_mac: Mac = field(name="parentMAC")
    server: Annotated[str, Meta(description="Nova's id of the VM.")] = ""


class StoredSummary(Stored, omit_defaults=False):
    """For kubectl's columns. Nothing reads it."""

    pools: int = 0
    ports: int = 0
    recycling: int = 0


class StoredTrouble(Stored):
    """What is wrong with the node, as an Event would say it."""

    reason: Annotated[str, Meta(pattern="^[A-Z][A-Za-z]*$", max_length=64)]
    message: str


class StoredSpec(Versioned):
    """Written by the controller. The node's ports, how to plug them, and which are being recycled."""

    pools: list[StoredPool] = field(default_factory=list)
    subnets: list[StoredSubnet] = field(default_factory=list)
    ports: list[StoredEntry] = field(default_factory=list)
    trunk: StoredTrunk | None = None
    services: Annotated[bool, Meta(description="A gateway is there or on its way.")] = False
    gateway: StoredGateway | None = None
    draining: Annotated[bool, Meta(description="kuryr-pool is being removed from the cluster.")] = False
    signing_key: str = ""
    challenge: str = ""
    cluster_id: str = field(default="", name="clusterID")
    retired: Annotated[list[NeutronId], Meta(description="Ports never to be used again.")] = field(default_factory=list)
    approved: dict[str, str] = field(default_factory=dict)
    history: Annotated[str, Meta(description="Who has and had the ports, for the next leader; packed.")] = ""
    summary: StoredSummary | None = None


class StoredStatus(Versioned):
    """Written by the node's daemon. Which ports are free, and which are broken."""

    free: Annotated[dict[str, str], Meta(description="By port id, its release token.")] = field(default_factory=dict)
    broken: Annotated[dict[str, str], Meta(description="By port id, the reason.")] = field(default_factory=dict)
    held: Annotated[dict[str, str], Meta(description="By port id, its pod's key.")] = field(default_factory=dict)
    switch_reports: bool = False
    node_ranges: list[str] = field(default_factory=list)
    cleaned: bool = False
    challenge: str = ""
    other_vlans: list[int] = field(default_factory=list, name="otherVLANs")
    open_connections: list[str] = field(default_factory=list)
    left_alone: list[str] = field(default_factory=list)
    direct_ports: list[str] = field(default_factory=list)
    refused_policies: dict[str, str] = field(default_factory=dict)
    closed_ports: list[str] = field(default_factory=list)
    features: list[str] = field(default_factory=list)
    troubles: Annotated[list[StoredTrouble], Meta(max_length=20)] = field(default_factory=list)
    release: Annotated[str, Meta(description="The daemon's version.")] = ""
