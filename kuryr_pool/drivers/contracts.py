"""The contracts of the drivers. Each is built once per leader, from a Context, and called from many threads.

The drivers that say what is due to a pod run on its way to a port, so they must not call Neutron or wait.
They raise TroubleError to refuse, which becomes an Event on the pod, or NotYetError to be asked again.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from kuryr_pool.config.settings import Settings
from kuryr_pool.drivers.owners import Owners
from kuryr_pool.model.attachments import AttachmentDefinition, Interface
from kuryr_pool.model.cluster import Namespace, Node, Pod
from kuryr_pool.model.port import Plug, Port, Profile, Trunk
from kuryr_pool.model.proof import Proof
from kuryr_pool.model.reading import Json
from kuryr_pool.model.trouble import TroubleError
from kuryr_pool.neutron.cloud import Cloud
from kuryr_pool.neutron.ports import NeutronPort
from kuryr_pool.teams.directory import Directory

NetworkKey = tuple[str, str]  # a namespace's UID, and its NetworkProfile's subnet pool or "" for kuryr.conf's


@dataclass(frozen=True)
class Context:
    settings: Settings
    cloud: Cloud
    namespace_subnets: Mapping[NetworkKey, tuple[str, ...]]  # once they are made and routed
    attachment_definitions: Callable[[], Iterable[AttachmentDefinition]]
    owners: Owners
    nodes: Callable[[], Iterable[Node]] = tuple
    vlans_in_use: Callable[[str], Collection[int]] = lambda node: ()  # by a link in the VM, whatever its trunk says
    namespace_troubles: Mapping[NetworkKey, TroubleError] = field(default_factory=dict)  # why it has no subnets
    teams: Directory = field(default_factory=Directory)
    namespace: Callable[[str], Namespace | None] = lambda name: None


class Driver:
    def __init__(self, context: Context) -> None:
        self.context = context


class ProjectDriver(Driver, ABC):
    @abstractmethod
    def project(self, namespace: Namespace) -> str:
        """Return the id of the project that owns the ports of the namespace's pods."""


class SecurityGroupsDriver(Driver, ABC):
    @classmethod
    def is_same_for_all(cls) -> bool:
        """Whether every pod gets just the default groups. If not, the gateways need a group that admits all pods."""
        return False

    @abstractmethod
    def security_groups(self, namespace: Namespace) -> tuple[str, ...]:
        """Return the ids of one or more groups."""

    def possible_security_groups(self, namespace: Namespace) -> tuple[str, ...]:
        """Return the groups that are due, or that may be once a doubt has cleared. Pools of others are drained."""
        return self.security_groups(namespace)


class PodSecurityGroupsDriver(SecurityGroupsDriver, ABC):
    """One that sees the pod. `security_groups` names what most of a namespace's get, which is pooled in full."""

    @abstractmethod
    def pod_security_groups(self, pod: Pod, namespace: Namespace) -> tuple[str, ...]:
        """Return the ids of one or more groups."""

    @abstractmethod
    def possible_pod_security_groups(self, namespace: Namespace) -> Collection[str]:
        """Return every group that some pod of the namespace could now get. Pools with others are drained."""


class SubnetsDriver(Driver, ABC):
    per_namespace = False  # the controller is to make a network for each namespace

    @abstractmethod
    def subnets(self, namespace: Namespace) -> tuple[str, ...]:
        """Return the ids of one or more subnets of one network. A port gets one address of each IP version."""


class MultiVifDriver(Driver, ABC):
    reads_definitions = True  # the controller is to watch NetworkAttachmentDefinitions

    @abstractmethod
    def extra_interfaces(self, pod: Pod, main: Profile, vif_driver: str) -> Sequence[Interface]:
        """Return the pod's further interfaces. One without a name is given the next free one."""

    @abstractmethod
    def possible_subnets(self) -> Collection[tuple[str, ...]]:
        """Return all that an extra interface could now be on. Pools on others are drained."""


@dataclass(frozen=True, slots=True)
class Placement:
    """Where Neutron has put a port."""

    node: str
    plug: Plug
    trunk: Trunk | None = None


class VifDriver(Driver, ABC):
    """Ties ports to a node. These methods do call Neutron. All raise TroubleError and are safe to repeat."""

    uses_trunk = False  # its ports are subports, and `trunk_of` finds their trunk

    def trunk_of(self, node: Node) -> Trunk | None:
        """Find the trunk that the node's ports go on, if they go on one."""
        return None

    def room(self, trunk: Trunk | None, wanted: int) -> int:
        """Return how many of the wanted ports the node can take; at least one."""
        return wanted

    def create_fields(self, node: str) -> Json:
        """Return the fields to add to the request that creates a port for the node."""
        return {}

    @abstractmethod
    def attach(self, node: str, trunk: Trunk | None, ports: Sequence[NeutronPort]) -> Mapping[str, Plug]:
        """Make new ports the node's, and return how to plug each. One that cannot be used is left out."""

    @abstractmethod
    def restore(self, node: str, trunk: Trunk | None, port: Port, proof: Proof) -> bool:
        """Put back a port that someone took off its node. Return whether it can be plugged as before."""

    @abstractmethod
    def placements(
        self, ports: Collection[NeutronPort], nodes: Collection[Node], trunks: Mapping[str, Trunk]
    ) -> Mapping[str, Placement]:
        """Return where those of the ports are that are in working order. `trunks` are those known, by node.

        The number of calls must not grow with the ports.
        """
