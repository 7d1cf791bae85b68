"""How well a pool has served its pods since this leader began."""

import enum
from dataclasses import dataclass, replace


class Miss(enum.Enum):
    """Why a pod found no port in its pool."""

    COLD = "cold"  # the pool had only just opened
    SMALL = "small"  # pods outran its refill
    HELD_BACK = "held back"  # by a limit, a trouble, a cordon or the noop driver: no size would have helped


@dataclass(frozen=True, slots=True)
class Track:
    last_used: float = 0.0
    cold_until: float = 0.0
    peak: int = 0  # the most ports that pods held at once, as of the last release
    cold: int = 0
    small: int = 0
    held_back: int = 0
    enough: int = 0  # a minimum that would have avoided the cold and the small misses

    def missed(self, why: Miss, enough: int) -> "Track":
        match why:
            case Miss.COLD:
                return replace(self, cold=self.cold + 1, enough=max(self.enough, enough))
            case Miss.SMALL:
                return replace(self, small=self.small + 1, enough=max(self.enough, enough))
            case Miss.HELD_BACK:
                return replace(self, held_back=self.held_back + 1)
