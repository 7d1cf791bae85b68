"""Whether Neutron is recent enough. Its API names no release, so this goes by the extensions that each brought."""

from collections.abc import Iterator

from kuryr_pool.management.results import WARNING, Diagnosis

# Of 2024.1 and 2024.2. ML2 has them whatever its options, with the drivers for Open vSwitch and OVN alike.
_SINCE_THE_OLDEST = {"security-groups-rules-belongs-to-default-sg", "subnet-external-network"}
_MENDED = "24.0.0, 23.1.0, 22.1.0, 21.2.0 and 20.5.0"


def check_release(aliases: set[str]) -> Iterator[Diagnosis]:
    """Only a warning: no extension shows that an earlier release has had the fix."""
    if aliases.isdisjoint(_SINCE_THE_OLDEST):
        message = "Neutron seems older than 2024.1. If so, a batch of ports that overfills a subnet may leak addresses"
        fix = f"ask the cloud's operator whether it has the fix for Neutron's bug 2039550, which came in {_MENDED}"
        yield Diagnosis("extensions", WARNING, message, fix)
