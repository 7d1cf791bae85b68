"""The PeerSet: some of the addresses that NetworkPolicies' selectors stand for. It is made from the pods alone."""

import contextlib
from dataclasses import dataclass
from typing import Annotated, NamedTuple

from msgspec import Meta, field

from kuryr_pool.model import API_VERSION
from kuryr_pool.model.addresses import IpAddress, address_text, parse_address
from kuryr_pool.model.reading import FormatError, Json
from kuryr_pool.model.stored import Versioned, dump, load_version

VERSION = 1
GROUP_LABEL = "pool.kuryr.openstack.org/group"  # a node watches the groups that its pods need
MOST_MEMBERS = 500


class StoredPeerSet(Versioned):
    """Written by the controller. Addresses that NetworkPolicies' selectors stand for."""

    members: Annotated[
        dict[str, list[str]], Meta(description="By a selector's digest: ADDRESS, or for a named port ADDRESS NUMBER.")
    ] = field(default_factory=dict)


class Member(NamedTuple):
    query: str  # its key
    address: IpAddress
    port: int = 0


@dataclass(frozen=True, slots=True)
class PeerSet:
    name: str
    version: str
    members: frozenset[Member]  # none, if it cannot be read or no node would find it

    @property
    def key(self) -> str:
        return self.name

    @property
    def group(self) -> str:
        return _group(self.name)


def peer_set_name(group: str, number: int) -> str:
    return f"{group}-{number}"


def parse_peer_set(document: Json) -> PeerSet:
    """It never fails: to keep the last readable state would keep rights that may have ended."""
    metadata, members = document["metadata"], frozenset[Member]()
    with contextlib.suppress(FormatError):
        stored = load_version(document.get("spec"), StoredPeerSet, VERSION, "it")
        if (metadata.get("labels") or {}).get(GROUP_LABEL) == _group(metadata["name"]):
            members = frozenset(_member(query, text) for query, texts in stored.members.items() for text in texts)
    return PeerSet(metadata["name"], metadata["resourceVersion"], members)


def dump_peer_set(name: str, members: frozenset[Member]) -> Json:
    texts: dict[str, list[str]] = {}
    for query, text, port in sorted((one.query, address_text(one.address), one.port) for one in members):
        texts.setdefault(query, []).append(f"{text} {port}" if port else text)
    metadata = {"name": name, "labels": {GROUP_LABEL: _group(name)}}
    spec = dump(StoredPeerSet(VERSION, texts))
    return {"apiVersion": API_VERSION, "kind": "PeerSet", "metadata": metadata, "spec": spec}


def _group(name: str) -> str:
    return name.rpartition("-")[0]


def _member(query: str, text: str) -> Member:
    address, _, port = text.partition(" ")
    if port and not (port.isascii() and port.isdecimal() and len(port) <= 5 and 0 < int(port) < 2**16):
        raise FormatError(f"{port!r:.20} is not a port")
    return Member(query, parse_address(address), int(port or 0))
