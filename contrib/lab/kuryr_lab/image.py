"""The pods' image: busybox in one layer, as an archive for `ctr images import`."""

import hashlib
import io
import json
import tarfile
from collections.abc import Iterable, Mapping
from pathlib import Path

from . import paths
from .tasks import run

NAME = "localhost/busybox:lab"
ARCHIVE = paths.ETC / "busybox.tar"
_BUSYBOX = Path("/bin/busybox")


def build() -> None:
    applets = set(run([_BUSYBOX, "--list"]).stdout.split()) - {"busybox"}
    entries = [_entry(name, tarfile.DIRTYPE, 0o755) for name in ("bin", "etc")]
    entries += [_entry("tmp", tarfile.DIRTYPE, 0o1777)]
    entries += [_entry(f"bin/{applet}", tarfile.SYMTYPE, 0o777, "busybox") for applet in sorted(applets)]
    layer = _archive({"bin/busybox": _BUSYBOX.read_bytes()}, entries)
    config = {
        "architecture": "amd64",
        "os": "linux",
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
        # Process 1 ignores SIGTERM unless it has a handler, and the pod would take 30 s to end.
        "config": {"Env": ["PATH=/bin"], "Cmd": ["sh", "-c", "trap exit TERM; sleep 2147483647 & wait"]},
    }
    manifest = [{"Config": "config.json", "RepoTags": [NAME], "Layers": ["layer.tar"]}]
    documents = {"manifest.json": json.dumps(manifest).encode(), "config.json": json.dumps(config).encode()}
    ARCHIVE.write_bytes(_archive({**documents, "layer.tar": layer}))


def _entry(name: str, kind: bytes, mode: int, target: str = "") -> tarfile.TarInfo:
    entry = tarfile.TarInfo(name)
    entry.type, entry.mode, entry.linkname = kind, mode, target
    return entry


def _archive(files: Mapping[str, bytes], entries: Iterable[tarfile.TarInfo] = ()) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for entry in entries:
            archive.addfile(entry)
        for name, content in files.items():
            entry = _entry(name, tarfile.REGTYPE, 0o755)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()
