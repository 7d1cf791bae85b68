"""Keeps the gateway's link, with its addresses and routes, as the inventory describes it. No other link is touched."""

from kuryr_pool.daemon.errors import NodeError
from kuryr_pool.daemon.guard import gateway as guard
from kuryr_pool.daemon.guard import routed
from kuryr_pool.daemon.guard.gateway import NAME
from kuryr_pool.daemon.guard.veths import OUR_ALIAS
from kuryr_pool.daemon.kernel import addressing, links
from kuryr_pool.daemon.kernel.announcing import announce
from kuryr_pool.daemon.kernel.children import Parent
from kuryr_pool.daemon.kernel.netlink import Netlink
from kuryr_pool.daemon.links.kinds import LinkKinds
from kuryr_pool.daemon.links.plan import gateway_layout
from kuryr_pool.daemon.setup.direct_pods import WayBack
from kuryr_pool.daemon.switch.database import Switch
from kuryr_pool.model.inventory import Gateway, Spec


class GatewaySetup:
    """One thread calls `ensure` and `remove`; any may call `awaited`."""

    def __init__(self, switch: Switch, kinds: LinkKinds, way_back: WayBack) -> None:
        self._switch = switch
        self._kinds = kinds
        self._way_back = way_back
        self._in_place: str | None = None  # the id of the port
        self._announced: str | None = None
        self._trouble: str | None = None

    def ensure(self, gateway: Gateway) -> None:
        """Make or repair it. Call with our filter in place, so that the link never relays unguarded."""
        try:
            self._ensure_link(gateway)
            self._way_back.ensure(gateway)
        except (NodeError, OSError) as error:
            self._in_place, self._trouble = None, str(error)
            raise
        self._in_place, self._trouble = gateway.port.id, None

    def remove(self) -> None:
        self._in_place = None
        self._way_back.ensure(None)
        if self._switch.is_present:
            self._switch.require_copy()
        guard.remove_link(self._switch)

    def awaited(self, spec: Spec) -> str | None:
        """Say what must happen before the gateway carries traffic, or return None if it does."""
        if spec.gateway is None:
            return "the controller to make this node's gateway port"
        port = spec.gateway.port
        if self._in_place != port.id:
            return f"the gateway port {port.id} to be plugged" + (f": {self._trouble}" if self._trouble else "")
        return None if self._kinds.of(port).is_gateway_ready(port) else f"the gateway port {port.id} to become ready"

    def _ensure_link(self, gateway: Gateway) -> None:
        port, side = gateway.port, self._kinds.of(gateway.port)
        with Netlink() as netlink:
            link = side.plug_gateway(netlink, port)
            if link.alias != OUR_ALIAS:  # It has the port's MAC address, so it is ours.
                netlink.change(links.set_alias(link.index, OUR_ALIAS))
                link = links.require(netlink, NAME)
            layout = gateway_layout(gateway, NAME, link.index)
            addresses = {address for index, address in addressing.addresses(netlink) if index == link.index}
            guard.remove_addresses(netlink, link, addresses.difference(layout.addresses))
            in_main = (one for one in addressing.routes(netlink, link.index) if one.table == addressing.MAIN_TABLE)
            routed.remove_routes(netlink, [(link.index, route) for route in in_main if route not in layout.routes])
            layout.repair(netlink)
        if self._announced != port.id and side.is_gateway_ready(port):
            announce(port, Parent(None, link.index))
            self._announced = port.id
