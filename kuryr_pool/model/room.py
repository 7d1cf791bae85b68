"""How much is left of the two things that every port draws on: its project's quota, and its subnets."""

from dataclasses import dataclass
from typing import NamedTuple

from kuryr_pool.model.port import Profile

QUOTA, SUBNET = "quota", "subnet"
_FEW = 10


class Limit(NamedTuple):
    kind: str
    id: str  # of the project, or of the subnet


def limits_of(profile: Profile) -> list[Limit]:
    return [Limit(QUOTA, profile.project), *(Limit(SUBNET, subnet) for subnet in profile.subnets)]


@dataclass(frozen=True, slots=True)
class Room:
    size: int | None  # None: no limit
    used: int
    partial: bool = False  # Neutron may hide other projects' ports from us, so less may be free

    @property
    def free(self) -> int | None:
        return None if self.size is None else max(0, self.size - self.used)

    @property
    def nearly_spent(self) -> bool:
        """The shipped alerts draw the same line."""
        return self.size is not None and self.size - self.used < max(_FEW, self.size / 10)


@dataclass(frozen=True, slots=True)
class Outlook:
    """What is known of one limit."""

    room: Room | None = None  # as it was read, with the ports that this cluster has made and deleted since
    read_at: float | None = None
    pace: float | None = None  # ports a second, once there have been enough readings
    unknown: str | None = "it has yet to be read"  # why there is no room
