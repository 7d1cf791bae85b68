"""Trunks. Their own lists of subports say what is attached; a port's owner and status do not."""

import random
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from http import HTTPStatus

from retrying import Retrying

from kuryr_pool.model.proof import Proof
from kuryr_pool.model.reading import Json
from kuryr_pool.model.trouble import TroubleError
from kuryr_pool.neutron.api import Api
from kuryr_pool.neutron.errors import NeutronError

VLAN_IDS = frozenset(range(1, 4095))
_ATTEMPTS = 4


@dataclass(frozen=True, slots=True)
class NeutronTrunk:
    id: str
    parent_id: str
    status: str
    vlans: Mapping[str, int]  # by subport id
    enabled: bool = True  # else Neutron takes no subport on it or off it

    @property
    def active(self) -> bool:
        return self.status == "ACTIVE"

    @property
    def free_vlans(self) -> list[int]:
        return sorted(VLAN_IDS - set(self.vlans.values()))

    @classmethod
    def from_json(cls, trunk: Json) -> "NeutronTrunk":
        vlans = {subport["port_id"]: subport["segmentation_id"] for subport in trunk["sub_ports"]}
        return cls(trunk["id"], trunk["port_id"], trunk["status"], vlans, trunk.get("admin_state_up", True))


class Trunks:
    """Every method raises TroubleError. All are safe to repeat: each attempt starts by reading the trunk."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._retrying = Retrying(stop_max_attempt_number=_ATTEMPTS, retry_on_exception=_trunk_may_have_changed)

    def all(self) -> list[NeutronTrunk]:
        trunks = self._api.list("trunks", ("id", "port_id", "status", "admin_state_up", "sub_ports"))
        return [NeutronTrunk.from_json(trunk) for trunk in trunks]

    def by_subport(self) -> dict[str, str]:
        """Return the id of each subport's trunk."""
        try:
            return {port_id: trunk.id for trunk in self.all() for port_id in trunk.vlans}
        except NeutronError as error:
            if error.kind != "HTTPNotFound":  # a cloud without trunks
                raise
            return {}

    def find(self, trunk_id: str) -> NeutronTrunk | None:
        trunk = self._api.find(f"/trunks/{trunk_id}")
        return NeutronTrunk.from_json(trunk) if trunk else None

    def get(self, trunk_id: str) -> NeutronTrunk:
        trunk = self.find(trunk_id)
        if trunk is None:
            raise TroubleError("TrunkNotFound", f"Trunk {trunk_id} no longer exists")
        return trunk

    def attach(self, trunk_id: str, wanted: Mapping[str, int | None], avoid: Collection[int] = ()) -> dict[str, int]:
        """Make the ports subports, on the VLAN ids given or else on free ones, and return each one's."""
        vlans: dict[str, int] = self._retrying.call(self._attach, trunk_id, wanted, avoid)
        return vlans

    def detach(self, trunk_id: str, port_ids: Collection[str], proof: Proof) -> None:
        self._retrying.call(self._detach, trunk_id, port_ids, proof)

    def _attach(self, trunk_id: str, wanted: Mapping[str, int | None], avoid: Collection[int]) -> dict[str, int]:
        trunk = self.get(trunk_id)
        missing, free = sorted(wanted.keys() - trunk.vlans.keys()), sorted(set(trunk.free_vlans).difference(avoid))
        if len(free) < len(missing):
            raise trunk_full(trunk_id)
        vlans = dict(trunk.vlans)
        if missing:
            # At random, so that two writers seldom collide and an id just freed is seldom the next one used.
            drawn = random.Random(missing[0]).sample(free, len(missing))
            vlans |= {port_id: wanted[port_id] or vlan for port_id, vlan in zip(missing, drawn, strict=True)}
            subports = [{"port_id": one, "segmentation_type": "vlan", "segmentation_id": vlans[one]} for one in missing]
            self._api.add_to(f"/trunks/{trunk_id}/add_subports", {"sub_ports": subports})
        return {port_id: vlans[port_id] for port_id in wanted}

    def _detach(self, trunk_id: str, port_ids: Collection[str], proof: Proof) -> None:
        trunk = self.find(trunk_id)
        if trunk and (attached := sorted(trunk.vlans.keys() & set(port_ids))):
            subports = [{"port_id": port_id} for port_id in attached]
            self._api.remove_from(f"/trunks/{trunk_id}/remove_subports", {"sub_ports": subports}, proof)


def trunk_full(trunk_id: str) -> TroubleError:
    return TroubleError("TrunkFull", f"Trunk {trunk_id} has no free VLAN id: run fewer pods on its node")


def _trunk_may_have_changed(error: Exception) -> bool:
    return isinstance(error, NeutronError) and (
        error.unclear or error.status in (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND)
    )
