"""The real controller over the stand-ins, on one thread and a virtual clock, with a model of the nodes."""

from tests.support.simulation.world import World

__all__ = ["World"]
