"""The policy table in the kernel. nft makes its parts; pods and peers come and go by netlink, which is far quicker."""

from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cached_property

from kuryr_pool.daemon.filtering.chains import HOOKS, LINKS, MAP, Part, Parts
from kuryr_pool.daemon.guard import forwarding
from kuryr_pool.daemon.kernel import nft_netlink, nftables
from kuryr_pool.daemon.kernel.netlink import Netlink

TABLE = nft_netlink.Table("inet", forwarding.POLICY_TABLE)
_PLACE = f"inet {forwarding.POLICY_TABLE}"
STANDS = f"add chain {_PLACE} forward {{ policy accept; }}\n"  # Only a chain that is on its hook takes a policy.

Links = Mapping[str, str | None]  # by a pod's link: its chain, or None if it is open
Elements = Callable[[Part], frozenset[bytes]]


class PolicyTable:
    """The caller does the locking. After an error it knows nothing, and the next `install` rewrites all."""

    def __init__(self) -> None:
        self._parts: Parts = {}
        self._links: dict[str, str | None] | None = None  # None unless the table is as we know it
        self._elements: dict[str, frozenset[bytes]] = {}
        self._strays = False

    @cached_property
    def _netlink(self) -> Netlink:
        return nft_netlink.connect()

    @property
    def is_installed(self) -> bool:
        return self._links is not None

    def exists(self) -> bool:
        return TABLE.exists(self._netlink)

    def verify(self) -> None:
        """Notice that somebody has flushed the table, or added or removed a rule."""
        expected = sum(len(part.content) for part in (*HOOKS, *self._parts.values()) if part.kind == "chain")
        if self.is_installed and TABLE.count_rules(self._netlink) != expected:
            self.forget()

    def forget(self) -> None:
        self._parts, self._links, self._elements = {}, None, {}

    def add(self, parts: Parts) -> None:
        """Make those that are missing. No packet meets them before `install`. After an error, none was made."""
        missing = [part for name, part in parts.items() if name not in self._parts]
        if missing or not (self.is_installed or self._parts):
            nftables.nft(_script([MAP, *missing]))
            self._parts |= parts

    def probe(self) -> None:
        """Raises NodeError if the node can make no part at all."""
        nftables.nft(_script([MAP]))

    def install(self, links: Links, elements: Elements) -> None:
        """Call once the chains are added. Every link and set changes in one transaction."""
        wanted = {name: elements(part) for name, part in self._parts.items() if part.peers}
        requests = [_set_changes(name, self._elements.get(name), members) for name, members in wanted.items()]
        was_installed = self.is_installed
        self._commit(b"".join([*requests, _link_changes(self._links, links)]), links)
        self._elements = wanted
        if not was_installed:
            self._links = None
            nftables.nft(_script(HOOKS))
            self._links, self._strays = dict(links), True

    def is_ready_for(self, parts: Parts) -> bool:
        return self.is_installed and all(
            name in (self._elements if parts[name].peers else self._parts) for name in parts
        )

    def enter(self, link: str, chain: str | None) -> None:
        """Call if it `is_ready_for` the chain's parts."""
        assert self._links is not None
        links = {**self._links, link: chain}
        self._commit(_link_changes(self._links, links), links)

    def prune(self, wanted: Collection[str]) -> None:
        """Delete the parts that no link leads to any more, and what an earlier process left."""
        present = TABLE.names(self._netlink) if self._strays else {one.name: one.kind for one in self._parts.values()}
        kept = {*wanted, LINKS, *(hook.name for hook in HOOKS)}
        if unused := {name: kind for name, kind in present.items() if name not in kept}:
            forwarding.prune_policy_table(unused)
            for name in unused:
                self._parts.pop(name, None)
                self._elements.pop(name, None)
        self._strays = False

    def remove(self) -> None:
        self.forget()
        if self.exists():
            forwarding.remove_policy_table()

    def close(self) -> None:
        if netlink := vars(self).pop("_netlink", None):
            netlink.close()

    def _commit(self, requests: bytes, links: Links) -> None:
        try:
            nft_netlink.commit(self._netlink, requests)
        except BaseException:
            self.forget()
            raise
        self._links = dict(links)


def _script(parts: Iterable[Part]) -> str:
    """It gives the same result whether or not the parts are there, in one transaction."""
    declared, emptied, filled = [], [], []
    for part in parts:
        declared.append(f"{part.kind} {part.name} {{ {part.declaration} }}")
        emptied += [f"flush {part.kind} {_PLACE} {part.name}"] if part.content else []
        if part.kind == "chain":
            filled += [f"add rule {_PLACE} {part.name} {rule}" for rule in part.content]
        elif part.content:
            filled.append(f"add element {_PLACE} {part.name} {{ {', '.join(part.content)} }}")
    return "\n".join([f"table {_PLACE} {{", *declared, "}", *emptied, *filled, ""])


def _set_changes(name: str, present: frozenset[bytes] | None, wanted: frozenset[bytes]) -> bytes:
    if present is None:
        return TABLE.flush(name) + TABLE.add(name, wanted)
    return b"" if present is wanted else TABLE.remove(name, present - wanted) + TABLE.add(name, wanted - present)


def _link_changes(present: Links | None, wanted: Links) -> bytes:
    before = (present or {}).items()
    gone = TABLE.remove(LINKS, (_key(link) for link, _ in before - wanted.items()))
    new = TABLE.add_verdicts(LINKS, ((_key(link), chain) for link, chain in wanted.items() - before))
    return (TABLE.flush(LINKS) if present is None else gone) + new


def _key(link: str) -> bytes:
    return link.encode().ljust(16, b"\0")
