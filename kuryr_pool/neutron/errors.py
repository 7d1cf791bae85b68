"""How a Neutron call fails. Causes are told apart by Neutron's error type, never by its wording."""

import re
from http import HTTPStatus

from kuryr_pool.model.trouble import TroubleError
from kuryr_pool.runtime.throttling import RequestError

OVER_QUOTA = "OverQuota"
NO_ADDRESS = "IpAddressGenerationFailure"
_OVER_QUOTA_OF = re.compile(r"\[[^]]*]")  # as in: Quota exceeded for resources: ['port']

_REASON_BY_TYPE = {
    OVER_QUOTA: "NeutronQuotaExceeded",
    NO_ADDRESS: "SubnetExhausted",
    "SubnetAllocationError": "SubnetPoolExhausted",
    "SecurityGroupNotFound": "SecurityGroupNotFound",
    "SecurityGroupConflict": "InvalidSecurityGroups",
    "SubnetNotFound": "SubnetNotFound",
}
_REASON_BY_STATUS: dict[int | None, str] = {
    HTTPStatus.UNAUTHORIZED: "NeutronLoginFailed",
    HTTPStatus.FORBIDDEN: "NeutronForbidden",
    HTTPStatus.TOO_MANY_REQUESTS: "RateLimited",
}


class NeutronError(TroubleError, RequestError):
    def __init__(self, message: str, status: int | None = None, kind: str = "", request_id: str = "") -> None:
        self.status = status
        self.kind = kind
        general = "NeutronUnavailable" if self.unclear else "NeutronRefused"
        reason = _REASON_BY_TYPE.get(kind) or _REASON_BY_STATUS.get(status, general)
        super().__init__(reason, f"{message} ({request_id})" if request_id else message)

    @property
    def unclear(self) -> bool:
        """A write that failed like this may have been done all the same, or may be done yet."""
        return self.status is None or self.status >= HTTPStatus.INTERNAL_SERVER_ERROR

    @property
    def outage(self) -> bool:
        """Other requests would fail too. Neutron's own 500 may be about this one resource."""
        return self.throttled or (self.unclear and self.status != HTTPStatus.INTERNAL_SERVER_ERROR)

    @property
    def may_be_under_way(self) -> bool:
        """We or a proxy stopped waiting. Any other status is an answer."""
        return self.status in (None, HTTPStatus.BAD_GATEWAY, HTTPStatus.GATEWAY_TIMEOUT)

    @property
    def shortage(self) -> bool:
        """Of ports or addresses, which deleting idle ports would end. Every quota has the same type of error."""
        resources = _OVER_QUOTA_OF.search(str(self))
        return self.kind == NO_ADDRESS or (self.kind == OVER_QUOTA and (not resources or "'port'" in resources[0]))

    @property
    def subnet_is_unusable(self) -> bool:
        """It is full or gone, and another of the network may do."""
        return self.kind in (NO_ADDRESS, "SubnetNotFound")

    @property
    def address_taken(self) -> bool:
        return self.kind in ("IpAddressAlreadyAllocated", "IpAddressInUse")

    @property
    def refused_for_good(self) -> bool:
        """The request does not fit the resource, so sending it again will not help."""
        return self.not_found or self.status in (HTTPStatus.BAD_REQUEST, HTTPStatus.CONFLICT)

    @property
    def not_found(self) -> bool:
        """Neutron itself said so: the 404 of a proxy that has lost its back end has no type."""
        return self.status == HTTPStatus.NOT_FOUND and self.kind.endswith("NotFound") and self.kind != "HTTPNotFound"


class NoAnswerError(NeutronError):
    """The request timed out, or its connection failed."""


class ThrottledError(NeutronError):
    """Neutron, Keystone or a gateway before them says to wait, and has done nothing."""

    def __init__(self, message: str, retry_after: float) -> None:
        super().__init__(message, HTTPStatus.TOO_MANY_REQUESTS)
        self.retry_after = retry_after
