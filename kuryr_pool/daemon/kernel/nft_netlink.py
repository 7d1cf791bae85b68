"""The few nftables requests that cannot wait 20 ms for the program nft, or must come from a socket that stays open."""

import errno
import itertools
import socket
import struct
from collections.abc import Iterable, Iterator

from pyroute2.netlink import NETLINK_NETFILTER, NLA_F_NESTED, NLM_F_APPEND, NLM_F_CREATE, NLM_F_DUMP, NLM_F_REQUEST
from pyroute2.netlink.nfnetlink import NFNL_SUBSYS_NFTABLES
from pyroute2.netlink.nfnetlink import nftsocket as nft

from kuryr_pool.daemon.errors import NodeError
from kuryr_pool.daemon.kernel.netlink import HEADER, Netlink, attribute, attributes

PREROUTING, FORWARD = 0, 2  # hooks
MARK, IIFNAME, OIFNAME = 3, 6, 7  # what a rule can load
_FAMILIES = {"inet": 1, "ip": 2, "ip6": 10}
_BATCH_BEGIN, _BATCH_END = 0x10, 0x11
_OWNER = 2  # a table's flag
_DROP, _ACCEPT, _GOTO = 0, 1, -4
_VERDICT_REGISTER, _REGISTER = 0, 1
_ELEMENTS_A_MESSAGE = 400  # an attribute's length has 16 bits
_BODY = HEADER.size + 4


def connect() -> Netlink:
    try:
        return Netlink(NETLINK_NETFILTER)
    except OSError as error:
        raise NodeError(f"the kernel lacks nftables (CONFIG_NF_TABLES): {error}") from None


def commit(netlink: Netlink, requests: bytes) -> None:
    """All of them take effect, or none. Closing the socket afterwards would wait for the kernel's readers."""
    if requests:
        subsystem = struct.pack("!BBH", socket.AF_UNSPEC, 0, NFNL_SUBSYS_NFTABLES)
        begin, end = (HEADER.pack(_BODY, kind, NLM_F_REQUEST, 0, 0) + subsystem for kind in (_BATCH_BEGIN, _BATCH_END))
        try:
            netlink.change(begin + requests + end)
        except OSError as error:
            raise NodeError(f"nftables: {error}") from None


class Table:
    """Encodes the requests about one table, and reads from it."""

    def __init__(self, family: str, name: str) -> None:
        self._family, self._name = _FAMILIES[family], _text(1, name)

    def exists(self, netlink: Netlink) -> bool:
        return bool(self._get(netlink, nft.NFT_MSG_GETTABLE, 0))

    def count_rules(self, netlink: Netlink) -> int:
        return len(self._get(netlink, nft.NFT_MSG_GETRULE, NLM_F_DUMP))

    def names(self, netlink: Netlink) -> dict[str, str]:
        """The kind of each chain, named set and counter."""
        kinds = {"chain": (nft.NFT_MSG_GETCHAIN, 3), "set": (nft.NFT_MSG_GETSET, 2), "counter": (nft.NFT_MSG_GETOBJ, 2)}
        found = {
            _read_text(reply[field]): kind
            for kind, (request, field) in kinds.items()
            for reply in self._get(netlink, request, NLM_F_DUMP)
        }
        return {name: kind for name, kind in found.items() if not name.startswith("__")}

    def counters(self, netlink: Netlink) -> dict[str, int]:
        """The packets that each has counted."""
        found = self._get(netlink, nft.NFT_MSG_GETOBJ, NLM_F_DUMP)
        return {_read_text(one[2]): int.from_bytes(dict(attributes(one[4]))[2]) for one in found}

    def keys(self, netlink: Netlink, name: str) -> Iterator[bytes]:
        for reply in self._get(netlink, nft.NFT_MSG_GETSETELEM, NLM_F_DUMP, _text(2, name)):
            for _, element in attributes(reply.get(3, b"")):
                yield dict(attributes(dict(attributes(element))[1]))[1]

    def add(self, name: str, keys: Iterable[bytes]) -> bytes:
        return self._elements(nft.NFT_MSG_NEWSETELEM, NLM_F_CREATE, name, (_value(1, key) for key in keys))

    def add_verdicts(self, name: str, chains: Iterable[tuple[bytes, str | None]]) -> bytes:
        """Each key leads to a chain, or with None to `accept`."""
        elements = (_value(1, key) + _verdict(2, _GOTO if chain else _ACCEPT, chain) for key, chain in chains)
        return self._elements(nft.NFT_MSG_NEWSETELEM, NLM_F_CREATE, name, elements)

    def remove(self, name: str, keys: Iterable[bytes]) -> bytes:
        return self._elements(nft.NFT_MSG_DELSETELEM, 0, name, (_value(1, key) for key in keys))

    def flush(self, name: str) -> bytes:
        return self._request(nft.NFT_MSG_DELSETELEM, 0, _text(2, name))

    def create_owned(self) -> bytes:
        """Nobody else can change or flush such a table, and it ends with the socket that made it (Linux 5.13)."""
        return self._request(nft.NFT_MSG_NEWTABLE, NLM_F_CREATE, _number(2, _OWNER))

    def create_chain(self, name: str, hook: int, priority: int) -> bytes:
        place = _nested(4, _number(1, hook), _number(2, priority))
        return self._request(nft.NFT_MSG_NEWCHAIN, NLM_F_CREATE, _text(3, name), place, _text(7, "filter"))

    def drop_if(self, chain: str, *conditions: bytes) -> bytes:
        drop = _expression("immediate", _number(1, _VERDICT_REGISTER), _verdict(2, _DROP))
        flags = NLM_F_CREATE | NLM_F_APPEND
        return self._request(nft.NFT_MSG_NEWRULE, flags, _text(2, chain), _nested(4, *conditions, drop))

    def _elements(self, kind: int, flags: int, name: str, elements: Iterator[bytes]) -> bytes:
        chunks = iter(lambda: [_nested(1, one) for one in itertools.islice(elements, _ELEMENTS_A_MESSAGE)], [])
        return b"".join(self._request(kind, flags, _text(2, name), _nested(3, *chunk)) for chunk in chunks)

    def _request(self, kind: int, flags: int, *more: bytes) -> bytes:
        body = b"".join([bytes([self._family, 0, 0, 0]), self._name, *more])
        return (
            HEADER.pack(HEADER.size + len(body), NFNL_SUBSYS_NFTABLES << 8 | kind, NLM_F_REQUEST | flags, 0, 0) + body
        )

    def _get(self, netlink: Netlink, kind: int, flags: int, *more: bytes) -> list[dict[int, bytes]]:
        try:
            # Some dumps cover every table, whichever is named.
            replies = netlink.query(self._request(kind, flags, *more), containing=self._name)
        except OSError as error:
            if error.errno == errno.ENOENT:
                return []
            raise
        found = [dict(attributes(reply[_BODY:])) for reply in replies]
        return [reply for reply in found if attribute(1, reply[1]) == self._name]


def name_begins(link: int, prefix: str, *, negated: bool = False) -> bytes:
    return _load(link) + _compare(prefix.encode(), negated)


def lacks_mark(mask: int) -> bytes:
    operands = _number(3, 4), _value(4, struct.pack("=I", mask)), _value(5, bytes(4))
    masking = _expression("bitwise", _number(1, _REGISTER), _number(2, _REGISTER), *operands)
    return _load(MARK) + masking + _compare(bytes(4), negated=False)


def _load(key: int) -> bytes:
    return _expression("meta", _number(1, _REGISTER), _number(2, key))


def _compare(value: bytes, negated: bool) -> bytes:
    return _expression("cmp", _number(1, _REGISTER), _number(2, negated), _value(3, value))


def _expression(name: str, *fields: bytes) -> bytes:
    return _nested(1, _text(1, name), _nested(2, *fields))


def _verdict(kind: int, code: int, chain: str | None = None) -> bytes:
    return _nested(kind, _nested(2, _number(1, code), _text(2, chain) if chain else b""))


def _value(kind: int, data: bytes) -> bytes:
    return _nested(kind, attribute(1, data))


def _nested(kind: int, *parts: bytes) -> bytes:
    return attribute(kind | NLA_F_NESTED, *parts)


def _number(kind: int, value: int) -> bytes:
    return attribute(kind, struct.pack("!i", value))


def _text(kind: int, text: str) -> bytes:
    return attribute(kind, text.encode(), b"\0")


def _read_text(data: bytes) -> str:
    return data.rstrip(b"\0").decode(errors="replace")
