"""Why a pod or a claim has no floating IP, in its author's words."""

from kuryr_pool.model.trouble import TroubleError
from kuryr_pool.neutron.errors import NO_ADDRESS, OVER_QUOTA, NeutronError

IN_USE, QUOTA_SPENT, NETWORK_FULL = "FloatingIPInUse", "FloatingIPQuotaExceeded", "ExternalNetworkExhausted"

_FULL = NETWORK_FULL, "The external network has no free address"
_BY_KIND = {
    OVER_QUOTA: (QUOTA_SPENT, "The project's quota of floating IPs is spent"),
    "NetworkNotFound": ("ExternalNetworkNotFound", "The external network is gone"),
    NO_ADDRESS: _FULL,
    "ExternalIpAddressExhausted": _FULL,
    "ExternalGatewayForFloatingIPNotFound": (
        "FloatingIPNotRouted",
        "No router joins the port's subnet to the external network",
    ),
    "FloatingIPPortAlreadyAssociated": ("FloatingIPConflict", "Someone has given the port another of that network"),
    "PortHasPortForwarding": ("FloatingIPConflict", "Someone has given the port a port forwarding"),
}


class UnmetError(TroubleError):
    def __init__(self, reason: str, summary: str, neutrons_words: str = "") -> None:
        super().__init__(reason, f"{summary}. {neutrons_words}" if neutrons_words else summary)
        self.summary = summary  # for a status: Neutron's words differ at each try


def in_plain_words(error: TroubleError, written: str | None) -> UnmetError:
    start = "" if written is None else f"No floating IP for {written!r:.80} yet: "
    if not isinstance(error, NeutronError):
        return UnmetError(error.reason, f"{start}{error}")
    reason, cause = _BY_KIND.get(error.kind, (error.reason, "A call to Neutron has failed"))
    return UnmetError(reason, f"{start}{cause}; it is tried again", str(error))
