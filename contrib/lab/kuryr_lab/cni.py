"""Calling a CNI plugin as a container runtime does, for the tests and the benchmark."""

import json
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .hosts import Host
from .tasks import Word, run

PLUGINS = "/opt/cni/bin"


class PluginError(Exception):
    """The plugin failed, and said why as the specification asks."""

    def __init__(self, document: Mapping[str, Any]) -> None:
        super().__init__(f"{document['code']}: {document['msg']}")
        self.document = document


def sandbox_variables(
    container_id: str, netns: Word, namespace: str, name: str, uid: str, plugins: str = PLUGINS
) -> dict[str, str]:
    """What a runtime tells a plugin about a pod's sandbox."""
    return {
        "CNI_CONTAINERID": container_id,
        "CNI_NETNS": str(netns),
        "CNI_IFNAME": "eth0",
        "CNI_PATH": plugins,
        "CNI_ARGS": f"IgnoreUnknown=1;K8S_POD_NAMESPACE={namespace};K8S_POD_NAME={name};K8S_POD_UID={uid}",
    }


@dataclass(frozen=True)
class Plugin:
    program: Sequence[Word]
    config: Mapping[str, Any]
    host: Host | None = None  # None is where this process runs
    timeout: float | None = None

    @classmethod
    def first_of(cls, conflist: str, host: Host | None = None) -> "Plugin":
        network = json.loads(conflist)
        config = network["plugins"][0] | {"name": network["name"], "cniVersion": network["cniVersion"]}
        return cls([f"{PLUGINS}/{config['type']}"], config, host)

    def call(self, command: str, variables: Mapping[str, str], config: Mapping[str, Any] | None = None) -> Any:
        """Return the reply, if there is one. `config` is laid over the plugin's own. Raises PluginError."""
        stdin, env = json.dumps({**self.config, **(config or {})}), {"CNI_COMMAND": command, **variables}
        if self.host:
            done = self.host.run(*self.program, stdin=stdin, env=env, check=False, timeout=self.timeout)
        else:
            done = run(self.program, stdin=stdin, env=env, check=False, timeout=self.timeout)
        return _reply(done)


def _reply(done: subprocess.CompletedProcess[str]) -> Any:
    if done.stderr or (done.returncode and not done.stdout):
        raise RuntimeError(f"the plugin exited with status {done.returncode}: {done.stdout} {done.stderr}")
    if done.returncode:
        raise PluginError(json.loads(done.stdout))
    return json.loads(done.stdout) if done.stdout.strip() else None
