"""What shows that something was Kuryr's, in this cluster."""

from collections.abc import Collection
from dataclasses import dataclass

from kuryr_pool.model.cluster import Namespace, Pod
from kuryr_pool.model.proof import Proof
from kuryr_pool.model.reading import ids_in
from kuryr_pool.neutron.mark import Mark
from kuryr_pool.neutron.ports import NeutronPort


@dataclass(frozen=True)
class KuryrsNetwork(Proof):
    """Kuryr's object for the namespace names the network, which has no mark and no other namespace's UID."""

    namespace: Namespace
    name: str
    description: str

    def objection(self) -> str | None:
        if Mark.cluster_in(self.description):
            return "It has been taken over already"
        # An object restored from a backup names the network of a namesake.
        return None if set(ids_in(self.name.partition("/")[0])) <= {self.namespace.uid} else "It is another namespace's"


@dataclass(frozen=True)
class RunsOn(Proof):
    """Kuryr's record of a pod names the ports, and the pod has the address of the main one."""

    pod: Pod
    main: NeutronPort

    def objection(self) -> str | None:
        runs = any(address in self.pod.addresses for _, address in self.main.fixed_ips)
        return None if runs else f"its address is not that of port {self.main.id}"


@dataclass(frozen=True)
class ReleasedByKuryr(Proof):
    """Kuryr's record of a pod that has ended names the port."""

    port: NeutronPort
    released: Collection[str]

    def objection(self) -> str | None:
        return None if self.port.id in self.released else "Kuryr has no record of it"
