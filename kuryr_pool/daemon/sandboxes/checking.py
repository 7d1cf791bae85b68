"""CHECK: how a sandbox differs from what ADD gave it. `result` is the whole chain's, whose changes are allowed."""

from collections.abc import Iterator

from kuryr_pool.daemon.kernel import addressing, links, netns
from kuryr_pool.daemon.kernel.addressing import MAIN_TABLE
from kuryr_pool.daemon.kernel.netlink import Netlink
from kuryr_pool.daemon.links.plan import PodLink
from kuryr_pool.daemon.state.attachment import Attachment
from kuryr_pool.model.reading import Json


def differences(attachment: Attachment, wanted: list[PodLink], result: Json) -> list[str]:
    """`wanted` are those of its links that it should have."""
    if netns.identify(attachment.netns) != attachment.inode:
        return ["its network namespace is gone"]
    with netns.entered(attachment.netns), Netlink() as netlink:
        return list(_differences(netlink, wanted, result))


def is_as_listed(path: str, ifname: str, result: Json) -> bool:
    """Whether a sandbox that we have no record of has its link, and the addresses in the result."""
    with netns.entered(path), Netlink() as netlink:
        link = links.find(netlink, ifname)
        present = {str(address.ip) for _, address in addressing.addresses(netlink)}
    listed = {str(entry.get("address")).partition("/")[0] for entry in result["ips"]}
    return link is not None and link.up and bool(listed) and listed <= present


def _differences(netlink: Netlink, wanted: list[PodLink], result: Json) -> Iterator[str]:
    # A later plugin may have dropped a route, or made its own to the same place.
    needed = {str(route.get("dst")) for route in result["routes"]}
    needed -= {str(route.destination) for route in addressing.routes(netlink) if route.table == MAIN_TABLE}
    for layout in (link.layout for link in wanted):
        gaps = (gap for gap in layout.gaps(netlink) if gap.table == MAIN_TABLE)
        yield from (gap.what for gap in gaps if not gap.destination or str(gap.destination) in needed)
        found = links.find(netlink, layout.name)
        listed = [entry for entry in result["interfaces"] if entry.get("name") == layout.name and entry.get("sandbox")]
        if found and any(str(entry.get("mac", found.mac)).lower() != found.mac for entry in listed):
            yield f"{layout.name} has the MAC address {found.mac}"
