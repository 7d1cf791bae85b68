"""Turn the names in kuryr.conf into ids. All else in the controller knows only ids."""

import dataclasses
import logging
from collections.abc import Mapping
from typing import Any

from kuryr_pool.config.controller import ANY
from kuryr_pool.config.declaring import ConfigError, is_id
from kuryr_pool.config.settings import Settings
from kuryr_pool.neutron.catalogue import PROJECTS, Catalogue

LOG = logging.getLogger(__name__)

_GROUPS = "security-groups"
_NOUNS = {PROJECTS: "project", _GROUPS: "security group", "subnetpools": "subnet pool"}
# Each option that names cloud resources, and their collection. The default project comes first: the rest need it.
_OPTIONS = {
    ("neutron_defaults", "project"): PROJECTS,
    ("neutron_defaults", "pod_subnet"): "subnets",
    ("neutron_defaults", "pod_subnets"): "subnets",
    ("neutron_defaults", "pod_security_groups"): _GROUPS,
    ("neutron_defaults", "subnet_mapping"): "subnets",
    ("pod_vif_nested", "worker_nodes_subnets"): "subnets",
    ("namespace_subnet", "pod_router"): "routers",
    ("namespace_subnet", "pod_subnet_pool"): "subnetpools",
    ("namespace_subnet", "pod_subnet_pools"): "subnetpools",
    ("namespace_annotations", "allowed_projects"): PROJECTS,
    ("namespace_annotations", "allowed_security_groups"): _GROUPS,
}


def resolve(settings: Settings, catalogue: Catalogue) -> Settings:
    """Raises ConfigError for a name that is unknown or ambiguous, or NeutronError. Ids cost no call."""
    for (section, name), collection in _OPTIONS.items():
        options = getattr(settings, section)
        finder = _Finder(catalogue, f"[{section}] {name}", collection, settings.neutron_defaults.project)
        overridden = getattr(options, f"{name}s", None)  # as pod_subnet is by pod_subnets
        value = "" if overridden else finder.ids_for(getattr(options, name))
        resolved: dict[str, Any] = {section: dataclasses.replace(options, **{name: value})}
        settings = dataclasses.replace(settings, **resolved)
    return settings


@dataclasses.dataclass(frozen=True)
class _Finder:
    catalogue: Catalogue
    option: str
    collection: str
    project: str  # may be empty for the doctor, which takes it from the subnet

    def ids_for(self, value: Any) -> Any:
        if isinstance(value, Mapping):
            # A dual-stack pair stands as two ids with a space between.
            return {key: one if all(map(is_id, one.split())) else self._id_of(one) for key, one in value.items()}
        return tuple(dict.fromkeys(map(self._id_of, value))) if isinstance(value, tuple) else self._id_of(value)

    def _id_of(self, word: str) -> str:
        if not word or is_id(word) or (word == ANY and "allowed_" in self.option):
            return word
        found = self.catalogue.projects_named(word) if self.collection == PROJECTS else self._in_neutron(word)
        noun = _NOUNS.get(self.collection, self.collection.removesuffix("s"))
        if not found:
            where = f"of project {self.project}" if self._own_only else "that the login may see"
            raise ConfigError(f"{self.option}: no {noun} {where} is named {word!r:.80}; correct it, or give the id")
        if len(found) > 1:
            raise ConfigError(
                f"{self.option}: {word!r:.80} is ambiguous, as {len(found)} {noun}s have that name "
                f"({', '.join(sorted(found)[:3])}); give the id"
            )
        LOG.info("%s: %s is %s", self.option, word, found[0])
        return found[0]

    @property
    def _own_only(self) -> bool:
        """An administrator sees every project's groups, and pods must not end up in a stranger's by its name."""
        return bool(self.project) and self.option.endswith("pod_security_groups")

    def _in_neutron(self, name: str) -> list[str]:
        """The default project's own win over their namesakes: every project has a group named default."""
        own = self.catalogue.named(self.collection, name, self.project) if self.project else []
        return own if own or self._own_only else self.catalogue.named(self.collection, name)
