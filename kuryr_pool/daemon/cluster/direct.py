"""The daemon's end of the direct call. No ADD waits for it: whatever fails here, the watch brings the VIFs."""

import asyncio
import logging
import random
import ssl
from collections.abc import Callable
from pathlib import Path
from urllib.parse import urlsplit

from prometheus_client import CollectorRegistry, Counter, Gauge

from kuryr_pool.config.declaring import ConfigError
from kuryr_pool.config.settings import Settings
from kuryr_pool.daemon.names import PodName
from kuryr_pool.daemon.state.pods import may_be_static
from kuryr_pool.kube import paths
from kuryr_pool.kube.client import KubeClient, KubeError
from kuryr_pool.kube.lease import LEASE_NAME
from kuryr_pool.model import direct
from kuryr_pool.model.annotation import parse_vifs
from kuryr_pool.model.cluster import Pod
from kuryr_pool.model.direct import Answer, Greeting, Question, Welcome, dump_line, parse_line
from kuryr_pool.runtime.loop import LoopThread

LOG = logging.getLogger(__name__)

_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 30.0
_LEASE_TIMEOUT = 3.0

Offer = Callable[[Pod], None]


class LeaderLine:
    """Keeps a connection to the leader open, so that a question costs no handshake."""

    def __init__(self, settings: Settings, client: KubeClient, node_name: str) -> None:
        """Raises ConfigError."""
        self._options = settings.direct_call
        self._options.require("ca_file", "token_file")
        self._trust()
        self._client = client
        self._lease = paths.named(paths.leases(settings.kubernetes.lease_namespace), LEASE_NAME)
        self._node_name = node_name
        self._writer: asyncio.StreamWriter | None = None
        self._questions: dict[str, tuple[PodName, Offer]] = {}  # by UID, oldest first
        self._loop = LoopThread("direct-call", self._keep_calling)
        self._connected = Gauge(
            "kuryr_direct_call_connected", "1 while the leader takes this node's questions.", registry=None
        )
        self._answers = Counter("kuryr_direct_call_answers", "Pods whose ports the leader told.", registry=None)

    def start(self, metrics: CollectorRegistry) -> None:
        metrics.register(self._connected)
        metrics.register(self._answers)
        self._loop.start()

    def stop(self) -> None:
        self._loop.stop()

    def ask(self, name: PodName, offer: Offer) -> None:
        """Return at once. `offer` is called from another thread, or never."""
        if not may_be_static(name):  # the runtime does not know its mirror's UID
            self._loop.call(self._ask, name, offer)

    def _ask(self, name: PodName, offer: Offer) -> None:
        if self._writer:
            self._questions[name.uid] = (name, offer)
            if len(self._questions) > direct.MAX_QUESTIONS:
                del self._questions[next(iter(self._questions))]
            self._writer.write(dump_line(Question(name.uid)))

    async def _keep_calling(self) -> None:
        pause, complained = _FIRST_PAUSE, ""
        while True:
            try:
                await self._call()
                pause, complained = _FIRST_PAUSE, ""
            except (OSError, ValueError, KubeError, ConfigError) as error:
                pause = min(2 * pause, _LONGEST_PAUSE)
                if (cause := str(error) or type(error).__name__) != complained:
                    LOG.warning("No direct call, so only the watch brings pods' ports: %s", complained := cause)
            await asyncio.sleep(pause * random.uniform(0.5, 1))

    async def _call(self) -> None:
        """Return when the leader hangs up."""
        host, port = await asyncio.to_thread(self._find_leader)
        token = Path(self._options.token_file).read_text().strip()
        async with asyncio.timeout(direct.GREETING_SECONDS):
            reader, writer = await asyncio.open_connection(
                host, port, ssl=self._trust(), server_hostname=direct.SERVER_NAME, limit=direct.MAX_LINE
            )
        try:
            # A leader that vanishes sends no word of it.
            async with asyncio.timeout(direct.SESSION_SECONDS + direct.GREETING_SECONDS):
                writer.write(dump_line(Greeting(direct.VERSION, token)))
                self._check_welcome(await asyncio.wait_for(reader.readline(), direct.GREETING_SECONDS))
                self._writer = writer
                self._connected.set(1)
                while line := await reader.readline():
                    self._hear(line)
        finally:
            self._writer = None
            self._connected.set(0)
            self._questions.clear()
            writer.transport.abort()

    def _find_leader(self) -> tuple[str, int]:
        lease = self._client.request("GET", self._lease, timeout=_LEASE_TIMEOUT)
        address = urlsplit("//" + lease["metadata"].get("annotations", {}).get(direct.ADDRESS_ANNOTATION, ""))
        if not (address.hostname and address.port):
            raise ConnectionError("the Lease names no controller that takes direct calls")
        return address.hostname, address.port

    def _trust(self) -> ssl.SSLContext:
        try:
            return ssl.create_default_context(cafile=self._options.ca_file)
        except OSError as error:
            raise ConfigError(f"[direct_call] ca_file cannot be used ({error}): give a PEM certificate") from None

    def _check_welcome(self, line: bytes) -> None:
        welcome = parse_line(line, Welcome) if line else Welcome(refused="it hung up")
        if welcome.node != self._node_name:
            raise ConnectionError(f"the leader refused: {welcome.refused or 'the token is for another node'}")

    def _hear(self, line: bytes) -> None:
        answer = parse_line(line, Answer)
        if question := self._questions.pop(answer.pod, None):
            name, offer = question
            annotation = answer.vifs
            vifs = parse_vifs(name.uid, annotation)
            offer(Pod(name.namespace, name.name, name.uid, node=self._node_name, vifs_text=annotation, vifs=vifs))
            self._answers.inc()
