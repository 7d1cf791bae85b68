"""kube-proxy's IPVS mode, which we cannot serve.

IPVS takes a packet in at the input hook and sends it on as the node's own. So it would pass neither its sender's port
nor the policy table's forward chain. The node drops such packets, and says why.
"""

from kuryr_pool.daemon.guard.routed import POD_PREFIX
from kuryr_pool.daemon.kernel import links
from kuryr_pool.daemon.kernel.nftables import FAMILY

_LINK = "kube-ipvs0"
CAUSE = (
    f"kube-proxy runs in IPVS mode (the node has the link {_LINK}), which would take packets past security groups "
    "and NetworkPolicies. So this node's pods reach no Service, and its NodePorts do not reach them"
)


def is_in_use() -> bool:
    return links.exists(_LINK)


def chain(version: int, mark_bits: int) -> str:
    return f"""
        chain relayed_by_ipvs {{
            type filter hook output priority filter
            {FAMILY[version]} saddr @pods meta mark and {mark_bits} != 0 drop
            oifname "{POD_PREFIX}*" fib saddr type != local drop
        }}
    """
