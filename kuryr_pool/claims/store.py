"""The claims as they are stored, with our own writes counted before the watch shows them."""

import threading
from collections.abc import Callable

from kuryr_pool.kube import paths
from kuryr_pool.kube.client import KubeError
from kuryr_pool.kube.writer import Unchanged
from kuryr_pool.model import API_VERSION
from kuryr_pool.model.claim import ClaimStatus, PortClaim, parse_claim
from kuryr_pool.model.reading import Json
from kuryr_pool.model.stored import dump
from kuryr_pool.pools.dependencies import Dependencies


class ClaimStore:
    """One thread at a time writes a claim. A write raises KubeError unless the claim is still as it was read."""

    def __init__(self, deps: Dependencies) -> None:
        self._deps = deps
        self._lock = threading.Lock()
        self._ahead: dict[str, PortClaim] = {}  # of the cache
        deps.claims.subscribe(self._on_change)

    def get(self, key: str) -> PortClaim | None:
        return self._ahead.get(key) or self._deps.claims.get(key)

    def create(self, key: str, metadata: Json) -> PortClaim:
        namespace, _, name = key.partition("/")
        document = {"apiVersion": API_VERSION, "kind": "PortClaim", "metadata": {"name": name, **metadata}, "spec": {}}
        return self._write(key, lambda: self._deps.writer.create(paths.port_claims(namespace), document))

    def change_metadata(self, claim: PortClaim, changes: Json) -> PortClaim:
        if not changes:
            return claim
        return self._write(claim.key, lambda: self._deps.writer.merge_metadata(_path(claim.key), changes, _as(claim)))

    def set_status(self, claim: PortClaim, status: ClaimStatus) -> PortClaim:
        if status == claim.status:
            return claim
        path, patch = f"{_path(claim.key)}/status", [{"op": "add", "path": "/status", "value": dump(status)}]
        return self._write(claim.key, lambda: self._deps.writer.patch(path, patch, _as(claim)))

    def delete(self, claim: PortClaim) -> None:
        self._deps.writer.delete(_path(claim.key), _as(claim))

    def _write(self, key: str, write: Callable[[], Json]) -> PortClaim:
        try:
            claim = parse_claim(write())
        except KubeError as error:
            if error.outdated:
                document = self._deps.kube.find(_path(key))
                self._note(key, parse_claim(document) if document else None)
            raise
        self._note(key, claim)
        return claim

    def _note(self, key: str, claim: PortClaim | None) -> None:
        with self._lock:
            self._ahead.pop(key, None)
            ended = claim is not None and claim.terminating and not claim.finalizers
            if claim and not ended and _is_newer(claim, self._deps.claims.get(key)):
                self._ahead[key] = claim

    def _on_change(self, old: PortClaim | None, new: PortClaim | None) -> None:
        with self._lock:
            shown = new or old
            ahead = self._ahead.get(shown.key) if shown else None
            if ahead and shown and (not _is_newer(ahead, shown) or (new is None and ahead.uid == shown.uid)):
                del self._ahead[ahead.key]


def _is_newer(claim: PortClaim, other: PortClaim | None) -> bool:
    return other is None or int(claim.version) > int(other.version)


def _path(key: str) -> str:
    namespace, _, name = key.partition("/")
    return paths.named(paths.port_claims(namespace), name)


def _as(claim: PortClaim) -> Unchanged:
    return Unchanged(claim.uid, claim.version)
