"""Puts the shim and its configuration list where the container runtime looks for them."""

import logging
import os
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import Path

from kuryr_pool.config.daemon import CniDaemon
from kuryr_pool.daemon.errors import NodeError
from kuryr_pool.daemon.guard import files as guard
from kuryr_pool.daemon.guard.files import SHIM
from kuryr_pool.daemon.names import LOOPBACK
from kuryr_pool.daemon.setup import conflist
from kuryr_pool.model.trouble import TroubleError

LOG = logging.getLogger(__name__)

_TEMPLATE = "kuryr.conflist.template"
_PYTHONS = ("/usr/bin/python3", "/usr/local/bin/python3", "/opt/bin/python3", "/usr/libexec/platform-python")


def socket_path(settings: CniDaemon) -> str:
    return str(Path(settings.run_dir, "kuryr-daemon.sock"))


def _stamp(path: Path) -> tuple[int, int] | None:
    try:
        found = path.stat()
    except OSError:
        return None
    return found.st_ino, found.st_ctime_ns


class Installer:
    """Raises NodeError or OSError. The files stay when the daemon stops: a runtime needs them to delete pods."""

    def __init__(self, settings: CniDaemon, package: Traversable | None = None) -> None:
        self._settings = settings
        self._package = package or files("kuryr_pool.shim")
        self._shim = Path(settings.cni_bin_dir, SHIM)
        self._loopback = Path(settings.cni_bin_dir, LOOPBACK)
        self._conflist = Path(settings.cni_conf_dir, conflist.CONFLIST)

    def install_shim(self) -> None:
        """The native one, if the package has it for this machine."""
        native = self._package / f"{SHIM}-{os.uname().machine}"
        if native.is_file():
            content = native.read_bytes()
        else:
            source = (self._package / SHIM).read_text().partition("\n")[2]
            content = f"#!{self._node_python()} -IS\n{source}".encode()
        guard.install_shim(self._shim, content)
        if guard.is_free_for_shim(self._loopback):
            self._stand_in_for_loopback(content)

    def install_conflist(self) -> None:
        socket = socket_path(self._settings)
        content = conflist.render(
            self._conflist.with_name(_TEMPLATE),
            self._shim.parent,
            self._settings.chained_plugins,
            socket if socket != socket_path(CniDaemon()) else None,
            self._conflist,
        )
        guard.install_conflist(self._conflist, content)

    def stamp(self) -> object:
        """It changes when anyone touches our files, or their folders."""
        paths = (self._shim, self._shim.parent, self._conflist, self._conflist.parent)
        return tuple(_stamp(path) for path in (*paths, self._conflist.with_name(_TEMPLATE)))

    def hindrance(self) -> TroubleError | None:
        return conflist.hindrance(self._conflist, self._shim.parent)

    def has_conflist(self) -> bool:
        return self._conflist.exists()

    def remove(self) -> None:
        guard.remove_stand_in(self._loopback)
        guard.uninstall(self._shim, self._conflist)

    def _stand_in_for_loopback(self, shim: bytes) -> None:
        """containerd starts no pod without that plugin, and calls it with a configuration of its own."""
        if socket_path(self._settings) == socket_path(CniDaemon()):
            guard.install_shim(self._loopback, shim)
        else:
            guard.remove_stand_in(self._loopback)
            LOG.warning("containerd starts no pod without %s: install it, or use the default run_dir", self._loopback)

    def _node_python(self) -> str:
        for path in _PYTHONS:
            # Not followed: an absolute link would lead into the daemon's own container.
            if os.path.lexists(Path(self._settings.host_root, path.lstrip("/"))):
                return path
        raise NodeError(
            f"the node has no python3, which {SHIM} needs: install Python 3.6 or later as {_PYTHONS[0]} "
            f"(looked under [cni_daemon] host_root = {self._settings.host_root}), or a package with the native shim"
        )
