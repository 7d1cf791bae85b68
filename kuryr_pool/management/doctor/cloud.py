"""Whether Neutron can give this cluster its ports."""

import contextlib
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from kuryr_pool.config.settings import Settings
from kuryr_pool.drivers.node_ports import NodePorts, not_one_trunk
from kuryr_pool.drivers.selection import choose
from kuryr_pool.management.doctor.failures import failure, guarded
from kuryr_pool.management.doctor.needs import Needs
from kuryr_pool.management.doctor.release import check_release
from kuryr_pool.management.doctor.rights import try_rights
from kuryr_pool.management.protocol import counted
from kuryr_pool.management.results import ERROR, NOTE, OK, UNCHECKED, WARNING, Diagnosis
from kuryr_pool.model.cluster import Node
from kuryr_pool.model.room import QUOTA, SUBNET, Room, by_families, limits_of
from kuryr_pool.model.trouble import TroubleError
from kuryr_pool.neutron.cloud import Cloud
from kuryr_pool.neutron.errors import NeutronError

_LEAST_IPV6_MTU = 1280
_TO_SPARE = 1.25  # so that the quota that a fix names is not nearly spent at once
_MOST_IN_ORDER = 5  # findings of one check
_CHECKS = ("extensions", "subnets", "security groups", "router", "quota", "trunks", "mtu", "rights")
# By a trunk's status. It is DOWN or in BUILD for a moment whenever a subport comes or goes.
_OF_TRUNKS = {
    "BUILD": (NOTE, "is being set up", "nothing, unless it lasts: then ask the cloud's operator about its hypervisor"),
    "DOWN": (WARNING, "is DOWN", "if that lasts, start the VM; if its trunk was made after it booted, reboot it hard"),
    "DEGRADED": (ERROR, "has subports that failed", "have them made anew: kuryr-pool pools free NODE"),
    "ERROR": (ERROR, "is in ERROR, and takes no subport", "remove the subports that its hypervisor cannot have"),
}
_LOGGED_IN = Diagnosis("credentials", OK, "Keystone takes the login, and Neutron answers")


def without_cloud(error: NeutronError, more_checks: Iterable[str] = ()) -> Iterator[Diagnosis]:
    yield failure("credentials", error)
    yield from (Diagnosis(check, UNCHECKED, "It takes the cloud's answer") for check in (*_CHECKS, *more_checks))


def _briefly(findings: list[Diagnosis]) -> list[Diagnosis]:
    """With many teams, what is well must not bury what is not."""
    well = [one for one in findings if one.level == OK]
    if len(well) <= _MOST_IN_ORDER:
        return findings
    summary = Diagnosis(well[0].check, OK, f"{len(well)} have room: see kuryr-pool usage")
    return [*(one for one in findings if one.level != OK), summary]


class CloudChecks:
    def __init__(self, settings: Settings, cloud: Cloud, nodes: Sequence[Node], needs: Needs) -> None:
        """`nodes` is empty where there is no cluster to ask. Raises ConfigError."""
        self._settings = settings
        self._defaults = settings.neutron_defaults
        self._cloud = cloud
        self._needs = needs
        choice = choose(settings)
        # By whether their driver uses a trunk. With no cluster to ask, there may be nodes for each driver.
        kinds: dict[bool, list[Node]] = {} if nodes else {driver.uses_trunk: [] for driver in choice.vifs.values()}
        for node in nodes:
            with contextlib.suppress(TroubleError):  # the cluster's checks report it
                kinds.setdefault(choice.vifs[choice.vif_for(node)].uses_trunk, []).append(node)
        self._vms, self._bare_metal = kinds.get(True), kinds.get(False)
        self._by_namespace = choice.subnets.per_namespace
        self._trunk_ids: list[str] = []

    def run(self, aliases: set[str]) -> Iterator[Diagnosis]:
        """`aliases` are the extensions that Neutron has just listed."""
        yield _LOGGED_IN
        checks = [self._extensions(aliases), self._subnets(), self._security_groups(), self._router(), self._quota()]
        checks += [self._trunks(), self._mtu(), self._rights()]
        for check, findings in zip(_CHECKS, checks, strict=True):
            yield from _briefly(list(guarded(check, findings)))

    def run_without_network(self, aliases: set[str]) -> Iterator[Diagnosis]:
        """As far as that goes in a project that has yet to be prepared."""
        yield _LOGGED_IN
        yield from guarded("extensions", self._extensions(aliases))
        why = "It takes the pods' network: kuryr-pool prepare makes that, and then checks this"
        yield from (Diagnosis(check, UNCHECKED, why) for check in _CHECKS if check not in ("extensions", "router"))

    def _extensions(self, aliases: set[str]) -> Iterator[Diagnosis]:
        uses = {
            "ports": (True, "security-group", "standard-attr-description", "quota_details"),
            "safe changes to ports": (True, "revision-if-match"),
            "bare-metal nodes": (self._bare_metal is not None, "binding"),
            "nested nodes": (self._vms is not None, "trunk", "trunk-details"),
            "a subnet per namespace": (self._by_namespace, "router", "subnet_allocation"),
            "resource_tags": (bool(self._defaults.resource_tags), "standard-attr-tag"),
        }
        missing = [
            (alias, use) for use, (used, *needed) in uses.items() for alias in needed if used and alias not in aliases
        ]
        for alias, use in missing:
            fix = "ask the cloud's operator to enable it"
            yield Diagnosis("extensions", ERROR, f"Neutron lacks the extension {alias}, needed for {use}", fix)
        if not missing:
            yield Diagnosis("extensions", OK, "Neutron has all that this configuration uses")
        yield from check_release(aliases)

    def _subnets(self) -> Iterator[Diagnosis]:
        subnets, needs = self._cloud.subnets, self._needs_by(SUBNET)
        needed = {*self._defaults.subnets, *(one for one, need in needs.items() if need)}
        found = subnets.refresh({*needed, *needs})
        if missing := needed - found.keys():
            message = f"Subnet {min(missing)} does not exist, or we may not see it"
            yield failure("subnets", TroubleError("SubnetNotFound", message))
        rooms = subnets.rooms(found, self._defaults.project)
        lists = {self._defaults.subnets, *(profile.subnets for profile in self._needs)}
        families = {family: room for ids in lists for family, room in by_families(sorted(ids), rooms).items()}
        for family, room in sorted(families.items()):
            named = " and ".join(f"{one}, {found[one].cidr}," for one in family)
            what = f"Subnet {named}" if len(family) == 1 else f"The set of subnets {named}"
            fix = "add a subnet (see docs/changing.md)"
            yield self._room("subnets", what, room, max(needs[one] for one in family), fix)
        for subnet in (found[one] for one in sorted(rooms)):
            if not subnets.networks[subnet.network_id].enabled:
                fix = f"openstack network set --enable {subnet.network_id}"
                yield Diagnosis("subnets", ERROR, f"The network of subnet {subnet.id} is disabled", fix)
            if subnet.gateway is None and subnet.id in needed:
                fix = f"openstack subnet set --gateway ADDRESS {subnet.id}"
                yield Diagnosis(
                    "subnets", WARNING, f"Subnet {subnet.cidr} has no gateway, so pods get no default route", fix
                )

    def _security_groups(self) -> Iterator[Diagnosis]:
        groups = self._defaults.pod_security_groups
        if missing := sorted(self._cloud.catalogue.missing("security-groups", groups)):
            raise TroubleError("SecurityGroupNotFound", f"Group {missing[0]} does not exist, or we may not see it")
        yield Diagnosis("security groups", OK, f"Found {', '.join(groups)}")

    def _router(self) -> Iterator[Diagnosis]:
        if not self._by_namespace:
            return
        router = self._settings.namespace_subnet.pod_router
        self._cloud.networks.subnet_pools(self._settings.namespace_subnet.pools)
        if not self._cloud.routers.exists(router):
            fix = "set [namespace_subnet] pod_router to an id from `openstack router list`"
            yield Diagnosis("router", ERROR, f"Router {router} does not exist, or we may not see it", fix)
        elif apart := sorted(set(self._defaults.subnets) - self._cloud.routers.joined_subnets(router)):
            message = f"The gateway ports' subnet is not on router {router}, so nodes reach no pods but their own"
            yield Diagnosis("router", ERROR, message, f"openstack router add subnet {router} {apart[0]}")
        else:
            yield Diagnosis("router", OK, "The router and the subnet pools for namespaces exist")

    def _quota(self) -> Iterator[Diagnosis]:
        of_namespaces = ("network", "subnet") if self._by_namespace else ()
        for project, need in sorted(self._needs_by(QUOTA).items()):
            what = f"The port quota of project {project}"
            try:
                quotas = self._cloud.quotas(project, "port", *of_namespaces)
            except NeutronError as error:
                if project == self._defaults.project or error.outage:
                    raise
                yield Diagnosis("quota", UNCHECKED, f"{what} cannot be read: {error}")
                continue
            port = quotas["port"]
            if port.size is None:
                yield Diagnosis("quota", OK, f"{what} has no limit")
            else:
                enough = math.ceil(_TO_SPARE * (port.used + need + self._settings.vif_pool.ports_pool_batch))
                fix = f"have an admin raise it (openstack quota set --ports {enough} {project})"
                yield self._room("quota", f"{what} ({port.size})", port, need, fix)
            for kind in of_namespaces:
                if quotas[kind].free == 0:
                    message = f"The {kind} quota of project {project} is used up, so a new namespace gets no network"
                    yield Diagnosis(
                        "quota", ERROR, message, f"have an admin run: openstack quota set --{kind}s N {project}"
                    )

    def _needs_by(self, kind: str) -> Counter[str]:
        """By each project, or each subnet, that is in use."""
        needs: Counter[str] = Counter()
        for profile, count in self._needs.items():
            needs.update({limit.id: count for limit in limits_of(profile) if limit.kind == kind})
        return needs

    def _room(self, check: str, what: str, room: Room, need: int, fix: str) -> Diagnosis:
        free = room.free or 0
        message = (
            f"{what} has room for {'at most ' * room.partial}{counted(free, 'more port')}; the pools need {need} now"
        )
        fix += ", lower [vif_pool] ports_pool_min and ports_pool_batch, or run kuryr-pool pools free"
        if free < max(1, need):
            return Diagnosis(check, ERROR, message, fix)
        if free < need + self._settings.vif_pool.ports_pool_batch:
            return Diagnosis(check, WARNING, f"{message}, and the next refill will not fit", fix)
        if room.nearly_spent:
            return Diagnosis(check, WARNING, f"{message}, and it is nearly spent", fix)
        return Diagnosis(check, OK, message)

    def _trunks(self) -> Iterator[Diagnosis]:
        if self._vms is None:
            return
        # In a few calls: the driver's own look-up takes one for each node.
        cloud, nodes = self._cloud, self._vms
        homes = {subnet.id for subnet in cloud.subnets.get(self._settings.pod_vif_nested.worker_nodes_subnets)}
        by_parent = {trunk.parent_id: trunk for trunk in cloud.trunks.all()}
        parents = [one for one in cloud.ports.by_id(by_parent).values() if not homes.isdisjoint(one.profile.subnets)]
        if not nodes:
            if not parents:
                raise TroubleError("TrunkNotFound", "No trunk has its parent port on the nodes' subnets")
            yield Diagnosis("trunks", OK, "Some are on the nodes' subnets; there is no cluster to match them with")
        node_ports = NodePorts(parents, homes)
        for node in nodes:
            found = [by_parent[parent.id] for parent in node_ports.of(node)]
            if len(found) != 1:
                yield failure("trunks", not_one_trunk(node, len(found)))
            elif not found[0].enabled:
                fix = f"openstack network trunk set --enable {found[0].id}"
                yield Diagnosis("trunks", ERROR, f"Trunk {found[0].id} of {node.name} is disabled", fix)
            elif not found[0].active:
                level, state, fix = _OF_TRUNKS.get(found[0].status, _OF_TRUNKS["ERROR"])
                message = f"Trunk {found[0].id} of {node.name} {state}"
                yield Diagnosis("trunks", level, message, fix.replace("NODE", node.name))
            elif not found[0].free_vlans:
                fix = f"kuryr-pool pools free {node.name}"
                yield Diagnosis("trunks", ERROR, f"Trunk {found[0].id} of {node.name} has no free VLAN id", fix)
            else:
                self._trunk_ids.append(found[0].id)
        if self._trunk_ids:
            yield Diagnosis("trunks", OK, f"{len(self._trunk_ids)} of {counted(len(nodes), 'VM')} with a working trunk")

    def _mtu(self) -> Iterator[Diagnosis]:
        subnets = self._cloud.subnets
        homes = self._settings.pod_vif_nested.worker_nodes_subnets if self._vms is not None else ()
        pods, vms = subnets.refresh(self._defaults.subnets).values(), subnets.refresh(homes).values()
        mtu = max((subnet.mtu for subnet in pods), default=0)
        # Neutron compares the two networks' own, whatever network_device_mtu makes of them.
        carried = min(filter(None, (subnets.networks[one.network_id].mtu for one in vms)), default=math.inf)
        if network := next((one.network_id for one in pods if subnets.networks[one.network_id].mtu > carried), None):
            message = f"The pods' network has an MTU above the VMs' {carried}, so Neutron puts no port of it on a trunk"
            yield Diagnosis("mtu", ERROR, message, f"openstack network set --mtu {carried} {network}")
        elif any(subnet.cidr.version == 6 and 0 < subnet.mtu < _LEAST_IPV6_MTU for subnet in pods):
            fix = f"raise the network's MTU, and [neutron_defaults] network_device_mtu, to {_LEAST_IPV6_MTU}"
            yield Diagnosis("mtu", ERROR, f"The pods' MTU is {mtu}, which is too small for IPv6", fix)
        elif mtu:
            yield Diagnosis("mtu", OK, f"The pods' MTU is {mtu}")

    def _rights(self) -> Iterator[Diagnosis]:
        hosts = [node.name for node in self._bare_metal] if self._bare_metal is not None else None
        self._cloud.check_project(self._defaults.project)
        yield try_rights(self._settings, self._cloud, self._trunk_ids, hosts)
