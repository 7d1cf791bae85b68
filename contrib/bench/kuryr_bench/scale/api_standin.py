"""A stand-in for the API server, where the real one would need more cores than the controller that is measured."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any, Self

from kuryr_pool.kube import paths
from tests.support.kube_standin_server import SharedKube

from .servers import Kubernetes


class _Direct:
    """The fleet's way in, which spares it HTTP. It is its own connection."""

    def __init__(self, kube: Any) -> None:
        self._kube = kube
        self.call, self.interrupt = kube.admin, kube.end_watches

    def connect(self, timeout: float | None = None) -> AbstractContextManager[Self]:
        return nullcontext(self)

    def get(self, path: str) -> Any:
        return self.call("GET", path)

    def watch(self, path: str) -> Iterator[Any]:
        return (one for _, one in itertools.chain.from_iterable(self._kube.changes(path)))


@contextmanager
def kubernetes(_: Path) -> Iterator[Kubernetes]:
    kube = SharedKube()
    kube.admin("POST", paths.NAMESPACES, {"metadata": {"name": "kube-system"}})

    def follow_calls() -> Callable[[], Counter[str]]:
        earlier = len(kube.calls)
        return lambda: Counter(kube.calls[earlier:])

    with kube.served() as url:
        yield Kubernetes(_Direct(kube), {"kubernetes.api_root": url, "kubernetes.token_file": ""}, follow_calls)
