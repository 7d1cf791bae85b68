"""Keys on a pod that are nearly those by which it chooses. To ignore one would give the pod the default."""

import functools

from kuryr_pool.model.choices import FLOATING_IP_ADDRESS, OF_PODS
from kuryr_pool.model.spelling import is_meant_for_us, misspelling, nearest_name

WRITTEN_ON_PODS = tuple(key for key in OF_PODS if key != FLOATING_IP_ADDRESS)


def meant_by(key: str) -> str | None:
    """Return the annotation that this unknown one was probably meant to be."""
    if is_meant_for_us(key):
        return nearest_name(key.replace("static", "fixed"), WRITTEN_ON_PODS)
    # Under another prefix it may be another program's, so the name must be all but right.
    prefix = key.rpartition("/")[0].lower()
    if not prefix or "kuryr" in key.lower() or (prefix.startswith("pool.") and prefix.endswith("openstack.org")):
        return nearest_name(key.lower().replace("/kuryr", "/"), WRITTEN_ON_PODS, strictly=True)
    return next((known for known in WRITTEN_ON_PODS if misspelling(known, [key])), None)


@functools.lru_cache(maxsize=4096)  # It is asked of every key of every pod.
def is_stray(key: str) -> bool:
    """Whether this unknown annotation was meant for us."""
    return is_meant_for_us(key) or meant_by(key) is not None
