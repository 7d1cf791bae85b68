"""How a container runtime names things, and the versions of CNI that it may speak."""

import re
from typing import NamedTuple

LOOPBACK = "loopback"  # the plugin that containerd calls for every pod, beside ours
VERSIONS = ("0.3.1", "0.4.0", "1.0.0", "1.1.0")
NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,252}")


class Sandbox(NamedTuple):
    """What wiring belongs to. A pod has a new container id for each of its sandboxes."""

    container_id: str
    ifname: str


class PodName(NamedTuple):
    namespace: str
    name: str
    uid: str  # as the runtime knows it: a static pod's is the hash of its manifest. May be empty.

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"
