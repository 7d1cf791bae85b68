"""Find a claim's port in Neutron, or make it: for chosen addresses, or after someone has deleted it."""

import logging

from kuryr_pool.claims.addresses import addresses_of, fixed_ips
from kuryr_pool.model.addresses import listed
from kuryr_pool.model.claim import PortClaim
from kuryr_pool.model.port import Profile
from kuryr_pool.model.trouble import TroubleError
from kuryr_pool.neutron.errors import NeutronError
from kuryr_pool.neutron.ports import NeutronPort
from kuryr_pool.pools.dependencies import Dependencies

LOG = logging.getLogger(__name__)


def find_port(deps: Dependencies, claim: PortClaim, port_id: str) -> NeutronPort | None:
    """By its id, or else by its name, as after a create whose answer was lost. Raises TroubleError."""
    ports = deps.cloud.ports
    if port := ports.find(port_id) if port_id else None:
        if ports.is_anothers(port):
            message = f"Someone has taken port {port.id} of PortClaim {claim.name}: have it freed, or delete the claim"
            raise TroubleError("ClaimPortTaken", message)
        return port
    return min(ports.ours({"name": claim.port_name}), key=lambda port: port.id, default=None)


def make_port(deps: Dependencies, claim: PortClaim, profile: Profile) -> NeutronPort:
    """On no node, and so with no owner. Raises TroubleError."""
    cloud = deps.cloud
    cloud.check_project(profile.project)
    subnets = cloud.subnets.get(profile.subnets)
    network_id = subnets[0].network_id
    fields = {"name": claim.port_name} | cloud.subnets.port_fields(network_id)
    fields |= {"mac_address": claim.status.mac} if claim.status.mac else {}
    automatic = cloud.subnets.automatic(network_id) if any(one.cidr.version == 6 for one in subnets) else ()
    untried, subject = fixed_ips(claim, subnets, automatic), f"{listed(addresses_of(claim))} for PortClaim {claim.name}"
    while True:
        try:
            (port,) = cloud.ports.create(profile, network_id, 1, fields | {"fixed_ips": list(untried.pop(0))})
            break
        except NeutronError as error:
            if error.address_taken:
                _clear_pools(deps, claim, network_id)
                raise TroubleError("AddressTaken", f"Another port has {subject}, which waits for it") from None
            if error.outage:
                raise
            if not (error.subnet_is_unusable and untried):
                raise TroubleError(error.reason, f"No port can be made with {subject}: {error}") from None
    if claim.status.port_id:
        message = f"Its port {claim.status.port_id} was deleted in Neutron; {port.id} has the same addresses and MAC"
        deps.events.warn(claim, TroubleError("ClaimPortReplaced", message))
    LOG.info("Made port %s for claim %s", port.id, claim)
    cloud.ports.tag(port)
    return port


def _clear_pools(deps: Dependencies, claim: PortClaim, network_id: str) -> None:
    """An idle port makes way."""
    for node, port_id in [found for address in addresses_of(claim) for found in deps.ledger.find(address)]:
        with deps.ledger.edit(node) as book:
            record = book.records.get(port_id)
            if record and not record.holders and record.port.addresses[0].subnet.network_id == network_id:
                book.discard(port_id)
