"""Installing the stack's programs. Each part is installed once, and again when its pins change."""

import os
import platform
import shutil
import textwrap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from . import guest_software, old_kuryr, openstack, paths
from .releases import Release
from .tasks import run, say, together

# The Debian release fixes these versions.
DEBIAN = (
    "busybox-static", "ca-certificates", "conntrack", "containerd", "containernetworking-plugins", "curl",
    "dropbear-bin", "ethtool", "gcc", "git", "iperf3", "iproute2", "iptables", "iputils-ping", "jq", "kmod",
    "libc6-dev", "make", "mariadb-client-core", "mariadb-server-core", "nftables", "openssh-client", "openssl",
    "openvswitch-switch", "ovn-central", "ovn-host", "procps", "python3-venv", "qemu-system-x86", "runc", "tcpdump",
)  # fmt: skip
DEBIAN_BY_RELEASE = {"12": (), "13": ("virtiofsd",)}
# For the tests of what the project ships: promtool for the alerts, systemd-analyze for the units, the shim for arm64.
_FOR_TESTS = ("prometheus", "systemd", "gcc-aarch64-linux-gnu", "libc6-dev-arm64-cross", "qemu-user", "zsh", "haproxy")
DEBIAN_FOR_TESTS = {"12": _FOR_TESTS, "13": (*_FOR_TESTS, "promtool")}
CONDA_FORGE = (
    "coredns==1.8.4",
    "etcd==3.4.16",
    "kubernetes-client==1.34.3",
    "kubernetes-helm==4.2.0",
    "kubernetes-node==1.34.3",
    "kubernetes-server==1.34.3",
    "shellcheck==0.11.0",
)
PYPI = (
    "keystone==30.0.0",
    "neutron==29.0.0",
    "python-openstackclient==10.5.0",
    # Pinned, with all that the three above need, in the constraints file.
    "eventlet",
    "pymysql",
    "pyuwsgi",
)
_CONSTRAINTS = paths.PACKAGE / "constraints.txt"
_RATTLER = "py-rattler==0.30.0"
_CONDA_PROGRAMS = ("coredns", "etcd*", "helm", "kube*", "shellcheck")
# Debian's build is optimised, which CPU-bound Neutron feels.
_PYTHON = "/usr/bin/python3"


@dataclass(frozen=True)
class _Part:
    description: str
    folder: Path
    pins: str
    build: Callable[[], None]

    @property
    def is_current(self) -> bool:
        stamp = self.folder / "lab-pins"
        return stamp.exists() and stamp.read_text() == self.pins

    def install(self) -> None:
        if not self.is_current:
            shutil.rmtree(self.folder, ignore_errors=True)
            self.build()
            (self.folder / "lab-pins").write_text(self.pins)
            say(f"Installed {self.folder}")


def install_stack(*, for_tests: bool = False) -> None:
    python_pins = "\n".join([*PYPI, _CONSTRAINTS.read_text()])
    conda = _Part(f"conda-forge: {', '.join(CONDA_FORGE)}", paths.CONDA, " ".join(CONDA_FORGE), _build_conda)
    python = _Part(f"PyPI: {', '.join(PYPI)}", paths.OPENSTACK, python_pins, _build_openstack)
    databases = _Part("OpenStack's empty databases", paths.DATABASES, python_pins, openstack.build_databases)

    release = platform.freedesktop_os_release()["VERSION_ID"]
    for_vms = _parts_for_vms(release)
    debs = _missing_debs(DEBIAN + DEBIAN_BY_RELEASE[release] + (DEBIAN_FOR_TESTS[release] if for_tests else ()))
    plan = [f"Debian: {', '.join(debs)}"] if debs else []
    plan += [part.description for part in (conda, *for_vms, python, databases) if not part.is_current]
    if plan:
        lines = [textwrap.fill(item, 100, initial_indent="  - ", subsequent_indent="    ") for item in plan]
        say(f"Installing, all but Debian's packages under {paths.SOFTWARE}:\n" + "\n".join(lines))

    paths.BIN.mkdir(parents=True, exist_ok=True)
    if debs:
        _install_debs(debs)
        say("Installed Debian's packages")

    def install_the_rest() -> None:
        for part in (conda, *for_vms):
            part.install()
        if for_tests:
            install_checkout("test")

    together(python.install, install_the_rest)
    databases.install()


def install_packages(names: Sequence[str]) -> None:
    """Those of Debian's that only some labs need."""
    if debs := _missing_debs(names):
        say(f"Installing from Debian: {', '.join(debs)}")
        _install_debs(debs)


def install_checkout(extra: str | None = None) -> Path:
    """The checkout's .venv, with the product installed in editable mode and its native shim built."""
    run(["make", "--quiet", "-C", paths.CHECKOUT / "cni"])
    venv = paths.CHECKOUT_VENV
    stamp = venv / f"lab-installed-{extra or 'product'}"
    metadata = (paths.CHECKOUT / "setup.cfg").read_text()
    if not stamp.exists() or stamp.read_text() != metadata:
        say(f"Installing the checkout and what it needs from PyPI in {venv}")
        if not (venv / "bin/pip").exists():
            run([_PYTHON, "-m", "venv", venv])
        run(
            [
                venv / "bin/pip",
                "install",
                "--editable",
                f"{paths.CHECKOUT}[{extra}]" if extra else paths.CHECKOUT,
            ]
        )
        for satisfied in {stamp, venv / "lab-installed-product"}:
            satisfied.write_text(metadata)
    return venv


def install_release(release: Release) -> None:
    def build() -> None:
        say(f"Installing {release.commit:.7} and what it needs from PyPI")
        archive = release.folder / "source.tar"
        release.source.mkdir(parents=True)
        run(["git", "-C", paths.CHECKOUT, "archive", "--output", archive, release.commit])
        run(["tar", "--extract", "--file", archive, "--directory", release.source])
        archive.unlink()
        run([_PYTHON, "-m", "venv", release.venv])
        run([release.venv / "bin/pip", "install", release.source])

    _Part(release.commit, release.folder, release.commit, build).install()


def install_old_kuryr() -> None:
    _Part(old_kuryr.REQUIREMENT, paths.OLD_KURYR, old_kuryr.REQUIREMENT, lambda: old_kuryr.build(_PYTHON)).install()


def install_guest_systemd() -> None:
    pins = " ".join(guest_software.FOR_SYSTEMD)
    _Part(pins, paths.GUEST_SYSTEMD, pins, guest_software.build_systemd).install()


def _parts_for_vms(release: str) -> list[_Part]:
    package = guest_software.KERNEL_PACKAGE
    pins = package + guest_software.FIRST_PROGRAM.read_text()
    kernel = _Part(f"Debian, unpacked: {package}", paths.GUEST_KERNEL, pins, guest_software.build_kernel)
    emulator = _Part(
        "Debian's backports, unpacked: QEMU", paths.EMULATOR, guest_software.BACKPORTS, guest_software.build_emulator
    )
    return [kernel, emulator] if release == "12" else [kernel]


def _missing_debs(wanted: Sequence[str]) -> list[str]:
    """A package that another provides, as Docker's containerd.io does, is not missing."""
    listing = run(["dpkg-query", "--show", "--showformat=${db:Status-Status} ${Package} ${Provides}\n"]).stdout
    rows = (line.replace(",", " ").split() for line in listing.splitlines())
    present = {name for status, *names in rows if status == "installed" for name in names}
    return [name for name in wanted if name not in present]


def _install_debs(names: list[str]) -> None:
    env = os.environ | {"DEBIAN_FRONTEND": "noninteractive", "PATH": paths.SYSTEM_PATH}
    apt = ["apt-get", "--quiet", "--yes", "-o", "DPkg::Lock::Timeout=300"]
    run([*apt, "update"], env=env)
    # The packages' own services must start neither now nor at the next boot.
    with (
        _temporary_file(Path("/usr/sbin/policy-rc.d"), "#!/bin/sh\nexit 101\n", 0o755),
        _temporary_file(Path("/run/systemd/system-preset/00-kuryr-lab.preset"), "disable *\n", 0o644),
    ):
        run([*apt, "install", "--no-install-recommends", *names], env=env)


@contextmanager
def _temporary_file(path: Path, content: str, mode: int) -> Iterator[None]:
    """A file that is already there is the administrator's, and stays as it is."""
    if path.exists():
        yield
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content)
    path.chmod(mode)
    try:
        yield
    finally:
        path.unlink()


def _build_conda() -> None:
    installer = paths.SOFTWARE / "rattler"
    run([_PYTHON, "-m", "venv", "--clear", installer])
    run([installer / "bin/pip", "install", _RATTLER])
    run([installer / "bin/python", "-I", paths.PACKAGE / "conda_install.py", paths.CONDA, *CONDA_FORGE])
    shutil.rmtree(installer)
    for pattern in _CONDA_PROGRAMS:
        for program in (paths.CONDA / "bin").glob(pattern):
            _put_on_path(program)


def _build_openstack() -> None:
    run([_PYTHON, "-m", "venv", paths.OPENSTACK])
    run([paths.OPENSTACK / "bin/pip", "install", "--constraint", _CONSTRAINTS, *PYPI])
    _put_on_path(paths.OPENSTACK / "bin/openstack")


def _put_on_path(program: Path) -> None:
    link = paths.BIN / program.name
    link.unlink(missing_ok=True)
    link.symlink_to(program)
