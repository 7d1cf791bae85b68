"""Learn from the API server which node a service-account token belongs to."""

import hashlib
import threading
import time
from collections.abc import Callable

from kuryr_pool.kube import paths
from kuryr_pool.kube.client import KubeClient

_NODE_NAME = "authentication.kubernetes.io/node-name"
_REMEMBER_SECONDS = 60.0
_REMEMBER_TOKENS = 8192
_TIMEOUT = 5.0


class NodeTokens:
    """Safe to share between threads. Verdicts are kept for a minute, refusals too; tokens are not kept."""

    def __init__(
        self, client: KubeClient, user: str, audience: str, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._client = client
        self._user = user
        self._audience = audience
        self._clock = clock
        self._lock = threading.Lock()
        self._verdicts: dict[bytes, tuple[float, str | None]] = {}  # oldest first

    def node_of(self, token: str) -> str | None:
        """None unless the token is the user's, for the audience, and bound to a node. Raises KubeError."""
        digest = hashlib.sha256(token.encode(errors="replace")).digest()
        expires, node = self._verdicts.get(digest, (None, None))
        if expires is None or expires <= self._clock():
            node = self._review(token)
            with self._lock:
                self._verdicts.pop(digest, None)
                self._verdicts[digest] = (self._clock() + _REMEMBER_SECONDS, node)
                if len(self._verdicts) > _REMEMBER_TOKENS:
                    del self._verdicts[next(iter(self._verdicts))]
        return node

    def _review(self, token: str) -> str | None:
        review = {"spec": {"token": token, "audiences": [self._audience]}}
        status = self._client.request("POST", paths.TOKEN_REVIEWS, review, timeout=_TIMEOUT)["status"]
        # An authenticator that knows nothing of audiences answers without one.
        valid = status.get("authenticated") and self._audience in status.get("audiences", ())
        if not valid or status["user"].get("username") != self._user:
            return None
        return next(iter(status["user"].get("extra", {}).get(_NODE_NAME, ())), None)
