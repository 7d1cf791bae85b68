"""The direct link: a pod's link is the only child of its port's, so its frames never meet the node's stack."""

import random

from kuryr_pool.daemon.errors import CniError, Code
from kuryr_pool.daemon.guard import pod_links
from kuryr_pool.daemon.kernel import announcing, children, links, netns
from kuryr_pool.daemon.kernel.netlink import Netlink
from kuryr_pool.daemon.links.kind import LinkKind
from kuryr_pool.daemon.links.plan import LinkPlan, LowerLink, PodInterface, PodLink, pod_layout
from kuryr_pool.model.port import Port


class DirectLinks(LinkKind):
    """The pod's side, which is the same on bare metal and in a VM."""

    def announce(self, port: Port, lower: LowerLink) -> None:
        announcing.announce(port, lower.parent)

    def plan(self, interface: PodInterface) -> LinkPlan:
        port, lower = interface.port, interface.lower
        layout = pod_layout(interface, random.choice(children.INDEXES))
        creation = children.creation(lower.parent, layout.name, layout.index, port.mac, lower.mtu)
        return LinkPlan(interface, PodLink(port.id, lower.parent, layout), creation, layout.requests())

    def connect(self, plan: LinkPlan, namespace: str) -> None:
        layout = plan.link.layout
        with netns.opened(namespace) as descriptor:
            try:
                children.create(plan.link.parent, plan.creation, descriptor)
            except children.RefusedError:
                with netns.entered(namespace):
                    if links.exists(layout.name):
                        raise CniError(Code.BAD_VARIABLE, f"the pod has a link {layout.name} already") from None
                raise
        with netns.entered(namespace), Netlink() as netlink:
            layout.apply(netlink, plan.configuration)

    def disconnect(self, link: PodLink) -> bool:
        return pod_links.remove_recorded(link.parent, link.layout.index)

    def is_connected(self, link: PodLink) -> bool:
        return any(child.link.index == link.layout.index for child in children.find(link.parent))
