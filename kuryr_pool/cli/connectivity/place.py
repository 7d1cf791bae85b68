"""Where a trial's objects live, and their removal."""

import contextlib
import time
from collections.abc import Iterator
from datetime import UTC, datetime

from kuryr_pool.cli.connectivity.workloads import LIFETIME, TRIAL_LABEL
from kuryr_pool.cli.output import complain
from kuryr_pool.kube import paths
from kuryr_pool.kube.client import KubeClient, KubeError
from kuryr_pool.model.reading import Json

POLL = 0.3
_ACCOUNT_WITHIN, _GONE_WITHIN = 20.0, 30.0


class Place:
    """A namespace of the trial's own, or its labelled objects in the user's. Every method raises KubeError."""

    def __init__(self, kube: KubeClient, trial: str, namespace: str | None) -> None:
        self._kube = kube
        self._trial = trial
        self._is_own = namespace is None
        self.namespace = namespace or f"kuryr-pool-connectivity-{trial}"
        self._path = paths.named(paths.NAMESPACES, self.namespace)
        self.pods, self.services = f"{self._path}/pods", f"{self._path}/services"
        self.policies = paths.network_policies(self.namespace)

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        self._remove_the_abandoned()
        try:
            if self._is_own:
                self.create(
                    paths.NAMESPACES, {"metadata": {"name": self.namespace, "labels": {TRIAL_LABEL: self._trial}}}
                )
            yield
        finally:
            try:
                self._remove()
            except KubeError as error:
                what = f"namespace {self.namespace}" if self._is_own else f"what has the label {TRIAL_LABEL}"
                complain(f"Cannot clean up, so delete {what} yourself: {error}")

    def create(self, collection: str, document: Json) -> Json:
        """A new namespace takes pods only once it has its service account."""
        deadline = time.monotonic() + _ACCOUNT_WITHIN
        while True:
            try:
                return self._kube.request("POST", collection, document)
            except KubeError as error:
                if "serviceaccount" not in str(error).partition("forbidden: error")[2] or time.monotonic() > deadline:
                    raise
            time.sleep(POLL)

    def own(self, collection: str) -> dict[str, Json]:
        found = self._kube.items(collection, {"labelSelector": f"{TRIAL_LABEL}={self._trial}"})
        return {one["metadata"]["name"]: one for one in found}

    def last_warning(self, pod: str) -> str | None:
        events = self._kube.items(
            paths.events(self.namespace), {"fieldSelector": f"involvedObject.name={pod},type=Warning"}
        )
        return next((one["message"] for one in reversed(list(events))), None)

    def _remove(self) -> None:
        if self._is_own:
            self._delete(self._path)
        for collection in (self.pods, self.services, self.policies):  # A namespace's own clean-up begins late.
            for name in self.own(collection):
                self._delete(paths.named(collection, name))
        deadline = time.monotonic() + _GONE_WITHIN
        while (self._kube.find(self._path) if self._is_own else self.own(self.pods)) and time.monotonic() < deadline:
            time.sleep(POLL)

    def _remove_the_abandoned(self) -> None:
        """The namespaces of commands that were killed."""
        for one in self._kube.items(paths.NAMESPACES, {"labelSelector": TRIAL_LABEL}) if self._is_own else ():
            metadata = one["metadata"]
            age = datetime.now(UTC) - datetime.fromisoformat(metadata["creationTimestamp"])
            is_ours = metadata["name"] == f"kuryr-pool-connectivity-{metadata['labels'][TRIAL_LABEL]}"
            if is_ours and age.total_seconds() > 2 * LIFETIME:
                self._delete(paths.named(paths.NAMESPACES, metadata["name"]))

    def _delete(self, path: str) -> None:
        try:
            self._kube.request("DELETE", path)
        except KubeError as error:
            if not error.outdated:
                raise
