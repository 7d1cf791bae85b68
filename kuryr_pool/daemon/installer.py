"""Puts the shim and its configuration list where the container runtime looks for them."""

import json
import logging
import os
import subprocess
from importlib.resources import files
from pathlib import Path

from kuryr_pool.config.daemon import CniDaemon
from kuryr_pool.daemon.cni.request import NAME, VERSIONS
from kuryr_pool.daemon.errors import NodeError
from kuryr_pool.model.reading import Json, read, read_each, table

LOG = logging.getLogger(__name__)

SHIM, CONFLIST = "kuryr-cni", "10-kuryr.conflist"
_TEMPLATE = "kuryr.conflist.template"
_PYTHONS = ("/usr/bin/python3", "/usr/local/bin/python3", "/opt/bin/python3", "/usr/libexec/platform-python")
_CAPABILITIES = {"portmap": "portMappings"}


def socket_path(settings: CniDaemon) -> str:
    return str(Path(settings.run_dir, "kuryr-daemon.sock"))


class Installer:
    """Raises NodeError or OSError. The files stay when the daemon stops: a runtime needs them to delete pods."""

    def __init__(self, settings: CniDaemon) -> None:
        self._settings = settings
        self._shim = Path(settings.cni_bin_dir, SHIM)
        self._conflist = Path(settings.cni_conf_dir, CONFLIST)

    def install_shim(self) -> None:
        source = files("kuryr_pool.shim").joinpath(SHIM).read_text().partition("\n")[2]
        _replace(self._shim, f"#!{self._node_python()} -IS\n{source}", 0o755)

    def install_conflist(self) -> None:
        conflist = self._base_conflist()
        plugins = conflist["plugins"]
        if socket_path(self._settings) != socket_path(CniDaemon()):
            for plugin in plugins:
                if plugin.get("type") == SHIM:
                    plugin["daemon_socket"] = socket_path(self._settings)
        for name in self._settings.chained_plugins:
            if objection := _objection(self._shim.with_name(name), conflist.get("cniVersion")):
                LOG.warning("Not chaining %s: %s", name, objection)
            elif all(plugin.get("type") != name for plugin in plugins):
                plugins.append({"type": name, "capabilities": {_CAPABILITIES[name]: True}})
        _replace(self._conflist, json.dumps(conflist, indent=2) + "\n", 0o644)

    def remove(self) -> None:
        self._conflist.unlink(missing_ok=True)
        self._shim.unlink(missing_ok=True)

    def _node_python(self) -> str:
        for path in _PYTHONS:
            # Not followed: an absolute link would lead into the daemon's own container.
            if os.path.lexists(Path(self._settings.host_root, path.lstrip("/"))):
                return path
        raise NodeError(
            f"the node has no python3, which {SHIM} needs: install Python 3.6 or later as {_PYTHONS[0]} "
            f"(looked under [cni_daemon] host_root = {self._settings.host_root})"
        )

    def _base_conflist(self) -> Json:
        template = self._conflist.with_name(_TEMPLATE)
        source = template if template.exists() else files("kuryr_pool.shim").joinpath(CONFLIST)
        try:
            conflist = table(json.loads(source.read_bytes()))
            if all(plugin.get("type") != SHIM for plugin in read_each(conflist, "plugins", table)):
                raise ValueError(f"its plugins do not include {SHIM}")
            if conflist.get("cniVersion") not in VERSIONS:
                raise ValueError(f"its cniVersion must be {' or '.join(VERSIONS)}")
            if not NAME.fullmatch(read(conflist, "name", str, "")):
                raise ValueError("it needs a name of letters, digits, '.', '_' and '-'")
        except ValueError as error:
            raise NodeError(f"{source} is not a usable CNI configuration list: {error}") from None
        return conflist


def _objection(plugin: Path, version: object) -> str | None:
    """A chained plugin that is missing, or too old for the list's version, would fail every pod."""
    if not os.path.lexists(plugin):
        return f"it is not in {plugin.parent}"
    try:
        answer = subprocess.check_output([plugin], input=b"{}", env={"CNI_COMMAND": "VERSION"}, timeout=30)
        supported = read(table(json.loads(answer)), "supportedVersions", list)
    except (OSError, ValueError, subprocess.SubprocessError):
        return None  # It is built for the node, and need not run in the daemon's container.
    return None if version in supported else f"it does not support CNI {version}"


def _replace(path: Path, content: str, mode: int) -> None:
    """A runtime sees the old file or the new. It notices only a rename within the folder, and ignores *.tmp."""
    if path.exists() and path.read_bytes() == content.encode() and path.stat().st_mode & 0o777 == mode:
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.tmp")
    with open(temporary, "w") as file:
        file.write(content)
        file.flush()
        os.fchmod(file.fileno(), mode)
        os.fsync(file.fileno())
    temporary.replace(path)
    LOG.info("Installed %s", path)
