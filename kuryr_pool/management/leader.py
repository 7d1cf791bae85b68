"""All that management sees of the leading controller, and may ask of it."""

from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import Future
from contextlib import AbstractContextManager
from typing import Protocol, TypeVar

from kuryr_pool.config.settings import Settings
from kuryr_pool.drivers.profiles import Profiles
from kuryr_pool.history.search import Search
from kuryr_pool.kube.client import KubeClient
from kuryr_pool.kube.writer import Writer
from kuryr_pool.management.daemons import Health
from kuryr_pool.management.results import Trouble
from kuryr_pool.management.snapshot import (
    ClaimSnapshot,
    ClusterSnapshot,
    FloatingIpSnapshot,
    NeutronSnapshot,
    NodeSnapshot,
)
from kuryr_pool.management.usage.snapshot import UsageSnapshot
from kuryr_pool.model.annotation import Vif
from kuryr_pool.model.claim import ClaimId
from kuryr_pool.model.cluster import Namespace, Node, Pod
from kuryr_pool.model.port import PoolKey
from kuryr_pool.neutron.cloud import Cloud
from kuryr_pool.neutron.floating_ips import FloatingIp
from kuryr_pool.neutron.names import Names
from kuryr_pool.neutron.ports import NeutronPort
from kuryr_pool.policy.policies import NetworkPolicy

T = TypeVar("T")


class Cache(Protocol[T]):
    def get(self, key: str) -> T | None: ...

    def values(self) -> list[T]: ...


class Leader(Protocol):
    kube: KubeClient
    writer: Writer
    cloud: Cloud
    names: Names
    history: Search
    profiles: Profiles
    pod_cache: Cache[Pod]
    node_cache: Cache[Node]
    namespace_cache: Cache[Namespace]

    # Questions. None of them changes anything.

    @property
    def serving(self) -> bool: ...

    @property
    def settings(self) -> Settings:
        """With [vif_pool] as it was last reloaded."""

    def clock(self) -> float: ...

    def cluster(self) -> ClusterSnapshot: ...

    def node(self, name: str) -> NodeSnapshot | None: ...

    def nodes(self) -> Iterator[NodeSnapshot]:
        """Each is taken when its turn comes, so that pods are served in between."""

    def usage(self) -> UsageSnapshot: ...

    def refresh_room(self) -> Callable[[], bool]:
        """Have the quotas and subnets read again, where that is cheap. What is returned says whether that has ended."""

    def find_ports(self, word: str) -> list[tuple[str, str]]:
        """Return the node and the id of each pooled or gateway port with this id, MAC or IP address."""

    def find_ports_left_by(self, pod_name: str) -> list[tuple[str, str]]:
        """The same, for the ports whose last holder was this NAMESPACE/POD, which is gone."""

    def claims(self) -> list[ClaimSnapshot]: ...

    def claim(self, key: str | ClaimId) -> ClaimSnapshot | None:
        """By NAMESPACE/NAME, or by its id."""

    def pod_name(self, key: str) -> str: ...

    def policies(self, namespace: str | None = None) -> list[NetworkPolicy]:
        """Of one namespace, or of all. None while enforcement is off."""

    def other_groups(self, pod: Pod) -> Trouble | None:
        """If it asks for other security groups than its ports are in."""

    def refusal(self, pod: Pod) -> Exception | None:
        """Why the drivers cannot say what is due to it."""

    def daemon_health(self, nodes: Collection[str], fresh: bool = False) -> Mapping[str, Health]:
        """Ask their daemons. It takes a few seconds at most."""

    def daemon_report(self, node: Node) -> dict[str, str]:
        """Raises OperationError."""

    def errand(self, question: Callable[[], T]) -> Future[T]:
        """Ask the cloud on another thread, so that an operation need not wait for as long as a call may take."""

    def collections(self) -> dict[str, str]:
        """Return the collection of each project, subnet, group, router and trunk in use, by id."""

    def survey_neutron(self) -> NeutronSnapshot:
        """Raises TroubleError."""

    def differences(self, node: str, port: NeutronPort) -> tuple[str, ...] | None:
        """Name the fields in which a pooled or gateway port is not as it should be; None if no update can mend it."""

    def floating_ips(self) -> list[FloatingIpSnapshot]: ...

    def floating_ip_of(self, pod: Pod) -> FloatingIpSnapshot | None:
        """Its own, or its claim's."""

    def floating_ip_projects(self) -> set[str]:
        """The projects of the NetworkProfiles that allow any."""

    def is_left_over(self, floating_ip: FloatingIp) -> bool:
        """Whether its holder is gone, or asks for none."""

    def use_elsewhere(self, floating_ip: FloatingIp) -> str | None:
        """Say what keeps one of ours from being released."""

    # Commands

    def order_ports(self, pool: PoolKey, count: int) -> None: ...

    def cancel_order(self, pool: PoolKey, count: int) -> None: ...

    def close_pool(self, pool: PoolKey) -> None:
        """It is not refilled until its next pod."""

    def discard_idle_ports(self, pool: PoolKey) -> set[str]:
        """Return the ports that are now to be deleted: none, unless the pool is closed and no pod waits for it."""

    def set_draining(self, draining: bool) -> None: ...

    def audit_now(self) -> None:
        """Thoroughly, the namespaces' networks too, and with no grace for changes to held ports."""

    def audit_soon(self) -> None:
        """Have an ordinary audit run, however often this is asked no more often than the controller can afford."""

    def take_in_marked_ports(self) -> None:
        """Have an ordinary audit run at once."""

    def taking_for_dead(self, hosts: Collection[str]) -> AbstractContextManager[None]:
        """Meanwhile, audits may delete ports that Neutron shows ACTIVE on these hosts."""

    def annotate(self, pod: Pod, vifs: tuple[Vif, ...]) -> None:
        """Unsigned: it is signed once its ports are taken in. Raises KubeError if the pod has changed."""

    def keep_ports(self, pod: Pod) -> bool:
        """Book to a running pod the ports that its annotation names. False if it is gone, or cannot have them."""

    def adopt_network(self, namespace: Namespace, subnets: tuple[str, ...]) -> None: ...
