"""Look up the external networks and floating IPs that a profile allows. Both functions raise TroubleError."""

from collections.abc import Collection, Iterable
from ipaddress import IPv4Address

from kuryr_pool.model.reading import NEUTRON_ID
from kuryr_pool.model.trouble import TroubleError
from kuryr_pool.neutron.floating_ips import FloatingIps
from kuryr_pool.neutron.resources import NETWORKS, Resources
from kuryr_pool.teams.profile import Resolved


def external_networks(
    resources: Resources, words: Iterable[str], project: str, before: Resolved | None
) -> dict[str, str]:
    """Return each one's id by its id, its name and the profile's word."""
    aliases: dict[str, str] = {}
    written = {}
    for word, candidates in resources.find(NETWORKS, {word.strip() for word in words}).items():
        external = [one for one in candidates if one.external]
        if not external and before and (gone := before.allowed_external_networks.get(word.lower())):
            written[word.lower()] = gone  # That holds up only the pods that ask for it.
            continue
        if not external:
            message = f"No external network {word!r:.80} exists that the login may see"
            raise TroubleError("ExternalNetworkNotFound", message)
        # A name keeps its meaning when someone makes a namesake.
        external = [one for one in external if before and one.id in before.allowed_external_networks] or external
        usable = [one for one in external[:10] if resources.is_external_for(one, project)]
        if not usable:
            raise TroubleError("ForeignResource", f"The external network {word!r:.80} is not open to {project}")
        if len(usable) > 1:
            raise TroubleError("InvalidProfile", f"Several external networks are named {word!r:.80}: give the id")
        (network,) = usable
        aliases |= dict.fromkeys(filter(None, (network.id, network.name.strip().lower())), network.id)
        written[word.lower()] = network.id
    return aliases | written


def floating_ips(cloud: FloatingIps, words: Iterable[str], projects: Collection[str]) -> dict[str, str]:
    """Return the profile's word for each, by its id and by its address.

    One that is missing or another's holds up only the pod that asks for it, and not the whole team.
    """
    written = {word.strip().lower() for word in words}
    ids = set(filter(NEUTRON_ID.fullmatch, written))
    for word in written - ids:
        try:
            IPv4Address(word)
        except ValueError:
            message = f"{word!r:.80} in allowed.floatingIPs is neither an IPv4 address nor an id"
            raise TroubleError("InvalidProfile", message) from None
    aliases = {one.address: one.id for one in cloud.by_id(*ids)}
    aliases |= {one.id: one.address for one in cloud.at(*(written - ids)) if one.project in projects}
    return aliases | {word: word for word in written}
