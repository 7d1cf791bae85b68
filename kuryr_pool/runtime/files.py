"""Read files that hold secrets, and notice when they change. No message quotes what a file says."""

import os
import ssl
import weakref
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from kuryr_pool.config.declaring import ConfigError

Stamp = tuple[int, int, int] | None

_LONGEST_PATH = 200


@dataclass(frozen=True)
class Content:
    """What a setting gives, as a file or in place. `key` names the setting in messages."""

    key: str
    path: str = ""
    data: bytes = field(default=b"", repr=False)

    def read(self) -> bytes:
        try:
            return Path(self.path).read_bytes() if self.path else self.data
        except (OSError, ValueError) as error:
            # A key or a token is easily pasted where its path belongs.
            shown = f" = {self.path}" if len(self.path) <= _LONGEST_PATH and self.path.isprintable() else ""
            cause = error.strerror if isinstance(error, OSError) else "it is no path"
            raise ConfigError(f"{self.key}{shown} cannot be read: {cause}") from None


class MemoryFile:
    """For OpenSSL, which reads a key only from a path. It lasts as long as this object, and never meets a disk."""

    def __init__(self, data: bytes) -> None:
        descriptor = os.memfd_create("kuryr-pool")
        weakref.finalize(self, os.close, descriptor)
        os.write(descriptor, data)
        self.path = f"/proc/self/fd/{descriptor}"


def load_authority(context: ssl.SSLContext, authority: Content) -> MemoryFile:
    """Return the copy that was loaded."""
    copy = MemoryFile(authority.read())
    try:
        context.load_verify_locations(copy.path)
    except ssl.SSLError:
        raise ConfigError(f"{authority.key} holds no PEM certificate") from None
    return copy


def load_certificate(context: ssl.SSLContext, certificate: Content, key: Content | None) -> MemoryFile:
    """Return the copy that was loaded, which holds both."""
    copy = MemoryFile(b"\n".join(part.read() for part in (certificate, key) if part))
    try:
        context.load_cert_chain(copy.path, password="")
    except ssl.SSLError:
        raise ConfigError(
            f"{certificate.key} and its key cannot be used: give a PEM certificate and its own key, with no passphrase"
        ) from None
    return copy


def stamps(paths: Iterable[str]) -> dict[str, Stamp]:
    """Return what differs once a file has been written, replaced, made or removed."""
    return {path: _stamp(path) for path in paths}


def _stamp(path: str) -> Stamp:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_ino, status.st_ctime_ns, status.st_size


def service_url(key: str, url: str) -> str:
    """Return a server's URL with no final slash. Messages will show it, so it may hold no login."""
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or not url.isprintable() or set(url) & set(" @?#"):
        raise ConfigError(f"{key} is not valid: write it as https://HOST:PORT, with no login in it")
    return parts.geturl().rstrip("/")
