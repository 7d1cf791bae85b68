"""Network namespaces: making, entering and setting them up, without a fork."""

import ctypes
import errno
import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

_CLONE_NEWNET = 0x40000000
_NS_GET_NSTYPE = 0xB703
_MS_BIND = 0x1000
_MNT_DETACH = 2
_CAPABILITIES = 1 << 12 | 1 << 21  # CAP_NET_ADMIN and CAP_SYS_ADMIN
_LEADS_NOWHERE = (errno.ENOENT, errno.ENOTDIR, errno.ESRCH, errno.ELOOP, errno.ENAMETOOLONG, errno.EACCES)
_CURRENT = "/proc/thread-self/ns/net"

_libc = ctypes.CDLL(None, use_errno=True)


def _check(result: int, call: str) -> None:
    if result:
        code = ctypes.get_errno()
        raise OSError(code, f"{call}: {os.strerror(code)}")


def may_manage() -> bool:
    """Whether this process has the capabilities to make namespaces and links."""
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status["CapEff"], 16) & _CAPABILITIES == _CAPABILITIES


@cache
def _namespaces_device() -> int:
    return os.stat(_CURRENT).st_dev


def identify(path: str | Path) -> int | None:
    """Return the inode of the network namespace at `path`, or None if there is none."""
    try:
        found = os.stat(path)
        if found.st_dev != _namespaces_device():  # Open nothing else: a device or a pipe could block.
            return None
        with opened(path) as namespace:
            return found.st_ino if fcntl.ioctl(namespace, _NS_GET_NSTYPE) == _CLONE_NEWNET else None
    except OSError as error:
        if error.errno in _LEADS_NOWHERE:
            return None
        raise


def still_leads_to(path: str, inode: int) -> bool:
    """Quicker than `identify`, for a path that is known to have led to that network namespace."""
    try:
        found = os.stat(path)
    except OSError as error:
        if error.errno in _LEADS_NOWHERE:
            return False
        raise
    return (found.st_dev, found.st_ino) == (_namespaces_device(), inode)


def is_current(inode: int) -> bool:
    return inode == os.stat(_CURRENT).st_ino


@contextmanager
def opened(path: str | Path = _CURRENT) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextmanager
def _returning() -> Iterator[None]:
    with opened() as home:
        try:
            yield
        finally:
            _check(_libc.setns(home, _CLONE_NEWNET), "setns")


@contextmanager
def entered(path: str | Path | None) -> Iterator[None]:
    """Move this thread into a namespace for a while. None stands for the one it is in."""
    if path is None:
        yield
        return
    with opened(path) as target, _returning():
        _check(_libc.setns(target, _CLONE_NEWNET), "setns")
        yield


@contextmanager
def scratch() -> Iterator[None]:
    """Move this thread into a new namespace, which ends when the thread leaves it unless it is mounted."""
    with _returning():
        _check(_libc.unshare(_CLONE_NEWNET), "unshare")
        yield


def create(path: Path) -> None:
    """Make a namespace that lives as long as it is mounted at `path`."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    path.touch()
    with scratch():
        _check(_libc.mount(_CURRENT.encode(), bytes(path), None, ctypes.c_ulong(_MS_BIND), None), "mount")


def remove(path: Path) -> None:
    if _libc.umount2(bytes(path), _MNT_DETACH) and ctypes.get_errno() not in (errno.EINVAL, errno.ENOENT):
        _check(-1, "umount")
    path.unlink(missing_ok=True)


def sysctl(name: str) -> int | None:
    """Read net/`name` in this thread's namespace, or return None if there is no such setting."""
    try:
        return int(Path("/proc/sys/net", name).read_bytes())
    except FileNotFoundError:
        return None


def set_sysctl(name: str, value: int) -> None:
    """Set net/`name` in this thread's namespace. A kernel without IPv6 lacks that family's settings."""
    with suppress(FileNotFoundError), open(f"/proc/sys/net/{name}", "r+b", buffering=0) as setting:
        wanted = b"%d\n" % value
        if setting.read(32) != wanted:  # Some settings act on every write, even of the same value.
            os.pwrite(setting.fileno(), wanted, 0)
