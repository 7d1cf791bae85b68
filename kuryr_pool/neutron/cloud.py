"""All that we ask of Neutron, behind one object."""

from urllib.parse import quote

from kuryr_pool.model.room import Room
from kuryr_pool.model.trouble import TroubleError
from kuryr_pool.neutron.api import Api
from kuryr_pool.neutron.catalogue import Catalogue
from kuryr_pool.neutron.floating_ips import FloatingIps
from kuryr_pool.neutron.groundwork import Groundwork
from kuryr_pool.neutron.mark import Mark
from kuryr_pool.neutron.networks import Networks
from kuryr_pool.neutron.ownership import Ownerships
from kuryr_pool.neutron.ports import Ports
from kuryr_pool.neutron.resources import Resources
from kuryr_pool.neutron.routers import Routers
from kuryr_pool.neutron.security_groups import SecurityGroups
from kuryr_pool.neutron.subnets import Subnets
from kuryr_pool.neutron.trunks import Trunks


class Cloud:
    """It keeps its Api to itself, so that only this package knows Neutron's URLs."""

    def __init__(self, api: Api, mark: Mark, mtu_limit: int = 0) -> None:
        self._api = api
        self.mark = mark
        self.ports = Ports(api, mark)
        self.floating_ips = FloatingIps(api, mark)
        self.trunks = Trunks(api)
        self.subnets = Subnets(api, mark, mtu_limit)
        self.networks = Networks(api, mark, mtu_limit)
        self.routers = Routers(api)
        self.security_groups = SecurityGroups(api, mark)
        self.ownerships = Ownerships(api, mark)
        self.resources = Resources(api, mark)
        self.catalogue = Catalogue(api)
        self.groundwork = Groundwork(api)
        self._real_projects: set[str] = set()

    @property
    def waits(self) -> int:
        """How often a call has been told to wait."""
        return self._api.waits

    def free_ports(self, project: str) -> int | None:
        """Return what is left of a project's port quota, or None if it has no limit."""
        return self.quotas(project, "port")["port"].free

    def quotas(self, project: str, *resources: str) -> dict[str, Room]:
        """What Neutron has reserved for creates under way counts as used."""
        found = self._api.call("GET", f"/quotas/{quote(project, safe='')}/details")["quota"]
        if "floatingip" not in found:  # a cloud without routers
            found["floatingip"] = {"limit": 0, "used": 0, "reserved": 0}
        sizes = {one: found[one]["limit"] if found[one]["limit"] >= 0 else None for one in resources}
        return {one: Room(sizes[one], found[one]["used"] + found[one]["reserved"]) for one in resources}

    def ports_marked(self, mark: Mark) -> Ports:
        """For ports that are not to count as this cluster's."""
        return Ports(self._api, mark)

    def check_project(self, project: str) -> None:
        """Raises TroubleError if there is no such project."""
        if project not in self._real_projects and not self._api.transport.project_exists(project):
            raise TroubleError("ProjectNotFound", f"Project {project} does not exist, or the user has no role in it")
        self._real_projects.add(project)
