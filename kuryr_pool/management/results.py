"""What each operation returns. `-o json`, the socket and a request's status show these fields by these names.

A command may ask a controller of the last release, so a new field needs a default.
"""

from dataclasses import dataclass, field

from msgspec import UNSET, UnsetType

from kuryr_pool.management.protocol import some_of


@dataclass(frozen=True)
class Trouble:
    reason: str
    message: str

    def __str__(self) -> str:
        return f"{self.reason}: {self.message}"


@dataclass(frozen=True)
class Standing(Trouble):
    """A trouble that has not ended."""

    scope: str  # controller, pools, daemons, pods or network policy: the doctor's check
    subjects: tuple[str, ...] = ()  # the nodes or pods that it is about, where the message does not say

    def __str__(self) -> str:
        return f"{self.reason}: {f'{some_of(list(self.subjects))}: ' if self.subjects else ''}{self.message}"


@dataclass(frozen=True)
class Named:
    """What the cloud calls the projects, subnets, groups, routers and trunks that the rest has by id."""

    names: dict[str, str] | UnsetType = field(default=UNSET, kw_only=True)


# Pools

ROUTED, DIRECT = "routed", "direct"  # the links
DELETING, GATEWAY, CLAIMED = "deleting", "gateway", "claimed"
PORT_STATES = ("held", "available", "recyclable", "creating", DELETING, CLAIMED, GATEWAY)


@dataclass(frozen=True)
class PortView:
    id: str
    mac: str
    addresses: tuple[str, ...]
    vlan: int | None
    state: str
    # A gateway port has none of these.
    seconds_in_state: int | UnsetType = UNSET
    pod: str | UnsetType | None = UNSET
    previous_pod: str | UnsetType | None = UNSET
    fault: str | UnsetType | None = UNSET
    claim: str | UnsetType = UNSET  # NAMESPACE/NAME, if it is kept for one


@dataclass(frozen=True)
class PoolName:
    node: str
    driver: str
    project: str
    subnets: tuple[str, ...]
    security_groups: tuple[str, ...]
    link: str | None = field(default=None, kw_only=True)  # routed for main interfaces, direct for extra ones


@dataclass(frozen=True)
class PoolView(PoolName):
    node_address: str | None
    trunk: str | None
    creating: int
    available: int
    held: int
    recyclable: int
    deleting: int
    waiting_pods: int
    min: int
    max: int
    trouble: Trouble | None
    ports: tuple[PortView, ...] | UnsetType = UNSET  # only of pools.show


@dataclass(frozen=True)
class Pools(Named):
    pools: tuple[PoolView, ...]
    claimed: int | UnsetType = UNSET  # the ports that pass the same filters and are in no pool, if there are any


@dataclass(frozen=True, kw_only=True)
class ListedPort(PortView):
    node: str  # empty for a claim's port that is on none
    pool: PoolName | None  # None for a gateway port, and for a claim's


@dataclass(frozen=True)
class Ports(Named):
    ports: tuple[ListedPort, ...]


@dataclass(frozen=True)
class FilledPool(PoolName):
    created: int


@dataclass(frozen=True)
class Created:
    created: int
    pools: tuple[FilledPool, ...]


@dataclass(frozen=True)
class Freed:
    freed: int
    held: int
    pools: tuple[PoolName, ...]
    claimed: int | UnsetType = UNSET  # as in Pools


@dataclass(frozen=True)
class NodeView:
    node: str
    driver: str | None
    daemon_answered: bool
    gateway: str | None
    waiting_pods: int
    trouble: Trouble | None
    daemon: str | UnsetType = UNSET  # ready, not ready, not answering, not checked or absent


@dataclass(frozen=True)
class FamilyView:
    """The room in a pool's subnets of one IP version, together."""

    subnets: tuple[str, ...]
    size: int
    free: int
    partial: bool


@dataclass(frozen=True)
class LeftBehind:
    """This cluster's ports on a subnet that is being drained."""

    subnet: str
    ports: dict[str, int]  # by kind, as `usage` counts them


@dataclass(frozen=True)
class ClusterStatus(Named):
    cluster_id: str
    draining: bool
    halt_deletes: bool
    trouble: Trouble | None
    refused_pods: int
    nodes: tuple[NodeView, ...]
    pools: tuple[PoolView, ...]
    troubles: tuple[Standing, ...] = ()  # all of them
    unchecked: tuple[str, ...] = ()
    claims: dict[str, int] = field(default_factory=dict)  # by state
    gateways: bool = True
    network_policy: bool = False
    nearly_full: tuple[FamilyView, ...] = ()
    left_behind: tuple[LeftBehind, ...] = ()


@dataclass(frozen=True)
class DaemonRelease:
    version: str | None  # None for a release that does not tell
    nodes: tuple[str, ...]


@dataclass(frozen=True)
class Versions:
    controller: str
    daemons: tuple[DaemonRelease, ...]


@dataclass(frozen=True)
class PolicyView:
    name: str
    isolates: tuple[str, ...]  # the directions
    remark: str | None = None  # why it does not hold as it is written


@dataclass(frozen=True)
class ClaimView:
    name: str  # NAMESPACE/NAME
    state: str
    pod: str | None
    node: str | None
    waiting: tuple[str, ...]  # pods, in their line


@dataclass(frozen=True)
class Explanation(Named):
    subject: str
    summary: str
    node: str | None = None
    troubles: tuple[Trouble, ...] = ()
    ports: tuple[PortView, ...] = ()
    pools: tuple[PoolView, ...] = ()
    claim: ClaimView | None = None
    link: str | None = None  # of a running pod's main interface
    policies: tuple[PolicyView, ...] = ()  # those that select the pod
    unchecked: tuple[str, ...] = ()
    network_profiles: tuple[str, ...] = ()  # those that select its namespace now
    floating_ip: str | None = None  # that leads to the pod


@dataclass(frozen=True)
class OwnExplanation(Named):
    """For someone who may only read the pod. It is no kind of Explanation, so that it never inherits a new field."""

    subject: str
    summary: str
    node: str | None = None
    troubles: tuple[Trouble, ...] = ()
    ports: tuple[PortView, ...] = ()
    pools: tuple[PoolName, ...] = ()
    claim: str | None = None  # NAMESPACE/NAME, as the pod asks for it
    link: str | None = None
    policies: tuple[PolicyView, ...] = ()
    unchecked: tuple[str, ...] = ()
    floating_ip: str | None = None


@dataclass(frozen=True)
class Step:
    """One filter on a connection's way."""

    end: str  # the pod or the address that it guards
    filter: str  # NetworkPolicy, or security group
    direction: str
    allowed: bool
    reason: str
    fix: str | None = None  # the smallest rule that would let the connection pass: a manifest, or a command


@dataclass(frozen=True)
class Path:
    source: str
    destination: str
    protocol: str
    port: int
    allowed: bool
    steps: tuple[Step, ...]


@dataclass(frozen=True)
class Reach(Named):
    allowed: bool  # every path is, and there is one
    summary: str
    paths: tuple[Path, ...]  # one for each of a Service's endpoints, and for each IP version


# audit and doctor


@dataclass(frozen=True, order=True)
class Discrepancy:
    """One thing on which Neutron, Kubernetes and the pools disagree."""

    kind: str
    subject: str
    node: str
    detail: str
    fix: str


@dataclass(frozen=True, order=True)
class UnadoptedPort:
    port: str
    node: str
    reason: str


@dataclass(frozen=True)
class AuditReport(Named):
    ports: int
    halt_deletes: bool
    findings: tuple[Discrepancy, ...]
    fixed: tuple[Discrepancy, ...]
    left_alone: tuple[UnadoptedPort, ...] = ()


OK, NOTE, UNCHECKED, WARNING, ERROR = "ok", "note", "not checked", "warning", "error"  # a Diagnosis' levels


@dataclass(frozen=True)
class Diagnosis:
    """What one of the doctor's checks says."""

    check: str
    level: str
    message: str
    fix: str | None = None


@dataclass(frozen=True)
class DoctorReport(Named):
    findings: tuple[Diagnosis, ...]


@dataclass(frozen=True)
class Files:
    """A part of a bug report."""

    files: dict[str, str]


# purge


@dataclass(frozen=True, order=True)
class MarkedResource:
    kind: str
    id: str
    detail: str


@dataclass(frozen=True)
class HoldingPod:
    namespace: str
    name: str
    uid: str
    node: str | None
    static: bool

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


@dataclass(frozen=True)
class LostClaim:
    name: str  # NAMESPACE/NAME
    addresses: tuple[str, ...]


@dataclass(frozen=True)
class PurgePlan:
    cluster_id: str
    resources: tuple[MarkedResource, ...]
    nodes: tuple[str, ...] = ()
    pods: tuple[HoldingPod, ...] = ()
    claims: tuple[LostClaim, ...] = ()  # whose ports are among the resources
    # The command adds these.
    purged: bool | UnsetType = UNSET
    left: tuple[str, ...] | UnsetType = UNSET


@dataclass(frozen=True)
class PurgeBegun:
    pods: tuple[HoldingPod, ...]


@dataclass(frozen=True)
class PurgeFinished:
    left: tuple[str, ...] = ()  # what stays on the nodes, and why


@dataclass(frozen=True)
class PurgeCancelled:
    cancelled: bool


# migrate


@dataclass(frozen=True)
class MigrationStep:
    action: str  # adopt, pool or delete
    kind: str  # namespace, pod or port
    name: str
    node: str | None = None
    ids: tuple[str, ...] = ()


@dataclass(frozen=True)
class LeftToKuryr:
    kind: str
    name: str
    reason: str


@dataclass(frozen=True)
class Migration:
    steps: tuple[MigrationStep, ...]
    left: tuple[LeftToKuryr, ...]
