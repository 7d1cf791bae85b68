"""Namespaces of plain pods, for loading the cluster."""

import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from . import image
from .api import Api
from .tasks import wait_for


def pod_spec(node: str, seconds: float | None = None) -> dict[str, Any]:
    """A pod that runs until it is deleted, or ends by itself after so many seconds."""
    command = {} if seconds is None else {"command": ["sleep", f"{seconds:.0f}"]}
    return {
        "nodeName": node,
        "containers": [{"name": "main", "image": image.NAME, **command}],
        "restartPolicy": "Always" if seconds is None else "Never",
        "terminationGracePeriodSeconds": 1,
        "automountServiceAccountToken": False,
    }


@dataclass(frozen=True)
class Namespace:
    api: Api
    name: str

    @property
    def path(self) -> str:
        return f"/api/v1/namespaces/{self.name}"

    def pods(self) -> list[Any]:
        return list(self.api.get(f"{self.path}/pods")["items"])

    def create(self, name: str, spec: Mapping[str, Any]) -> None:
        self.api.post(f"{self.path}/pods", {"metadata": {"name": name}, "spec": spec})

    def delete(self, name: str, *, force: bool = False) -> None:
        self.api.delete(f"{self.path}/pods/{name}", {"gracePeriodSeconds": 0} if force else None)

    def empty(self, *, force: bool = False) -> None:
        self.api.delete(f"{self.path}/pods", {"gracePeriodSeconds": 0} if force else None)
        wait_for(f"the pods of {self.name} to end", lambda: not self.pods())


@contextmanager
def namespace(api: Api, prefix: str, annotations: Mapping[str, str] | None = None) -> Iterator[Namespace]:
    made = Namespace(api, f"{prefix}-{secrets.token_hex(3)}")
    api.post("/api/v1/namespaces", {"metadata": {"name": made.name, "annotations": annotations}})
    try:
        wait_for("a service account", lambda: api.get(f"{made.path}/serviceaccounts")["items"])
        yield made
    finally:
        api.delete(made.path)
