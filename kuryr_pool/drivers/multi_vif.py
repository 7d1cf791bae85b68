"""Which interfaces a pod has beyond its main one."""

import contextlib
import dataclasses
import ipaddress
from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase
from functools import cached_property

from kuryr_pool.config.controller import ANY
from kuryr_pool.drivers.contracts import MultiVifDriver
from kuryr_pool.drivers.owners import Kind, Verdict
from kuryr_pool.drivers.selection import choose
from kuryr_pool.model.attachments import (
    KURYR_CONFIG_ANNOTATION,
    AttachmentDefinition,
    Interface,
    parse_kuryr_config,
    parse_selections,
    subnet_ids,
)
from kuryr_pool.model.cluster import NETWORKS_ANNOTATION, Pod
from kuryr_pool.model.port import Profile
from kuryr_pool.model.reading import FormatError
from kuryr_pool.model.trouble import TroubleError
from kuryr_pool.neutron.ownership import Ownership

_OF_A_NAMESPACE = "was made for another namespace"
_OF_A_TEAM = "is on a network for a NetworkProfile's namespaces"
_OF_THE_NODES = "is on the nodes' network"


class NoExtraInterfaces(MultiVifDriver):
    reads_definitions = False

    def extra_interfaces(self, pod: Pod, main: Profile, vif_driver: str) -> Sequence[Interface]:
        return ()

    def possible_subnets(self) -> Collection[tuple[str, ...]]:
        return ()


class NetworkAttachments(MultiVifDriver):
    """Reads the pod's networks annotation, and the NetworkAttachmentDefinitions that it names."""

    def extra_interfaces(self, pod: Pod, main: Profile, vif_driver: str) -> Sequence[Interface]:
        try:
            selections = parse_selections(pod.networks or "", pod.namespace)
        except ValueError as error:
            raise TroubleError("InvalidNetworks", f"The annotation {NETWORKS_ANNOTATION} is wrong: {error}") from None
        interfaces = []
        for selection in selections:
            profile = dataclasses.replace(main, subnets=self._subnets(pod, selection.network, vif_driver))
            interfaces.append(Interface(selection.interface or "", profile, selection.network))
        verdicts = [
            (interface.network, subnet, self._judge_for(pod, subnet))
            for interface in interfaces
            for subnet in set(interface.profile.subnets) - set(main.subnets)
            if self._must_be_judged(pod, interface.network, subnet)
        ]
        for network, subnet, verdict in verdicts:
            if verdict.objection:
                raise TroubleError(
                    "SubnetNotAllowed",
                    f"{network} names subnet {subnet}, which {verdict.objection}, and [multi_vif] allowed_networks "
                    "does not list that definition by its name",
                )
        if doubt := next((verdict.doubt for _, _, verdict in verdicts if verdict.doubt), None):
            raise doubt
        return interfaces

    def possible_subnets(self) -> Collection[tuple[str, ...]]:
        # The pods' part of an entry, even a pattern, stands in for the namespaces that it matches.
        users = {entry.partition(":")[0] for entry in self._allowed}
        of_teams = {one for ids in self.context.teams.last_resolved().values() for one in ids.allowed_subnets.values()}
        possible = []
        for definition in self.context.attachment_definitions():
            with contextlib.suppress(TroubleError):
                subnets, key = self._read(definition)[0], definition.key
                if any(self._is_vouched_for(user, key) for user in users) or (
                    self._is_allowed(_namespace_of(key), key)
                    and not any(self._judge(one, for_pod=False).objection for one in subnets if one not in of_teams)
                ):
                    possible.append(subnets)
        return possible

    @property
    def _allowed(self) -> tuple[str, ...]:
        return self.context.settings.multi_vif.allowed_networks

    def _is_allowed(self, user: str, network: str) -> bool:
        return bool(self._entries_for(user, network)) if self._allowed else user == _namespace_of(network)

    def _is_vouched_for(self, user: str, network: str) -> bool:
        """Whether it may name any subnet. A pattern does not vouch for what a tenant writes in its own namespace."""
        entries = self._entries_for(user, network)
        if user != _namespace_of(network):
            return bool(entries)
        return any(entry == ANY or entry.endswith(f":{network}") for entry in entries)

    def _must_be_judged(self, pod: Pod, network: str, subnet: str) -> bool:
        """No pattern opens a way into a team's subnet, or out of a team's."""
        namespace, teams = self.context.namespace(pod.namespace), self.context.teams
        if teams.is_a_teams(subnet) or (namespace and teams.selecting(namespace)):
            return not any(entry.endswith(f":{network}") for entry in self._entries_for(pod.namespace, network))
        return not self._is_vouched_for(pod.namespace, network)

    def _entries_for(self, user: str, network: str) -> list[str]:
        return [entry for entry in self._allowed if fnmatchcase(f"{user}:{network}", entry)]

    def _subnets(self, pod: Pod, network: str, vif_driver: str) -> tuple[str, ...]:
        if not self._is_allowed(pod.namespace, network):
            raise TroubleError(
                "NetworkNotAllowed", f"[multi_vif] allowed_networks does not let {pod.namespace} use {network}"
            )
        definition = next((one for one in self.context.attachment_definitions() if one.key == network), None)
        if definition is None:
            raise TroubleError("NetworkNotFound", f"There is no NetworkAttachmentDefinition {network}")
        subnets, driver = self._read(definition)
        if driver not in ("", vif_driver):
            raise TroubleError(
                "InvalidNetwork", f"{network} has driverType {driver!r:.40}, but node {pod.node} uses {vif_driver}"
            )
        return subnets

    def _read(self, definition: AttachmentDefinition) -> tuple[tuple[str, ...], str]:
        """Return the definition's subnets, and the VIF driver that it asks for, if any."""
        defaults = self.context.settings.neutron_defaults
        try:
            subnets, driver = parse_kuryr_config(definition.kuryr_config)
            return subnets or subnet_ids(defaults.subnet_mapping.get(driver, "")) or defaults.subnets, driver
        except FormatError as error:
            raise TroubleError(
                "InvalidNetwork",
                f'{definition.key} needs the annotation {KURYR_CONFIG_ANNOTATION}: {{"subnetId": "ID"}}, but {error}',
            ) from None

    def _judge_for(self, pod: Pod, subnet: str) -> Verdict:
        namespace = self.context.namespace(pod.namespace)
        if not (team := namespace and self.context.teams.team_of(namespace)):
            return self._judge(subnet, for_pod=True)
        allowed = subnet in team.ids.allowed_subnets.values()
        return Verdict(None if allowed else f"is not in allowed.subnets of NetworkProfile {team.name}")

    def _judge(self, subnet: str, for_pod: bool) -> Verdict:
        settings = self.context.settings
        defaults = settings.neutron_defaults
        if subnet in defaults.subnets or any(subnet in ids.split() for ids in defaults.subnet_mapping.values()):
            return Verdict()
        if subnet in settings.pod_vif_nested.worker_nodes_subnets:
            return Verdict(_OF_THE_NODES)
        if self.context.teams.is_a_teams(subnet):
            return Verdict(_OF_A_TEAM)
        return self.context.owners.judge(Kind.SUBNET, subnet, defaults.project, self._objection_to, for_pod)

    @cached_property
    def _per_namespace(self) -> bool:
        return choose(self.context.settings).subnets.per_namespace

    def _objection_to(self, subnet: Ownership) -> str | None:
        settings = self.context.settings
        # Kuryr's subnets carry no mark until they are taken over.
        by_namespace = self._per_namespace
        if subnet.made_by_a_cluster or (by_namespace and subnet.network_pools & set(settings.namespace_subnet.pools)):
            return _OF_A_NAMESPACE
        if any(
            map(self.context.teams.is_a_teams, subnet.network_subnets.keys() - set(settings.neutron_defaults.subnets))
        ):
            return _OF_A_TEAM
        if not subnet.network_subnets.keys().isdisjoint(settings.pod_vif_nested.worker_nodes_subnets):
            return _OF_THE_NODES
        ranges = [ipaddress.ip_network(cidr) for cidr in subnet.network_subnets.values()]
        addresses = [address for node in self.context.nodes() for address in node.own_addresses]
        return _OF_THE_NODES if any(address in one for address in addresses for one in ranges) else None


def _namespace_of(network: str) -> str:
    return network.partition("/")[0]
