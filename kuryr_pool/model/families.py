"""A profile's subnets by IP version. A port has one address of each family, on any of that family's subnets."""

from collections.abc import Collection, Hashable, Mapping

MOST_SUBNETS = 16  # in one list: a refill may have to ask Neutron for each

Family = tuple[str, ...]  # subnets' ids


def by_family(versions: Mapping[str, Hashable]) -> list[Family]:
    """`versions` has each subnet's IP version. The order is kept."""
    found: dict[Hashable, list[str]] = {}
    for subnet, version in versions.items():
        found.setdefault(version, []).append(subnet)
    return [tuple(family) for family in found.values()]


def has_one_of_each(subnets: Collection[str], families: Collection[Family]) -> bool:
    """Whether a port on these subnets has one address of each family, and no other."""
    return len(subnets) == len(families) and all(any(one in subnets for one in family) for family in families)
