"""One authenticated request to Neutron, with the newest credentials that work."""

import logging
import math
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

from kuryr_pool.config.controller import Neutron
from kuryr_pool.config.declaring import ConfigError
from kuryr_pool.model.reading import Json
from kuryr_pool.neutron.credentials import Credentials
from kuryr_pool.neutron.errors import NeutronError, NoAnswerError, ThrottledError
from kuryr_pool.neutron.login import Login, LoginError, Query, Reply
from kuryr_pool.neutron.projects import Projects
from kuryr_pool.runtime.files import Stamp, stamps
from kuryr_pool.runtime.throttling import waiting_as_told

__all__ = ["Query", "Reply", "SdkTransport", "Transport"]

LOG = logging.getLogger(__name__)

# Between tries of new credentials. Keystone may lock a user out for many wrong passwords.
_FIRST_PAUSE, _LONGEST_PAUSE = 5.0, 600.0


class Transport(Protocol):
    def send(self, method: str, path: str, query: Query, body: Json | None, headers: Mapping[str, str]) -> Reply:
        """Send a request once, to a path such as /ports. Raises NeutronError when there is no reply."""

    def project_exists(self, project: str) -> bool:
        """True only if Keystone shows it to this user. Raises NeutronError when there is no clear answer."""

    def projects_named(self, name: str) -> Sequence[str]:
        """Return the ids of the projects that this user sees under the name. Raises NeutronError likewise."""

    def project_name(self, project: str) -> str:
        """Empty if this user does not see it. Raises NeutronError likewise."""

    def own_project(self) -> str:
        """Return the id of the project that the login is for, or nothing. Raises NeutronError likewise."""


class SdkTransport:
    def __init__(self, settings: Neutron, clock: Callable[[], float] = time.monotonic) -> None:
        """Reads the credentials but makes no request. Raises ConfigError."""
        self._settings = settings
        self._clock = clock
        self._rotating = threading.Lock()
        self._seen: dict[str, Stamp] = {}
        self._login = self._read()
        self._next_try: float | None = None  # while the files hold other credentials than those in use
        self._pause = _FIRST_PAUSE
        self._told_to_wait = (-math.inf, "")  # until when, and in which words

    def send(self, method: str, path: str, query: Query, body: Json | None, headers: Mapping[str, str]) -> Reply:
        return self._unless_told_to_wait(lambda login: login.neutron(method, path, query, body, headers))

    def project_exists(self, project: str) -> bool:
        # In a cloud without Keystone, a project is only a label.
        return not self._login.has_keystone or Projects(self._ask_keystone).exists(project)

    def projects_named(self, name: str) -> Sequence[str]:
        return Projects(self._ask_keystone).named(name) if self._login.has_keystone else [name]

    def project_name(self, project: str) -> str:
        return Projects(self._ask_keystone).name_of(project) if self._login.has_keystone else ""

    def own_project(self) -> str:
        return self._login.project() if self._login.has_keystone else ""

    def _ask_keystone(self, path: str, query: Query | None = None) -> Reply:
        def attempt() -> Reply:
            return self._unless_told_to_wait(lambda login: login.keystone(path, query))

        return waiting_as_told(attempt, self._settings.timeout)

    def _unless_told_to_wait(self, request: Callable[[Login], Reply]) -> Reply:
        """What one thread is told holds for all. It is for the caller to wait, who must then pass its gate again."""
        until, words = self._told_to_wait
        if (left := until - self._clock()) > 0:
            raise ThrottledError(words, left)
        try:
            return self._with_login(request)
        except ThrottledError as error:
            self._told_to_wait = max(self._told_to_wait, (self._clock() + error.retry_after, str(error)))
            raise

    def _with_login(self, request: Callable[[Login], Reply]) -> Reply:
        self._rotate()
        login = self._login
        try:
            return request(login)
        except LoginError:
            self._rotate(at_once=True)
            if self._login is login:
                raise
        return request(self._login)

    def _rotate(self, at_once: bool = False) -> None:
        """While one thread tries new credentials, the others go on with the old ones, if those still work."""
        if not self._rotating.acquire(blocking=at_once):
            return
        try:
            if stamps(self._seen) != self._seen:
                self._next_try, self._pause = self._clock(), _FIRST_PAUSE
            if self._next_try is not None and (at_once or self._clock() >= self._next_try):
                self._try_new_credentials()
        finally:
            self._rotating.release()

    def _try_new_credentials(self) -> None:
        try:
            login = self._read()
            reply = login.neutron("GET", "/networks", {"limit": "1", "fields": "id"}, None, {})
            if "networks" not in reply.document:
                raise NoAnswerError(f"with those in {login.origin}, Neutron's address answered {reply.status}")
        except ThrottledError as error:  # That is no verdict on them.
            self._next_try = self._clock() + error.retry_after + _FIRST_PAUSE
            raise
        except (ConfigError, NeutronError) as error:
            LOG.error("Keeping the old credentials: %s", error)
            self._next_try, self._pause = self._clock() + self._pause, min(2 * self._pause, _LONGEST_PAUSE)
        else:
            LOG.info("Using the new credentials in %s", login.origin)
            self._login, self._next_try = login, None

    def _read(self) -> Login:
        self._seen = {}
        return Login(Credentials(self._settings, self._seen), self._settings.max_concurrent_requests)
