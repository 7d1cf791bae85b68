"""Writes to Kubernetes. The API server itself checks their proof, so one that lands late does no harm."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from kuryr_pool.kube.client import JSON_PATCH, MERGE_PATCH, KubeClient
from kuryr_pool.model.proof import Gate, Proof
from kuryr_pool.model.reading import Json


@dataclass(frozen=True)
class Unchanged(Proof):
    """The request names the UID or the version of the object that we judged, and fails on any other."""

    uid: str | None = None
    version: str | None = None

    def objection(self) -> str | None:
        return None if self.uid or self.version else "The write does not say which object it was meant for"

    @property
    def fields(self) -> dict[str, str]:
        return {name: value for name, value in (("uid", self.uid), ("resourceVersion", self.version)) if value}


class Writer:
    """Every method raises KubeError, or what the gate raises."""

    def __init__(self, client: KubeClient, gate: Gate) -> None:
        self._client = client
        self._gate = gate

    def create(self, collection: str, document: Json) -> Json:
        return self._client.request("POST", collection, document, admit=self._gate.admit_addition)

    def replace(self, path: str, document: Json, proof: Unchanged) -> Json:
        body = {**document, "metadata": document["metadata"] | proof.fields}
        return self._client.request("PUT", path, body, admit=partial(self._gate.admit_change, proof))

    def patch(self, path: str, operations: Sequence[Json], proof: Unchanged, dry_run: bool = False) -> Json:
        tests = [{"op": "test", "path": f"/metadata/{name}", "value": value} for name, value in proof.fields.items()]
        query, admit = {"dryRun": "All"} if dry_run else None, partial(self._gate.admit_change, proof)
        return self._client.request(
            "PATCH", path, [*tests, *operations], query=query, content_type=JSON_PATCH, admit=admit
        )

    def merge_metadata(self, path: str, changes: Json, proof: Unchanged) -> Json:
        body, admit = {"metadata": changes | proof.fields}, partial(self._gate.admit_change, proof)
        return self._client.request("PATCH", path, body, content_type=MERGE_PATCH, admit=admit)

    def delete(self, path: str, proof: Unchanged, dry_run: bool = False) -> None:
        body = {"preconditions": proof.fields} | ({"dryRun": ["All"]} if dry_run else {})
        self._client.request("DELETE", path, body, admit=partial(self._gate.admit_removal, proof))
