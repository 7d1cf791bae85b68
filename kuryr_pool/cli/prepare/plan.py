"""What Neutron has of the pods' network and what it lacks. All is read and judged before anything is made."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from kuryr_pool.cli.errors import CommandError
from kuryr_pool.cli.output import complain
from kuryr_pool.cli.prepare.cluster import Cluster
from kuryr_pool.cli.prepare.machines import Machines
from kuryr_pool.management.protocol import some_of
from kuryr_pool.model.addresses import IpRange
from kuryr_pool.model.reading import Json
from kuryr_pool.neutron.cloud import Cloud
from kuryr_pool.neutron.errors import NeutronError
from kuryr_pool.neutron.groundwork import Owned
from kuryr_pool.neutron.ports import NeutronPort

NEW = "<new>"  # in a dry run, the id of what would be made
_VERSIONS = (4, 6)


@dataclass(frozen=True)
class Wish:
    project: str
    name: str
    ranges: Sequence[IpRange]
    router: str | None
    external_network: str | None


class Plan:
    """Raises CommandError or TroubleError. A network or group that others made is used only if it lacks nothing."""

    def __init__(self, cloud: Cloud, wish: Wish, cluster: Cluster, machines: Machines) -> None:
        self._cloud = cloud
        self._wish = wish
        self._machines = machines
        self._vm_subnets = cloud.subnets.get(machines.subnets)
        self._network = self._namesake("networks")
        self._subnets = self._present_subnets()
        self._router = self._choose_router()
        self._external_network = None if self._router else self._choose_external_network()
        self._joined = cloud.routers.joined_subnets(self._router) if self._router else set()
        self._group = self._namesake("security-groups")
        self._admitted = self._admitted_versions()
        if any(self._subnets.get(cidr) not in self._joined for cidr in wish.ranges):
            self._require_ours("network", self._network)
        if not {cidr.version for cidr in wish.ranges} <= self._admitted:
            self._require_ours("security group", self._group)
        for cidr in (one for one in wish.ranges if self._subnets.get(one) not in self._joined):
            if other := next(self._overlapped_by(cidr, cluster), None):
                raise CommandError(f"{cidr} overlaps {other}: choose another --cidr")

    def carry_out(self, dry_run: bool) -> Json:
        """Say each step on standard error. Return [neutron_defaults]."""
        work, project, name = self._cloud.groundwork, self._wish.project, self._wish.name

        def ensure(what: str, present: str | None, create: Callable[[], str]) -> str:
            if dry_run and not present:
                complain(f"Would make {what}")
                return NEW
            made = present or create()
            complain(f"{'Kept' if present else 'Made'} {what}: {made}")
            return made

        # First, as a cloud is likeliest to refuse these.
        for node, port in self._machines.parents.items():
            whose = f"port {port.name or port.id}" if node == port.id else f"node {node}"
            ensure(f"the trunk of {whose}", port.parent_of, partial(self._create_trunk, port))
        way_out = f", with a gateway on network {self._external_network}" if self._external_network else ""
        router = ensure(
            f"the router{way_out}", self._router, partial(work.create_router, project, name, self._external_network)
        )
        # Neutron puts no port on a trunk whose own network has a smaller MTU.
        mtu = min((self._cloud.subnets.networks[one.network_id].mtu for one in self._vm_subnets), default=0)
        network = ensure(f"the network {name}", _id(self._network), partial(work.create_network, project, name, mtu))
        subnets = []
        for cidr in self._wish.ranges:
            create = partial(work.create_subnet, project, f"{name}-v{cidr.version}", network, cidr)
            subnets.append(subnet := ensure(f"the subnet {cidr}", self._subnets.get(cidr), create))
            joined = router if subnet in self._joined else None
            ensure(f"the link of {cidr} to the router", joined, partial(self._join, router, subnet))
        group = ensure(f"the security group {name}", _id(self._group), partial(work.create_group, project, name))
        for version in _VERSIONS if self._group is None or self._group.prepared else ():
            if version not in self._admitted:
                create = partial(work.admit_members, project, group, version)
                ensure(f"the rule by which its members admit each other in IPv{version}", None, create)
        return {"project": project, "pod_subnets": subnets, "pod_security_groups": [group]}

    def _namesake(self, collection: str) -> Owned | None:
        found = self._cloud.groundwork.owned(collection, self._wish.project, self._wish.name)
        if len(found) > 1:
            kinds = collection.replace("-", " ")
            raise CommandError(f"{len(found)} {kinds} are named {self._wish.name}: choose another --name")
        return found[0] if found else None

    def _require_ours(self, kind: str, found: Owned | None) -> None:
        if found and not found.prepared:
            raise CommandError(
                f"The {kind} {found.name} ({found.id}) would have to be changed, but this command did not make it: "
                "choose another --name"
            )

    def _present_subnets(self) -> dict[IpRange, str]:
        subnets = self._cloud.groundwork.subnets_of(self._network.id) if self._network else {}
        for cidr in (one for one in self._wish.ranges if one not in subnets):
            if other := next((one for one in subnets if one.version == cidr.version), None):
                raise CommandError(f"The network {self._wish.name} has {other}, not {cidr}: change --cidr or --name")
        return subnets

    def _choose_router(self) -> str | None:
        """None if the project has none."""
        cloud, wish = self._cloud, self._wish
        of_pods = cloud.routers.serving(cloud.subnets.get(list(self._subnets.values())))
        routers = {wish.router} if wish.router else cloud.routers.serving(self._vm_subnets) or of_pods
        if not routers:
            own = cloud.groundwork.owned("routers", wish.project)
            routers = {one.id for one in own if one.name == wish.name} or {one.id for one in own}
        if len(routers) > 1:
            raise CommandError(f"Any of the routers {some_of(sorted(routers))} could be meant: give --router")
        if other := of_pods - routers:
            raise CommandError(
                f"The network {wish.name} is on router {min(other)}, not on {min(routers)}, so it may be another "
                "cluster's: choose another --name, or give that --router"
            )
        return min(routers, default=None)

    def _choose_external_network(self) -> str | None:
        given = self._wish.external_network
        networks = [given] if given else self._cloud.groundwork.external_networks()
        if len(networks) > 1:
            raise CommandError(
                f"The project has no router, and a new one could lead to any of the networks "
                f"{some_of(sorted(networks))}: give --external-network"
            )
        return min(networks, default=None)

    def _admitted_versions(self) -> set[int]:
        rules = self._cloud.security_groups.ingress_rules([self._group.id]) if self._group else []
        return {rule.version for rule in rules if rule.remote_group == rule.group_id and rule.protocol is None}

    def _overlapped_by(self, cidr: IpRange, cluster: Cluster) -> Iterator[str]:
        routed = self._cloud.routers.ranges_beyond([self._router], ()) if self._router else ()
        yield from (f"the Service range {one}" for one in cluster.service_ranges if cidr.overlaps(one))
        yield from (f"the VMs' subnet {one.cidr}" for one in self._vm_subnets if cidr.overlaps(one.cidr))
        yield from (f"{one}, which is on router {self._router}" for one in routed if cidr.overlaps(one))
        yield from (f"the address of node {one.name}" for one in cluster.nodes for at in one.addresses if at in cidr)

    def _join(self, router: str, subnet: str) -> str:
        self._cloud.routers.join(router, subnet)
        return router

    def _create_trunk(self, port: NeutronPort) -> str:
        try:
            return self._cloud.groundwork.create_trunk(port)
        except NeutronError as error:
            if error.kind != "ParentPortInUse":
                raise
            raise CommandError(
                f"Neutron makes no trunk of port {port.id} while a server has it, as with ML2/OVS: give the VM a port "
                "that has its trunk already (see docs/nested.md)"
            ) from None


def _id(found: Owned | None) -> str | None:
    return found.id if found else None
