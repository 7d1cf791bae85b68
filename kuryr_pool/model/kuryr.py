"""What Kuryr-Kubernetes stored of a pod's ports, in any of its releases."""

import json

from kuryr_pool.model.annotation import MAX_INTERFACES, link_name
from kuryr_pool.model.reading import FormatError, Json, neutron_id, read, table

NET_ANNOTATION = "openstack.org/kuryr-net-crd"  # on a namespace that has a KuryrNet

_MAIN = "eth0"
_DATA, _KIND = "versioned_object.data", "versioned_object.name"
_KERNEL_LINKS = ("VIFOpenVSwitch", "VIFBridge", "VIFVlanNested")

Ports = dict[str, str]  # interface: port id, the main one first


def ports_in_kuryr_port(document: Json) -> Ports:
    """Empty if Kuryr had yet to choose. Raises FormatError."""
    entries = {name: table(entry) for name, entry in read(read(document, "status", dict, {}), "vifs", dict, {}).items()}
    names = sorted(entries, key=lambda name: (not entries[name].get("default"), len(name), name))
    return _ports({name: entries[name].get("vif") for name in names})


def ports_in_annotation(annotation: str) -> Ports:
    """Read a PodState, or the bare VIF of the first releases. Raises FormatError."""
    try:
        stored = table(json.loads(annotation))
    except (ValueError, RecursionError):
        raise FormatError("it is not a JSON object") from None
    if stored.get(_KIND) != "PodState":
        return _ports({_MAIN: stored})
    state = read(stored, _DATA, dict)
    extras = read(state, "additional_vifs", dict, {})
    if _MAIN in extras:
        raise FormatError(f"it lists {_MAIN} twice")
    names = sorted(extras, key=lambda name: (len(name), name))
    return _ports({_MAIN: state.get("default_vif")} | {name: extras[name] for name in names})


def _ports(vifs: Json) -> Ports:
    if len(vifs) > MAX_INTERFACES:
        raise FormatError(f"it lists more than {MAX_INTERFACES} interfaces")
    ports = {link_name(name): _port_id(table(vif)) for name, vif in vifs.items()}
    if len(set(ports.values())) < len(ports):
        raise FormatError("it lists a port twice")
    return ports


def _port_id(vif: Json) -> str:
    if (kind := read(vif, _KIND, str)) not in _KERNEL_LINKS:
        raise FormatError(f"{kind!r:.60} interfaces are not supported")
    return neutron_id(read(vif, _DATA, dict).get("id"))
