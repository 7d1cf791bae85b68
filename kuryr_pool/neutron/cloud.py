"""All that we ask of Neutron, behind one object."""

from urllib.parse import quote

from kuryr_pool.model.trouble import TroubleError
from kuryr_pool.neutron.api import Api
from kuryr_pool.neutron.floating_ips import FloatingIps
from kuryr_pool.neutron.mark import Mark
from kuryr_pool.neutron.networks import Networks
from kuryr_pool.neutron.ports import Ports
from kuryr_pool.neutron.routers import Routers
from kuryr_pool.neutron.security_groups import SecurityGroups
from kuryr_pool.neutron.subnets import Subnets
from kuryr_pool.neutron.trunks import Trunks


class Cloud:
    def __init__(self, api: Api, mark: Mark, mtu_limit: int = 0) -> None:
        self.api = api
        self.mark = mark
        self.ports = Ports(api, mark)
        self.floating_ips = FloatingIps(api)
        self.trunks = Trunks(api)
        self.subnets = Subnets(api, mark, mtu_limit)
        self.networks = Networks(api, mark, mtu_limit)
        self.routers = Routers(api)
        self.security_groups = SecurityGroups(api, mark)
        self._real_projects: set[str] = set()

    def free_ports(self, project: str) -> int | None:
        """Return what is left of a project's port quota, or None if it has no limit."""
        quota = self.api.call("GET", f"/quotas/{quote(project, safe='')}/details")["quota"]["port"]
        return None if quota["limit"] < 0 else max(0, quota["limit"] - quota["used"] - quota["reserved"])

    def check_project(self, project: str) -> None:
        """Raises TroubleError if there is no such project."""
        if project not in self._real_projects and not self.api.transport.project_exists(project):
            raise TroubleError("ProjectNotFound", f"Project {project} does not exist, or the user has no role in it")
        self._real_projects.add(project)
