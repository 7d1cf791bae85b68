"""Run a kubeconfig's exec plugin."""

import json
import math
import os
import subprocess
from dataclasses import dataclass
from datetime import datetime

from kuryr_pool.config.declaring import ConfigError
from kuryr_pool.kube.access import Plugin
from kuryr_pool.model.reading import read, table
from kuryr_pool.runtime.files import Content

_TIMEOUT = 120  # unless someone is at the terminal, and can end it


@dataclass(frozen=True)
class Issued:
    token: Content | None
    certificate: Content | None
    key: Content | None
    expires: float


def run(plugin: Plugin) -> Issued:
    """Raises ConfigError. The plugin's standard error is ours, since it may ask the user to open a page."""
    spec = {"interactive": plugin.interactive, **({"cluster": plugin.cluster} if plugin.cluster else {})}
    request = {"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec}
    try:
        result = subprocess.run(
            [plugin.command, *plugin.arguments],
            env={**os.environ, **plugin.environment, "KUBERNETES_EXEC_INFO": json.dumps(request, default=str)},
            stdin=None if plugin.interactive else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            timeout=None if plugin.interactive else _TIMEOUT,
        )
    except subprocess.TimeoutExpired:
        raise ConfigError(f"{plugin.key} did not end within {_TIMEOUT} s") from None
    except (OSError, ValueError) as error:
        raise ConfigError(f"{plugin.key} cannot be run: {error}") from None
    if result.returncode:
        raise ConfigError(f"{plugin.key} failed with status {result.returncode}")
    try:
        return _parse(plugin, result.stdout)
    except ValueError:
        raise ConfigError(
            f"{plugin.key} printed no ExecCredential of {plugin.api_version} with a token, or a certificate and its key"
        ) from None


def _parse(plugin: Plugin, output: bytes) -> Issued:
    document = table(json.loads(output))
    status = read(document, "status", dict)
    token, certificate, key = (
        Content(f"{plugin.key}: the {name} that it printed", data=text.encode())
        if (text := read(status, name, str, ""))
        else None
        for name in ("token", "clientCertificateData", "clientKeyData")
    )
    if document.get("apiVersion") != plugin.api_version or not (token or key) or bool(certificate) != bool(key):
        raise ValueError
    expiry = read(status, "expirationTimestamp", str, "")
    return Issued(token, certificate, key, datetime.fromisoformat(expiry).timestamp() if expiry else math.inf)
