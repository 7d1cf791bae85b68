"""The CNI configuration list: ours or the operator's template, checked against the plugins that the node has."""

import json
import logging
import os
import subprocess
from collections.abc import Iterable
from importlib.resources import files
from pathlib import Path
from typing import Any

from kuryr_pool.daemon.errors import NodeError
from kuryr_pool.daemon.guard.files import SHIM
from kuryr_pool.daemon.names import NAME, VERSIONS
from kuryr_pool.model.reading import Json, read, read_each, read_table, table, typed
from kuryr_pool.model.trouble import TroubleError

LOG = logging.getLogger(__name__)

CONFLIST = "10-kuryr.conflist"
_OWN_PLUGINS = "pool.kuryr.openstack.org/plugins"  # in the list: those that we put there
_READ_BY_RUNTIMES = (".conf", ".conflist", ".json")
_CAPABILITIES = {"portmap": "portMappings", "bandwidth": "bandwidth"}


def render(template: Path, bin_dir: Path, chained: Iterable[str], daemon_socket: str | None, present: Path) -> str:
    """Return the list to install. `daemon_socket` is None where the shim finds it unaided. Raises NodeError."""
    source = template if os.path.lexists(template) else files("kuryr_pool.shim").joinpath(CONFLIST)
    try:
        conflist = table(json.loads(source.read_bytes(), object_pairs_hook=_without_repeats))
        _check(conflist, bin_dir)
        plugins = {plugin["type"]: plugin for plugin in conflist["plugins"]}
        if daemon_socket:
            plugins[SHIM]["daemon_socket"] = daemon_socket
        for name in (name for name in chained if name not in plugins):
            if objection := _objection(bin_dir / name, conflist["cniVersion"]):
                LOG.warning("Not chaining %s: %s", name, objection)
            else:
                conflist["plugins"].append({"type": name, "capabilities": {_CAPABILITIES[name]: True}})
        own = conflist[_OWN_PLUGINS] = [plugin["type"] for plugin in conflist["plugins"]]
        conflist["plugins"] += [plugin for plugin in _added_by_others(present) if plugin["type"] not in own]
        return json.dumps(conflist, indent=2, allow_nan=False) + "\n"
    except (OSError, ValueError, RecursionError) as error:
        raise NodeError(f"{source} is not a usable CNI configuration list: {error}") from None


def hindrance(installed: Path, bin_dir: Path) -> TroubleError | None:
    """Say what, of other installers' work, keeps the runtime from giving new pods our network."""
    for plugin in _added_by_others(installed):
        if not os.path.lexists(bin_dir / plugin["type"]):
            message = f"Another installer has added the plugin {plugin['type']} to {installed}, but it is not in"
            return TroubleError("CniPluginMissing", f"{message} {bin_dir}, so no pod starts: take it out of the list")
    read_by_runtime = (
        one for one in installed.parent.iterdir() if one.suffix in _READ_BY_RUNTIMES and not one.is_dir()
    )
    first = min(read_by_runtime, default=installed)
    # A mesh's copy of our list, and a meta plugin that leads to it, both name us.
    if first < installed and b"kuryr" not in _content(first):
        message = f"The container runtime uses {first}, which comes before {installed.name}, so new pods get another"
        return TroubleError("OtherCniPlugin", f"{message} plugin's network: remove that file, and recreate them")
    return None


def _added_by_others(installed: Path) -> list[Json]:
    """A service mesh appends its plugin to the list that it finds. An earlier release did not name its own."""
    try:
        document = table(json.loads(_content(installed)))
        own, plugins = read(document, _OWN_PLUGINS, list, [SHIM, *_CAPABILITIES]), read_each(document, "plugins", table)
        return [one for one in plugins if NAME.fullmatch(read(one, "type", str)) and one["type"] not in own]
    except (ValueError, RecursionError):
        return []


def _content(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError:
        return b""


def _without_repeats(pairs: list[tuple[str, Any]]) -> Json:
    document: Json = {}
    for key, value in pairs:
        if document.setdefault(key, value) != value:
            raise ValueError(f"{key!r:.60} is given twice")
    return document


def _check(conflist: Json, bin_dir: Path) -> None:
    plugins = read_each(conflist, "plugins", table)
    names = [read(plugin, "type", str) for plugin in plugins]
    if names.count(SHIM) != 1:
        raise ValueError(f"its plugins do not include {SHIM} exactly once")
    if conflist.get("cniVersion") not in VERSIONS:
        raise ValueError(f"its cniVersion must be {' or '.join(VERSIONS)}")
    if not NAME.fullmatch(read(conflist, "name", str, "")):
        raise ValueError("it needs a name of letters, digits, '.', '_' and '-'")
    for plugin in plugins:
        read_table(plugin, "capabilities", lambda wanted: typed(wanted, bool, "each of 'capabilities'"))
        if plugin["type"] != SHIM and (ipam := read(read(plugin, "ipam", dict, {}), "type", str, "")):
            names.append(ipam)
    for name in names:
        if not NAME.fullmatch(name):
            raise ValueError(f"{name!r:.60} cannot be a plugin's type")
        if name != SHIM and (objection := _objection(bin_dir / name, conflist["cniVersion"])):
            raise ValueError(f"it names the plugin {name}, but {objection}")


def _objection(plugin: Path, version: str) -> str | None:
    """A plugin that is missing, or too old for the list's version, would fail every pod."""
    # A link is not followed: an absolute one would lead into the daemon's own container.
    if not (plugin.is_symlink() or plugin.is_file()):
        return f"it is not in {plugin.parent}"
    if not plugin.lstat().st_mode & 0o111:
        return "it is not executable"
    try:
        answer = subprocess.check_output([plugin], input=b"{}", env={"CNI_COMMAND": "VERSION"}, timeout=30)
        supported = read(table(json.loads(answer)), "supportedVersions", list)
    except (OSError, ValueError, subprocess.SubprocessError):
        return None  # It is built for the node, and need not run in the daemon's container.
    return None if version in supported else f"it does not support CNI {version}"
