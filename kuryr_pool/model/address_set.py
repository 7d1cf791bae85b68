"""The AddressSet: address ranges that the controller works out once, for every node."""

from dataclasses import dataclass

from msgspec import field

from kuryr_pool.model import API_VERSION
from kuryr_pool.model.addresses import IpRange, parse_range
from kuryr_pool.model.reading import FormatError, Json, NewerFormatError
from kuryr_pool.model.stored import Versioned, dump, load_version

VERSION = 1
NODES = "nodes"  # the Nodes' own addresses, which a pod reaches through its node
CLOUD = "cloud"  # what a pod's port is known to reach, so that a Service's endpoint there is reached by the port
NAMES = (NODES, CLOUD)


class StoredAddressSet(Versioned):
    """Written by the controller. Address ranges by which every node routes its pods' traffic."""

    ranges: list[str] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class AddressSet:
    name: str
    version: str
    ranges: tuple[IpRange, ...]

    @property
    def key(self) -> str:
        return self.name


def parse_address_set(document: Json) -> AddressSet:
    """Raises FormatError."""
    name, version = document["metadata"]["name"], document["metadata"]["resourceVersion"]
    stored = load_version(document.get("spec"), StoredAddressSet, VERSION, f"the address set {name}")
    return AddressSet(name, version, tuple(map(parse_range, stored.ranges)))


def is_newer(document: Json) -> bool:
    """Whether a later release wrote it. It is then left as it is."""
    try:
        parse_address_set(document)
    except FormatError as error:
        return isinstance(error, NewerFormatError)
    return False


def dump_address_set(name: str, ranges: tuple[IpRange, ...]) -> Json:
    spec = dump(StoredAddressSet(VERSION, list(map(str, ranges))))
    return {"apiVersion": API_VERSION, "kind": "AddressSet", "metadata": {"name": name}, "spec": spec}
