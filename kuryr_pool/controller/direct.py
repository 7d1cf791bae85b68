"""The leader's end of the direct call. A question that waits costs a dictionary entry, not a thread."""

import asyncio
import ipaddress
import logging
import ssl
from collections.abc import Callable
from dataclasses import dataclass, field

from kuryr_pool.config.declaring import ConfigError
from kuryr_pool.config.direct import DirectCall
from kuryr_pool.config.settings import Settings
from kuryr_pool.kube.client import KubeClient, KubeError
from kuryr_pool.kube.tokens import NodeTokens
from kuryr_pool.model import direct
from kuryr_pool.model.cluster import Pod
from kuryr_pool.model.direct import Answer, Greeting, Question, Welcome, dump_line, parse_line
from kuryr_pool.runtime.loop import LoopThread
from kuryr_pool.runtime.server import descriptor_share

LOG = logging.getLogger(__name__)

_MAX_STRANGERS = 128  # connections that have yet to show a valid token
_MAX_UID = 64
_RECENT_WRITES = 1024
_RETRY_EVERY, _RELOAD_EVERY = 1.0, 60.0


def lease_annotations(options: DirectCall) -> dict[str, str]:
    """Return what tells the daemons where to call. Raises ConfigError if nobody could answer there."""
    if not options.enabled:
        return {}
    options.require("address", "port", "cert_file", "key_file")
    try:
        address = ipaddress.ip_address(options.address)
    except ValueError:
        address = None
    if address is None or address.is_unspecified:
        raise ConfigError(f"[direct_call] address = {options.address:.80} is not valid: give this controller's own IP")
    _load_certificate(options)
    host = f"[{address}]" if address.version == 6 else str(address)
    return {direct.ADDRESS_ANNOTATION: f"{host}:{options.port}"}


def _load_certificate(options: DirectCall) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    try:
        context.load_cert_chain(options.cert_file, options.key_file, password="")
    except OSError as error:
        raise ConfigError(
            f"[direct_call] cert_file and key_file cannot be used ({error}): give a PEM certificate and its plain key"
        ) from None
    return context


@dataclass
class _Session:
    writer: asyncio.StreamWriter
    questions: dict[str, None] = field(default_factory=dict)  # pods' UIDs, oldest first


class DirectCallServer:
    """Lives for one term. Its state belongs to the loop's thread."""

    def __init__(self, settings: Settings, kube: KubeClient, find_pod: Callable[[str], Pod | None]) -> None:
        self._options = settings.direct_call
        daemon = f"system:serviceaccount:{settings.kubernetes.lease_namespace}:kuryr-cni"
        self._tokens = NodeTokens(kube, daemon, direct.AUDIENCE)
        self._find_pod = find_pod
        self._sessions: dict[str, _Session] = {}  # by node
        self._written: dict[str, Pod] = {}  # by UID, oldest first: our own watch lags as the daemon's does
        self._strangers = 0
        self._max_sessions = descriptor_share(4)
        self._loop = LoopThread("direct-call", self._listen)

    def start(self) -> None:
        self._loop.start()

    def stop(self) -> None:
        self._loop.stop()

    def announce(self, pod: Pod) -> None:
        """The API server has stored the pod's annotation. Call it from any thread."""
        self._loop.call(self._announce, pod)

    def _announce(self, pod: Pod) -> None:
        self._written.pop(pod.uid, None)
        self._written[pod.uid] = pod
        if len(self._written) > _RECENT_WRITES:
            del self._written[next(iter(self._written))]
        if pod.node in self._sessions:
            self._answer(pod.node, pod.uid)

    def _answer(self, node: str, uid: str) -> None:
        """Another node's pod is treated like one that does not exist."""
        session = self._sessions[node]
        known = [pod for pod in (self._written.get(uid), self._find_pod(uid)) if pod]
        pod = max(known, key=lambda one: int(one.version), default=None)
        if uid in session.questions and pod and pod.node == node and pod.vifs and pod.vifs_text:
            del session.questions[uid]
            session.writer.write(dump_line(Answer(uid, pod.vifs_text)))

    async def _listen(self) -> None:
        options, server, complained = self._options, None, ""
        try:
            while True:
                try:
                    self._tls = _load_certificate(options)
                    if server is None:
                        server = await asyncio.start_server(
                            self._serve, options.address, options.port, limit=direct.MAX_LINE
                        )
                        LOG.info("Taking direct calls on %s, port %d", options.address, options.port)
                except (ConfigError, OSError) as error:
                    if str(error) != complained:
                        LOG.warning("Direct call: %s", complained := str(error))
                await asyncio.sleep(_RELOAD_EVERY if server else _RETRY_EVERY)
        finally:
            if server:
                server.close()

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            if self._strangers < _MAX_STRANGERS and (node := await self._greet(reader, writer)):
                await self._converse(node, reader, writer)
        except (OSError, ValueError, KubeError) as error:
            LOG.debug("A direct call ended: %r", error)
        except asyncio.CancelledError:
            pass  # The term is over. asyncio would log a connection's cancelled task as a failure.
        finally:
            writer.transport.abort()

    async def _greet(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> str | None:
        self._strangers += 1
        try:
            async with asyncio.timeout(direct.GREETING_SECONDS):
                await writer.start_tls(self._tls)
                token = parse_line(await reader.readline(), Greeting).token
                node = await asyncio.to_thread(self._tokens.node_of, token) if token else None
        finally:
            self._strangers -= 1
        refusal = f"the token must be kuryr-cni's, for the audience {direct.AUDIENCE}, and bound to a pod or a Node"
        if node and node not in self._sessions and len(self._sessions) >= self._max_sessions:
            node, refusal = None, f"the controller takes {self._max_sessions} nodes: raise its limit on open files"
        writer.write(dump_line(Welcome(node=node) if node else Welcome(refused=refusal)))
        return node

    async def _converse(self, node: str, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if earlier := self._sessions.get(node):
            earlier.writer.transport.abort()
        session = self._sessions[node] = _Session(writer)
        try:
            async with asyncio.timeout(direct.SESSION_SECONDS):
                while (line := await reader.readline()) and self._sessions.get(node) is session:
                    uid = parse_line(line, Question).pod[:_MAX_UID]
                    session.questions[uid] = None
                    if len(session.questions) > direct.MAX_QUESTIONS:
                        del session.questions[next(iter(session.questions))]
                    self._answer(node, uid)
                    await writer.drain()
        finally:
            if self._sessions.get(node) is session:
                del self._sessions[node]
