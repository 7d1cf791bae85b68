"""One authenticated request to Neutron, on openstacksdk's raw proxy: resource objects cost far more."""

import contextlib
import logging
import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any, Protocol
from urllib.parse import quote

import keystoneauth1.exceptions
import openstack.config
import openstack.connection
import openstack.exceptions
import yaml
from keystoneauth1.session import TCPKeepAliveAdapter

from kuryr_pool.config.controller import Neutron
from kuryr_pool.config.declaring import ConfigError
from kuryr_pool.model.reading import Json
from kuryr_pool.neutron.errors import NeutronError, NoAnswerError

LOG = logging.getLogger(__name__)

Query = Mapping[str, str | Sequence[str]]
_HOSTS = 4  # Neutron and Keystone, which may each have a second address
_SDK_ERRORS = (keystoneauth1.exceptions.ClientException, openstack.exceptions.SDKException, OSError)


@dataclass(frozen=True)
class Reply:
    status: int
    document: Json  # empty when the body is no JSON object
    request_id: str = ""


class Transport(Protocol):
    def send(self, method: str, path: str, query: Query, body: Json | None, headers: Mapping[str, str]) -> Reply:
        """Send a request once, to a path such as /ports. Raises NeutronError when there is no reply."""

    def project_exists(self, project: str) -> bool:
        """False only if Keystone says so. Neutron takes any text for a project's id."""


class SdkTransport:
    def __init__(self, settings: Neutron) -> None:
        """Reads the credentials but makes no request. Raises ConfigError."""
        self._settings = settings
        self._lock = threading.Lock()
        self._connection, self._file = _connect(settings)
        self._file_stamp = _stamp(self._file)

    def send(self, method: str, path: str, query: Query, body: Json | None, headers: Mapping[str, str]) -> Reply:
        with _translating_errors(f"{method} {path}"):
            response = self._current().network.request(
                path, method, params=dict(query), json=body, headers=dict(headers), connect_retries=0
            )
        document: Any = None
        with contextlib.suppress(ValueError):
            document = response.json()
        request_id = response.headers.get("X-Openstack-Request-Id", "")
        return Reply(response.status_code, document if isinstance(document, dict) else {}, request_id)

    def project_exists(self, project: str) -> bool:
        with _translating_errors("GET /projects"):
            response = self._current().identity.get(f"/projects/{quote(project, safe='')}")
        return bool(response.status_code != HTTPStatus.NOT_FOUND)

    def _current(self) -> Any:
        with self._lock:
            if (stamp := _stamp(self._file)) != self._file_stamp:
                self._file_stamp = stamp
                try:
                    self._connection, _ = _connect(self._settings)
                    LOG.info("Using the new credentials in %s", self._file)
                except ConfigError as error:
                    LOG.error("Keeping the old credentials: %s", error)
            return self._connection


def _stamp(path: str | None) -> tuple[int, int] | None:
    try:
        status = os.stat(path or "")
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns


def _connect(settings: Neutron) -> tuple[openstack.connection.Connection, str | None]:
    """Return a connection, and the clouds.yaml that it was read from."""
    given = {
        "api_timeout": settings.timeout,
        "region_name": settings.region_name,
        "interface": settings.endpoint_type,
        "network_endpoint_override": settings.endpoint_override,
    }
    overrides: dict[str, Any] = {name: value for name, value in given.items() if value}
    from_options = "auth_type" in settings.credentials and not settings.cloud
    if settings.clouds_file and not from_options and not os.access(settings.clouds_file, os.R_OK):
        raise ConfigError(f"[neutron] clouds_file = {settings.clouds_file} cannot be read: correct the path")
    try:
        clouds = openstack.config.OpenStackConfig(
            config_files=[settings.clouds_file] if settings.clouds_file else None,
            load_yaml_config=not from_options,
            # Else $OS_CLIENT_CONFIG_FILE would win over the file that was named.
            load_envvars=not (from_options or settings.clouds_file),
        )
        tls = {name: value for name, value in settings.credentials.items() if not name.startswith("auth")}
        name = None if from_options else settings.cloud or os.environ.get("OS_CLOUD") or None
        region = clouds.get_one(name, **(settings.credentials if from_options else tls), **overrides)
        adapters = region.get_session().session.adapters
    except yaml.YAMLError:
        # Its message quotes the file, which holds secrets.
        raise ConfigError("[neutron] clouds_file is not valid YAML: correct it") from None
    except (*_SDK_ERRORS, TypeError, ValueError, AttributeError) as error:
        raise ConfigError(
            f"[neutron] has no usable credentials ({error}): set cloud to a name in clouds.yaml, or set auth_type, "
            "auth_url and a login"
        ) from None
    # Past the default of 10, each further call would open a connection, drop it and log a warning.
    for adapter in adapters.values():
        if isinstance(adapter, TCPKeepAliveAdapter):
            adapter.init_poolmanager(_HOSTS, settings.max_concurrent_requests)
    return openstack.connection.Connection(config=region), None if from_options else clouds.config_filename


@contextlib.contextmanager
def _translating_errors(call: str) -> Iterator[None]:
    try:
        yield
    except keystoneauth1.exceptions.Unauthorized as error:
        message = "Keystone refused the login: check the credentials that [neutron] names"
        raise NeutronError(message, HTTPStatus.UNAUTHORIZED, request_id=error.request_id or "") from None
    except _SDK_ERRORS as error:
        raise NoAnswerError(f"{call}: no answer from Neutron: {error}") from None
