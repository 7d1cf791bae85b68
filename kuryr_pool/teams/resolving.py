"""Turn a profile's names into ids, and refuse what is not the team's. Neutron does not, for an administrator."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from kuryr_pool.config.declaring import is_id
from kuryr_pool.config.settings import Settings
from kuryr_pool.model.addresses import IpAddress, IpRange
from kuryr_pool.model.trouble import TroubleError
from kuryr_pool.neutron.cloud import Cloud
from kuryr_pool.neutron.resources import GROUPS, SUBNET_POOLS, SUBNETS, Resource
from kuryr_pool.teams.floating import external_networks, floating_ips
from kuryr_pool.teams.profile import ProfileSpec, Resolved

_NOUNS = {GROUPS: "security group", SUBNETS: "subnet", SUBNET_POOLS: "subnet pool"}
_NOT_FOUND = {GROUPS: "SecurityGroupNotFound", SUBNETS: "SubnetNotFound", SUBNET_POOLS: "SubnetPoolNotFound"}
_SMALLEST = {4: 29, 6: 125}  # a longer prefix leaves a pod or two beside the router


@dataclass(frozen=True)
class Taken:
    """A range that other pods have, or the Services."""

    cidr: IpRange
    source: str  # the id of its subnet or subnet pool, if it has one
    by: str  # for a message


@dataclass(frozen=True)
class _Owners:
    projects: tuple[str, ...]  # whose resources the team may use, its own first
    chosen: Collection[str | None]  # the ids that its names have meant so far


class Resolver:
    """Every method raises TroubleError, which is a NeutronError if the fault is not the profile's."""

    def __init__(self, settings: Settings, cloud: Cloud) -> None:
        self._settings = settings
        self._defaults = settings.neutron_defaults
        self._cloud = cloud

    def resolve(self, spec: ProfileSpec, wish: str, nodes: Collection[IpAddress], before: Resolved | None) -> Resolved:
        project = self._project(spec.project) if spec.project else None
        projects = {word.strip().lower(): self._project(word) for word in spec.allowed.projects}
        projects |= {spec.project.strip().lower(): project} if spec.project and project else {}
        owners = _Owners(
            tuple(dict.fromkeys([project or self._defaults.project, *projects.values(), self._defaults.project])),
            {*before.ids, before.subnet_pool} if before and before.project == project else set(),
        )
        served = before if before and before.of == wish else None
        groups, deleted = self._groups(spec, owners, served)
        choosable = [*groups.values(), *self._default_groups(spec)]
        subnets = self._subnets(spec, owners, served)
        pool = next(iter(self._find(SUBNET_POOLS, filter(None, [spec.subnet_pool]), owners).values()), None)
        own = list({subnets[word].id: subnets[word] for word in spec.subnets if word in subnets}.values())
        self._check_one_link(own)
        self._check_apart_from_nodes([*subnets.values(), *filter(None, [pool])], nodes)
        sources = [pool] if pool else own
        self._check_families(sources)
        if pool:
            self._check_pool(pool, spec.prefix_length)
        return Resolved(
            of=wish,
            project=project,
            subnets=tuple(one.id for one in own),
            subnet_pool=pool.id if pool else None,
            security_groups=tuple(groups[word].id for word in spec.security_groups or ()),
            ranges=tuple(str(cidr) for one in sources for cidr in one.ranges),
            allowed_projects=projects,
            allowed_security_groups={word.strip().lower(): group.id for word, group in groups.items()} | deleted,
            allowed_subnets={word.strip().lower(): subnets[word].id for word in spec.allowed.subnets},
            security_group_names={group.id: group.name for group in choosable if group.name},
            stateless_security_groups=tuple(sorted({group.id for group in choosable if group.stateless})),
            deleted_security_groups=tuple(sorted(set(deleted.values()))),
            deleted_subnets=tuple(word for word in spec.subnets if word not in subnets),
            allowed_external_networks=external_networks(
                self._cloud.resources, spec.allowed.external_networks, owners.projects[0], before
            ),
            allowed_floating_ips=floating_ips(self._cloud.floating_ips, spec.allowed.floating_ips, owners.projects),
        )

    def check_free(self, resolved: Resolved, taken: Sequence[Taken]) -> None:
        """Nodes and policies tell pods apart by their addresses."""
        for cidr, source in resolved.sources:
            others = [one for one in taken if one.source != source and one.cidr.overlaps(cidr)]
            found = (
                self._cloud.resources.find(SUBNETS, {source, *(one.source for one in others)} - {""}) if others else {}
            )
            # A subnet pool gives out nothing twice.
            pools = {one.id: one.subnet_pool for subnets in found.values() for one in subnets}
            for other in others:
                if pools.get(source) != other.source and pools.get(other.source) != source:
                    raise TroubleError("SubnetOverlaps", f"{cidr} overlaps {other.cidr}, of {other.by}")

    def unrouted(self, resolved: Resolved) -> TroubleError | None:
        """No fault for certain: routers may be joined by routes, or hidden from us."""
        if not resolved.subnets:
            return None
        homes, own = self._cloud.subnets.get(self._defaults.subnets), self._cloud.subnets.get(resolved.subnets)
        routers = self._cloud.routers.by_subnet([*homes, *own])
        ours = sorted(routers[home.id] for home in homes if home.id in routers)
        if not ours or not (apart := [one.id for one in own if routers.get(one.id) not in ours]):
            return None
        return TroubleError(
            "SubnetNotRouted",
            f"Subnet {apart[0]} is not on the other pods' router, which may cut its pods off from DNS and from other "
            f"nodes: openstack router add subnet {ours[0]} {apart[0]}",
        )

    def _project(self, word: str) -> str:
        word = word.strip()
        if is_id(word.lower()):
            self._cloud.check_project(word.lower())
            return word.lower()
        found = self._cloud.catalogue.projects_named(word)
        if not found:
            raise TroubleError("ProjectNotFound", f"Project {word!r:.80} does not exist, or the user has no role in it")
        if len(found) > 1:
            raise _ambiguous(word, "project", found)
        return found[0]

    def _groups(
        self, spec: ProfileSpec, owners: _Owners, served: Resolved | None
    ) -> tuple[dict[str, Resource], dict[str, str]]:
        """By word, those that are there, and the ids of allowed ones that are no longer: few pods need those."""
        own = spec.security_groups or ()
        written = {word: word.strip() for word in (*own, *spec.allowed.security_groups)}
        found = self._cloud.resources.find(GROUPS, set(written.values()))
        known, groups, deleted = served.allowed_security_groups if served else {}, {}, {}
        for word, bare in written.items():
            if not found[bare] and word not in own and bare.lower() in known:
                deleted[bare.lower()] = known[bare.lower()]
            else:
                groups[word] = self._choose(GROUPS, bare, found[bare], owners)
        return groups, deleted

    def _subnets(self, spec: ProfileSpec, owners: _Owners, served: Resolved | None) -> dict[str, Resource]:
        """By word. One of its own that has been deleted is left out, if its family has another."""
        written = {word: word.strip() for word in (*spec.subnets, *spec.allowed.subnets)}
        found = self._cloud.resources.find(SUBNETS, set(written.values()))
        left = [one for word in spec.subnets for one in found[written[word]]]
        missing = [word for word in spec.subnets if not found[written[word]] and word not in spec.allowed.subnets]
        if not (missing and served and self._can_do_with(left, served)):
            missing = []
        return {
            word: self._choose(SUBNETS, bare, found[bare], owners)
            for word, bare in written.items()
            if word not in missing
        }

    def _can_do_with(self, left: Sequence[Resource], served: Resolved) -> bool:
        """The others are asked for by id: a new name, or one wrong answer, must not drain a subnet."""
        kept = {one.id for one in left}
        families = {cidr.version for cidr, subnet in served.sources if subnet in kept}
        if any(cidr.version not in families for cidr, _ in served.sources):
            return False
        return not self._cloud.subnets.refresh(set(served.subnets) - kept)

    def _default_groups(self, spec: ProfileSpec) -> list[Resource]:
        """Where the profile leaves the team in them, a pod may name them beside an allowed one."""
        if spec.security_groups or not spec.allowed.security_groups:
            return []
        found = self._cloud.resources.find(GROUPS, self._defaults.pod_security_groups)
        return [group for groups in found.values() for group in groups]

    def _find(self, collection: str, words: Iterable[str], owners: _Owners) -> dict[str, Resource]:
        written = {word: word.strip() for word in words}
        found = self._cloud.resources.find(collection, set(written.values()))
        return {word: self._choose(collection, bare, found[bare], owners) for word, bare in written.items()}

    def _choose(self, collection: str, word: str, candidates: list[Resource], owners: _Owners) -> Resource:
        """The team's own win over their namesakes: every project has a group named default."""
        noun, resources, team = _NOUNS[collection], self._cloud.resources, owners.projects[0]
        if not candidates:
            raise TroubleError(_NOT_FOUND[collection], f"No {noun} {word!r:.80} exists that the login may see")
        # A team must not replace the operator's group by making one of its name.
        candidates = [one for one in candidates if one.id in owners.chosen] or candidates
        by_owner = ([one for one in candidates if one.project == owner] for owner in owners.projects)
        usable = next(filter(None, by_owner), None) or [
            one for one in candidates[:10] if self._is_in_kuryr_conf(one) or resources.is_shared_with(one, team)
        ]
        if not usable:
            raise TroubleError(
                "ForeignResource",
                f"The {noun} {word!r:.80} belongs to {candidates[0].project}, and is not shared with {team}",
            )
        if len(usable) > 1:
            raise _ambiguous(word, noun, [one.id for one in usable])
        if usable[0].made_by_a_cluster:
            raise TroubleError("ForeignResource", f"The {noun} {word!r:.80} is one that a cluster made for itself")
        return usable[0]

    def _is_in_kuryr_conf(self, resource: Resource) -> bool:
        defaults = self._defaults
        return resource.id in (*defaults.subnets, *defaults.pod_security_groups, *self._settings.namespace_subnet.pools)

    def _check_one_link(self, subnets: Sequence[Resource]) -> None:
        if apart := [one.id for one in subnets if one.network_id != subnets[0].network_id]:
            raise TroubleError("InvalidProfile", f"Subnets {subnets[0].id} and {apart[0]} are not on one network")
        ipv6 = [one.id for one in subnets if one.ranges[0].version == 6]
        if len(ipv6) > 1 and (slaac := self._cloud.subnets.automatic(subnets[0].network_id).intersection(ipv6)):
            message = f"Subnet {min(slaac)} gives every port an address by SLAAC, so it must be the only IPv6 subnet"
            raise TroubleError("InvalidProfile", message)

    def _check_apart_from_nodes(self, sources: Iterable[Resource], nodes: Collection[IpAddress]) -> None:
        vms = self._cloud.subnets.get(self._settings.pod_vif_nested.worker_nodes_subnets)
        for source in (one for one in sources if not self._is_in_kuryr_conf(one)):
            for cidr in source.ranges:
                beside_vms = any(one.network_id == source.network_id or one.cidr.overlaps(cidr) for one in vms)
                if beside_vms or any(address in cidr for address in nodes):
                    raise TroubleError("ForeignResource", f"{cidr}, of {source.id}, has nodes on it")

    def _check_families(self, sources: Sequence[Resource]) -> None:
        families = {one.cidr.version for one in self._cloud.subnets.get(self._defaults.subnets)}
        for cidr in (cidr for source in sources for cidr in source.ranges if cidr.version not in families):
            raise TroubleError("InvalidProfile", f"{cidr} is IPv{cidr.version}, and no default pod subnet is")

    def _check_pool(self, pool: Resource, length: int | None) -> None:
        if not pool.ranges:
            raise TroubleError("InvalidProfile", f"Subnet pool {pool.id} has no prefixes")
        shortest = max(pool.prefix_lengths.start, min(cidr.prefixlen for cidr in pool.ranges))
        longest = min(pool.prefix_lengths.stop - 1, _SMALLEST[pool.ranges[0].version])
        if length and not shortest <= length <= longest:
            raise TroubleError("InvalidProfile", f"prefixLength must be {shortest} to {longest} for that subnet pool")


def _ambiguous(word: str, noun: str, ids: Collection[str]) -> TroubleError:
    message = f"{len(ids)} {noun}s are named {word!r:.80} ({', '.join(sorted(ids)[:3])}): give the id"
    return TroubleError("InvalidProfile", message)
