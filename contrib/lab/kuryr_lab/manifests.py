"""The product's CRDs, RBAC and policies, each from the code that its part runs."""

import re
from pathlib import Path

from . import paths, releases
from .hosts import CONTROL

_FILES = ("crds", "rbac", "policies")
_DAEMON_ACCOUNT = "kuryr-cni"

_Objects = dict[tuple[str, str], str]  # YAML, by kind and name


def apply() -> None:
    """The daemon's account and roles follow the daemon, and all else the controller."""
    sources = {part: release.source for part, release in releases.in_use().items()}
    controller, daemon = (_read(sources.get(part, paths.CHECKOUT)) for part in ("controller", "daemon"))
    wanted = {key: text for key, text in controller.items() if key[1] != _DAEMON_ACCOUNT}
    wanted |= {key: text for key, text in daemon.items() if key[1] == _DAEMON_ACCOUNT}
    # As Helm does when it rolls back.
    if newer := {key: text for key, text in _read(paths.CHECKOUT).items() if key not in wanted}:
        _kubectl(newer, "delete", "--ignore-not-found")
    # Parsing the API's schemas would take longer than all the rest of a restart.
    _kubectl(wanted, "apply", "--validate=false", "--openapi-patch=false")
    crds = {key: text for key, text in wanted.items() if key[0] == "CustomResourceDefinition"}
    _kubectl(crds, "wait", "--for=condition=Established")


def _read(source: Path) -> _Objects:
    """The machine's own Python has no YAML parser, and the files are generated in one layout."""
    objects = {}
    for name in _FILES:
        for text in (source / f"contrib/manifests/{name}.yaml").read_text().split("\n---\n"):
            if found := re.search(r"^kind: (\S+)\nmetadata:\n  name: (\S+)", text, re.MULTILINE):
                objects[found[1], found[2]] = text
    return objects


def _kubectl(objects: _Objects, *words: str) -> None:
    CONTROL.run("kubectl", *words, "--filename=-", stdin="\n---\n".join(objects.values()))
