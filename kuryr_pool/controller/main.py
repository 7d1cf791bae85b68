"""The controller's process: servers that always run, and a Term for each time that it leads."""

import dataclasses
import functools
import gc
import logging
import queue
import threading
from typing import Any

from kuryr_pool.config.settings import Settings
from kuryr_pool.controller.direct import lease_annotations
from kuryr_pool.controller.leader import TermLeader
from kuryr_pool.controller.metrics import Metrics
from kuryr_pool.controller.self_service import question_server
from kuryr_pool.controller.term import Term
from kuryr_pool.kube.client import KubeError
from kuryr_pool.kube.connection import connect
from kuryr_pool.kube.lease import Election, Tenure
from kuryr_pool.kube.restores import RestoreCheck
from kuryr_pool.management.socket_api import management_sites
from kuryr_pool.management.stored_requests import RESOURCES, RequestServer
from kuryr_pool.model.trouble import NotYetError
from kuryr_pool.neutron.api import Api
from kuryr_pool.neutron.cloud import Cloud
from kuryr_pool.neutron.errors import NeutronError
from kuryr_pool.neutron.mark import Mark
from kuryr_pool.neutron.transport import SdkTransport
from kuryr_pool.runtime import process, threads
from kuryr_pool.runtime.failing import Failing
from kuryr_pool.runtime.health import health_sites, metrics_sites
from kuryr_pool.runtime.queue import WorkQueue
from kuryr_pool.runtime.server import Server
from kuryr_pool.startup import changes, checks, identity

LOG = logging.getLogger(__name__)

NAME = "kuryr-k8s-controller"
# So many new objects. At Python's 700, the collector walks a large cluster's millions over and over as they are listed.
_COLLECT_AFTER = 50_000
_SERVER_THREADS = 8
_CHECK_TIMEOUT = 5  # a Neutron that hangs must not keep a restarted controller from serving its pools


class Controller:
    def __init__(self, settings: Settings) -> None:
        """Raises ConfigError."""
        checks.check_options(settings)
        self._written = self._settings = settings  # `start` puts ids for the names in the latter
        self._started = False
        self._kube = connect(settings.kubernetes, NAME)
        self._neutron = SdkTransport(settings.neutron)
        self._metrics = Metrics(settings.prometheus_exporter.max_pools)
        self._tenures: queue.SimpleQueue[Tenure | None] = queue.SimpleQueue()
        self._election = Election(
            self._kube, settings.kubernetes, self._tenures.put, lease_annotations(settings.direct_call)
        )
        self._leader = threading.Thread(target=self._lead, name="leader", daemon=True)
        self._server: Server | None = None
        self.term: Term | None = None
        self._beside_term: list[WorkQueue[Any]] = []
        self._failings: list[Failing] = []  # of the same

    def start(self) -> None:
        """Until it knows what its names mean, it is alive but not ready, and leaves the lead to others."""
        impatient = SdkTransport(dataclasses.replace(self._settings.neutron, timeout=_CHECK_TIMEOUT))
        try:
            # Once the probes are answered, a slow cloud may take its time.
            cloud = Cloud(Api(self._neutron) if self._server else Api(impatient, patience=_CHECK_TIMEOUT), Mark(""))
            self._settings = checks.resolve_names(self._settings, cloud)
        except NeutronError as error:
            self._serve()
            raise NotYetError(f"the names in the configuration cannot be looked up: {error}") from None
        checks.check_surroundings(self._settings, self._kube, cloud)
        identity.refuse_a_changed_id(self._settings, self._kube)
        try:
            changes.refuse_what_cuts_pods(self._settings, self._kube, cloud)
        except NotYetError:
            self._serve()
            raise
        self._serve()
        self._leader.start()
        self._election.start()
        self._started = True

    def reload(self, settings: Settings) -> None:
        checks.check_options(settings)  # a file that is cut short must not put the sizes back to their defaults
        # Which driver a node has cannot change under its pods.
        mappings = {name: getattr(self._settings.vif_pool, name) for name in ("vif_pool_mapping", "pools_vif_drivers")}
        resized = dataclasses.replace(self._settings, vif_pool=dataclasses.replace(settings.vif_pool, **mappings))
        checks.check_options(resized)
        self._settings = resized
        if term := self.term:
            term.ledger.update(settings=resized.vif_pool)
        whole = settings in (resized, dataclasses.replace(self._written, vif_pool=resized.vif_pool))
        LOG.info("Applied [vif_pool]%s", "" if whole else "; the other changes need a restart")

    def stop(self) -> None:
        if self._started:
            if term := self.term:
                term.hand_over()
            self._election.stop()
            self._tenures.put(None)
            self._leader.join(timeout=5)
        if self._server:
            self._server.stop(patience=1)

    def _serve(self) -> None:
        if self._server:
            return
        settings = self._settings
        exporter = settings.prometheus_exporter.controller_exporter_port
        sites = [
            *health_sites(settings.health_server.port, "[health_server] port", ready=self._unready, alive=self._stuck),
            *metrics_sites(exporter, "[prometheus_exporter] controller_exporter_port", self._metrics.registry),
            *management_sites(settings, lambda: TermLeader(term) if (term := self.term) else None),
        ]
        self._server = Server(sites, _SERVER_THREADS)
        self._server.start()

    def _lead(self) -> None:
        while tenure := self._tenures.get():
            if cluster_id := self._identify(tenure):
                term = self.term = Term(
                    self._settings, cluster_id, self._kube, self._neutron, tenure.check, self._metrics
                )
                self._metrics.leading = term.measured
                servers = [RequestServer(TermLeader(term), resource) for resource in RESOURCES]
                # The books compare versions, so a restored etcd takes a new term.
                restores = RestoreCheck(term.informers, functools.partial(self._election.resign, tenure))
                for server in servers:
                    server.start()
                restores.start()
                questions = question_server(term)
                questions.start()
                self._beside_term = [restores.queue, *(server.queue for server in servers), *questions.queues]
                self._failings = [restores.failing, *(server.requests.failing for server in servers)]
                term.run(tenure.ended)
                self._beside_term, self._failings = [], []
                restores.stop()
                questions.stop()
                for server in servers:
                    server.stop()
                self.term = self._metrics.leading = None

    def _identify(self, tenure: Tenure) -> str | None:
        while not tenure.ended.is_set():
            try:
                return identity.cluster_id(self._settings, self._kube)
            except KubeError as error:
                LOG.warning("%s", error)
                tenure.ended.wait(max(1, error.retry_after))
        return None

    def _unready(self) -> str | None:
        """A standby is ready too, or a rolling update could never finish."""
        if not self._started:
            return "the configuration is being checked against the cloud, which does not answer"
        term = self.term
        failings = [self._election.failing, self._election.leases.failing, *self._failings]
        for failing in [*failings, *(informer.failing for informer in (term.informers if term else ()))]:
            if error := failing.cause():
                return f"it cannot use the Kubernetes API: {error}"
        # Pooled ports serve through Neutron's outage, but a credential that is refused does not mend itself.
        for _, error in term.failures() if term else ():
            if isinstance(error, NeutronError) and error.reason == "NeutronLoginFailed":
                return f"the cloud refuses its credential: {error}"
        return None if (term and term.serving) or self._election.another_leads else "the pools are being recovered"

    def _stuck(self) -> str | None:
        """Only what a restart would cure: never Neutron, never the API server."""
        term = self.term
        stuck = (term and term.stuck) or not all(queue.alive for queue in self._beside_term)
        if stuck or (self._started and not (self._leader.is_alive() and self._election.alive)):
            return "a thread has died or hangs"
        return "a listener has died" if self._server and not self._server.alive else None


def main() -> int:
    threads.share_one_heap()
    threads.exit_when_one_dies()
    gc.set_threshold(_COLLECT_AFTER)
    return process.run(NAME, Controller)
