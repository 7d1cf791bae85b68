"""What the daemon must remember across a restart: who holds or last held each port, and what was done to it.

The files describe links, which a reboot ends too. So they live in /run, and nothing is synced to disk.
"""

import logging
import os
from dataclasses import astuple, dataclass
from pathlib import Path

from kuryr_pool.daemon.guard import files
from kuryr_pool.daemon.names import Sandbox
from kuryr_pool.daemon.state.attachment import Attachment, dump_attachment, parse_attachment
from kuryr_pool.model.reading import ids_in

LOG = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class History:
    """What has happened to a port, as far as it still matters."""

    # A pod's key, until the controller releases the port. One that died in between never checked it in Neutron.
    last_pod: str | None = None
    announced: bool = False  # its network has been told that its addresses are now its own
    open_connections: bool = False  # a holder left some that the node cannot end
    pods_link: int | None = None  # the index of a link of Kuryr's that a pod was seen to use


@dataclass(frozen=True, slots=True)
class Unreadable:
    path: Path
    cause: str
    ids: tuple[str, ...]  # in a record from another release, whose ports are among them


class _Marks:
    """One fact about some ports: a file for each, named by its id."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def read(self) -> dict[str, str]:
        paths = (path for path in self.folder.glob("*") if ids_in(path.name) == (path.name,) and path.is_file())
        return {path.name: path.read_text(errors="replace") for path in paths}

    def set(self, port_id: str, value: str | int | None) -> None:
        """True is an empty file. False and None are no file."""
        if value:
            files.write_record(self.folder / port_id, "" if value is True else str(value))
        else:
            files.remove_record(self.folder / port_id)


class Records:
    def __init__(self, run_dir: Path) -> None:
        self._attachments = run_dir / "attachments"
        self._used = _Marks(run_dir / "used")  # not reset since its last holder
        self._last_pods = _Marks(run_dir / "last-pods")
        self._announced = _Marks(run_dir / "announced")
        self._open_connections = _Marks(run_dir / "open-connections")
        self._pods_links = _Marks(run_dir / "pods-links")
        self._history = (self._last_pods, self._announced, self._open_connections, self._pods_links)  # field by field
        self._folders = (self._attachments, self._used.folder, *(marks.folder for marks in self._history))
        self._unreadable: list[Unreadable] = []

    def prepare(self) -> None:
        for folder in (self._attachments.parent, *self._folders):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)

    def erase(self) -> None:
        """Call once no sandbox is left. What cannot be read stays."""
        for marks in (self._used, *self._history):
            for port_id in marks.read():
                marks.set(port_id, None)
        for folder in self._folders:
            files.remove_folder(folder)

    def attachments(self) -> list[Attachment]:
        """The oldest first."""
        found, self._unreadable = [], []
        for path in sorted(self._attachments.iterdir(), key=lambda path: path.lstat().st_mtime_ns):
            content = path.read_bytes() if path.is_file() else b""
            try:
                found.append(parse_attachment(content))
            except ValueError as error:
                LOG.warning("Leaving the record %s alone: %s", path, error)
                ids = ids_in(content.decode(errors="replace")) if files.is_from_another_release(content) else ()
                self._unreadable.append(Unreadable(path, str(error), ids))
        return found

    def unreadable(self) -> list[Unreadable]:
        self._unreadable = [record for record in self._unreadable if os.path.lexists(record.path)]
        return self._unreadable

    def save(self, attachment: Attachment) -> None:
        """Call before making any link. So a record that a crash has cut short stands for none."""
        files.write_record(self._path(attachment.sandbox), dump_attachment(attachment))

    def retire(self, attachment: Attachment, open_connections: list[str]) -> None:
        """Call once the links are gone."""
        for port_id in open_connections:
            self._open_connections.set(port_id, True)
        for link in attachment.links:
            self.mark_used(link.port_id)
            self._last_pods.set(link.port_id, attachment.pod_key)
        files.remove_record(Path(self._path(attachment.sandbox)))

    def used(self) -> set[str]:
        return set(self._used.read())

    def mark_used(self, port_id: str) -> None:
        self._used.set(port_id, True)

    def mark_reset(self, port_id: str) -> None:
        self._used.set(port_id, False)

    def histories(self) -> dict[str, History]:
        last_pods, announced, open_connections, pods_links = (marks.read() for marks in self._history)
        return {
            port_id: History(
                last_pods.get(port_id) or None,
                port_id in announced,
                port_id in open_connections,
                int(index) if (index := pods_links.get(port_id, "")).isdecimal() else None,
            )
            for port_id in last_pods | announced | open_connections | pods_links
        }

    def update(self, port_id: str, old: History, new: History) -> None:
        for marks, before, after in zip(self._history, astuple(old), astuple(new), strict=True):
            if before != after:
                marks.set(port_id, after)

    def drop_unreadable(self, sandbox: Sandbox) -> None:
        """The runtime has given up this sandbox. Raises UnprovenError for a record from another release."""
        for record in self._unreadable:
            if str(record.path) == self._path(sandbox):
                files.remove_record(record.path)
                self.unreadable()

    def _path(self, sandbox: Sandbox) -> str:
        return f"{self._attachments}/{':'.join(sandbox)}"
