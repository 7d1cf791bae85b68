"""Floating IPs. We make none, but one that points at a port must not pass to the port's next pod."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from kuryr_pool.model.proof import Proof
from kuryr_pool.model.reading import Json
from kuryr_pool.neutron.api import Api
from kuryr_pool.neutron.errors import NeutronError
from kuryr_pool.neutron.timestamps import changed_since, updated_at

_FIELDS = ("id", "floating_ip_address", "port_id", "revision_number", "updated_at")


@dataclass(frozen=True, slots=True)
class FloatingIp:
    id: str
    address: str
    port_id: str | None
    revision: int
    updated: float  # seconds since the epoch, by Neutron's clock


class FloatingIps:
    """Every method raises NeutronError. Most lists are rightly empty, so callers choose when to ask again."""

    def __init__(self, api: Api) -> None:
        self._api = api

    def changed(self, since: float = 0.0) -> list[FloatingIp]:
        """They may be another project's."""
        return _read(lambda: self._api.list("floatingips", _FIELDS, changed_since(since), doubt_empty=False))

    def exposed_among(self, port_ids: Collection[str]) -> set[str]:
        """Return those of the ports that one points at."""
        found = _read(lambda: self._api.list_by("floatingips", _FIELDS, "port_id", port_ids, doubt_empty=False))
        return {one.port_id for one in found if one.port_id}

    def disassociate(self, floating_ip: FloatingIp, proof: Proof) -> None:
        body = {"floatingip": {"port_id": None}}
        self._api.change(f"/floatingips/{floating_ip.id}", body, proof, floating_ip.revision)


def _read(listing: Callable[[], Sequence[Json]]) -> list[FloatingIp]:
    try:
        return [
            FloatingIp(one["id"], one["floating_ip_address"], one["port_id"], one["revision_number"], updated_at(one))
            for one in listing()
        ]
    except NeutronError as error:
        if error.kind != "HTTPNotFound":  # a cloud without routers has no floating IPs
            raise
        return []
