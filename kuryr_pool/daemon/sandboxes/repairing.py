"""Gives a running pod back the links, addresses and routes that something has removed."""

import logging

from kuryr_pool.daemon.errors import CniError
from kuryr_pool.daemon.kernel import addressing, links, netns
from kuryr_pool.daemon.kernel.netlink import Netlink
from kuryr_pool.daemon.links.kinds import LinkKinds
from kuryr_pool.daemon.links.plan import PodInterface, PodLink
from kuryr_pool.daemon.sandboxes.attaching import Attacher
from kuryr_pool.daemon.sandboxes.extras import Extras
from kuryr_pool.daemon.state.attachment import Attachment
from kuryr_pool.daemon.state.shared import SharedState

LOG = logging.getLogger(__name__)

_LASTING = 2  # passes in a row; a sandbox that is ending fails one


class Repairer:
    """One thread calls `repair`, every few seconds. What cannot be put back makes the port broken, with the reason."""

    def __init__(self, state: SharedState, kinds: LinkKinds, attacher: Attacher, extras: Extras) -> None:
        self._state = state
        self._kinds = kinds
        self._attacher = attacher
        self._extras = extras
        # When it was last found so: its namespace's fingerprint, and how many links it was to have.
        self._sound: dict[Attachment, tuple[int, int]] = {}
        self._failures: dict[Attachment, int] = {}
        self._unchanged: set[Attachment] = set()  # since a pass found nothing to do for them

    def suspect(self) -> None:
        """Have the next repair look at every pod."""
        self._unchanged.clear()

    def repair(self) -> None:
        attachments = self._attacher.attachments()
        self._unchanged.intersection_update(attachments)
        if len(self._unchanged) == len(attachments):
            return
        self._sound = {one: self._sound[one] for one in attachments if one in self._sound}
        self._failures = {one: self._failures.get(one, 0) for one in attachments}
        with Netlink() as on_node:
            for attachment in (one for one in attachments if one not in self._unchanged):
                with self._attacher.undisturbed(attachment) as running:
                    if running:
                        self._note(attachment, self._try(on_node, attachment))

    def _try(self, on_node: Netlink, attachment: Attachment) -> str | None:
        try:
            for link in attachment.links:
                self._kinds.pod_side(link).repair_node_end(on_node, link)
            for link in self._extras.closed(attachment):
                self._kinds.pod_side(link).disconnect(link)
            if netns.identify(attachment.netns) == attachment.inode:
                self._repair_inside(attachment, self._extras.open_links(attachment))
        except (OSError, CniError) as error:
            return f"its pod's network is damaged, and cannot be repaired: {error}"
        return None

    def _note(self, attachment: Attachment, damage: str | None) -> None:
        self._failures[attachment] = self._failures[attachment] + 1 if damage else 0
        if attachment.links and (damage is None or self._failures[attachment] >= _LASTING):
            with self._state.lock:
                self._state.ports.saw_damage(attachment.links[0].port_id, damage)

    def _repair_inside(self, attachment: Attachment, wanted: list[PodLink]) -> None:
        with netns.entered(attachment.netns), Netlink() as netlink:
            if (addressing.fingerprint(netlink), len(wanted)) == self._sound.get(attachment):
                if any(link.routed for link in wanted):  # Without a veth to the node, its changes are not heard.
                    self._unchanged.add(attachment)
                return
            present = links.indexes()
            lacked = [what for link in wanted for what in link.layout.restore(netlink)]
            fingerprint = addressing.fingerprint(netlink)
            unknown = [gap.what for link in wanted for gap in link.layout.unrecoverable(netlink)]
        if lacked:
            LOG.warning("Repaired the network of pod %s: %s", attachment.pod_name, "; ".join(lacked))
        lost = [link for link in wanted if link.layout.index not in present]
        for link in lost:
            self._reconnect(attachment, link)
        if unknown:
            raise OSError("; ".join(unknown))
        if not (lost or lacked):
            self._sound[attachment] = fingerprint, len(wanted)

    def _reconnect(self, attachment: Attachment, link: PodLink) -> None:
        side, name = self._kinds.pod_side(link), link.layout.name
        with self._state.lock:
            local = self._state.ports.by_id[link.port_id]
        if side.is_connected(link) or local.release:  # The pod has moved the link, or is to give it up.
            return
        lower = local.lower
        if not (local.listed and local.port and lower and (link.routed or lower.parent == link.parent)):
            raise OSError(f"{name} is gone, and its port is not plugged")
        if link.layout.bare_routes:
            raise OSError(f"{name} is gone")
        side.connect(side.plan(PodInterface(local.port, lower, name), link.layout), attachment.netns)
        LOG.warning("Repaired the network of pod %s: %s was gone", attachment.pod_name, name)
