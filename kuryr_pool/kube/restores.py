"""Notice that etcd was restored from a snapshot.

The API server says nothing of it. It takes a watch from a version that it has yet to reach, and stays silent.
"""

import logging
import time
from collections.abc import Callable, Collection
from typing import Any

from kuryr_pool.kube.client import KubeError
from kuryr_pool.kube.informer import Informer
from kuryr_pool.runtime.failing import Failing
from kuryr_pool.runtime.queue import Clock, WorkQueue

LOG = logging.getLogger(__name__)

CHECK_EVERY = 15.0
_RETRY_EVERY = 3.0  # soon, since a restored server's version may catch up with ours


class RestoreCheck:
    """Calls `on_restore` when one of the informers has seen more than the API server now has."""

    def __init__(
        self, informers: Collection[Informer[Any]], on_restore: Callable[[], None], clock: Clock = time.monotonic
    ) -> None:
        self._informers = informers
        self._on_restore = on_restore
        self.failing = Failing(clock=clock)  # An open watch outlasts the credential that it was opened with.
        self.queue: WorkQueue[str] = WorkQueue("restore-check", self._check, clock=clock)

    def start(self) -> None:
        self.queue.add("etcd", CHECK_EVERY)
        self.queue.start()

    def stop(self) -> None:
        self.queue.stop(patience=0)

    def _check(self, key: str) -> None:
        try:
            restored = any(informer.is_ahead_of_server() for informer in self._informers)
        except KubeError as error:
            LOG.debug("%s", error)  # the watches report an outage
            self.failing.failed(error)
            self.queue.add(key, max(_RETRY_EVERY, error.retry_after))
            return
        self.failing.worked()
        if restored:
            LOG.warning("The Kubernetes API has gone back in time, as when etcd is restored: reading everything anew")
            self._on_restore()
        self.queue.add(key, CHECK_EVERY)
