"""The daemon's records, the plugin's files in the container runtime's folders, and our files for network managers."""

import errno
import json
import logging
import os
from pathlib import Path

from kuryr_pool.daemon.errors import UnprovenError
from kuryr_pool.model.reading import Json

LOG = logging.getLogger(__name__)

SHIM = "kuryr-cni"
RECORD_VERSION = 1
_IN_EVERY_SHIM = b"Passes a CNI call to kuryr-daemon "  # Kuryr's plugin has the same file name
_DROP_IN_HEAD = b"# Written by kuryr-daemon.\n"


def is_from_another_release(record: bytes) -> bool:
    return bool(_document(record).get("version", RECORD_VERSION) != RECORD_VERSION)


def write_record(path: str | Path, content: str) -> None:
    try:
        with open(path, "xb", buffering=0) as record:
            unwritten = content.encode()
            while unwritten:  # A disk that fills up takes a part first, and refuses only the rest.
                unwritten = unwritten[record.write(unwritten) :]
    except FileExistsError:
        remove_record(Path(path))
        write_record(path, content)


def remove_record(path: Path) -> None:
    if is_from_another_release(_content(path)):
        raise UnprovenError(f"the record {path} is from another release")
    path.unlink(missing_ok=True)


def remove_folder(path: Path) -> None:
    """One that still holds anything stays."""
    try:
        path.rmdir()
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ENOTEMPTY):
            raise


def remove_socket(path: Path, inode: int) -> None:
    """Remove the socket that this process made, and not a successor's."""
    if path.exists() and path.stat().st_ino == inode:
        path.unlink()


def install_shim(path: Path, content: bytes) -> None:
    """This takes the place of Kuryr's plugin, so that the DELs of Kuryr's pods reach us."""
    _replace(path, content, 0o755)


def is_free_for_shim(path: Path) -> bool:
    """For another plugin's name: the shim may stand in for one that is missing, and never replaces it."""
    return not os.path.lexists(path) or _is_shim(path)


def remove_stand_in(path: Path) -> None:
    if _is_shim(path):
        path.unlink()


def install_conflist(path: Path, content: str) -> None:
    if _is_for_another_plugin(path):
        raise UnprovenError(f"{path} is there already and does not name {SHIM}: move it away")
    # Another installer lays the list out in its own way when it adds to it, and would do so again.
    if _document(_content(path)) != _document(content.encode()):
        _replace(path, content.encode(), 0o644)


def uninstall(shim: Path, conflist: Path) -> None:
    if shim.exists() and _IN_EVERY_SHIM not in _content(shim):
        raise UnprovenError(f"{shim} is not the plugin that we installed, so it stays, and so does {conflist}")
    foreign_list = _is_for_another_plugin(conflist)
    if not foreign_list:
        conflist.unlink(missing_ok=True)
    shim.unlink(missing_ok=True)
    if foreign_list:
        raise UnprovenError(f"{conflist} does not name {SHIM}, so it stays")


def install_drop_in(path: Path, content: str) -> bool:
    """Return whether the file has changed."""
    present, wanted = _content(path), _DROP_IN_HEAD + content.encode()
    if present and not present.startswith(_DROP_IN_HEAD):
        raise UnprovenError(f"{path} is there already and is not ours: move it away")
    _replace(path, wanted, 0o644)
    return present != wanted


def remove_drop_in(path: Path) -> None:
    if _content(path).startswith(_DROP_IN_HEAD):
        path.unlink()


def _is_shim(path: Path) -> bool:
    return not path.is_symlink() and path.is_file() and _IN_EVERY_SHIM in _content(path)


def _is_for_another_plugin(conflist: Path) -> bool:
    plugins = _document(_content(conflist)).get("plugins")
    return isinstance(plugins, list) and not any(isinstance(one, dict) and one.get("type") == SHIM for one in plugins)


def _content(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return b""


def _document(content: bytes) -> Json:
    try:
        document = json.loads(content)
    except (ValueError, RecursionError):
        return {}
    return document if isinstance(document, dict) else {}


def _replace(path: Path, content: bytes, mode: int) -> None:
    """A runtime sees the old file or the new. It notices only a rename within the folder, and ignores *.tmp."""
    if _content(path) == content and path.stat().st_mode & 0o777 == mode:
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.tmp")
    with open(temporary, "wb") as file:
        file.write(content)
        file.flush()
        os.fchmod(file.fileno(), mode)
        os.fsync(file.fileno())
    temporary.replace(path)
    LOG.info("Installed %s", path)
