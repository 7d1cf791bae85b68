"""Keeps udev, systemd-networkd and NetworkManager off our links, by a file for each in the node's /run.

A catch-all profile would otherwise run DHCP on a port's link, and give the node its pod's address and a default route.
The files end with a reboot, as the links do.
"""

import logging
from dataclasses import dataclass
from pathlib import Path

from kuryr_pool.daemon.errors import NodeError
from kuryr_pool.daemon.guard import files, gateway, routed, veths
from kuryr_pool.daemon.kernel import links, netns, nftables

LOG = logging.getLogger(__name__)

_OURS = (f"{routed.POD_PREFIX}*", f"{routed.PORT_PREFIX}*", gateway.NAME)
_ALL = (*_OURS, *veths.link_names("????????-????"))  # with those toward the switch, on bare metal


@dataclass(frozen=True, slots=True)
class _Manager:
    name: str
    path: str
    content: str
    sign: str = ""  # a path that shows that it has started
    reload: tuple[str, ...] = ()


_MANAGERS = (
    # It notices the file by itself. Open vSwitch sets the gateway's MAC address only after udev has seen the link.
    _Manager(
        "udev",
        "run/systemd/network/00-kuryr-pool.link",
        f"[Match]\nOriginalName={' '.join(_OURS)}\n\n[Link]\nMACAddressPolicy=none\n",
    ),
    _Manager(
        "systemd-networkd",
        "run/systemd/network/00-kuryr-pool.network",
        f"[Match]\nName={' '.join(_ALL)}\n\n[Link]\nUnmanaged=yes\n",
        "run/systemd/units/invocation:systemd-networkd.service",
        ("networkctl", "reload"),
    ),
    # Not `unmanaged-devices`, which is one list for all who set it.
    _Manager(
        "NetworkManager",
        "run/NetworkManager/conf.d/00-kuryr-pool.conf",
        f"[device-kuryr-pool]\nmatch-device={','.join(f'interface-name:{name}' for name in _ALL)}\nmanaged=0\n",
        "run/systemd/units/invocation:NetworkManager.service",
        ("nmcli", "general", "reload", "conf"),
    ),
)


class NetworkManagers:
    """One thread at a time calls it. Only `remove` raises."""

    def __init__(self, host_root: Path) -> None:
        self._root = host_root
        self._untold: set[_Manager] = set()
        self.complaints: list[str] = []

    def ensure(self) -> None:
        if not self._may_meddle():
            return
        complaints = [complaint for manager in _MANAGERS if (complaint := self._tell(manager))]
        complaints += self._taken_by_networkd()
        for complaint in set(complaints).difference(self.complaints):
            LOG.warning("%s", complaint)
        self.complaints = complaints

    def remove(self) -> None:
        self.complaints = []
        for manager in _MANAGERS if self._may_meddle() else ():
            files.remove_drop_in(self._root / manager.path)

    def _may_meddle(self) -> bool:
        """Whether systemd runs the node, and in the namespace that our links are in."""
        if not (self._root / "run/systemd/system").is_dir():
            return False
        theirs = netns.identify(self._root / "proc/1/ns/net")
        return theirs is None or netns.is_current(theirs)

    def _tell(self, manager: _Manager) -> str | None:
        try:
            if files.install_drop_in(self._root / manager.path, manager.content):
                self._untold.add(manager)
            if manager in self._untold and manager.reload and (self._root / manager.sign).is_symlink():
                nftables.run(*(() if self._root == Path("/") else ("chroot", str(self._root))), *manager.reload)
        except (NodeError, OSError) as error:
            return f"{manager.name} cannot be told to leave our links alone: {error}"
        self._untold.discard(manager)
        return None

    def _taken_by_networkd(self) -> list[str]:
        """The first file by name wins. Files match by pattern, so one link of each kind shows which has."""
        found = []
        for name in {name[:4]: name for name in sorted(links.names()) if _is_ours(name)}.values():
            try:
                text = (self._root / f"run/systemd/netif/links/{links.index_of(name)}").read_text(errors="replace")
            except OSError:
                continue
            state = dict(line.partition("=")[::2] for line in text.splitlines())
            if (file := state.get("NETWORK_FILE")) and state.get("ADMIN_STATE") != "unmanaged":
                found.append(f"systemd-networkd manages our links by {file}")
        return sorted(set(found))


def _is_ours(name: str) -> bool:
    return name.startswith((routed.POD_PREFIX, routed.PORT_PREFIX, gateway.NAME))
