"""The parts of a bug report that only the leader can get."""

import dataclasses
import platform
import re
from collections.abc import Iterator, Mapping
from importlib import metadata

from kuryr_pool import __version__
from kuryr_pool.config.settings import Settings
from kuryr_pool.management.leader import Leader
from kuryr_pool.management.protocol import OperationError
from kuryr_pool.management.results import Files
from kuryr_pool.runtime import logs

_LIBRARIES = ("openstacksdk", "keystoneauth1", "kubernetes", "oslo.config", "urllib3")
_LOGIN_IN_URL = re.compile(r"(?<=://)[^/]*@")


def of_controller(leader: Leader) -> Files:
    versions = {"kuryr-pool": __version__, "python": platform.python_version()}
    versions |= {name: metadata.version(name) for name in _LIBRARIES}
    return Files(
        {
            "versions.txt": "".join(f"{name} {version}\n" for name, version in versions.items()),
            "kuryr.conf": "".join(_options(leader.settings)),
            "controller.log": logs.recent(),
        }
    )


def of_node(leader: Leader, node: str = "") -> Files:
    if (found := leader.node_cache.get(node)) is None:
        raise OperationError(f"There is no node {node}")
    return Files(leader.daemon_report(found))


def _options(settings: Settings) -> Iterator[str]:
    """Those in force. The login is no declared option, and so is never among them."""
    for name, section in vars(settings).items():
        yield f"[{name}]\n"
        for option in (field.name for field in dataclasses.fields(section) if "option" in field.metadata):
            yield f"{option} = {_LOGIN_IN_URL.sub('', _written(getattr(section, option)))}\n"
        yield "\n"


def _written(value: object) -> str:
    if isinstance(value, Mapping):
        return ",".join(f"{key}:{item}" for key, item in value.items())
    return ",".join(value) if isinstance(value, tuple) else str(value)
