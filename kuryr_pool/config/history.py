"""The section that says how much is remembered of who had which port."""

from dataclasses import dataclass

from kuryr_pool.config.declaring import POSITIVE, option


@dataclass(frozen=True)
class History:
    keep_days: int = option(POSITIVE, 7, "For how long it is remembered that a pod had a port, once it has ended.")
    max_megabytes: int = option(
        POSITIVE,
        128,
        "The most that this takes in etcd; then the oldest goes early. A million holdings take about 125.",
    )
