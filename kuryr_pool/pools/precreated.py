"""Mark the ports that someone made for us beforehand. The audit then takes them in like any orphan."""

import logging
from collections.abc import Collection

from kuryr_pool.drivers.contracts import Placement
from kuryr_pool.kube import paths
from kuryr_pool.model.addresses import IpAddress
from kuryr_pool.model.inventory import OTHER_VLANS
from kuryr_pool.model.port import Profile
from kuryr_pool.model.reading import ids_in
from kuryr_pool.model.trouble import TroubleError
from kuryr_pool.neutron.errors import NeutronError
from kuryr_pool.neutron.ports import POD_OWNER, SUBPORT_OWNER, NeutronPort
from kuryr_pool.pools.dependencies import Dependencies
from kuryr_pool.pools.spares import Spare, Surroundings, fit, fitting_profile
from kuryr_pool.pools.survey import locate

LOG = logging.getLogger(__name__)


class Adopter:
    def __init__(self, deps: Dependencies) -> None:
        self._deps = deps
        self.left_alone: dict[str, tuple[str, str]] = {}  # ports that pods could have used: their node, and why not
        self.deferred: set[str] = set()  # nodes to look at again, once their daemon has said which VLAN ids have a link
        self._failed_once: set[str] = set()

    def adopt(self, profiles: Collection[Profile], default: Profile) -> int:
        """`profiles` are those that pods can ask for. Return how many. Raises TroubleError or KubeError."""
        deps, cloud = self._deps, self._deps.cloud
        listed = cloud.ports.matching({"device_owner": [POD_OWNER, SUBPORT_OWNER]})
        unmarked = [port for port in listed if port.description != cloud.mark.description]
        placements = locate(deps, unmarked)
        candidates = []
        for port in unmarked:
            _, placement = placements.get(port.id, (None, None))
            if placement is None or deps.nodes.get(placement.node) is None:
                LOG.info("Not adopting port %s: it is neither bound to one of our nodes nor on its trunk", port.id)
            elif profile := fitting_profile(cloud, port, profiles, default):
                candidates.append((port, placement, profile))
            else:
                LOG.info("Not adopting port %s: it is not on a pod subnet, in a pod project", port.id)
        self.deferred = set()
        if not candidates:
            return 0
        groups = {group for profile in profiles for group in profile.security_groups}
        around = Surroundings.read(cloud, [port for port, _, _ in candidates], _in_use_by_pods(deps), groups)
        on_trunks = any(placement.trunk for _, placement, _ in candidates)
        active_trunks = {trunk.id for trunk in cloud.trunks.all() if trunk.active} if on_trunks else set()
        return sum(self._adopt(*candidate, around, active_trunks) for candidate in candidates)

    def _adopt(
        self, port: NeutronPort, placement: Placement, profile: Profile, around: Surroundings, active_trunks: set[str]
    ) -> bool:
        cloud = self._deps.cloud
        with self._deps.ledger.read(placement.node) as book:
            answered, proof = book.exchange.answered, Spare(port, placement, around, book.status.other_vlans)
            tells_links = OTHER_VLANS in book.status.features
        objection = proof.objection()
        if placement.trunk and not objection:
            if placement.trunk.id not in active_trunks:
                objection = "its trunk is not ACTIVE"
            elif answered and not tells_links:
                objection = "its VM's daemon is too old to tell whether it has a link; upgrade that, then restart"
        if objection:
            self._leave(port, placement.node, objection, tell=port.id not in around.in_use)
            return False
        if placement.trunk and not answered:
            self.deferred.add(placement.node)
            return False
        try:
            cloud.ports.update(
                port.id, {"description": cloud.mark.description} | fit(port, profile), proof, port.revision
            )
        except NeutronError as error:
            if error.outage:
                raise
            if port.id not in self._failed_once:  # one refusal is not believed
                self._failed_once.add(port.id)
                self.deferred.add(placement.node)
                return False
            self._leave(port, placement.node, str(error), tell=True)
            return False
        LOG.info("Adopted pre-created port %s", port.id)
        return True

    def _leave(self, port: NeutronPort, node_name: str, reason: str, tell: bool) -> None:
        message = f"Not adopting port {port.id}: {reason}"
        LOG.info("%s", message)
        if tell and (node := self._deps.nodes.get(node_name)):
            self.left_alone[port.id] = (node_name, reason)
            self._deps.events.warn(node, TroubleError("PortNotAdopted", f"{message}. kuryr-pool audit lists all"))


def _in_use_by_pods(deps: Dependencies) -> set[IpAddress | str]:
    """Return the addresses of the pods, and the ids of the ports that Kuryr gave to any."""
    in_use = {one for pod in deps.pods.values() if pod.needs_ports for one in (*pod.addresses, *pod.kuryr_ids)}
    for kuryr_port in deps.kube.items_if_served(paths.KURYR_PORTS):
        in_use.update(ids_in(str(kuryr_port.get("status"))))
    return in_use
