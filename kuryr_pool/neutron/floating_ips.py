"""Floating IPs. We make none, but one that points at a port must not pass to the port's next pod."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from kuryr_pool.model.proof import Proof
from kuryr_pool.model.reading import Json
from kuryr_pool.neutron.api import Api
from kuryr_pool.neutron.errors import NeutronError
from kuryr_pool.neutron.timestamps import updated_at

_FIELDS = ("id", "floating_ip_address", "port_id", "port_forwardings", "revision_number", "updated_at")


@dataclass(frozen=True, slots=True)
class FloatingIp:
    id: str
    address: str
    port_id: str | None
    forwardings: tuple[tuple[str, str], ...] | None  # each one's id and its port's; None if the cloud has no such thing
    revision: int
    updated: float  # seconds since the epoch, by Neutron's clock

    @property
    def port_ids(self) -> set[str]:
        """The ports that it leads to."""
        return {port_id for _, port_id in self.forwardings or ()}.union(filter(None, [self.port_id]))

    @classmethod
    def from_json(cls, document: Json) -> "FloatingIp":
        listed = document.get("port_forwardings", ())
        forwardings = tuple((one["id"], one["internal_port_id"]) for one in listed if "internal_port_id" in one)
        identity = document["id"], document["floating_ip_address"], document["port_id"]
        return cls(
            *identity,
            forwardings if "port_forwardings" in document else None,
            document["revision_number"],
            updated_at(document),
        )


class FloatingIps:
    """Every method raises NeutronError. Most lists are rightly empty, so callers choose when to ask again."""

    def __init__(self, api: Api) -> None:
        self._api = api

    def all(self) -> list[FloatingIp]:
        """They may be another project's."""
        return _read(lambda: self._api.list("floatingips", _FIELDS, doubt_empty=False))

    def on(self, port_ids: Collection[str]) -> list[FloatingIp]:
        """Neutron cannot filter by the ports of port forwardings, so those are left out."""
        return _read(lambda: self._api.list_by("floatingips", _FIELDS, "port_id", port_ids, doubt_empty=False))

    def at(self, address: str) -> list[FloatingIp]:
        return _read(lambda: self._api.list("floatingips", _FIELDS, {"floating_ip_address": address}))

    def disconnect(self, floating_ip: FloatingIp, port_id: str, proof: Proof) -> None:
        path = f"/floatingips/{floating_ip.id}"
        if floating_ip.port_id == port_id:
            self._api.change(path, {"floatingip": {"port_id": None}}, proof, floating_ip.revision)
        for forwarding_id in [one for one, target in floating_ip.forwardings or () if target == port_id]:
            self._api.delete(f"{path}/port_forwardings/{forwarding_id}", proof)


def _read(listing: Callable[[], Sequence[Json]]) -> list[FloatingIp]:
    try:
        return [FloatingIp.from_json(one) for one in listing()]
    except NeutronError as error:
        if error.kind != "HTTPNotFound":  # a cloud without routers has no floating IPs
            raise
        return []
