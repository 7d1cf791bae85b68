"""The calls that take a claim's port off one node and put it on another. They never overlap."""

from dataclasses import dataclass, replace
from http import HTTPStatus

from kuryr_pool.claims.addresses import addresses_of
from kuryr_pool.model.claim import PortClaim
from kuryr_pool.model.port import PoolKey, Port
from kuryr_pool.model.proof import Proof
from kuryr_pool.model.reading import Json
from kuryr_pool.model.trouble import TroubleError
from kuryr_pool.neutron.errors import NeutronError
from kuryr_pool.neutron.ports import POD_OWNER, NeutronPort
from kuryr_pool.pools.dependencies import Dependencies
from kuryr_pool.pools.desired import Desired
from kuryr_pool.pools.shortfall import BINDING_FAILED

_HOST, _OWNER, _ENABLED = "binding:host_id", "device_owner", "admin_state_up"
_ATTEMPTS = 3  # Its revision moves when the old node unplugs it.


@dataclass(frozen=True)
class Left(Proof):
    """No book has the port, and the stored inventory of the node that let go of it lists it no more."""

    deps: Dependencies
    port_id: str
    node: str | None  # None if Neutron showed it on none that exists

    def objection(self) -> str | None:
        if node := self.deps.ledger.node_of(self.port_id):
            return f"Node {node} has port {self.port_id}"
        with self.deps.ledger.read(self.node or "") as book:
            listed = book.stored is not None and self.port_id in book.stored.spec.ports
        return f"The inventory of {self.node} still lists port {self.port_id}" if listed else None


class Placer:
    """For one port. Every method raises TroubleError or NotYetError, and is safe to repeat."""

    def __init__(self, deps: Dependencies, claim: PortClaim, port: NeutronPort, proof: Left) -> None:
        self._deps = deps
        self._claim = claim
        self._proof = proof
        self.port = port  # as last seen

    def take_off(self, trunk_id: str) -> None:
        self._deps.cloud.trunks.detach(trunk_id, [self.port.id], self._proof)
        self._read()

    def set_aside(self, groups: tuple[str, ...] = ()) -> None:
        """Leave it on no node, in these groups or in those that it has.

        It is disabled, since Neutron may leave it ACTIVE, and nothing else would show that it is not in use.
        """
        self._update(groups or self.port.profile.security_groups, {})
        if self.port.active and self.port.enabled:
            self._enable(False)

    def put_on(self, pool: PoolKey) -> Port:
        deps, driver, groups = self._deps, self._deps.vifs[pool.driver], pool.profile.security_groups
        trunk = deps.trunk_of(pool.node, pool.driver)
        self._update(groups, driver.create_fields(pool.node))
        plug = driver.attach(pool.node, trunk, [self.port]).get(self.port.id)
        if plug is None:
            raise TroubleError(
                BINDING_FAILED,
                f"Neutron could not bind port {self.port.id} to {pool.node}: check that an Open vSwitch agent or OVN "
                "chassis is alive under that host name",
            )
        if not self.port.enabled:
            self._enable(True)
        # What Neutron says of it may still be the old node's word.
        return replace(deps.cloud.subnets.describe(self.port, plug), active=False)

    def _update(self, groups: tuple[str, ...], placing: Json) -> None:
        for attempts_left in reversed(range(_ATTEMPTS)):
            try:
                if changes := self._repairs(groups) | self._binding(placing):
                    self.port = self._deps.cloud.ports.update(self.port.id, changes, self._proof, self.port.revision)
            except NeutronError as error:
                if error.status != HTTPStatus.PRECONDITION_FAILED or not attempts_left:
                    raise
                self._read()
            else:
                return

    def _enable(self, enabled: bool) -> None:
        self.port = self._deps.cloud.ports.update(self.port.id, {_ENABLED: enabled}, self._proof)

    def _binding(self, placing: Json) -> Json:
        """With no host it is disabled, or OVN would let any node that has it plugged take it.

        It then has no owner either, or a distributed router's SNAT node would keep its floating IP once it is bound.
        """
        if placing:
            return {**placing, _OWNER: POD_OWNER, _ENABLED: True}
        return {_HOST: "", _OWNER: "", _ENABLED: False} if self.port.host else {}

    def _repairs(self, groups: tuple[str, ...]) -> Json:
        port, claim = self.port, self._claim
        key = PoolKey("", "", replace(port.profile, security_groups=groups))
        changes = Desired(key, claim.port_name, POD_OWNER, in_a_pod=True).repairs(port)
        changes.pop(_ENABLED, None)
        if (port.name, port.description) != (claim.port_name, mark := self._deps.cloud.mark.description):
            changes |= {"name": claim.port_name, "description": mark}
        if claim.status.addresses and {ip for _, ip in port.fixed_ips} != set(addresses_of(claim)):
            changes["fixed_ips"] = [{"ip_address": str(address)} for address in addresses_of(claim)]
        return changes

    def _read(self) -> None:
        self.port = self._deps.cloud.ports.find(self.port.id) or self.port
