"""The gateway's link, with its addresses and routes. No other link is touched."""

from kuryr_pool.daemon.guard import gateway as guard
from kuryr_pool.daemon.guard.gateway import NAME
from kuryr_pool.daemon.guard.veths import OUR_ALIAS
from kuryr_pool.daemon.kernel import addressing, links
from kuryr_pool.daemon.kernel.announcing import announce
from kuryr_pool.daemon.kernel.children import Parent
from kuryr_pool.daemon.kernel.netlink import Netlink
from kuryr_pool.daemon.links.kinds import LinkKinds
from kuryr_pool.daemon.links.plan import gateway_layout
from kuryr_pool.daemon.switch.database import Switch
from kuryr_pool.model.inventory import Gateway
from kuryr_pool.model.port import Port


class GatewayLink:
    def __init__(self, switch: Switch, kinds: LinkKinds) -> None:
        self._switch = switch
        self._kinds = kinds
        self._announced: str | None = None  # the id of the port

    def ensure(self, gateway: Gateway) -> None:
        port = gateway.port
        with Netlink() as netlink:
            link = self._kinds.of(port).plug_gateway(netlink, port)
            if link.alias != OUR_ALIAS:  # It has the port's MAC address, so it is ours.
                netlink.change(links.set_alias(link.index, OUR_ALIAS))
                link = links.require(netlink, NAME)
            layout = gateway_layout(gateway, NAME, link.index)
            guard.enable_forwarding({address.version for address in layout.addresses})
            addresses = {address for index, address in addressing.addresses(netlink) if index == link.index}
            guard.remove_addresses(netlink, link, addresses.difference(layout.addresses))
            guard.remove_routes(netlink, link, set(addressing.routes(netlink, link.index)).difference(layout.routes))
            layout.repair(netlink)
        if self._announced != port.id and self.is_ready(port):
            announce(port, Parent(None, link.index))
            self._announced = port.id

    def remove(self) -> None:
        if self._switch.is_present:
            self._switch.require_copy()
        guard.remove_link(self._switch)

    def is_ready(self, port: Port) -> bool:
        return self._kinds.of(port).is_gateway_ready(port)
