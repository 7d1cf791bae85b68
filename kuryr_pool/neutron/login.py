"""Requests under one set of credentials, on keystoneauth's session: the SDK's proxy caches, and its objects are slow.

Nothing is discovered: Neutron's API has one version, and Keystone's too.
"""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any
from urllib.parse import urlsplit

import keystoneauth1.exceptions
import requests
import urllib3
from keystoneauth1.session import Session, TCPKeepAliveAdapter
from openstack.config.cloud_region import CloudRegion

from kuryr_pool.model.reading import Json
from kuryr_pool.neutron.credentials import Credentials
from kuryr_pool.neutron.errors import NeutronError, NoAnswerError, ThrottledError
from kuryr_pool.runtime.throttling import retry_after

Query = Mapping[str, str | Sequence[str]]

_HOSTS = 4  # Neutron and Keystone, which may each have a second address
_CLIENT_ERRORS = (keystoneauth1.exceptions.ClientException, OSError)
# Keystone answers 404 for an application credential that has been deleted.
_REFUSALS = (HTTPStatus.BAD_REQUEST, HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND)


@dataclass(frozen=True)
class Reply:
    status: int
    document: Json  # empty when the body is no JSON object
    request_id: str = ""

    @property
    def keystone_error(self) -> int | None:
        """The status, if Keystone itself gave it and not a web server in front of it."""
        error = self.document.get("error")
        return self.status if isinstance(error, dict) and error.get("code") == self.status else None


class LoginError(NeutronError):
    """Keystone refused the credentials, so the request was not carried out."""


class Login:
    """Every method raises NeutronError when there is no reply, or when it is to wait."""

    def __init__(self, credentials: Credentials, connections: int) -> None:
        self.origin = credentials.origin.rstrip(":")
        self._credentials = credentials
        self._connections = connections
        self._region = self._new_region()

    @property
    def has_keystone(self) -> bool:
        return bool(self._region.config["auth"].get("auth_url"))

    def neutron(self, method: str, path: str, query: Query, body: Json | None, headers: Mapping[str, str]) -> Reply:
        return self._request("Neutron", _neutron_url, method, path, params=dict(query), json=body, headers=headers)

    def keystone(self, path: str, query: Query | None = None) -> Reply:
        return self._request("Keystone", _keystone_url, "GET", path, params=dict(query or {}), headers={})

    def project(self) -> str:
        region = self._region
        self._log_in("The login", region, _keystone_url)
        return region.get_session().get_project_id() or ""

    def _request(
        self, service: str, root: Callable[[CloudRegion], str], method: str, path: str, **options: Any
    ) -> Reply:
        call, headers = f"{method} {path}", {"Accept": "application/json", **options.pop("headers")}
        for last in (False, True):
            region = self._region
            url, session = self._log_in(call, region, root) + path, region.get_session()
            try:
                response = _send(session, method, url, headers, options)
            except _CLIENT_ERRORS as error:
                raise NoAnswerError(f"{call}: no answer from {service}: {error}") from None
            if last or response.status_code != HTTPStatus.UNAUTHORIZED or not session.invalidate():
                break
        return _reply(response)

    def _log_in(self, call: str, region: CloudRegion, root: Callable[[CloudRegion], str]) -> str:
        """Get a token unless there is one, and return the service's URL."""
        try:
            region.get_session().get_auth_headers()
            return root(region)
        # keystoneauth takes an answer's shape on trust.
        except (*_CLIENT_ERRORS, LookupError, TypeError, ValueError, AttributeError) as error:
            self._region = self._new_region()  # the old one may have kept the answer
            raise self._explain(call, error) from None

    def _explain(self, call: str, error: Exception) -> NeutronError:
        if isinstance(error, keystoneauth1.exceptions.HttpError):
            # Its text is left out, since a complaint about a field quotes the value.
            status, own = error.http_status, error.response is not None and _reply(error.response).keystone_error
            if status == HTTPStatus.UNAUTHORIZED or own in _REFUSALS:
                message = f"Keystone refused the login ({status}): check the credentials in {self.origin}"
                return LoginError(message, HTTPStatus.UNAUTHORIZED, request_id=error.request_id or "")
            return NoAnswerError(f"{call}: no login, as Keystone's address answered {status}")
        if isinstance(error, keystoneauth1.exceptions.CatalogException):
            return NoAnswerError(f"{call}: {error} Check the project, region and interface in {self.origin}")
        cause = error if isinstance(error, _CLIENT_ERRORS) else "the answer is not Keystone's"
        return NoAnswerError(f"{call}: no answer from Keystone: {cause}")

    def _new_region(self) -> CloudRegion:
        region = self._credentials.region()
        # Past the default of 10, each further call would open a connection, drop it and log a warning.
        for adapter in region.get_session().session.adapters.values():
            if isinstance(adapter, TCPKeepAliveAdapter):
                adapter.init_poolmanager(_HOSTS, self._connections)
        # As a hook, it also sees the requests that keystoneauth makes by itself, and would take for failures.
        region.get_session().session.hooks["response"].append(_raise_if_throttled)
        return region


def _send(session: Session, method: str, url: str, headers: dict[str, str], options: Json) -> requests.Response:
    def once() -> requests.Response:
        return session.request(url, method, headers=dict(headers), raise_exc=False, allow_reauth=False, **options)

    try:
        return once()
    except keystoneauth1.exceptions.ConnectFailure as error:
        # A proxy may close a pooled connection just as we take it.
        causes = error.__context__.args if error.__context__ else ()
        if method != "GET" or not any(isinstance(one, urllib3.exceptions.ProtocolError) for one in causes):
            raise
    return once()


def _raise_if_throttled(response: requests.Response, **_: object) -> None:
    if response.status_code == HTTPStatus.TOO_MANY_REQUESTS:
        response.raw.drain_conn()
        url, wait = urlsplit(response.url), retry_after(response.headers)
        message = f"{response.request.method} {url.path}: {url.hostname} limits the rate of requests (429)"
        raise ThrottledError(f"{message}, and says to wait {wait:.0f} s" if wait else message, wait)


def _neutron_url(region: CloudRegion) -> str:
    url = region.get_endpoint("network") or region.get_session().get_endpoint(
        service_type=region.get_service_type("network"),
        service_name=region.get_service_name("network"),
        interface=region.get_interface("network"),
        region_name=region.get_region_name("network") or None,
        skip_discovery=True,
    )
    if not url:
        raise keystoneauth1.exceptions.EndpointNotFound("Neutron has no endpoint.")
    return f"{url.rstrip('/').removesuffix('/v2.0')}/v2.0"


def _keystone_url(region: CloudRegion) -> str:
    url = region.get_endpoint("identity") or region.config["auth"]["auth_url"]
    return f"{url.rstrip('/').removesuffix('/v3')}/v3"


def _reply(response: requests.Response) -> Reply:
    document: Any = None
    with contextlib.suppress(ValueError):
        document = response.json()
    request_id = response.headers.get("X-Openstack-Request-Id", "")
    return Reply(response.status_code, document if isinstance(document, dict) else {}, request_id)
