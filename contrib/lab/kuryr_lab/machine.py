"""What the lab needs of the machine, checked before anything is changed."""

import os
import platform
import shutil

from . import paths
from .tasks import LabError, run

_RELEASES = ("12", "13")
_HIDDEN_FROM_HOSTS = ("/run", "/var/lib", "/var/log")
_ADVICE = "A throw-away Debian 12 or 13 virtual machine (x86-64, 2 cores, 8 GB, 10 GB of disk) will do."


def require_root() -> None:
    if os.geteuid():
        raise LabError(f"the lab makes namespaces, so it needs root: run it with sudo. {_ADVICE}")


def require_support() -> None:
    try:
        release = platform.freedesktop_os_release()
    except OSError:
        release = {"PRETTY_NAME": platform.system()}
    if release.get("ID") != "debian" or release.get("VERSION_ID") not in _RELEASES:
        raise LabError(f"the lab does not run on {release['PRETTY_NAME']}. {_ADVICE}")
    if platform.machine() != "x86_64":
        raise LabError(f"the lab does not run on {platform.machine()}. {_ADVICE}")
    probe = ["unshare", "--net", "--mount", "--pid", "--fork", "true"]
    if not shutil.which("unshare") or run(probe, check=False).returncode:
        raise LabError(f"this machine allows no new namespaces, as in an ordinary container. {_ADVICE}")
    for folder in (paths.CHECKOUT, paths.HOME):
        if any(folder.is_relative_to(hidden) for hidden in _HIDDEN_FROM_HOSTS):
            raise LabError(f"move {folder}: the lab's hosts have their own {', '.join(_HIDDEN_FROM_HOSTS)}")
