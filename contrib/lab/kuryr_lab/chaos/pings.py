"""Long-lived pods that ping and call each other, and what their lost packets mean."""

import itertools
import select
import socket
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field

from .. import echo
from ..hosts import network_namespace
from ..pods import HTTP_PORT
from .faults import SWITCH, Fault
from .looking import Sandbox
from .rules import Finding

_INTERVAL = 0.1
_CALL_INTERVAL, _CALL_TIMEOUT = 0.25, 2.5
_LAST_ANSWERS = 2.0
_IN_FLIGHT = 1.0


@dataclass
class Path:
    source: Sandbox
    target: Sandbox
    sent: list[float] = field(default_factory=list)
    answered: set[int] = field(default_factory=set)
    service: str | None = None  # the target's ClusterIP, if the path is one of calls and not of pings

    def gaps(self) -> Iterator[list[float]]:
        """When the packets of each run of lost ones were sent."""
        for arrived, run in itertools.groupby(enumerate(self.sent), key=lambda packet: packet[0] in self.answered):
            if not arrived:
                yield [when for _, when in run]


def ring(sandboxes: Sequence[Sandbox]) -> list[Path]:
    """With two pods on each node, this has paths within every node and between nodes."""
    ordered = sorted(sandboxes, key=lambda sandbox: sandbox.node)
    return [Path(source, target) for source, target in itertools.pairwise([*ordered, ordered[0]])]


def ping(paths: Sequence[Path], stop: threading.Event) -> None:
    with ExitStack() as stack:
        sockets = [stack.enter_context(echo.open_socket(path.source.netns)) for path in paths]

        def listen(seconds: float) -> None:
            deadline = time.monotonic() + seconds
            while (left := deadline - time.monotonic()) > 0:
                for ready in select.select(sockets, [], [], left)[0]:
                    index = sockets.index(ready)
                    if (number := echo.answered(ready.recv(256), index + 1)) is not None:
                        paths[index].answered.add(number)

        while not stop.is_set():
            for index, path in enumerate(paths):
                packet = echo.request(index + 1, len(path.sent))
                path.sent.append(time.monotonic())
                with suppress(OSError):  # a pod without its link: the packet counts as lost
                    sockets[index].sendto(packet, socket.MSG_DONTWAIT, (path.target.address, 0))
            listen(_INTERVAL)
        listen(_LAST_ANSWERS)


def call(path: Path, stop: threading.Event) -> None:
    """Each call is a new connection."""
    while not stop.wait(_CALL_INTERVAL):
        path.sent.append(time.monotonic())
        if connects(path):
            path.answered.add(len(path.sent) - 1)


def connects(path: Path) -> bool:
    with suppress(OSError), network_namespace(path.source.netns):
        socket.create_connection((path.service, HTTP_PORT), _CALL_TIMEOUT).close()
        return True
    return False


def unexcused(path: Path, faults: Sequence[Fault], origin: float, recovery: float) -> Iterator[Finding]:
    """Only a fault of a switch on its way excuses a lost packet. It has no flows for up to `recovery` seconds more."""
    excuses = [one for one in faults if one.service == SWITCH and one.host in (path.source.node, path.target.node)]
    in_flight = _CALL_TIMEOUT if path.service else _IN_FLIGHT
    for gap in path.gaps():
        times = [when for when in gap if not any(f.start - in_flight <= when <= f.end + recovery for f in excuses)]
        if times:
            route = f"{'calls' if path.service else 'packets'} from {path.source.pod} to {path.target.pod}"
            yield Finding("cut off", f"{len(times)} {route} were lost, {times[0] - origin:.1f} s into the run")
