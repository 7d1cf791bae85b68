"""The VMs' kernel, emulator and init system: Debian's, unpacked among the lab's software and not installed."""

import lzma
import os
import re
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from . import paths
from .tasks import LabError, run, say

KERNEL_PACKAGE = "linux-image-cloud-amd64"
IMAGE = paths.GUEST_KERNEL / "vmlinuz"
INITRAMFS = paths.GUEST_KERNEL / "initramfs"
FIRST_PROGRAM = paths.PACKAGE / "guest-initramfs.sh"
_MODULES_FOR_ROOT = ("virtio_pci", "virtiofs")
FOR_SYSTEMD = ("dbus", "e2fsprogs", "ipset", "network-manager", "systemd", "udev")
BACKPORTS = "bookworm-backports"
_BACKPORT = paths.EMULATOR / "qemu-system-x86_64"


def emulator() -> list[str | Path]:
    if _BACKPORT.exists():
        return [_BACKPORT, "-L", "/usr/share/seabios", "-L", "/usr/share/qemu"]
    return [_BACKPORT.name]


def build_emulator() -> None:
    """Debian 12's own QEMU takes half as long again as its backport, which runs on the same libraries and firmware."""
    paths.EMULATOR.mkdir(parents=True)
    with TemporaryDirectory(dir=paths.EMULATOR) as scratch:
        folder = Path(scratch)
        # Lists of its own leave the machine's apt as it is.
        (folder / "lists/partial").mkdir(parents=True)
        (folder / "sources").mkdir()
        mirrors = _run("apt-get", "indextargets", "--format", "$(REPO_URI)", "Codename: bookworm").split()
        (folder / "sources/backports.list").write_text("".join(f"deb {one} {BACKPORTS} main\n" for one in mirrors[:1]))
        apt = ["apt-get", "--quiet", f"-oDir::Cache={folder}", f"-oDir::State::Lists={folder}/lists"]
        apt += ["-oDir::Etc::SourceList=/dev/null", f"-oDir::Etc::SourceParts={folder}/sources"]
        try:
            _run(*apt, "update")
            _run("env", f"--chdir={folder}", *apt, "download", f"qemu-system-x86/{BACKPORTS}")
            program = _extract(folder) / "usr/bin" / _BACKPORT.name
            _run(program, "--version")
        except LabError as error:
            say(f"The VMs will run on the system's QEMU, which is slower: {error}")
        else:
            program.rename(_BACKPORT)


def build_kernel() -> None:
    paths.GUEST_KERNEL.mkdir(parents=True)
    with TemporaryDirectory(dir=paths.GUEST_KERNEL) as scratch:
        try:
            _download_kernel(scratch)
        except LabError:  # the package lists are missing, or name a kernel that has since been replaced
            _run("apt-get", "--quiet", "update")
            _download_kernel(scratch)
        unpacked = _extract(Path(scratch))
        (image,) = unpacked.glob("boot/vmlinuz-*")
        version = image.name.removeprefix("vmlinuz-")
        image.rename(IMAGE)
        modules = next(path for path in (unpacked / "usr/lib/modules", unpacked / "lib/modules") if path.exists())
        (paths.GUEST_KERNEL / "lib").mkdir()
        modules.rename(paths.GUEST_KERNEL / "lib/modules")
        _run("depmod", "--basedir", paths.GUEST_KERNEL, version)
        _pack_initramfs(Path(scratch, "initramfs"), version)


def build_systemd() -> None:
    """A layer over the machine's /usr, with whatever those packages need and the machine lacks."""
    root = paths.GUEST_SYSTEMD
    for name in ("bin", "lib", "sbin"):
        (root / "usr" / name).mkdir(parents=True)
        (root / name).symlink_to(f"usr/{name}")
    with TemporaryDirectory(dir=root) as scratch:
        Path(scratch, "partial").mkdir()
        download = ["apt-get", "--quiet", "--yes", f"-oDir::Cache::Archives={scratch}", "-oDebug::NoLocking=1"]
        download += ["install", "--download-only", "--no-install-recommends", *FOR_SYSTEMD]
        try:
            _run(*download)
        except LabError:  # as for the kernel
            _run("apt-get", "--quiet", "update")
            _run(*download)
        for archive in Path(scratch).glob("*.deb"):
            unpack = 'dpkg-deb --fsys-tarfile "$0" | tar --extract --keep-directory-symlink --directory "$1"'
            _run("sh", "-ec", unpack, archive, root)


def _extract(folder: Path) -> Path:
    (archive,) = folder.glob("*.deb")
    _run("dpkg-deb", "--extract", archive, folder / "package")
    return folder / "package"


def _download_kernel(folder: str) -> None:
    if not (current := re.search(r"Depends: (linux-image-\S+)", _run("apt-cache", "depends", KERNEL_PACKAGE))):
        raise LabError(f"apt knows no kernel for {KERNEL_PACKAGE}")
    _run("env", f"--chdir={folder}", "apt-get", "--quiet", "download", current[1])


def _pack_initramfs(folder: Path, version: str) -> None:
    for name in ("bin", "modules", "root"):
        (folder / name).mkdir(parents=True)
    shutil.copy("/bin/busybox", folder / "bin")
    shutil.copy(FIRST_PROGRAM, folder / "init")
    where = (f"--dirname={paths.GUEST_KERNEL}", f"--set-version={version}")
    plan = _run("modprobe", *where, "--show-depends", "--all", *_MODULES_FOR_ROOT)
    for order, path in enumerate(dict.fromkeys(re.findall(r"^insmod (.+\.ko(?:\.xz)?)", plan, re.MULTILINE))):
        module = Path(path).read_bytes()
        (folder / f"modules/{order:02}.ko").write_bytes(lzma.decompress(module) if path.endswith(".xz") else module)
    _run("sh", "-ec", 'cd "$0"; find . | busybox cpio -o -H newc >"$1"', folder, INITRAMFS)


def _run(*words: str | Path) -> str:
    return run(words, env=os.environ | {"PATH": paths.SYSTEM_PATH, "LC_ALL": "C"}).stdout
