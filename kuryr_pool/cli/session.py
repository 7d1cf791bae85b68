"""What a command has to work with. Nothing is read or connected until it is needed."""

import contextlib
import os
import time
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec

from kuryr_pool.cli.errors import CommandError, NoRoleError, UnreachableError, UnusableOptionsError, UsageError
from kuryr_pool.cli.output import Progress, complain
from kuryr_pool.cli.transports import Replies, over_kubernetes, over_socket
from kuryr_pool.management.results import ClusterStatus, OwnExplanation
from kuryr_pool.model.addresses import addresses_among
from kuryr_pool.model.claim import CLAIM_PREFIX
from kuryr_pool.model.reading import NEUTRON_ID, Json

if TYPE_CHECKING:
    from kuryr_pool.config.settings import Settings
    from kuryr_pool.kube.client import KubeClient
    from kuryr_pool.kube.kubeconfig import Kubeconfig
    from kuryr_pool.neutron.cloud import Cloud

T = TypeVar("T")

DEFAULT_CONFIG_FILE = "/etc/kuryr/kuryr.conf"
_FAIL_OVER = 25.0  # a Lease's 15 s, and the new leader's start


def add_cloud_options(parser: Any) -> None:
    """For `Session.cloud`."""
    parser.add_argument("--os-cloud", metavar="NAME", help="in clouds.yaml; default: kuryr.conf's login, or $OS_CLOUD")
    parser.add_argument("--clouds-file", metavar="FILE", help="clouds.yaml, if it is not in a standard place")


class Session:
    def __init__(
        self, config_file: str | None, kubeconfig: str | None, timeout: float, context: str | None = None
    ) -> None:
        default = DEFAULT_CONFIG_FILE if os.access(DEFAULT_CONFIG_FILE, os.R_OK) else None
        self.config_file = config_file or os.environ.get("KURYR_CONFIG_FILE") or default
        self.timeout = timeout
        self.config_warnings: tuple[str, ...] = ()  # once `settings` has been read
        self._kubeconfig = kubeconfig
        self._context = context or ""
        self._answered_on_socket = False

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
        from kuryr_pool.config.declaring import ConfigError
        from kuryr_pool.kube.connection import connect

        options = self.settings.kubernetes
        if self.own_kubeconfig:
            return connect(options, "kuryr-pool", self.own_kubeconfig.access(), self.timeout)
        if not (options.kubeconfig or options.api_root or "KUBERNETES_SERVICE_HOST" in os.environ):
            raise UnreachableError("there is no kubeconfig: set --kubeconfig or $KUBECONFIG")
        try:
            return connect(options, "kuryr-pool", patience=self.timeout)
        except ConfigError as error:
            raise UnusableOptionsError(str(error)) from None

    @cached_property
    def own_kubeconfig(self) -> "Kubeconfig | None":
        """What kubectl would read. Raises ConfigError."""
        if not (
            self._cluster_is_named or os.environ.get("KUBECONFIG") or os.path.exists(os.path.expanduser("~/.kube"))
        ):
            return None  # and spares the imports
        from kuryr_pool.kube.kubeconfig import Kubeconfig

        if self._kubeconfig:
            return Kubeconfig([os.path.expanduser(self._kubeconfig)], "--kubeconfig", self._context)
        found = Kubeconfig.of_user(self._context)
        if self._context and not found:
            raise UsageError("--context needs a kubeconfig: set --kubeconfig or $KUBECONFIG")
        return found

    @property
    def namespace(self) -> str:
        """That of a pod which is named without one, and without -n."""
        return (self.own_kubeconfig and self.own_kubeconfig.namespace) or "default"

    def qualified(self, word: str, namespace: str | None) -> str:
        """Return a bare name as NAMESPACE/NAME, and an address, an id or all else as it is. `namespace` is -n's."""
        word = word.strip()
        if namespace is not None and not namespace.strip():
            raise UsageError("--namespace is empty")
        if word.lower().startswith(CLAIM_PREFIX) and "/" not in word:
            return f"{CLAIM_PREFIX}{(namespace or self.namespace).strip()}/{word[len(CLAIM_PREFIX) :].strip()}"
        if not word or "/" in word or ":" in word or addresses_among([word]) or NEUTRON_ID.fullmatch(word.lower()):
            return word
        return f"{(namespace or self.namespace).strip()}/{word}"

    def name_cluster(self, changes_objects: bool = False) -> None:
        """Say on standard error which cluster the controller serves, and by which way it answers.

        `changes_objects` is for a command that writes through `kube` too, which must then be the same cluster.
        """
        cluster_id = self.call("status", ClusterStatus).cluster_id
        socket = f"the socket {self.settings.pool_manager.sock_file}"
        complain(f"Cluster {cluster_id}, through {socket if self._answered_on_socket else self._way_to_api()}")
        if not (changes_objects and self._answered_on_socket):
            return
        with contextlib.suppress(UnreachableError):  # With no way to the API, nothing is written there.
            if (other := self._cluster_id_by_api()) != cluster_id:
                raise CommandError(
                    f"Nothing was changed, since {socket} serves another cluster than {self._way_to_api()}, which is "
                    f"{other}: choose one with --kubeconfig"
                )

    def leading_clusters(self, patience: float) -> set[str]:
        """Return the ids of the clusters whose controller answers: kubectl's, and the one on this machine."""
        found, status = set(), {"operation": "status", "arguments": {}}
        with contextlib.suppress(CommandError):
            replies = over_socket(self.settings.pool_manager.sock_file, status, self.timeout)
            found |= {_read(reply["result"], ClusterStatus).cluster_id for reply in replies if "result" in reply}
        with contextlib.suppress(CommandError):
            found.add(self.call("status", ClusterStatus, patience=patience).cluster_id)
        return found

    def cloud(self, cluster_id: str, name: str | None = None, clouds_file: str | None = None) -> "Cloud":
        """Neutron, with the credentials of kuryr.conf unless a cloud or a clouds.yaml is named. Raises ConfigError."""
        from kuryr_pool.config.controller import Neutron
        from kuryr_pool.neutron.api import Api
        from kuryr_pool.neutron.cloud import Cloud
        from kuryr_pool.neutron.mark import Mark
        from kuryr_pool.neutron.transport import SdkTransport

        defaults = self.settings.neutron_defaults
        login = Neutron(name or "", clouds_file or "") if name or clouds_file else self.settings.neutron
        api = Api(SdkTransport(login), patience=self.timeout)
        return Cloud(api, Mark(cluster_id, defaults.resource_tags), defaults.network_device_mtu)

    def call(
        self, operation: str, returns: type[T], arguments: Json | None = None, *, patience: float = _FAIL_OVER
    ) -> T:
        """Have the leading controller run an operation, show its progress, and return its result."""
        replies = self._ask({"operation": operation, "arguments": arguments or {}}, min(patience, self.timeout))
        changed = time.monotonic()
        with contextlib.closing(replies), contextlib.closing(Progress()) as progress:
            for reply in replies:
                if "result" in reply:
                    return _read(reply["result"], returns)
                if "error" in reply:
                    raise CommandError(reply["error"])
                if reply["progress"] and reply["progress"] != progress.last:
                    changed = time.monotonic()
                    progress.show(reply["progress"])
                elif time.monotonic() - changed > self.timeout:
                    raise CommandError(f"No progress in {self.timeout:g} s (see --timeout). {progress.last}".rstrip())
        raise CommandError("The controller stopped before it had finished")

    def ask_about_pod(self, subject: str, no_role: NoRoleError) -> OwnExplanation:
        """Have a pod explained on no other ground than that the user may read it."""
        from kuryr_pool.cli import pod_question

        if (question := pod_question.question_about(subject)) is None:
            raise NoRoleError(f"{no_role}. Without a role, you can explain only the pods that you may read")
        return _read(pod_question.ask(self.kube, question, min(_FAIL_OVER, self.timeout)), OwnExplanation)

    def _ask(self, request: Json, patience: float) -> Replies:
        causes, socket = [], self.settings.pool_manager.sock_file
        if self._socket_is_meant:
            try:
                self._answered_on_socket = True
                return (yield from over_socket(socket, request, self.timeout))
            except UnreachableError as error:
                causes.append(str(error))
        elif not self._cluster_is_named and os.path.exists(socket):
            causes.append(f"the socket {socket} may be another cluster's than kubectl's (KUBECONFIG=/dev/null asks it)")
        self._answered_on_socket = False
        try:
            yield from over_kubernetes(self.kube, request, patience)
        except UnreachableError as error:
            raise type(error)(f"Cannot reach the controller: {'; and '.join([*causes, str(error)])}") from None

    @property
    def _cluster_is_named(self) -> bool:
        return bool(self._kubeconfig or self._context)

    @cached_property
    def _socket_is_meant(self) -> bool:
        """Not if kubectl would ask another server than the controller on this machine does."""
        if self._cluster_is_named or not self.own_kubeconfig:
            return not self._cluster_is_named
        return self.own_kubeconfig.server == self._configured_server()

    def _configured_server(self) -> str | None:
        from kuryr_pool.config.declaring import ConfigError
        from kuryr_pool.kube.locating import configured_server

        try:
            return configured_server(self.settings.kubernetes)
        except ConfigError:  # The controller's kubeconfig need not be ours to read.
            return None

    def _way_to_api(self) -> str:
        if own := self.own_kubeconfig:
            return f"the context {own.context} at {own.server}"
        return f"the API server that [kubernetes] names, {self._configured_server()}"

    def _cluster_id_by_api(self) -> str:
        from kuryr_pool.kube import paths

        if configured := self.settings.kubernetes.cluster_id:
            return configured
        return str(self.kube.request("GET", paths.named(paths.NAMESPACES, "kube-system"))["metadata"]["uid"])


def _read(result: object, kind: type[T]) -> T:
    try:
        return msgspec.convert(result, kind)
    except msgspec.ValidationError as error:
        raise CommandError(
            f"The controller's answer cannot be read ({error}): use the command of its release"
        ) from None
