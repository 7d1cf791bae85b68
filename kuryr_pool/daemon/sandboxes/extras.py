"""An extra interface passes no filter of ours. So an isolated pod has no link for one that is on a pod subnet.

To set the link down would not do: a pod with CAP_NET_ADMIN in a user namespace could raise it.
"""

from collections.abc import Collection

from kuryr_pool.daemon.filtering.enforcer import Enforcer
from kuryr_pool.daemon.links.plan import PodLink
from kuryr_pool.daemon.state.attachment import Attachment
from kuryr_pool.daemon.state.shared import SharedState
from kuryr_pool.model.address_set import CLOUD


class Extras:
    def __init__(self, state: SharedState, enforcer: Enforcer) -> None:
        self._state = state
        self._enforcer = enforcer

    def closed(self, attachment: Attachment) -> list[PodLink]:
        """The links that it must not have."""
        if not (_has_extras(attachment) and self._enforcer.isolates(attachment)):
            return []
        main, *extras = attachment.links
        spec = self._state.ports.spec
        ranges = [address.network for address in main.layout.addresses]
        if spec and spec.gateway:
            ranges += [*spec.gateway.pod_ranges, *(address.subnet.cidr for address in spec.gateway.port.addresses)]
        else:  # The pods' subnets are among these.
            ranges += self._state.address_sets.get(CLOUD, ())
        return [one for one in extras if any(own.ip in cidr for own in one.layout.addresses for cidr in ranges)]

    def open_links(self, attachment: Attachment) -> list[PodLink]:
        """The links that it should have. While the policies are not known, an extra one is in neither list."""
        if _has_extras(attachment) and self._enforcer.isolates(attachment) is None:
            return list(attachment.links[:1])
        closed = self.closed(attachment)
        return [link for link in attachment.links if link not in closed]

    def closed_ports(self, attachments: Collection[Attachment]) -> tuple[str, ...]:
        return tuple(sorted(link.port_id for attachment in attachments for link in self.closed(attachment)))


def _has_extras(attachment: Attachment) -> bool:
    return len(attachment.links) > 1 and attachment.links[0].routed
