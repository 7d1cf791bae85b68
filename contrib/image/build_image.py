#!/usr/bin/env python3
"""Pack this checkout into an image archive for `ctr images import`, with no container engine or base image.

It holds what the Containerfile's image holds, taken from this machine: the running Python, the
dependencies installed in it, nft and iptables. That makes it quick, and fit for the lab only.
"""

import argparse
import hashlib
import importlib.metadata
import io
import json
import re
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

CHECKOUT = Path(__file__).resolve().parents[2]
SOURCES = ("LICENSE", "README.rst", "pyproject.toml", "setup.cfg")
PACKAGES = ("cni", "kuryr_pool")
PREFIX = Path("/opt/kuryr-pool")
PYTHON = Path(sys.executable).resolve()
PROGRAMS = ["chroot", "ip", "nft", "iptables-legacy", "ip6tables-legacy"]
USER_ID = 10001

Files = dict[Path, Path]  # from a path in the image to the file on this machine


def files_under(directory: Path) -> Iterator[Path]:
    return (path for path in directory.rglob("*") if path.is_file())


def install_product(scratch: Path) -> Path:
    # From a copy, because a build in place would pack what earlier builds left behind.
    source, target = scratch / "source", scratch / "installed"
    for package in PACKAGES:
        shutil.copytree(CHECKOUT / package, source / package)
    for name in SOURCES:
        shutil.copy(CHECKOUT / name, source)
    subprocess.run(["make", "--quiet", "-C", source / "cni"], check=True)
    pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
    subprocess.run([*pip, "install", "--no-deps", "--target", target, source], check=True)
    for script in (target / "bin").iterdir():
        script.write_text(f"#!{PYTHON}\n" + script.read_text().partition("\n")[2])
    return target


def dependencies(product: importlib.metadata.Distribution) -> Iterable[importlib.metadata.Distribution]:
    """Only the declared ones, so that an undeclared import fails in the image."""
    found: dict[str, importlib.metadata.Distribution] = {}
    unread = [product]
    while unread:
        for requirement in map(Requirement, unread.pop().requires or []):
            name = canonicalize_name(requirement.name)
            if name not in found and (not requirement.marker or requirement.marker.evaluate({"extra": ""})):
                found[name] = importlib.metadata.distribution(name)
                unread.append(found[name])
    return found.values()


def python_packages(installed: Path) -> Files:
    files = {PREFIX / path.relative_to(installed): path for path in files_under(installed)}
    (product,) = importlib.metadata.distributions(path=[str(installed)])
    for dependency in dependencies(product):
        for path in dependency.files or []:
            if not {"..", "tests"} & set(path.parts) and Path(path.locate()).is_file():
                files[PREFIX / path] = Path(path.locate())
    return files


def system_files() -> Iterator[Path]:
    yield PYTHON
    for entry in Path(sysconfig.get_path("stdlib")).iterdir():
        if not entry.name.startswith(("site-packages", "test", "config-", "idlelib")):
            paths = files_under(entry) if entry.is_dir() else [entry]
            yield from (path for path in paths if ".opt-" not in path.name)
    yield from (Path("/usr/sbin", program) for program in PROGRAMS)
    yield from Path("/usr/lib").glob("*/xtables/*.so")


def shared_libraries(files: Files) -> Files:
    binaries = [PYTHON, *(path for path in files.values() if path.suffix == ".so" or path.name in PROGRAMS)]
    # Not checked: ldd fails for the whole list when one file is linked statically.
    listing = subprocess.run(["ldd", *binaries], capture_output=True, text=True).stdout
    libraries = {Path(path) for path in re.findall(r"(/\S+) \(0x", listing) if ".." not in path}
    # glibc loads libgcc_s by itself, to end a thread.
    libraries |= set(Path("/usr/lib").glob("*/libgcc_s.so.1"))
    return {library: library for library in libraries}


def add(archive: tarfile.TarFile, name: str, content: bytes) -> None:
    member = tarfile.TarInfo(name)
    member.size = len(content)
    archive.addfile(member, io.BytesIO(content))


def write_layer(files: Files, layer: Path) -> str:
    """Returns the layer's digest."""
    with tarfile.open(layer, "w", dereference=True) as archive:
        for path, source in sorted(files.items()):
            archive.add(source, str(path))
        accounts = f"root:x:0:0::/:\nkuryr:x:{USER_ID}:{USER_ID}::/run/kuryr:\n"
        add(archive, "etc/passwd", accounts.encode())
        # Runtimes name a pod's network namespace under /var/run.
        link = tarfile.TarInfo("var/run")
        link.type, link.linkname = tarfile.SYMTYPE, "../run"
        archive.addfile(link)
    with layer.open("rb") as stream:
        return "sha256:" + hashlib.file_digest(stream, "sha256").hexdigest()


def build(output: Path, tags: list[str], scratch: Path) -> None:
    files = python_packages(install_product(scratch)) | {path: path for path in system_files()}
    layer = scratch / "layer.tar"
    digest = write_layer(files | shared_libraries(files), layer)
    config = {
        "os": "linux",
        "architecture": subprocess.check_output(["dpkg", "--print-architecture"], text=True).strip(),
        "rootfs": {"type": "layers", "diff_ids": [digest]},
        "config": {
            "User": f"{USER_ID}:{USER_ID}",
            "Env": [f"PATH={PREFIX}/bin:/usr/sbin:/usr/bin", f"PYTHONPATH={PREFIX}"],
        },
    }
    manifest = [{"Config": "config.json", "RepoTags": tags, "Layers": [layer.name]}]
    with tarfile.open(output, "w") as archive:
        add(archive, "manifest.json", json.dumps(manifest).encode())
        add(archive, "config.json", json.dumps(config).encode())
        archive.add(layer, layer.name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="the archive to write")
    parser.add_argument("tags", nargs="+", metavar="NAME:TAG", help="such as localhost/kuryr-pool:lab")
    request = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        build(request.output, request.tags, Path(scratch))


if __name__ == "__main__":
    main()
