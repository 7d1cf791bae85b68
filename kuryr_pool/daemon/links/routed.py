"""The routed link: a veth from the pod to its node, which routes it to the pod's own port with no translation."""

import contextlib
import errno
import functools
import random
from ipaddress import ip_network

from kuryr_pool.daemon.guard import routed as guard
from kuryr_pool.daemon.kernel import addressing, children, links, netns
from kuryr_pool.daemon.kernel.addressing import Address, KernelRoute
from kuryr_pool.daemon.kernel.netlink import Netlink
from kuryr_pool.daemon.links import direct
from kuryr_pool.daemon.links.kind import PodSide
from kuryr_pool.daemon.links.layout import Layout
from kuryr_pool.daemon.links.plan import LinkPlan, PodInterface, PodLink, pod_layout
from kuryr_pool.daemon.links.settings import FORWARDING


class RoutedLinks(PodSide):
    def plan(self, interface: PodInterface, layout: Layout | None = None) -> LinkPlan:
        port, lower = interface.port, interface.lower
        layout = layout or pod_layout(interface, random.choice(children.INDEXES))
        link = PodLink(port.id, lower.parent, layout, routed=True, mac=port.mac)
        name, index = guard.pod_link(port.id), _node_index(link)
        creation = links.create_point_to_point(name, index, layout.name, layout.index, port.mac, lower.mtu)
        # A pod whose port was deleted may run on with the address. The route is its newest holder's.
        routing = _node_end(index, layout.addresses, replace=True)
        node_end = links.generate_no_ipv6_address(index) + links.set_ipv4(index, **FORWARDING) + routing
        return LinkPlan(interface, link, creation, layout.requests(), node_end)

    def connect(self, plan: LinkPlan, namespace: str) -> None:
        direct.create(plan, namespace)
        if any(address.version == 6 for address in plan.link.layout.addresses):
            netns.set_sysctl(f"ipv6/conf/{guard.pod_link(plan.link.port_id)}/disable_ipv6", 0)
        with Netlink() as netlink:
            netlink.change(plan.node_end, tolerate=(errno.EAFNOSUPPORT,))
        direct.configure(plan, namespace)

    def disconnect(self, link: PodLink) -> bool:
        """No end of a veth outlasts the other, so nothing can be left out of sight."""
        guard.remove_recorded(link.port_id, _node_index(link))
        return True

    def is_connected(self, link: PodLink) -> bool:
        return links.index_of(guard.pod_link(link.port_id)) == _node_index(link)

    def repair_node_end(self, netlink: Netlink, link: PodLink) -> None:
        if self.is_connected(link):
            netlink.change(_repair(_node_index(link), link.layout.addresses), tolerate=(errno.EEXIST,))

    def follow_mtu(self, link: PodLink, namespace: str, mtu: int) -> None:
        """The node's end shows what the pod was last given, so an MTU of the pod's own choice stays until then."""
        with Netlink() as on_node, contextlib.suppress(FileNotFoundError):  # The sandbox may be ending.
            end = links.find(on_node, guard.pod_link(link.port_id))
            if end and end.index == _node_index(link) and end.mtu != mtu:
                with netns.entered(namespace), Netlink() as inside:
                    inside.change(links.set_mtu(link.layout.index, mtu), tolerate=(errno.ENODEV,))
                on_node.change(links.set_mtu(end.index, mtu), tolerate=(errno.ENODEV,))


def _node_index(link: PodLink) -> int:
    return link.layout.index + 1


def _node_end(index: int, addresses: tuple[Address, ...], *, replace: bool = False) -> bytes:
    routes = (addressing.add_route(index, KernelRoute(ip_network(one.ip), None), replace=replace) for one in addresses)
    return b"".join([links.bring_up(index), *routes])


_repair = functools.lru_cache(maxsize=1024)(_node_end)
