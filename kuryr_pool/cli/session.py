"""What a command has to work with. Nothing is read or connected until it is needed."""

import contextlib
import dataclasses
import os
import time
from functools import cached_property
from typing import TYPE_CHECKING, Any

from kuryr_pool.cli.errors import CommandError, UnreachableError
from kuryr_pool.cli.output import Progress
from kuryr_pool.cli.transports import Replies, over_kubernetes, over_socket
from kuryr_pool.model.reading import Json

if TYPE_CHECKING:
    from kuryr_pool.config.settings import Settings
    from kuryr_pool.kube.client import KubeClient
    from kuryr_pool.neutron.cloud import Cloud

DEFAULT_CONFIG_FILE = "/etc/kuryr/kuryr.conf"
_FAIL_OVER = 25.0  # a Lease's 15 s, and the new leader's start


def add_cloud_options(parser: Any) -> None:
    """For `Session.cloud`."""
    parser.add_argument("--os-cloud", metavar="NAME", help="in clouds.yaml; default: kuryr.conf's login, or $OS_CLOUD")
    parser.add_argument("--clouds-file", metavar="FILE", help="clouds.yaml, if it is not in a standard place")


class Session:
    def __init__(self, config_file: str | None, kubeconfig: str | None, timeout: float) -> None:
        default = DEFAULT_CONFIG_FILE if os.access(DEFAULT_CONFIG_FILE, os.R_OK) else None
        self.config_file = config_file or os.environ.get("KURYR_CONFIG_FILE") or default
        self.timeout = timeout
        self.config_warnings: tuple[str, ...] = ()  # once `settings` has been read
        self._kubeconfig = kubeconfig

    @cached_property
    def settings(self) -> "Settings":
        """kuryr.conf, or the defaults if there is none. Raises ConfigError."""
        from kuryr_pool.config.settings import Settings

        if self.config_file is None:
            return Settings()
        from kuryr_pool.config.loading import load

        loaded = load("kuryr-pool", [f"--config-file={self.config_file}"])
        self.config_warnings = loaded.warnings
        return loaded.settings

    @cached_property
    def kube(self) -> "KubeClient":
        """The operator's own kubeconfig comes first: the account in kuryr.conf has only the controller's rights."""
        options, home = self.settings.kubernetes, os.path.expanduser("~/.kube/config")
        own = self._kubeconfig or os.environ.get("KUBECONFIG") or (home if os.path.exists(home) else "")
        if not (own or options.kubeconfig or options.api_root or "KUBERNETES_SERVICE_HOST" in os.environ):
            raise UnreachableError("there is no kubeconfig: set --kubeconfig or $KUBECONFIG")
        from kuryr_pool.config.declaring import ConfigError
        from kuryr_pool.kube.connection import connect

        try:
            return connect(dataclasses.replace(options, kubeconfig=own or options.kubeconfig), "kuryr-pool")
        except ConfigError as error:
            raise UnreachableError(f"{own}: {error}" if own else str(error)) from None

    def cloud(self, cluster_id: str, name: str | None = None, clouds_file: str | None = None) -> "Cloud":
        """Neutron, with the credentials of kuryr.conf unless a cloud or a clouds.yaml is named. Raises ConfigError."""
        from kuryr_pool.config.controller import Neutron
        from kuryr_pool.neutron.api import Api
        from kuryr_pool.neutron.cloud import Cloud
        from kuryr_pool.neutron.mark import Mark
        from kuryr_pool.neutron.transport import SdkTransport

        defaults = self.settings.neutron_defaults
        login = Neutron(name or "", clouds_file or "") if name or clouds_file else self.settings.neutron
        return Cloud(Api(SdkTransport(login)), Mark(cluster_id, defaults.resource_tags), defaults.network_device_mtu)

    def call(self, operation: str, arguments: Json | None = None, *, patience: float = _FAIL_OVER) -> Json:
        """Have the leading controller run an operation, show its progress, and return its result."""
        replies = self._ask({"operation": operation, "arguments": arguments or {}}, min(patience, self.timeout))
        changed = time.monotonic()
        with contextlib.closing(replies), contextlib.closing(Progress()) as progress:
            for reply in replies:
                if "result" in reply:
                    return dict(reply["result"])
                if "error" in reply:
                    raise CommandError(reply["error"])
                if reply["progress"] and reply["progress"] != progress.last:
                    changed = time.monotonic()
                    progress.show(reply["progress"])
                elif time.monotonic() - changed > self.timeout:
                    raise CommandError(f"No progress in {self.timeout:g} s (see --timeout). {progress.last}".rstrip())
        raise CommandError("The controller stopped before it had finished")

    def _ask(self, request: Json, patience: float) -> Replies:
        causes = []
        try:
            if not self._kubeconfig:
                return (yield from over_socket(self.settings.pool_manager.sock_file, request, self.timeout))
        except UnreachableError as error:
            causes.append(str(error))
        try:
            yield from over_kubernetes(self.kube, request, patience)
        except UnreachableError as error:
            raise UnreachableError(f"Cannot reach the controller: {'; and '.join([*causes, str(error)])}") from None
