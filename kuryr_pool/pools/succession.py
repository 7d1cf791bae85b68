"""When a list of subnets changes, a pool's ports that still fit pass to the pool of the new list."""

import functools
from collections.abc import Collection

from kuryr_pool.drivers.profiles import PossibleProfiles
from kuryr_pool.model.port import PoolKey, Profile
from kuryr_pool.pools.dependencies import Dependencies


def pass_on(deps: Dependencies, possible: PossibleProfiles, ask_neutron: bool = False) -> None:
    """Of a new subnet, the family must be known. If it may `ask_neutron` for that, it raises NeutronError."""
    subnets = deps.cloud.subnets
    outdated: dict[tuple[Profile, bool], list[PoolKey]] = {}
    include = functools.cache(possible.include)
    for key in [key for book in deps.ledger.read_all() for key in book.pools if not include(key.profile, key.direct)]:
        outdated.setdefault((key.profile, key.direct), []).append(key)
    for (profile, direct), keys in outdated.items():
        heirs = []
        for heir in _sharing_a_subnet(profile, possible.like(profile, direct)):
            if ask_neutron:
                subnets.learn(heir.subnets)
            families = subnets.families(heir.subnets)
            if all(set(family).intersection(profile.subnets) for family in families):
                heirs.append((heir, families))
        for key in keys if heirs else ():
            with deps.ledger.edit(key.node) as book:
                for heir, families in heirs:
                    book.succeeded(key, heir, families)


def pool_profile(deps: Dependencies, own: Profile, possible: PossibleProfiles) -> Profile:
    """Return the profile that a port fits, given its own. If none does, it is in a pool by itself."""
    if possible.include(own, direct=False) or possible.include(own, direct=True):
        return own
    candidates = [one for direct in (False, True) for one in _sharing_a_subnet(own, possible.like(own, direct))]
    for one in candidates:
        deps.cloud.subnets.learn(one.subnets)
    return next((one for one in candidates if deps.cloud.subnets.fits(own, one)), own)


def _sharing_a_subnet(profile: Profile, others: Collection[Profile]) -> list[Profile]:
    """First the one that shares the most."""
    subnets = set(profile.subnets)
    found = [one for one in others if not subnets.isdisjoint(one.subnets)]
    return sorted(found, key=lambda one: (-len(subnets.intersection(one.subnets)), one))
