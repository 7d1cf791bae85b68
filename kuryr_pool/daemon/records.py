"""What the daemon must remember across a restart: who holds or last held each port, and what was done to it.

The files describe links, which a reboot ends too. So they live in /run, and nothing is synced to disk.
"""

import json
import logging
import os
from dataclasses import dataclass
from pathlib import Path

from kuryr_pool.daemon.cni.request import Sandbox
from kuryr_pool.daemon.guard import files
from kuryr_pool.daemon.kernel.children import FIRST_INDEX, Parent
from kuryr_pool.model.reading import Json, check_version, ids_in, neutron_id, read, read_each, table, text

LOG = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Wire:
    """One link of a sandbox."""

    name: str
    port_id: str
    parent: Parent
    index: int
    addresses: tuple[str, ...]
    destinations: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Attachment:
    sandbox: Sandbox
    network: str
    pod_key: str
    pod_name: str
    netns: str
    inode: int
    wires: tuple[Wire, ...]


@dataclass(frozen=True, slots=True)
class Unreadable:
    path: Path
    cause: str
    ids: tuple[str, ...]  # in a record from another release, whose ports are among them


class Marks:
    """One fact about some ports: a file for each, named by its id."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def read(self) -> dict[str, str]:
        paths = (path for path in self.folder.glob("*") if ids_in(path.name) == (path.name,) and path.is_file())
        return {path.name: path.read_text(errors="replace") for path in paths}

    def set(self, port_id: str, value: str = "") -> None:
        files.write_record(self.folder / port_id, value)

    def clear(self, port_id: str) -> None:
        files.remove_record(self.folder / port_id)


class Records:
    def __init__(self, run_dir: Path) -> None:
        self._attachments = run_dir / "attachments"
        self.used = Marks(run_dir / "used")  # not reset since its last holder
        self.last_pods = Marks(run_dir / "last-pods")  # that holder's key
        self.announced = Marks(run_dir / "announced")
        self.open_connections = Marks(run_dir / "open-connections")
        self.pods_links = Marks(run_dir / "pods-links")  # the index of a link of Kuryr's that a pod was seen to use
        self._marks = (self.used, self.last_pods, self.announced, self.open_connections, self.pods_links)
        self._folders = (self._attachments, *(marks.folder for marks in self._marks))
        self._unreadable: list[Unreadable] = []

    def prepare(self) -> None:
        for folder in (self._attachments.parent, *self._folders):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)

    def erase(self) -> None:
        """Call once no sandbox is left. What cannot be read stays."""
        for marks in self._marks:
            for port_id in marks.read():
                marks.clear(port_id)
        for folder in self._folders:
            files.remove_folder(folder)

    def attachments(self) -> list[Attachment]:
        """The oldest first."""
        found, self._unreadable = [], []
        for path in sorted(self._attachments.iterdir(), key=lambda path: path.lstat().st_mtime_ns):
            content = path.read_bytes() if path.is_file() else b""
            try:
                found.append(_parse(table(json.loads(content))))
            except (ValueError, RecursionError) as error:
                LOG.warning("Leaving the record %s alone: %s", path, error)
                ids = ids_in(content.decode(errors="replace")) if files.is_from_another_release(content) else ()
                self._unreadable.append(Unreadable(path, str(error), ids))
        return found

    def unreadable(self) -> list[Unreadable]:
        self._unreadable = [record for record in self._unreadable if os.path.lexists(record.path)]
        return self._unreadable

    def save(self, attachment: Attachment) -> None:
        """Call before making any link. So a record that a crash has cut short stands for none."""
        files.write_record(self._path(attachment.sandbox), json.dumps(_dump(attachment)))

    def retire(self, attachment: Attachment, open_connections: list[str]) -> None:
        """Call once the links are gone."""
        for port_id in open_connections:
            self.open_connections.set(port_id)
        for wire in attachment.wires:
            self.used.set(wire.port_id)
            self.last_pods.set(wire.port_id, attachment.pod_key)
        files.remove_record(Path(self._path(attachment.sandbox)))

    def drop_unreadable(self, sandbox: Sandbox) -> None:
        """The runtime has given up this sandbox. Raises UnprovenError for a record from another release."""
        for record in self._unreadable:
            if str(record.path) == self._path(sandbox):
                files.remove_record(record.path)
                self.unreadable()

    def _path(self, sandbox: Sandbox) -> str:
        return f"{self._attachments}/{':'.join(sandbox)}"


def _dump(attachment: Attachment) -> Json:
    wires = [
        {
            "name": wire.name,
            "port": wire.port_id,
            "parentNamespace": wire.parent.namespace,
            "parentIndex": wire.parent.index,
            "index": wire.index,
            "vlan": wire.parent.vlan_id,
            "addresses": wire.addresses,
            "destinations": wire.destinations,
        }
        for wire in attachment.wires
    ]
    return {
        "version": files.RECORD_VERSION,
        "containerID": attachment.sandbox.container_id,
        "ifname": attachment.sandbox.ifname,
        "network": attachment.network,
        "podKey": attachment.pod_key,
        "pod": attachment.pod_name,
        "netns": attachment.netns,
        "inode": attachment.inode,
        "links": wires,
    }


def _parse(document: Json) -> Attachment:
    check_version(document, files.RECORD_VERSION, "the record")
    return Attachment(
        sandbox=Sandbox(read(document, "containerID", str), read(document, "ifname", str)),
        network=read(document, "network", str),
        pod_key=read(document, "podKey", str),
        pod_name=read(document, "pod", str),
        netns=read(document, "netns", str),
        inode=read(document, "inode", int),
        wires=tuple(_parse_wire(*numbered) for numbered in enumerate(read_each(document, "links", table))),
    )


def _parse_wire(position: int, document: Json) -> Wire:
    namespace, vlan = read(document, "parentNamespace", str, ""), read(document, "vlan", int, 0)
    return Wire(
        name=read(document, "name", str),
        port_id=neutron_id(document.get("port")),
        parent=Parent(namespace or None, read(document, "parentIndex", int), vlan or None),
        index=read(document, "index", int, FIRST_INDEX + position),
        addresses=read_each(document, "addresses", text),
        destinations=read_each(document, "destinations", text),
    )
