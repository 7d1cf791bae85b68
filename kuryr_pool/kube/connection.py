"""Requests to the API server, with the credentials that the files hold at the time."""

import contextlib
import dataclasses
import logging
import re
import ssl
import threading
import time
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any

import urllib3

from kuryr_pool.config.declaring import ConfigError
from kuryr_pool.config.shared import Kubernetes
from kuryr_pool.kube import plugins
from kuryr_pool.kube.access import Access
from kuryr_pool.kube.client import KubeClient, KubeError
from kuryr_pool.kube.dialing import connection_pool
from kuryr_pool.kube.kubeconfig import Kubeconfig
from kuryr_pool.kube.locating import locate
from kuryr_pool.runtime.files import Content, stamps

LOG = logging.getLogger(__name__)

# A proxy gives these without looking at the credentials.
_NO_VERDICT = (
    HTTPStatus.TOO_MANY_REQUESTS,
    HTTPStatus.BAD_GATEWAY,
    HTTPStatus.SERVICE_UNAVAILABLE,
    HTTPStatus.GATEWAY_TIMEOUT,
)


def connect(settings: Kubernetes, user_agent: str, access: Access | None = None, patience: float = 15.0) -> KubeClient:
    """Return a client, for `access` or else for what the settings name. Makes no request; raises ConfigError."""
    access = access or locate(settings)
    headers = {"User-Agent": user_agent}
    return KubeClient(Connection(access), access.server, lambda: headers, settings.watch_connection_timeout, patience)


@dataclass(frozen=True)
class _Login:
    pool: urllib3.PoolManager
    headers: tuple[tuple[str, str], ...] = field(repr=False)

    def send(self, method: str, url: str, headers: dict[str, str], options: dict[str, Any]) -> urllib3.BaseHTTPResponse:
        merged = urllib3.HTTPHeaderDict([*headers.items(), *self.headers])
        if method == "GET":
            # A proxy may close a pooled connection just as we take it.
            with contextlib.suppress(urllib3.exceptions.ProtocolError):
                return self.pool.urlopen(method, url, headers=merged, **options)
        return self.pool.urlopen(method, url, headers=merged, **options)


class Connection:
    """New credentials replace those that last worked only once the server has accepted them."""

    def __init__(self, access: Access) -> None:
        self._lock = threading.Lock()
        self._access = access
        self._kubeconfig_stamps = stamps(access.kubeconfigs)
        self._tls_stamps = stamps(access.tls_files)
        self._pool = connection_pool(access)
        self._issued: tuple[_Login, float] | None = None  # by the plugin, and until when
        self._latest = _Login(self._pool, (*access.headers, *_bearer(access.token)))
        self._working: _Login | None = None  # the last that the server accepted
        self._complaints: set[str] = set()

    def urlopen(self, method: str, url: str, *, headers: dict[str, str], **options: Any) -> urllib3.BaseHTTPResponse:
        """A write is sent again only if it was turned away before the server acted on it."""
        login, working = self._current(), self._working
        fallback = working if working != login else None
        try:
            response = login.send(method, url, headers, options)
        except urllib3.exceptions.HTTPError as error:
            if not (fallback and _before_sending(error)):
                raise
            cause = f"the new ones do not reach the API server: {error}"
        else:
            if response.status != HTTPStatus.UNAUTHORIZED:
                if login != working and response.status not in _NO_VERDICT:
                    self._working = login
                    self._complaints.clear()
                return response
            self._issued = None
            if not fallback:
                return response
            response.drain_conn()
            cause = "the API server refuses the new ones"
        self._complain(cause)
        return fallback.send(method, url, headers, options)

    def _current(self) -> _Login:
        with self._lock:
            for reread in (self._reread_kubeconfig, self._reread_certificates, self._reread_token):
                try:
                    reread()
                except (ConfigError, OSError) as error:
                    self._complain(str(error))
            return self._from_plugin() or self._latest

    def _reread_kubeconfig(self) -> None:
        old = self._access
        if (now := stamps(old.kubeconfigs)) == self._kubeconfig_stamps:
            return
        access = Kubeconfig(old.kubeconfigs, "the kubeconfig", old.context).access()
        if access.server != old.server:
            raise ConfigError(f"the context {old.context!r} now has another server, which needs a restart")
        if access != old:
            _bearer(access.token)
            self._use(access)
        self._kubeconfig_stamps = now

    def _reread_certificates(self) -> None:
        if stamps(self._tls_stamps) != self._tls_stamps:
            self._use(self._access)

    def _reread_token(self) -> None:
        self._latest = _Login(self._pool, (*self._access.headers, *_bearer(self._access.token)))

    def _use(self, access: Access) -> None:
        now = stamps(access.tls_files)
        self._pool = connection_pool(access)
        self._access, self._tls_stamps, self._issued = access, now, None
        self._latest = dataclasses.replace(self._latest, pool=self._pool)

    def _from_plugin(self) -> _Login | None:
        access, known = self._access, self._issued
        if not access.plugin:
            return None
        if known and time.time() < known[1]:
            return known[0]
        try:
            issued, pool = plugins.run(access.plugin), self._pool
            if issued.certificate:
                pool = connection_pool(dataclasses.replace(access, certificate=issued.certificate, key=issued.key))
            login = _Login(pool, (*access.headers, *_bearer(issued.token)))
        except ConfigError as error:
            raise KubeError(f"No credentials for the Kubernetes API: {error}", HTTPStatus.UNAUTHORIZED) from None
        self._issued = login, issued.expires
        return login

    def _complain(self, cause: str) -> None:
        if cause not in self._complaints:
            self._complaints.add(cause)
            LOG.error("Keeping the old Kubernetes credentials: %s", cause)


def _before_sending(error: urllib3.exceptions.HTTPError) -> bool:
    unverified = any(isinstance(cause, ssl.SSLCertVerificationError) for cause in error.args)
    return unverified or isinstance(error, urllib3.exceptions.ProxyError)


def _bearer(token: Content | None) -> tuple[tuple[str, str], ...]:
    if not token:
        return ()
    # Checked here, since http.client would quote the header that it refuses.
    if not re.fullmatch(rb"[ -~]+", text := token.read().strip()):
        raise ConfigError(f"{token.key} {'is not one line of ASCII, as a token must be' if text else 'is empty'}")
    return (("Authorization", f"Bearer {text.decode()}"),)
