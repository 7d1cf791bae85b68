"""A NetworkProfile: what an operator gives to a team's namespaces."""

from dataclasses import dataclass


@dataclass(frozen=True)
class PoolSizes:
    """What is None is as in kuryr.conf."""

    min: int | None = None
    batch: int | None = None
    max: int | None = None
