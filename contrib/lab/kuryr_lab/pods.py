"""Pods and their namespaces, for the lab, the tests and the benchmark."""

import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from . import image
from .api import Api, ApiError
from .tasks import wait_for

HTTP_PORT = 8080
# It answers / with its name, and /cgi-bin/client with its client's address.
SERVER = (
    "trap exit TERM; hostname >/tmp/index.html; mkdir -p /tmp/cgi-bin; "
    "printf '#!/bin/sh\\necho; echo $REMOTE_ADDR | tr -d [] | sed s/^::ffff://\\n' >/tmp/cgi-bin/client; "
    f"chmod +x /tmp/cgi-bin/client; httpd -p {HTTP_PORT} -h /tmp; sleep 2147483647 & wait"
)


def pod_spec(node: str | None, seconds: float | None = None) -> dict[str, Any]:
    """A pod that runs until it is deleted, or ends by itself after so many seconds."""
    command = {} if seconds is None else {"command": ["sleep", f"{seconds:.0f}"]}
    return {
        **({"nodeName": node} if node else {}),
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

    def make(self, **metadata: object) -> None:
        """Return once it takes pods."""
        self.api.post("/api/v1/namespaces", {"metadata": {"name": self.name, **metadata}})
        wait_for("a service account", lambda: self.api.get(f"{self.path}/serviceaccounts")["items"])

    def read_pods(self, **labels: str) -> list[Any]:
        selector = ",".join(f"{key}={value}" for key, value in labels.items())
        return list(self.api.get(f"{self.path}/pods", labelSelector=selector)["items"])

    def create_pod(self, name: str, spec: Mapping[str, Any], **metadata: object) -> None:
        self.api.post(f"{self.path}/pods", {"metadata": {"name": name, **metadata}, "spec": spec})

    @property
    def policies_path(self) -> str:
        return f"/apis/networking.k8s.io/v1/namespaces/{self.name}/networkpolicies"

    def policy(self, spec: Mapping[str, Any], name: str = "policy") -> None:
        """Create or replace a NetworkPolicy."""
        document = {"metadata": {"name": name}, "spec": spec}
        try:
            self.api.put(f"{self.policies_path}/{name}", document)
        except ApiError as error:
            if error.status != 404:
                raise
            self.api.post(self.policies_path, document)

    def delete_policies(self) -> None:
        self.api.delete(self.policies_path)

    def label_pod(self, name: str, labels: Mapping[str, str | None]) -> None:
        self.api.patch(f"{self.path}/pods/{name}", {"metadata": {"labels": labels}})

    def delete_pod(self, name: str, *, force: bool = False) -> None:
        self.api.delete(f"{self.path}/pods/{name}", {"gracePeriodSeconds": 0} if force else None)

    def empty(self, *, force: bool = False) -> None:
        self.api.delete(f"{self.path}/pods", {"gracePeriodSeconds": 0} if force else None)
        wait_for(f"the pods of {self.name} to end", lambda: not self.read_pods())


@contextmanager
def namespace(api: Api, prefix: str, annotations: Mapping[str, str] | None = None) -> Iterator[Namespace]:
    made = Namespace(api, f"{prefix}-{secrets.token_hex(3)}")
    made.make(annotations=annotations)
    try:
        yield made
    finally:
        api.delete(made.path)
