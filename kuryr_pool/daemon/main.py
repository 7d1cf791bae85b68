"""kuryr-daemon: connects the node to the Kubernetes API."""

import logging
import os
import socket
from typing import Any

from prometheus_client import CollectorRegistry

from kuryr_pool.config.declaring import ConfigError
from kuryr_pool.config.settings import Settings
from kuryr_pool.daemon.agent import Agent
from kuryr_pool.daemon.cluster.direct import LeaderLine
from kuryr_pool.daemon.cluster.lookup import ApiPods
from kuryr_pool.daemon.cluster.policies import PolicyWatches
from kuryr_pool.daemon.cluster.reporter import Reporter
from kuryr_pool.daemon.kernel import netns
from kuryr_pool.daemon.report import report_application
from kuryr_pool.kube import paths
from kuryr_pool.kube.client import KubeClient
from kuryr_pool.kube.connection import connect
from kuryr_pool.kube.informer import Informer
from kuryr_pool.kube.restores import RestoreCheck
from kuryr_pool.model.address_set import AddressSet, parse_address_set
from kuryr_pool.model.cluster import Pod
from kuryr_pool.model.inventory import Inventory, Status
from kuryr_pool.model.inventory_format import parse_inventory
from kuryr_pool.runtime import process, threads
from kuryr_pool.runtime.health import health_sites, metrics_sites
from kuryr_pool.runtime.server import Server

LOG = logging.getLogger(__name__)

_LISTS_APART = 1.0  # the first lists come at about the same time, and a healthy start should log no failure


class Daemon:
    def __init__(self, settings: Settings, client: KubeClient, node_name: str) -> None:
        self._settings = settings
        self._node_name = node_name
        self._reporter = Reporter(client, node_name, self._status)
        self._leader = LeaderLine(settings, client, node_name) if settings.direct_call.enabled else None
        source = ApiPods(client, node_name, self._leader)
        on_node, named = (
            {"fieldSelector": f"spec.nodeName={node_name}"},
            {"fieldSelector": f"metadata.name={node_name}"},
        )
        self._pods = Informer(client, settings.kubernetes, paths.PODS, Pod.from_json, query=on_node)
        policies = PolicyWatches(client, settings, self._pods) if settings.network_policy.enabled else None
        self._agent = Agent(
            settings, source, self._pods_known, self._address_sets_known, policies, self._reporter.review
        )
        if policies:
            policies.feed(self._agent.enforcer)
        self._pods.subscribe(self._agent.pod_changed)
        self._inventories = Informer(client, settings.kubernetes, paths.INVENTORIES, parse_inventory, query=named)
        self._inventories.subscribe(self._inventory_changed)
        self._address_sets = Informer(client, settings.kubernetes, paths.ADDRESS_SETS, parse_address_set, optional=True)
        self._address_sets.subscribe(self._address_set_changed)
        for_policies = policies.informers if policies else []
        self._informers: tuple[Informer[Any], ...] = (self._pods, self._address_sets, self._inventories, *for_policies)
        # Of the lists, the inventory's is the cheap one to ask for.
        self._restores = RestoreCheck([self._inventories], self._relist)

    def start(self) -> None:
        settings, metrics = self._settings, CollectorRegistry()
        health_port, metrics_port = settings.cni_health_server.port, settings.prometheus_exporter.cni_exporter_port
        sites = [
            self._agent.listen(metrics),
            *health_sites(
                health_port,
                "[cni_health_server] port",
                ready=self._unready,
                alive=self._failure,
                report=report_application(self._agent),
            ),
            *metrics_sites(metrics_port, "[prometheus_exporter] cni_exporter_port", metrics),
        ]
        self._server = Server(sites)
        self._agent.start()
        for informer in self._informers:
            informer.start()
        for part in (self._restores, self._reporter.queue, self._server):
            part.start()
        if self._leader:
            self._leader.start(metrics)
        LOG.info("Serving node %s", self._node_name)

    def reload(self, settings: Settings) -> None:
        if _own_options(settings) != _own_options(self._settings):
            LOG.warning("The daemon's options take effect at its next start, which disturbs no pod")

    def stop(self) -> None:
        self._agent.refuse_requests()
        self._server.stop()
        self._restores.stop()
        for informer in self._informers:
            informer.stop()
        self._reporter.queue.stop()
        self._agent.stop()
        if self._leader:
            self._leader.stop()

    def _relist(self) -> None:
        for informer in self._informers:
            informer.relist()

    def _pods_known(self) -> bool:
        return self._pods.synced.is_set()

    def _address_sets_known(self) -> bool:
        return self._address_sets.synced.wait(_LISTS_APART)

    def _address_set_changed(self, old: AddressSet | None, new: AddressSet | None) -> None:
        if new is not None:  # One that is deleted stands until the controller has made it again.
            self._agent.address_set_changed(new)

    def _status(self, switch_reported: bool) -> Status | None:
        return self._agent.status(switch_reported) if self._pods_known() else None

    def _inventory_changed(self, old: Inventory | None, new: Inventory | None) -> None:
        if new is not None:  # Without an inventory, every port stays as it is.
            self._agent.inventory_changed(new.spec)
        self._reporter.saw(new)

    def _unready(self) -> str | None:
        for failing in (self._restores.failing, self._reporter.failing, *(one.failing for one in self._informers)):
            if error := failing.cause():
                return f"it cannot use the Kubernetes API: {error}"
        return self._failure() or self._agent.obstacle() or next(map(str, self._agent.troubles()), None)

    def _failure(self) -> str | None:
        alive = [part.alive for part in (self._agent, self._reporter.queue, self._restores.queue, self._server)]
        alive += [informer.alive for informer in self._informers]
        return None if all(alive) else "a thread or a listener has died, or is stuck"


def _own_options(settings: Settings) -> object:
    return settings.cni_daemon, settings.binding, settings.network_policy, settings.vif_pool.ports_pool_update_frequency


def _build(settings: Settings) -> Daemon:
    if not settings.cni_daemon.ovsdb_connection.startswith("unix:/"):
        raise ConfigError("[cni_daemon] ovsdb_connection must be the switch's own socket: write it as unix:/PATH")
    if not netns.may_manage():
        raise ConfigError("it needs CAP_NET_ADMIN and CAP_SYS_ADMIN: run it as root, or in a privileged container")
    node_name = os.environ.get("KUBERNETES_NODE_NAME", "").strip() or socket.gethostname()
    return Daemon(settings, connect(settings.kubernetes, "kuryr-daemon"), node_name.lower())


def main() -> int:
    threads.share_one_heap()
    threads.exit_when_one_dies()
    return process.run("kuryr-daemon", _build, logs_in=False)
