"""The pod annotation that names a pod's ports."""

import hmac
from dataclasses import dataclass

from msgspec import field

from kuryr_pool.model import API_GROUP
from kuryr_pool.model.port import Port
from kuryr_pool.model.reading import (
    FormatError,
    text,
)
from kuryr_pool.model.stored import Mac, NeutronId, Stored, Versioned, from_text, load_version, to_text

VIFS_ANNOTATION = f"{API_GROUP}/vifs"
VERSION = 1
MAX_INTERFACES = 16
MAX_LENGTH = 16 * 1024


@dataclass(frozen=True, slots=True)
class Vif:
    """One interface. The MAC and addresses are for people: the daemon takes them from the inventory."""

    name: str
    port_id: str
    mac: str
    addresses: tuple[str, ...]

    @classmethod
    def on(cls, port: Port, name: str) -> "Vif":
        return cls(name, port.id, port.mac, tuple(address.with_prefix for address in port.addresses))


class _StoredVif(Stored, kw_only=True):
    name: str
    port_id: NeutronId = field(name="portID")
    mac: Mac
    addresses: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        link_name(self.name)


class _StoredAnnotation(Versioned, kw_only=True):
    pod_uid: str = field(name="podUID")
    interfaces: list[_StoredVif]
    signature: object = None  # a malformed one is only a wrong one

    def __post_init__(self) -> None:
        vifs = self.interfaces
        if not 1 <= len(vifs) <= MAX_INTERFACES:
            raise FormatError(f"it must list 1 to {MAX_INTERFACES} interfaces")
        if len({vif.name for vif in vifs}) < len(vifs) or len({vif.port_id for vif in vifs}) < len(vifs):
            raise FormatError("it lists an interface or a port twice")


def dump_vifs(pod_uid: str, vifs: tuple[Vif, ...], signing_key: str | None = None) -> str:
    """Raises FormatError for what `parse_vifs` would refuse."""
    interfaces = [_StoredVif(name=vif.name, port_id=vif.port_id, mac=vif.mac, addresses=vif.addresses) for vif in vifs]
    signature = _signature(signing_key, pod_uid, vifs) if signing_key else None
    annotation = to_text(_StoredAnnotation(VERSION, pod_uid=pod_uid, interfaces=interfaces, signature=signature))
    _check_length(annotation)
    return annotation


def is_signed(pod_uid: str, annotation: str, vifs: tuple[Vif, ...], signing_key: str) -> bool:
    """Whether the controller gave these ports to this pod. `vifs` are what `parse_vifs` made of the annotation."""
    given = from_text(annotation, "the annotation").get("signature")
    right = _signature(signing_key, pod_uid, vifs)
    return isinstance(given, str) and given.isascii() and hmac.compare_digest(given, right)


def _signature(signing_key: str, pod_uid: str, vifs: tuple[Vif, ...]) -> str:
    message = " ".join([pod_uid, *(f"{vif.name}:{vif.port_id}" for vif in vifs)])
    return hmac.new(signing_key.encode(), message.encode(), "sha256").hexdigest()[:32]


def parse_vifs(pod_uid: str, annotation: str) -> tuple[Vif, ...]:
    """Return a pod's interfaces, the main one first. Raises FormatError, or NewerFormatError."""
    document = from_text(annotation, "the annotation")
    if document.get("podUID", pod_uid) != pod_uid:
        raise FormatError("the annotation was written for another pod")
    stored = load_version(document, _StoredAnnotation, VERSION, "the annotation")
    _check_length(annotation)  # only now: a later release may allow more
    return tuple(Vif(one.name, one.port_id, one.mac, one.addresses) for one in stored.interfaces)


def _check_length(annotation: str) -> None:
    if len(annotation) > MAX_LENGTH:
        raise FormatError(f"the annotation is longer than {MAX_LENGTH} characters")


def link_name(value: object) -> str:
    """Return the value if the kernel would take it, unchanged, as a link's name."""
    name = text(value)
    printable = all("!" <= letter <= "~" and letter not in "/:%" for letter in name)
    if not (printable and 1 <= len(name) <= 15) or name in (".", "..", "lo", "all", "default"):
        raise FormatError(f"{name!r:.60} cannot be the name of an interface")
    return name
