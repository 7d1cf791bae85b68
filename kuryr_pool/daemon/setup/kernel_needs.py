"""Tries what the routed link needs of the kernel, in a namespace that is thrown away."""

import os

from kuryr_pool.daemon.errors import NodeError
from kuryr_pool.daemon.kernel import links, netns, nftables, rules
from kuryr_pool.daemon.kernel.netlink import Netlink
from kuryr_pool.daemon.kernel.rules import Rule
from kuryr_pool.model import kernels

_INDEX, _MTU = 100, 1500
_FILTER, _NAT = "type filter hook output priority 0;", "type nat hook postrouting priority 100;"
_PARTS_OF_THE_FILTER = {
    "connection tracking (CONFIG_NFT_CT, the module nft_ct)": f"{_FILTER} ct state new accept;",
    "address translation (CONFIG_NFT_NAT, the modules nft_nat and nft_chain_nat)": f"{_NAT} snat to ip saddr;",
    "masquerading (CONFIG_NFT_MASQ, the module nft_masq)": f"{_NAT} masquerade;",
}


def require(*, vlans: bool, ipv6: bool) -> None:
    """Raises NodeError, which names all that is missing."""
    if kernels.is_too_old(release := os.uname().release):
        raise NodeError(f"the kernel is {release}, and must be at least {kernels.OLDEST}")
    trials = {
        "veth links (CONFIG_VETH, the module veth)": links.create_veth("one", "other", _MTU, _INDEX),
        "IPv4 policy routing (CONFIG_IP_MULTIPLE_TABLES)": rules.add(Rule(4, 1, link="one", table=1)),
    }
    if ipv6:
        trials["IPv6 policy routing (CONFIG_IPV6_MULTIPLE_TABLES)"] = rules.add(Rule(6, 1, link="one", table=1))
    if vlans:
        trials["VLAN links (CONFIG_VLAN_8021Q, the module 8021q)"] = links.create_vlan("tagged", _INDEX, 1)
    lacks = []
    with netns.scratch(), Netlink() as netlink:
        for need, request in trials.items():
            try:
                netlink.change(request)
            except OSError:
                lacks.append(need)
    if lacks:
        raise NodeError(f"the kernel lacks {' and '.join(lacks)}")


def require_for_filter() -> None:
    """Call once nft has refused our table. All that it says of a missing module is "No such file or directory"."""
    with netns.scratch():
        if _takes(_FILTER) and (lacks := [need for need, chain in _PARTS_OF_THE_FILTER.items() if not _takes(chain)]):
            raise NodeError(f"the kernel's nftables lacks {' and '.join(lacks)}")


def _takes(chain: str) -> bool:
    try:
        nftables.nft(f"table ip trial {{ chain trial {{ {chain} }}; }}", "--check")
    except NodeError:
        return False
    return True
