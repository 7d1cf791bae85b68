"""Whether the bridges forward. The database cannot tell: it keeps an interface's marks when ovs-vswitchd dies."""

import select
import socket
import threading
from collections.abc import Callable
from pathlib import Path

from kuryr_pool.daemon.switch import openflow


class BridgeWatch:
    """A bridge forwards while the process that showed its flows lives. A new ovs-vswitchd starts with none."""

    def __init__(self, management: Callable[[str], Path]) -> None:
        self._management = management
        self._lock = threading.Lock()
        self._found: dict[str, socket.socket | str] = {}  # the connection of the last look, or why that failed
        self.breaks = 0  # rises whenever a bridge may have lost its flows

    @property
    def bridges(self) -> list[str]:
        return list(self._found)

    def follow(self, bridge: str) -> None:
        if bridge not in self._found:
            self.look(bridge)

    def fault(self, bridge: str) -> str | None:
        """Never waits."""
        with self._lock:
            found = self._found.get(bridge, f"the bridge {bridge} has not been looked at")
            if isinstance(found, str):
                return found
            ended = select.poll()
            ended.register(found, select.POLLRDHUP)
            return f"ovs-vswitchd has left the bridge {bridge}" if ended.poll(0) else None

    def look(self, bridge: str) -> None:
        self.breaks += self.fault(bridge) is not None
        connection, fault = socket.socket(socket.AF_UNIX), None
        try:
            if not openflow.count_first_flows(connection, self._management(bridge)):
                fault = f"the bridge {bridge} has no flows: restart ovn-controller, or Neutron's Open vSwitch agent"
        except OSError as error:
            fault = f"ovs-vswitchd does not answer for the bridge {bridge} ({error.strerror or error})"
        if fault:
            connection.close()
        self._replace(bridge, fault or connection)

    def close(self) -> None:
        for bridge in self.bridges:
            self._replace(bridge, "kuryr-daemon is stopping")

    def _replace(self, bridge: str, found: socket.socket | str) -> None:
        with self._lock:
            before, self._found[bridge] = self._found.get(bridge), found
            if isinstance(before, socket.socket):
                before.close()
