"""Ask the daemons how they are now. An inventory tells only that one has run, and heartbeats would cost writes."""

import asyncio
import contextlib
import enum
import http.client
import json
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from http import HTTPStatus

import msgspec

from kuryr_pool.config.settings import Settings
from kuryr_pool.management.protocol import OperationError
from kuryr_pool.model.cluster import Node, Pod
from kuryr_pool.model.report_token import make_token
from kuryr_pool.runtime.server import descriptor_share

_CONNECTS_WITHIN, _ANSWERS_WITHIN, _ALL_WITHIN = 1.0, 3.0, 5.0
_MOST_AT_ONCE, _BEGUN_TOGETHER = 1024, 10
_LONGEST_CAUSE, _LONGEST_REPORT = 1024, 16 << 20
_REPORTS_WITHIN = 60.0
# So that `status --watch` does not keep a large cluster's controller busy, nor wait for a firewall each time.
_ASKED_A_SECOND, _UNREACHABLE_FOR = 200, 30.0
_DAEMONS_LABEL = ("app", "kuryr-cni")


class DaemonState(enum.StrEnum):
    READY = "ready"
    UNREADY = "not ready"
    DOWN = "not answering"
    UNCHECKED = "not checked"


@dataclass(frozen=True)
class Health:
    state: DaemonState
    cause: str = ""


class Daemons:
    """Any thread may use it."""

    def __init__(self, settings: Settings) -> None:
        self._port = settings.cni_health_server.port
        self._known: dict[str, tuple[float, Health]] = {}  # by node, with the time until which it stands

    def ask(self, nodes: Sequence[Node], fresh: bool = False) -> dict[str, Health]:
        if not self._port:
            return {node.name: Health(DaemonState.UNCHECKED, "[cni_health_server] port is off") for node in nodes}
        now = time.monotonic()
        known = {name: last for name, last in self._known.copy().items() if last[0] > now}
        due = [node for node in nodes if fresh or node.name not in known]
        for node, health in zip(due, asyncio.run(self._ask_all(due)), strict=True):
            lasts = _UNREACHABLE_FOR if health.state is DaemonState.UNCHECKED else len(nodes) / _ASKED_A_SECOND
            known[node.name] = time.monotonic() + lasts, health
        self._known = known
        return {node.name: known[node.name][1] for node in nodes}

    def report(self, node: Node, signing_key: str) -> dict[str, str]:
        """Return its files by name. Raises OperationError."""
        if not (self._port and node.addresses):
            raise OperationError("It cannot be asked without an InternalIP and [cni_health_server] port")
        connection = http.client.HTTPConnection(str(node.addresses[0]), self._port, timeout=_ANSWERS_WITHIN)
        try:
            with contextlib.closing(connection):
                connection.connect()
                connection.sock.settimeout(_REPORTS_WITHIN)
                connection.request("POST", "/report", make_token(signing_key, time.time()))
                response = connection.getresponse()
                body = response.read(_LONGEST_REPORT)
            if response.status != HTTPStatus.OK:
                raise OperationError(f"Its daemon gives no report: {body[:_LONGEST_CAUSE].decode(errors='replace')}")
            return msgspec.convert(json.loads(body), dict[str, str])
        except (OSError, http.client.HTTPException) as error:
            raise OperationError(f"Its daemon does not answer on port {self._port}: {error}") from None
        except (ValueError, RecursionError, msgspec.ValidationError) as error:
            raise OperationError(f"Its daemon gives no report that can be read: {error}") from None

    async def _ask_all(self, nodes: Sequence[Node]) -> list[Health]:
        turns = asyncio.Semaphore(min(_MOST_AT_ONCE, descriptor_share(4)))
        last_start = time.monotonic() + _ALL_WITHIN - _CONNECTS_WITHIN

        async def in_turn(node: Node) -> Health:
            async with turns:
                if time.monotonic() > last_start:
                    return Health(DaemonState.UNCHECKED, "too many others were slow to answer")
                return await self._ask(node)

        asked: list[asyncio.Task[Health]] = []
        for start in range(0, len(nodes), _BEGUN_TOGETHER):
            asked += [asyncio.create_task(in_turn(node)) for node in nodes[start : start + _BEGUN_TOGETHER]]
            await asyncio.sleep(0)  # Or on a busy controller the first would time out with their answers unread.
        return await asyncio.gather(*asked)

    async def _ask(self, node: Node) -> Health:
        if not node.addresses:
            return Health(DaemonState.UNCHECKED, "the Node has no InternalIP")
        try:
            async with asyncio.timeout(_CONNECTS_WITHIN):
                reader, writer = await asyncio.open_connection(str(node.addresses[0]), self._port)
        except ConnectionRefusedError:
            return Health(DaemonState.DOWN, "is not running")
        except OSError:
            if not node.ready:
                return Health(DaemonState.DOWN, "cannot be reached, and the Node is not Ready")
            return Health(DaemonState.UNCHECKED, f"the controller cannot reach TCP port {self._port} there")
        try:
            async with asyncio.timeout(_ANSWERS_WITHIN):
                writer.write(b"GET /ready HTTP/1.0\r\n\r\n")
                head = await reader.readuntil(b"\r\n\r\n")
                if head.split()[1:2] == [b"200"]:
                    return Health(DaemonState.READY)
                return Health(DaemonState.UNREADY, (await reader.read(_LONGEST_CAUSE)).decode(errors="replace"))
        except (OSError, EOFError, asyncio.LimitOverrunError):
            return Health(DaemonState.DOWN, "does not answer")
        finally:
            writer.transport.abort()


def with_kubelets_word(found: Mapping[str, Health], pods: Iterable[Pod]) -> dict[str, Health]:
    """Where we cannot ask a daemon that runs in a pod, its kubelet has."""
    by_node = {pod.node: pod for pod in pods if pod.host_network and _DAEMONS_LABEL in pod.labels}

    def judged(node: str, health: Health) -> Health:
        if health.state is not DaemonState.UNCHECKED or (pod := by_node.get(node)) is None:
            return health
        cause = f"its pod is not Ready; see kubectl -n {pod.namespace} describe pod {pod.name}"
        return Health(DaemonState.READY) if pod.ready else Health(DaemonState.UNREADY, cause)

    return {node: judged(node, health) for node, health in found.items()}
