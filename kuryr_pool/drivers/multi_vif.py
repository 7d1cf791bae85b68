"""Which interfaces a pod has beyond its main one."""

import contextlib
import dataclasses
import json
from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase

from kuryr_pool.drivers.contracts import MultiVifDriver
from kuryr_pool.model.attachments import (
    KURYR_CONFIG_ANNOTATION,
    AttachmentDefinition,
    Interface,
    Selection,
    parse_selections,
)
from kuryr_pool.model.cluster import NETWORKS_ANNOTATION, Pod
from kuryr_pool.model.port import Profile
from kuryr_pool.model.reading import FormatError, neutron_id, read, table
from kuryr_pool.model.trouble import TroubleError


class NoExtraInterfaces(MultiVifDriver):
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
        return [self._interface(pod, selection, main, vif_driver) for selection in selections]

    def possible_subnets(self) -> Collection[tuple[str, ...]]:
        possible = []
        for definition in self.context.attachment_definitions():
            with contextlib.suppress(TroubleError):
                possible.append(self._read(definition)[0])
        return possible

    def _interface(self, pod: Pod, selection: Selection, main: Profile, vif_driver: str) -> Interface:
        network = selection.network
        allowed = self.context.settings.multi_vif.allowed_networks
        if allowed and not any(fnmatchcase(f"{pod.namespace}:{network}", pattern) for pattern in allowed):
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
        return Interface(selection.interface or "", dataclasses.replace(main, subnets=subnets), network)

    def _read(self, definition: AttachmentDefinition) -> tuple[tuple[str, ...], str]:
        """Return the definition's subnets, and the VIF driver that it asks for, if any."""
        defaults = self.context.settings.neutron_defaults
        try:
            if definition.kuryr_config is None:
                raise FormatError("it is missing")
            config = table(json.loads(definition.kuryr_config))
            driver = read(config, "driverType", str, "").strip().lower()
            named = read(config, "subnetId", str, "") or defaults.subnet_mapping.get(driver, "")
            subnets = tuple(map(neutron_id, named.lower().replace(",", " ").split())) or defaults.subnets
        except (ValueError, RecursionError) as error:
            raise TroubleError(
                "InvalidNetwork",
                f'{definition.key} needs the annotation {KURYR_CONFIG_ANNOTATION}: {{"subnetId": "ID"}}, but {error}',
            ) from None
        return subnets, driver
