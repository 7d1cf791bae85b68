"""How much is left of the two things that every port draws on: its project's quota, and its subnets."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from kuryr_pool.model.families import Family, by_family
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
    ip_version: int = 0  # of a subnet

    @property
    def free(self) -> int | None:
        return None if self.size is None else max(0, self.size - self.used)

    @property
    def nearly_spent(self) -> bool:
        """The shipped alerts draw the same line."""
        return self.size is not None and self.size - self.used < max(_FEW, self.size / 10)


def by_families(subnets: Collection[str], rooms: Mapping[str, Room]) -> dict[Family, Room]:
    """Return the room in each family's subnets together. Those whose room is not known are left out."""
    return {
        family: Room(
            size=sum(rooms[one].size or 0 for one in family),
            used=sum(rooms[one].used for one in family),
            partial=any(rooms[one].partial for one in family),
            ip_version=rooms[family[0]].ip_version,
        )
        for family in by_family({one: rooms[one].ip_version for one in subnets if one in rooms})
    }


@dataclass(frozen=True, slots=True)
class Outlook:
    """What is known of one limit."""

    room: Room | None = None  # as it was read, with the ports that this cluster has made and deleted since
    read_at: float | None = None
    pace: float | None = None  # ports a second, once there have been enough readings
    unknown: str | None = "it has yet to be read"  # why there is no room
