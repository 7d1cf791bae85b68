"""Extra interfaces, as the Network Plumbing Working Group's standard asks for them and reports them."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass

from kuryr_pool.model.annotation import MAX_INTERFACES, MAX_LENGTH, link_name
from kuryr_pool.model.port import Port, Profile
from kuryr_pool.model.reading import FormatError, Json, neutron_id, read, table, typed
from kuryr_pool.model.spelling import respelt

KURYR_CONFIG_ANNOTATION = "openstack.org/kuryr-config"
MAIN_INTERFACE = "eth0"

_NAME = re.compile(r"[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?")
# A pooled port exists before its pod. The standard says that a wish which cannot be met must fail the pod.
_CANNOT_HONOUR = ("ips", "mac", "default-route", "portMappings", "bandwidth", "infiniband-guid", "ipam-claim-reference")
_SELECTION_KEYS = ("name", "namespace", "interface", "interfaceRequest", "cni-args", "deviceID", *_CANNOT_HONOUR)
_CONFIG_KEYS = ("subnetId", "driverType")


@dataclass(frozen=True, slots=True)
class Interface:
    """One that a pod is to have."""

    name: str
    profile: Profile
    network: str = "kuryr"  # as network-status names it


@dataclass(frozen=True, slots=True)
class Selection:
    """One entry of a pod's networks annotation."""

    network: str  # namespace/name
    interface: str | None = None


@dataclass(frozen=True, slots=True)
class AttachmentDefinition:
    key: str  # namespace/name
    kuryr_config: str | None

    @classmethod
    def from_json(cls, document: Json) -> "AttachmentDefinition":
        metadata = document["metadata"]
        config = metadata.get("annotations", {}).get(KURYR_CONFIG_ANNOTATION)
        return cls(f"{metadata['namespace']}/{metadata['name']}", config)


def parse_selections(annotation: str, pod_namespace: str) -> list[Selection]:
    """Read `[namespace/]name[@interface],...` or its JSON form. Raises FormatError."""
    if len(annotation) > MAX_LENGTH:
        raise FormatError(f"it is longer than {MAX_LENGTH} characters")
    if annotation.lstrip().startswith(("[", "{")):
        try:
            entries = typed(json.loads(annotation), list, "its JSON")
        except (json.JSONDecodeError, RecursionError) as error:
            raise FormatError(f"it is not valid JSON: {error}") from None
    else:
        entries = [_expand(entry) for entry in annotation.split(",") if entry.strip()]
    if len(entries) >= MAX_INTERFACES:
        raise FormatError(f"a pod can have at most {MAX_INTERFACES - 1} extra interfaces")
    return [_parse_selection(respelt(table(entry), _SELECTION_KEYS), pod_namespace) for entry in entries]


def parse_kuryr_config(annotation: str | None) -> tuple[tuple[str, ...], str]:
    """Return a definition's subnets and its VIF driver, either of which may be empty. Raises FormatError."""
    if annotation is None:
        raise FormatError("it is missing")
    try:
        document = json.loads(annotation)
    except (ValueError, RecursionError) as error:
        raise FormatError(f"it is not valid JSON: {error}") from None
    config = respelt(table(document), _CONFIG_KEYS)
    subnets = subnet_ids(read(config, "subnetId", str, ""))
    # Only a definition that says nothing of its subnet gets a default.
    if not subnets and "subnetId" in config:
        raise FormatError("'subnetId' is empty")
    if not subnets and (others := config.keys() - set(_CONFIG_KEYS)):
        raise FormatError(f"it has {min(others)!r:.60} and no 'subnetId'")
    return subnets, read(config, "driverType", str, "").strip().lower()


def subnet_ids(listed: str) -> tuple[str, ...]:
    return tuple(map(neutron_id, listed.lower().replace(",", " ").split()))


def dump_network_status(interfaces: Sequence[Interface], ports: Sequence[Port]) -> str:
    return json.dumps(
        [
            {
                "name": interface.network,
                "interface": interface.name,
                "ips": [str(address.ip) for address in port.addresses],
                "mac": port.mac,
                "default": position == 0,
            }
            for position, (interface, port) in enumerate(zip(interfaces, ports, strict=True))
        ]
    )


def _expand(entry: str) -> Json:
    network, _, interface = entry.partition("@")
    namespace, _, name = network.rpartition("/")
    return {"namespace": namespace.strip(), "name": name.strip(), "interface": interface.strip()}


def _parse_selection(entry: Json, pod_namespace: str) -> Selection:
    namespace, name = (read(entry, "namespace", str, "") or pod_namespace).lower(), read(entry, "name", str).lower()
    for part in (namespace, name):
        if not _NAME.fullmatch(part):
            raise FormatError(f"{part!r:.60} cannot be the name of a network or a namespace")
    for wish in _CANNOT_HONOUR:
        if entry.get(wish):
            raise FormatError(f"{wish!r} cannot be chosen for a port from a pool: remove it from {name}")
    interface = entry.get("interface") or entry.get("interfaceRequest")
    if interface == MAIN_INTERFACE:
        raise FormatError(f"{MAIN_INTERFACE} is the pod's main interface: give {name} another")
    return Selection(f"{namespace}/{name}", link_name(interface) if interface else None)
