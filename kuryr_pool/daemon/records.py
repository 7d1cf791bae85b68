"""What the daemon must remember across a restart: who holds or last held each port, and what was done to it.

The files describe links, which a reboot ends too. So they live in /run, and nothing is synced to disk.
"""

import json
import logging
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from kuryr_pool.daemon.cni.request import Sandbox
from kuryr_pool.daemon.kernel.children import Parent
from kuryr_pool.model.reading import Json, check_version, read, read_each, table, text

LOG = logging.getLogger(__name__)

_VERSION = 1


@dataclass(frozen=True, slots=True)
class Wire:
    """One link of a sandbox."""

    name: str
    port_id: str
    parent: Parent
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


class Records:
    def __init__(self, run_dir: Path) -> None:
        self._attachments = run_dir / "attachments"
        self._used = run_dir / "used"
        self._last_pods = run_dir / "last-pods"
        self._announced = run_dir / "announced"
        self._folders = (self._attachments, self._used, self._last_pods, self._announced)

    def prepare(self) -> None:
        for folder in (self._attachments.parent, *self._folders):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)

    def erase(self) -> None:
        for folder in self._folders:
            shutil.rmtree(folder, ignore_errors=True)

    def attachments(self) -> list[Attachment]:
        found = []
        for path in self._attachments.iterdir():
            try:
                found.append(_parse(table(json.loads(path.read_bytes()))))
            except ValueError as error:
                # A link without a record counts as someone else's, so its pod keeps its network.
                LOG.warning("Dropping the record %s: %s", path, error)
                path.unlink()
        return found

    def save(self, attachment: Attachment) -> None:
        """Call before making any link. So a record that a crash has cut short stands for none."""
        with open(self._path(attachment), "wb", buffering=0) as record:
            record.write(json.dumps(_dump(attachment)).encode())

    def retire(self, attachment: Attachment) -> None:
        """Call once the links are gone."""
        for wire in attachment.wires:
            self.mark_used(wire.port_id)
            (self._last_pods / wire.port_id).write_text(attachment.pod_key)
        Path(self._path(attachment)).unlink(missing_ok=True)

    def used(self) -> list[str]:
        return os.listdir(self._used)

    def mark_used(self, port_id: str) -> None:
        (self._used / port_id).touch()

    def mark_reset(self, port_id: str) -> None:
        (self._used / port_id).unlink(missing_ok=True)

    def last_pods(self) -> dict[str, str]:
        """By port id, the key of the pod that last had it."""
        return {path.name: path.read_text() for path in self._last_pods.iterdir()}

    def forget_last_pod(self, port_id: str) -> None:
        (self._last_pods / port_id).unlink(missing_ok=True)

    def announced(self) -> list[str]:
        return os.listdir(self._announced)

    def mark_announced(self, port_id: str) -> None:
        (self._announced / port_id).touch()

    def forget_announcement(self, port_id: str) -> None:
        (self._announced / port_id).unlink(missing_ok=True)

    def _path(self, attachment: Attachment) -> str:
        return f"{self._attachments}/{':'.join(attachment.sandbox)}"


def _dump(attachment: Attachment) -> Json:
    wires = [
        {
            "name": wire.name,
            "port": wire.port_id,
            "parentNamespace": wire.parent.namespace,
            "parentIndex": wire.parent.index,
            "vlan": wire.parent.vlan_id,
            "addresses": wire.addresses,
            "destinations": wire.destinations,
        }
        for wire in attachment.wires
    ]
    return {
        "version": _VERSION,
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
    check_version(document, _VERSION, "the record")
    return Attachment(
        sandbox=Sandbox(read(document, "containerID", str), read(document, "ifname", str)),
        network=read(document, "network", str),
        pod_key=read(document, "podKey", str),
        pod_name=read(document, "pod", str),
        netns=read(document, "netns", str),
        inode=read(document, "inode", int),
        wires=tuple(_parse_wire(wire) for wire in read_each(document, "links", table)),
    )


def _parse_wire(document: Json) -> Wire:
    namespace, vlan = read(document, "parentNamespace", str, ""), read(document, "vlan", int, 0)
    return Wire(
        name=read(document, "name", str),
        port_id=read(document, "port", str),
        parent=Parent(namespace or None, read(document, "parentIndex", int), vlan or None),
        addresses=read_each(document, "addresses", text),
        destinations=read_each(document, "destinations", text),
    )
