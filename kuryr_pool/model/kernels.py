"""Which kernels a node may have.

An older one takes our rules without complaint, and then matches no `iifname` in postrouting. RHEL 8 has a backport.
"""

import re

OLDEST = "Linux 5.10, or the 4.18.0-348 of RHEL 8.5"
_MAINLINE, _RHEL_8_BUILD = (5, 10), 348


def is_too_old(release: str) -> bool:
    """`release` is what `uname -r` prints. One that cannot be read is given the benefit of the doubt."""
    if rhel := re.match(r"4\.18\.0-(\d{1,9})\..*\bel8", release):
        return int(rhel[1]) < _RHEL_8_BUILD
    version = re.match(r"(\d{1,9})\.(\d{1,9})", release)
    return version is not None and (int(version[1]), int(version[2])) < _MAINLINE
