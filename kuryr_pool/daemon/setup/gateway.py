"""Keeps the gateway as the inventory describes it."""

from kuryr_pool.daemon.errors import NodeError, UnprovenError
from kuryr_pool.daemon.guard.gateway import NAME
from kuryr_pool.daemon.setup.firewall import Firewall, Rules
from kuryr_pool.daemon.setup.gateway_link import GatewayLink
from kuryr_pool.model.inventory import Gateway, Spec


class GatewaySetup:
    """One thread calls `ensure` and `remove`; any may call `awaited`."""

    def __init__(self, link: GatewayLink) -> None:
        self._link = link
        self._firewalls = {4: Firewall(4), 6: Firewall(6)}
        self._in_place: str | None = None  # the id of the port
        self._trouble: str | None = None
        self._may_have_rules = True  # an earlier run may have left some

    def ensure(self, gateway: Gateway) -> None:
        """Make or repair it. The rules come first, so the link never relays unguarded."""
        self._may_have_rules = True
        try:
            for version in {address.ip.version for address in gateway.port.addresses}:
                node_ranges = tuple(cidr for cidr in gateway.node_ranges if cidr.version == version)
                self._firewalls[version].ensure(Rules(NAME, node_ranges))
            self._link.ensure(gateway)
        except (NodeError, OSError) as error:
            self._in_place, self._trouble = None, str(error)
            raise
        self._in_place, self._trouble = gateway.port.id, None

    def remove(self) -> None:
        self._in_place = None
        try:
            self._link.remove()
        except UnprovenError:
            self._remove_rules()
            raise
        self._remove_rules()

    def awaited(self, spec: Spec) -> str | None:
        """Say what must happen before the gateway carries traffic, or return None if it does."""
        if spec.gateway is None:
            return "the controller to make this node's gateway port"
        port = spec.gateway.port
        if self._in_place != port.id:
            return f"the gateway port {port.id} to be plugged" + (f": {self._trouble}" if self._trouble else "")
        return None if self._link.is_ready(port) else f"the gateway port {port.id} to become ready"

    def _remove_rules(self) -> None:
        if self._may_have_rules:
            for firewall in self._firewalls.values():
                firewall.remove()
            self._may_have_rules = False
