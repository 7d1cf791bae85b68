"""Tries what the routed link needs of the kernel, in a namespace that is thrown away."""

from kuryr_pool.daemon.errors import NodeError
from kuryr_pool.daemon.kernel import links, netns, rules
from kuryr_pool.daemon.kernel.netlink import Netlink
from kuryr_pool.daemon.kernel.rules import Rule

_INDEX, _MTU = 100, 1500


def require(*, vlans: bool, ipv6: bool) -> None:
    """Raises NodeError, which names all that is missing."""
    trials = {
        "veth links (CONFIG_VETH)": links.create_veth("one", "other", _MTU, _INDEX),
        "IPv4 policy routing (CONFIG_IP_MULTIPLE_TABLES)": rules.add(Rule(4, 1, link="one", table=1)),
    }
    if ipv6:
        trials["IPv6 policy routing (CONFIG_IPV6_MULTIPLE_TABLES)"] = rules.add(Rule(6, 1, link="one", table=1))
    if vlans:
        trials["VLAN links (CONFIG_VLAN_8021Q)"] = links.create_vlan("tagged", _INDEX, 1)
    lacks = []
    with netns.scratch(), Netlink() as netlink:
        for need, request in trials.items():
            try:
                netlink.change(request)
            except OSError:
                lacks.append(need)
    if lacks:
        raise NodeError(f"the kernel lacks {' and '.join(lacks)}")
