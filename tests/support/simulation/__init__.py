"""The real controller and daemons over the stand-ins, on one thread and a virtual clock, on modelled machines."""

from tests.support.simulation.world import World

__all__ = ["World"]
