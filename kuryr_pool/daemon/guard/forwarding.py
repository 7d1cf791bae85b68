"""What decides whether the node forwards a packet: its settings, our filter's tables, and others' forward chains."""

import re
from collections.abc import Collection, Mapping

from kuryr_pool.daemon.errors import UnprovenError
from kuryr_pool.daemon.guard import veths
from kuryr_pool.daemon.guard.gateway import NAME
from kuryr_pool.daemon.guard.routed import POD_PREFIX, PORT_PREFIX
from kuryr_pool.daemon.kernel import links, netns, nftables

TABLE, POLICY_TABLE = "kuryr_pool", "kuryr_pool_policy"
OUR_COMMENT = "kuryr-pool"  # on a rule of ours in somebody else's chain
_UNLESS_FORWARDING, _ALWAYS = 1, 2  # values of accept_ra
_STRICT = 1  # a value of rp_filter
_PODS_LINKS = (POD_PREFIX, PORT_PREFIX, *veths.PREFIXES, "bwp")


def enable(versions: Collection[int]) -> None:
    """These settings belong to the whole node, and others may come to rely on them. So they are never set back."""
    if 4 in versions:
        netns.set_sysctl("ipv4/ip_forward", 1)
        # A strict check of a packet's source would find the way back by the pod's port, unless it heeds our mark.
        everywhere = netns.sysctl("ipv4/conf/all/rp_filter") or 0
        for name in (name for name in links.names() if not name.startswith(_PODS_LINKS)):
            if max(everywhere, netns.sysctl(f"ipv4/conf/{name}/rp_filter") or 0) == _STRICT:
                netns.set_sysctl(f"ipv4/conf/{name}/src_valid_mark", 1)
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
    """In one transaction, so no packet meets the node without them. None removes the table.

    Only the chains are made anew: a packet on its way through an old one would find a deleted set empty.
    """
    script = ""
    for version, body in bodies.items():
        place = f"{nftables.FAMILY[version]} {TABLE}"
        listing = nftables.nft(f"list table {place}", "--terse", check=False)
        chains = dict(re.findall(r"^\tchain (\w+) \{(.*?)^\t\}", listing, re.MULTILINE | re.DOTALL))
        rules = [
            line for text in chains.values() for line in text.splitlines() if line.strip() and " hook " not in line
        ]
        if rules and not any(f'"{name}' in rule for rule in rules for name in (NAME, POD_PREFIX)):
            raise UnprovenError(f"nft has a table {place} whose rules are not about our links, so it stays")
        script += f"table {place}\n"
        if body is None:
            script += f"delete table {place}\n"
        else:
            script += f"flush table {place}\n" + "".join(f"delete chain {place} {name}\n" for name in chains)
            script += f"table {place} {{\n{body}\n}}\n"
    nftables.nft(script + filling)


def prune_policy_table(kinds: Mapping[str, str]) -> None:
    """Delete these parts, given by name. The kernel refuses if a link still leads to one."""
    # A name that nft would not take as one word is not ours.
    ours = {name: kind for name, kind in kinds.items() if re.fullmatch(r"\w+_\w+", name, re.ASCII)}
    script = [f"flush chain inet {POLICY_TABLE} {name}" for name, kind in ours.items() if kind == "chain"]
    script += [f"delete {kind} inet {POLICY_TABLE} {name}" for name, kind in ours.items()]
    nftables.nft("\n".join(script))


def remove_policy_table() -> None:
    """The rules go first: a packet on its way through them would find the deleted map empty, and be dropped."""
    for verb in ("flush", "delete"):
        nftables.nft(f"table inet {POLICY_TABLE}\n{verb} table inet {POLICY_TABLE}")
