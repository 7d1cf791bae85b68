"""The pod annotation that names a pod's ports."""

import hmac
import json
from dataclasses import dataclass

from kuryr_pool.model import API_GROUP
from kuryr_pool.model.port import Port
from kuryr_pool.model.reading import (
    FormatError,
    check_version,
    mac_address,
    neutron_id,
    read,
    read_each,
    table,
    text,
)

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


def dump_vifs(pod_uid: str, vifs: tuple[Vif, ...], signing_key: str | None = None) -> str:
    interfaces = [{"name": vif.name, "portID": vif.port_id, "mac": vif.mac, "addresses": vif.addresses} for vif in vifs]
    signed = {"signature": _signature(signing_key, pod_uid, vifs)} if signing_key else {}
    document = {"version": VERSION, "podUID": pod_uid, "interfaces": interfaces, **signed}
    return json.dumps(document, separators=(",", ":"))


def is_signed(pod_uid: str, annotation: str, vifs: tuple[Vif, ...], signing_key: str) -> bool:
    """Whether the controller gave these ports to this pod. `vifs` are what `parse_vifs` made of the annotation."""
    given = json.loads(annotation).get("signature")
    right = _signature(signing_key, pod_uid, vifs)
    return isinstance(given, str) and given.isascii() and hmac.compare_digest(given, right)


def _signature(signing_key: str, pod_uid: str, vifs: tuple[Vif, ...]) -> str:
    message = " ".join([pod_uid, *(f"{vif.name}:{vif.port_id}" for vif in vifs)])
    return hmac.new(signing_key.encode(), message.encode(), "sha256").hexdigest()[:32]


def parse_vifs(pod_uid: str, annotation: str) -> tuple[Vif, ...]:
    """Return a pod's interfaces, the main one first. Raises FormatError."""
    if len(annotation) > MAX_LENGTH:
        raise FormatError(f"the annotation is longer than {MAX_LENGTH} characters")
    try:
        document = table(json.loads(annotation))
    except (ValueError, RecursionError):
        raise FormatError("the annotation is not a JSON object") from None
    if document.get("podUID", pod_uid) != pod_uid:
        raise FormatError("the annotation was written for another pod")
    check_version(document, VERSION, "the annotation")
    read(document, "podUID", str)
    vifs = read_each(document, "interfaces", _parse_vif)
    if not 1 <= len(vifs) <= MAX_INTERFACES:
        raise FormatError(f"the annotation must list 1 to {MAX_INTERFACES} interfaces")
    if len({vif.name for vif in vifs}) < len(vifs) or len({vif.port_id for vif in vifs}) < len(vifs):
        raise FormatError("the annotation lists an interface or a port twice")
    return vifs


def link_name(value: object) -> str:
    """Return the value if the kernel would take it, unchanged, as a link's name."""
    name = text(value)
    printable = all("!" <= letter <= "~" and letter not in "/:%" for letter in name)
    if not (printable and 1 <= len(name) <= 15) or name in (".", "..", "lo", "all", "default"):
        raise FormatError(f"{name!r:.60} cannot be the name of an interface")
    return name


def _parse_vif(value: object) -> Vif:
    document = table(value)
    return Vif(
        name=link_name(document.get("name")),
        port_id=neutron_id(document.get("portID")),
        mac=mac_address(document.get("mac")),
        addresses=read_each(document, "addresses", text),
    )
