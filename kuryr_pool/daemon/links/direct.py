"""The direct link: a pod's link is the only child of its port's, so its frames never meet the node's stack."""

import random

from kuryr_pool.daemon.errors import CniError, Code
from kuryr_pool.daemon.guard import pod_links
from kuryr_pool.daemon.kernel import children, links, netns
from kuryr_pool.daemon.kernel.netlink import Netlink
from kuryr_pool.daemon.links.kind import PodSide
from kuryr_pool.daemon.links.layout import Layout
from kuryr_pool.daemon.links.plan import LinkPlan, PodInterface, PodLink, pod_layout


class DirectLinks(PodSide):
    def plan(self, interface: PodInterface, layout: Layout | None = None) -> LinkPlan:
        port, lower = interface.port, interface.lower
        layout = layout or pod_layout(interface, random.choice(children.INDEXES))
        creation = children.creation(lower.parent, layout.name, layout.index, port.mac, lower.mtu)
        return LinkPlan(interface, PodLink(port.id, lower.parent, layout, mac=port.mac), creation, layout.requests())

    def connect(self, plan: LinkPlan, namespace: str) -> None:
        create(plan, namespace)
        configure(plan, namespace)

    def disconnect(self, link: PodLink) -> bool:
        return pod_links.remove_recorded(link.parent, link.layout.index)

    def is_connected(self, link: PodLink) -> bool:
        return any(child.link.index == link.layout.index for child in children.find(link.parent))

    def repair_node_end(self, netlink: Netlink, link: PodLink) -> None:
        """It has none."""

    def follow_mtu(self, link: PodLink, namespace: str, mtu: int) -> None:
        """Its parent keeps the one that it was parked with."""


def create(plan: LinkPlan, namespace: str) -> None:
    with netns.opened(namespace) as descriptor:
        try:
            children.create(plan.link.parent, plan.creation, descriptor)
        except children.RefusedError:
            with netns.entered(namespace):
                if links.exists(name := plan.link.layout.name):
                    raise CniError(Code.BAD_VARIABLE, f"the pod has a link {name} already") from None
            raise


def configure(plan: LinkPlan, namespace: str) -> None:
    with netns.entered(namespace), Netlink() as netlink:
        plan.link.layout.apply(netlink, plan.configuration)
