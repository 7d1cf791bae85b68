"""The PortInventory: the controller tells a node of its ports in the spec, and the node answers in the status."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from kuryr_pool.model.addresses import IpRange
from kuryr_pool.model.claim import ClaimId
from kuryr_pool.model.port import PoolKey, Port, Trunk

OTHER_VLANS = "other-vlans"  # the feature of a daemon that reports them
ROUTED_LINK = "routed-link"  # of one that routes every new pod's main interface, and reports `direct_ports`
NETWORK_POLICY = "network-policy"  # of one that enforces it


@dataclass(frozen=True, slots=True)
class Entry:
    port: Port
    pool: PoolKey
    # Set while the port is being recycled. The node then gives it to no sandbox, and repeats the
    # token in `free` once none holds it. Each release has a new token, so no old answer can match.
    release: str | None = None
    claim: ClaimId | None = None  # for which it is kept. Between two pods it stays released.


@dataclass(frozen=True, slots=True)
class Gateway:
    """The node's own port on the pod network, which carries Service traffic and probes."""

    port: Port
    service_ranges: tuple[IpRange, ...] = ()  # pods route these and `node_ranges` through the gateway
    node_ranges: tuple[IpRange, ...] = ()
    pod_ranges: tuple[IpRange, ...] = ()  # beyond the gateway's own subnets: reached through the Neutron router
    security_groups: tuple[str, ...] = ()  # for the next leader, whose options may name others


@dataclass(frozen=True, slots=True)
class Spec:
    ports: Mapping[str, Entry] = field(default_factory=dict)
    trunk: Trunk | None = None
    services: bool = False  # a gateway is there or on its way
    gateway: Gateway | None = None
    draining: bool = False  # the product is being removed from the cluster
    signing_key: str | None = field(default=None, repr=False)  # if set, an annotation counts only when signed with it
    challenge: str | None = None  # the daemon repeats it, which shows that it follows this cluster now
    # The rest is the controller's note to its successor.
    cluster_id: str | None = None  # in the mark of these ports
    retired: frozenset[str] = frozenset()  # a delete may be on its way to Neutron: never use these again
    prefilled: frozenset[PoolKey] = frozenset()  # pools that have yet to see a pod
    emptied: frozenset[PoolKey] = frozenset()  # pools to fill again once the node is not cordoned
    # The project of each of the pools' groups and subnets that a tenant named, and that was found fit for tenants.
    approved: Mapping[str, str] = field(default_factory=dict)
    # Who has and had the node's ports: see `holding.Note`. A change to it alone is no cause for a write.
    history: str = field(default="", compare=False, repr=False)
    # Only ever read, never written: the cause for each port, the gateway's too, that is listed but malformed.
    unreadable_ports: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Status:
    free: Mapping[str, str] = field(default_factory=dict)  # port id: release token
    broken: Mapping[str, str] = field(default_factory=dict)  # port id: reason
    # Port id: key of the pod that is wired to it, or was last. Only where the controller may think otherwise.
    held: Mapping[str, str] = field(default_factory=dict)
    switch_reports: bool = False  # the switch says when a port is ready, so Neutron need not be asked
    node_ranges: tuple[IpRange, ...] = ()  # the networks of the node's own addresses
    cleaned: bool = False  # the answer to `draining`
    challenge: str | None = None
    # In a VM: the VLAN ids on which it has a link that no listed port accounts for, sorted.
    other_vlans: tuple[int, ...] = ()
    # Free ports whose last holder left connections that the node cannot end. The next holder would get their traffic.
    open_connections: tuple[str, ...] = ()
    left_alone: tuple[str, ...] = ()  # what is in the daemon's way and cannot be shown to be ours and unused, in words
    # Ports that an earlier release or Kuryr has wired straight to a pod's main interface, sorted.
    direct_ports: tuple[str, ...] = ()
    # By NAMESPACE/NAME, why the node could not install a NetworkPolicy.
    refused_policies: Mapping[str, str] = field(default_factory=dict)
    closed_ports: tuple[str, ...] = ()  # of extra interfaces that have no link, as they would bypass a policy; sorted
    features: tuple[str, ...] = ()  # what this daemon can do that an earlier release could not
    troubles: Mapping[str, str] = field(default_factory=dict)  # by an Event's reason: what is wrong with the node
    release: str | None = None  # the daemon's version


@dataclass(frozen=True, slots=True)
class Inventory:
    node: str
    version: str
    spec: Spec
    status: Status | None  # None until the node's daemon has answered, and while the answer cannot be read
    status_fault: str | None = None  # why it cannot be read

    @property
    def key(self) -> str:
        return self.node
