"""`lab exec`: the caller's command, on a host, with the lab's tools and credentials."""

import os
import signal
from collections.abc import Sequence
from typing import NoReturn

from . import paths
from .hosts import CONTROL, host_named
from .state import State
from .tasks import LabError

# These would send the lab's clients to another cloud, through a proxy or to the wrong CA.
_FOREIGN_PREFIXES = ("os_", "kubernetes_")
_FOREIGN_SUFFIXES = ("_proxy", "_ca_bundle")


def control_variables(state: State) -> dict[str, str]:
    product = [f"{state.running_from}/bin"] if state.running_from else []
    return {
        "PATH": ":".join([str(paths.BIN), *product, paths.SYSTEM_PATH]),
        "OS_CLIENT_CONFIG_FILE": str(paths.CLOUDS),
        "OS_CLOUD": "admin",
        "KURYR_CONFIG_FILE": str(paths.KURYR_CONF),
    }


def execute(state: State, name: str, words: Sequence[str]) -> NoReturn:
    names = [CONTROL.name, *state.workers]
    if name not in names:
        raise LabError(f"there is no host {name!r}; choose from {', '.join(names)}")
    host = host_named(name)
    env = {
        key: value
        for key, value in os.environ.items()
        if not key.lower().startswith(_FOREIGN_PREFIXES) and not key.lower().endswith(_FOREIGN_SUFFIXES)
    }
    env |= host.environment | (control_variables(state) if host == CONTROL else {})
    env["PATH"] += f":{os.environ.get('PATH', os.defpath)}"
    command = host.command(words, cwd=os.getcwd())
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and the command would inherit that
    os.execvpe(command[0], tuple(command), env)
