"""What decides whether the node forwards a packet: its settings, our filter's tables, and others' forward chains."""

from collections.abc import Collection, Mapping

from kuryr_pool.daemon.errors import UnprovenError
from kuryr_pool.daemon.guard.gateway import NAME
from kuryr_pool.daemon.guard.routed import POD_PREFIX
from kuryr_pool.daemon.kernel import links, netns, nftables

TABLE = "kuryr_pool"
OUR_COMMENT = "kuryr-pool"  # on a rule of ours in somebody else's chain
_UNLESS_FORWARDING, _ALWAYS = 1, 2  # values of accept_ra


def enable(versions: Collection[int]) -> None:
    """These settings belong to the whole node, and others may come to rely on them. So they are never set back."""
    if 4 in versions:
        netns.set_sysctl("ipv4/ip_forward", 1)
    if 6 in versions:
        # Without it a neighbour's unicast query for a pod goes unanswered. It acts only on proxy entries.
        netns.set_sysctl("ipv6/conf/all/proxy_ndp", 1)
    if 6 in versions and netns.sysctl("ipv6/conf/all/forwarding") == 0:
        # Forwarding makes the kernel drop the routes that routers advertised, and ignore them from then on.
        for name in ("default", *links.names()):
            accept_ra = f"ipv6/conf/{name}/accept_ra"
            if netns.sysctl(accept_ra) == _UNLESS_FORWARDING and netns.sysctl(f"ipv6/conf/{name}/forwarding") == 0:
                netns.set_sysctl(accept_ra, _ALWAYS)
        netns.set_sysctl("ipv6/conf/all/forwarding", 1)


def replace_tables(bodies: Mapping[int, str | None], filling: str = "") -> None:
    """In one transaction, so no packet meets the node without them. None removes the table."""
    script = ""
    for version, body in bodies.items():
        table = f"table {nftables.FAMILY[version]} {TABLE}"
        listing = nftables.nft(f"list {table}", "--terse", check=False)
        chains = [part for part in listing.split("\n\t}") if "\tchain " in part]
        rules = [line for chain in chains for line in chain.splitlines() if line[:2] == "\t\t" and " hook " not in line]
        if rules and not any(f'"{name}' in rule for rule in rules for name in (NAME, POD_PREFIX)):
            raise UnprovenError(f"nft has a {table} whose rules are not about our links, so it stays")
        script += f"{table}\ndelete {table}\n" + (f"{table} {{\n{body}\n}}\n" if body else "")
    nftables.nft(script + filling)
