"""Neutron's back ends by name, and the one that a lab has."""

import os

from . import paths
from .backend import Backend
from .files import write_text
from .ml2_ovs import Ml2Ovs
from .ovn import Ovn
from .tasks import LabError

VARIABLE = "KURYR_LAB_BACKEND"
_ALL = (Ovn(), Ml2Ovs("ovs"), Ml2Ovs("ovs-hybrid", hybrid=True), Ml2Ovs("ovs-dvr", distributed=True))
NAMES = tuple(backend.name for backend in _ALL)


def named(name: str | None = None) -> Backend:
    """With no name, the one that a new lab gets."""
    name = name or os.environ.get(VARIABLE) or Ovn.name
    if name not in NAMES:
        raise LabError(f"there is no back end {name!r}; choose from {', '.join(NAMES)}")
    return _ALL[NAMES.index(name)]


def in_use() -> Backend:
    return named(paths.BACKEND.read_text() if paths.BACKEND.exists() else Ovn.name)


def use(backend: Backend) -> None:
    """This is no field of State, so that a release's own `lab` can still read that."""
    write_text(paths.BACKEND, backend.name)
