"""The annotations by which a pod's author chooses what its port is."""

import re
from collections.abc import Mapping

from kuryr_pool.model import API_GROUP
from kuryr_pool.model.reading import FormatError

FIXED_ADDRESS = f"{API_GROUP}/fixed-address"
PORT_CLAIM = f"{API_GROUP}/port-claim"
KEEP_FOR = f"{API_GROUP}/keep-for"  # on a PortClaim too
FLOATING_IP = f"{API_GROUP}/floating-ip"
FLOATING_IP_ADDRESS = f"{API_GROUP}/floating-ip-address"  # the controller's answer
GROUPS_ANNOTATION = f"{API_GROUP}/security-groups"  # on a namespace too

OF_PODS = (FIXED_ADDRESS, PORT_CLAIM, KEEP_FOR, FLOATING_IP, FLOATING_IP_ADDRESS, GROUPS_ANNOTATION)

_SWITCH = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}
_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_OBJECT_NAME = re.compile(rf"{_LABEL}(\.{_LABEL})*")
_LONGEST_NAME = 253


def claim_name(pod_name: str, choices: Mapping[str, str]) -> str | None:
    """Name the PortClaim that a pod asks for, if any. Raises FormatError."""
    written = choices.get(FIXED_ADDRESS, "false")
    if (fixed := _SWITCH.get(written.strip().lower())) is None:
        raise FormatError(
            f'{FIXED_ADDRESS} must be "true" or "false", not {written!r:.60}; a PortClaim can choose an address'
        )
    if PORT_CLAIM not in choices:
        return pod_name if fixed else None
    if fixed:
        raise FormatError(f"it has both {FIXED_ADDRESS} and {PORT_CLAIM}: give one")
    name = choices[PORT_CLAIM].strip().lower()
    if len(name) > _LONGEST_NAME or not _OBJECT_NAME.fullmatch(name):
        raise FormatError(f"{PORT_CLAIM} must name a PortClaim of the pod's namespace, not {name!r:.60}")
    return name
