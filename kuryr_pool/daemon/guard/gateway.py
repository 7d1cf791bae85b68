"""The gateway's link, addresses, routes and rules, and the node's own settings that it needs."""

from collections.abc import Collection, Iterable
from typing import Protocol

from kuryr_pool.daemon.errors import UnprovenError
from kuryr_pool.daemon.guard.veths import OUR_ALIAS
from kuryr_pool.daemon.kernel import addressing, links, netns
from kuryr_pool.daemon.kernel.addressing import Address, KernelRoute
from kuryr_pool.daemon.kernel.links import Link
from kuryr_pool.daemon.kernel.netlink import Netlink
from kuryr_pool.daemon.switch.database import Switch

NAME = "kuryr-gw"
_UNLESS_FORWARDING, _ALWAYS = 1, 2  # values of accept_ra


class RuleSet(Protocol):
    """The table or the chains that bear our name."""

    program: str

    def rules(self) -> list[str]: ...

    def erase(self) -> None: ...


def remove_link(switch: Switch) -> None:
    """Ours has our mark, as the owner of its row on the switch or as the alias of its VLAN link."""
    if row := switch.interfaces.get(NAME):
        if not row.ours:
            raise UnprovenError(f"the switch port {NAME} lacks our mark, so it stays")
        switch.remove(row)
        return
    with Netlink() as netlink:
        link = links.find(netlink, NAME)
        # The switch itself removes the link of a row that has gone.
        if link and link.kind not in ("openvswitch", "tun"):
            if link.alias != OUR_ALIAS:
                raise UnprovenError(f"the link {NAME} lacks our mark, so it stays")
            links.delete(netlink, link)


def remove_addresses(netlink: Netlink, link: Link, addresses: Collection[Address]) -> None:
    if addresses and link.alias != OUR_ALIAS:
        raise UnprovenError(f"the link {link.name} lacks our mark, so its addresses stay")
    netlink.change(b"".join(addressing.remove_address(link.index, address) for address in addresses))


def remove_routes(netlink: Netlink, link: Link, routes: Iterable[KernelRoute]) -> None:
    """The kernel deletes a route only if it has our protocol number, which the request names."""
    netlink.change(b"".join(addressing.remove_route(link.index, route) for route in routes))


def require_own_rules(rule_set: RuleSet) -> None:
    rules = rule_set.rules()
    if rules and not any(NAME in rule for rule in rules):
        raise UnprovenError(f"{rule_set.program} has rules under our name that are not about {NAME}, so they stay")


def remove_rules(rule_set: RuleSet) -> None:
    require_own_rules(rule_set)
    rule_set.erase()


def enable_forwarding(versions: Collection[int]) -> None:
    """These settings belong to the whole node, and others may come to rely on them. So they are never set back."""
    if 4 in versions:
        netns.set_sysctl("ipv4/ip_forward", 1)
        # Service traffic leaves by the link it came in on, and a redirect would teach pods to go around.
        netns.set_sysctl("ipv4/conf/all/send_redirects", 0)
        netns.set_sysctl(f"ipv4/conf/{NAME}/send_redirects", 0)
    if 6 in versions and netns.sysctl("ipv6/conf/all/forwarding") == 0:
        # Forwarding makes the kernel drop the routes that routers advertised, and ignore them from then on.
        for name in ("default", *links.names()):
            accept_ra = f"ipv6/conf/{name}/accept_ra"
            if netns.sysctl(accept_ra) == _UNLESS_FORWARDING and netns.sysctl(f"ipv6/conf/{name}/forwarding") == 0:
                netns.set_sysctl(accept_ra, _ALWAYS)
        netns.set_sysctl("ipv6/conf/all/forwarding", 1)
