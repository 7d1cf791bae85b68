"""A PortClaim as it is stored: what its author wrote, and the port that the controller keeps for it."""

import contextlib
import enum
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, NamedTuple

import msgspec

from kuryr_pool.model import API_GROUP
from kuryr_pool.model.addresses import IpAddress, parse_address
from kuryr_pool.model.reading import FormatError, Json
from kuryr_pool.model.spelling import respelt
from kuryr_pool.model.stored import Stored, load

FINALIZER = f"{API_GROUP}/in-use"
CLAIM_PREFIX = "claim:"  # before NAMESPACE/NAME, where that could be taken for a pod
_PORT_NAME = re.compile(rf"{CLAIM_PREFIX}([^/]+)/[^/]*/([^/]+)")
_LONGEST_PORT_NAME = 255


class ClaimId(NamedTuple):
    """What a port is kept for. A namesake of a deleted claim is another."""

    namespace: str
    uid: str


class ClaimState(enum.StrEnum):
    PENDING = "Pending"  # it has no port yet
    UNUSED = "Unused"
    WAITING = "Waiting"  # for the port's last pod or node to let go
    MOVING = "Moving"
    IN_USE = "InUse"
    FAILED = "Failed"
    TERMINATING = "Terminating"


class ClaimSpec(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """What the port is to have. With no addresses, Neutron chooses them."""

    addresses: Annotated[tuple[Annotated[str, msgspec.Meta(max_length=64)], ...], msgspec.Meta(max_length=2)] = ()
    floating_ip: Annotated[str, msgspec.Meta(max_length=255)] | None = msgspec.field(default=None, name="floatingIP")


class ClaimStatus(Stored):
    """Written by the controller, before any pod gets the port."""

    claim_uid: str = msgspec.field(default="", name="claimUID")  # a status that was restored with a copy is void
    state: str = ""
    message: str = ""
    port_id: str = msgspec.field(default="", name="portID")
    mac: str = ""
    addresses: tuple[str, ...] = ()
    security_groups: tuple[str, ...] = ()  # that the port had when it was last on a node
    floating_ip: str = msgspec.field(default="", name="floatingIP")
    pod: str = ""
    node: str = ""
    unneeded_since: str = ""  # by any pod, and by its StatefulSet; only of a claim that is kept for a time


@dataclass(frozen=True, slots=True)
class PortClaim:
    namespace: str
    name: str
    uid: str
    version: str = "0"
    spec: ClaimSpec = field(default_factory=ClaimSpec)
    addresses: tuple[IpAddress, ...] = ()  # those that the spec chooses
    fault: str = ""  # why the spec cannot be read
    status: ClaimStatus = field(default_factory=ClaimStatus)
    terminating: bool = False
    annotations: Mapping[str, str] = field(default_factory=dict)
    finalizers: tuple[str, ...] = ()
    owners: tuple[Json, ...] = ()

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def id(self) -> ClaimId:
        return ClaimId(self.namespace, self.uid)

    @property
    def port_name(self) -> str:
        """By which its port can be found in Neutron alone. No pod's name has a colon."""
        start, end = f"{CLAIM_PREFIX}{self.namespace}/", f"/{self.uid}"
        return start + self.name[: _LONGEST_PORT_NAME - len(start) - len(end)] + end

    def __str__(self) -> str:
        return self.key


def claim_in(port_name: str) -> ClaimId | None:
    return ClaimId(*found.groups()) if (found := _PORT_NAME.fullmatch(port_name)) else None


def parse_claim(document: Json) -> PortClaim:
    """Never raises: a claim that is wrong must keep its port, and so must be known."""
    metadata, spec, status, fault = document["metadata"], ClaimSpec(), ClaimStatus(), ""
    addresses: tuple[IpAddress, ...] = ()
    with contextlib.suppress(FormatError):  # It is written anew, from the books or from the port's name.
        stored = load(document.get("status") or {}, ClaimStatus, "The status")
        status = stored if stored.claim_uid == metadata["uid"] else status
    try:
        spec = _spec(document.get("spec") or {})
        addresses = tuple(parse_address(one.strip()) for one in spec.addresses)
        if len({one.version for one in addresses}) < len(addresses):
            raise FormatError("spec.addresses may have one IPv4 and one IPv6 address")
    except FormatError as error:
        addresses, fault = (), f"{error!s:.300}"
    return PortClaim(
        namespace=metadata["namespace"],
        name=metadata["name"],
        uid=metadata["uid"],
        version=metadata["resourceVersion"],
        spec=spec,
        addresses=addresses,
        fault=fault,
        status=status,
        terminating="deletionTimestamp" in metadata,
        annotations={key: text for key, text in (metadata.get("annotations") or {}).items() if "kuryr" in key},
        finalizers=tuple(metadata.get("finalizers") or ()),
        owners=tuple(metadata.get("ownerReferences") or ()),
    )


def _spec(written: Json) -> ClaimSpec:
    known = [one.encode_name for one in msgspec.structs.fields(ClaimSpec)]
    return load(respelt(written, known), ClaimSpec, "The spec")
