"""Read a pod's bandwidth annotations as containerd does, which refuses the sandbox for a wrong one."""

import re

from kubernetes.utils import parse_quantity

from kuryr_pool.model.cluster import Pod

# The library also takes what Kubernetes refuses, such as 10K, NaN and spaces.
_QUANTITY = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?\d{1,5})?", re.ASCII)
_LEAST, _MOST = 10**3, 10**15


def bandwidth_faults(pod: Pod) -> list[str]:
    return [f"{name} is {text!r:.40}, {cause}" for name, text in pod.bandwidths if (cause := _fault(text))]


def _fault(text: str) -> str | None:
    if not _QUANTITY.fullmatch(text):
        return "which is not a quantity such as 10M"
    bits = parse_quantity(text)
    if bits <= _LEAST - 1:  # a fraction is rounded up
        return "which is below 1k"
    return "which is above 1P" if bits > _MOST else None
