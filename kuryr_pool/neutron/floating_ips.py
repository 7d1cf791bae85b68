"""Floating IPs. Each one that a pod or a claim has says so itself, so a new leader needs no other record."""

import hashlib
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from kuryr_pool.model.proof import Proof
from kuryr_pool.model.reading import Json
from kuryr_pool.neutron.api import Api
from kuryr_pool.neutron.errors import NeutronError
from kuryr_pool.neutron.mark import Mark
from kuryr_pool.neutron.timestamps import updated_at

_FIELDS = (
    *("id", "floating_ip_address", "floating_network_id", "project_id", "port_id", "port_forwardings"),
    *("description", "tags", "revision_number", "updated_at"),
)
_TAG_PREFIX = "kuryr-pool:"
_LONGEST_DESCRIPTION = 255


@dataclass(frozen=True, slots=True)
class Holder:
    """The pod or the PortClaim that a floating IP is for. A tag has room only for the UID."""

    uid: str
    kind: str = ""
    namespace: str = ""
    name: str = ""

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}" if self.name else self.uid


@dataclass(frozen=True, slots=True)
class FloatingIp:
    id: str
    address: str
    network_id: str
    project: str
    port_id: str | None
    forwardings: tuple[tuple[str, str], ...] | None  # each one's id and its port's; None if the cloud has no such thing
    forwarded: bool  # Before Zed, Neutron shows port forwardings without those ids.
    revision: int
    updated: float  # seconds since the epoch, by Neutron's clock
    holder: Holder | None  # in this cluster
    allocated: bool  # by this cluster. Any other with a holder is borrowed from its user.
    other_cluster: str  # the description or the tag by which one has it

    @property
    def port_ids(self) -> set[str]:
        """The ports that it leads to."""
        return {port_id for _, port_id in self.forwardings or ()}.union(filter(None, [self.port_id]))

    def is_for(self, uid: str) -> bool:
        return self.holder is not None and self.holder.uid == uid


class FloatingIps:
    """Every method raises NeutronError. Most lists are rightly empty, so callers choose when to ask again."""

    def __init__(self, api: Api, mark: Mark) -> None:
        self._api = api
        self._mark = mark
        # A tag may have 60 characters.
        self._our_tags = f"{_TAG_PREFIX}{hashlib.sha256(mark.cluster_id.encode()).hexdigest()[:12]}:"

    def all(self) -> list[FloatingIp]:
        """They may be another project's."""
        return self._read(lambda: self._api.list("floatingips", _FIELDS, doubt_empty=False))

    def ours(self) -> list[FloatingIp]:
        """Those that have a holder. Neutron cannot filter by how a description begins."""
        return [one for one in self._read(lambda: self._api.list("floatingips", _FIELDS)) if one.holder]

    def on(self, port_ids: Collection[str]) -> list[FloatingIp]:
        """Neutron cannot filter by the ports of port forwardings, so those are left out."""
        return self._read(lambda: self._api.list_by("floatingips", _FIELDS, "port_id", port_ids, doubt_empty=False))

    def at(self, *addresses: str) -> list[FloatingIp]:
        return self._read(lambda: self._api.list_by("floatingips", _FIELDS, "floating_ip_address", addresses))

    def by_id(self, *ids: str) -> list[FloatingIp]:
        return self._read(lambda: self._api.list_by("floatingips", _FIELDS, "id", ids))

    def allocated_for(self, holder: Holder) -> list[FloatingIp]:
        return self._read(lambda: self._api.list("floatingips", _FIELDS, {"description": self._description(holder)}))

    def allocate(self, holder: Holder, network_id: str, project: str, port_id: str | None) -> FloatingIp:
        """Before repeating it, look with `allocated_for`."""
        fields = {"description": self._description(holder), "floating_network_id": network_id, "project_id": project}
        body = {"floatingip": fields | ({"port_id": port_id} if port_id else {})}
        return self._parse(self._api.create("floatingips", body)["floatingip"])

    def borrow(self, floating_ip: FloatingIp, holder: Holder) -> None:
        """Its description is its user's, so a tag says who has it. That changes its revision."""
        self._api.add_tag(f"/floatingips/{floating_ip.id}/tags/{self._our_tags}{holder.uid}")

    def attach(self, floating_ip: FloatingIp, port_id: str, proof: Proof) -> FloatingIp:
        """Neutron would take it from any port, so this fails with status 412 if it has changed since it was read."""
        body = {"floatingip": {"port_id": port_id}}
        answer = self._api.change(f"/floatingips/{floating_ip.id}", body, proof, floating_ip.revision)
        return self._parse(answer["floatingip"])

    def pass_on(self, floating_ip: FloatingIp, heir: Holder, proof: Proof) -> FloatingIp:
        body = {"floatingip": {"description": self._description(heir), "port_id": floating_ip.port_id}}
        answer = self._api.change(f"/floatingips/{floating_ip.id}", body, proof, floating_ip.revision)
        return self._parse(answer["floatingip"])

    def detach(self, floating_ip: FloatingIp, proof: Proof) -> None:
        body = {"floatingip": {"port_id": None}}
        self._api.change(f"/floatingips/{floating_ip.id}", body, proof, floating_ip.revision)

    def give_back(self, floating_ip: FloatingIp, holder: Holder) -> None:
        """Remove the tag of `borrow`."""
        self._api.remove_tag(f"/floatingips/{floating_ip.id}/tags/{self._our_tags}{holder.uid}")

    def release(self, floating_ip: FloatingIp, proof: Proof) -> None:
        self._api.delete(f"/floatingips/{floating_ip.id}", proof, floating_ip.revision)

    def disconnect(self, floating_ip: FloatingIp, port_id: str, proof: Proof) -> None:
        if floating_ip.port_id == port_id:
            self.detach(floating_ip, proof)
        for forwarding_id in [one for one, target in floating_ip.forwardings or () if target == port_id]:
            self._api.delete(f"/floatingips/{floating_ip.id}/port_forwardings/{forwarding_id}", proof)

    def _description(self, holder: Holder) -> str:
        short = f"{self._mark.description} {holder.uid} {holder.kind}"
        whole = f"{short} {holder.namespace}/{holder.name}"
        return whole if len(whole) <= _LONGEST_DESCRIPTION else short

    def _read(self, listing: Callable[[], Sequence[Json]]) -> list[FloatingIp]:
        try:
            return [self._parse(one) for one in listing()]
        except NeutronError as error:
            if error.kind != "HTTPNotFound":  # a cloud without routers has no floating IPs
                raise
            return []

    def _parse(self, document: Json) -> FloatingIp:
        listed, description = document.get("port_forwardings", ()), document.get("description") or ""
        forwardings = tuple((one["id"], one["internal_port_id"]) for one in listed if "internal_port_id" in one)
        tags = sorted(tag for tag in document.get("tags", ()) if tag.startswith(_TAG_PREFIX))
        borrowers = (Holder(tag.removeprefix(self._our_tags)) for tag in tags if tag.startswith(self._our_tags))
        others = [tag for tag in tags if not tag.startswith(self._our_tags)]
        allocated_for = self._holder_in(description)
        if not allocated_for and self._mark.is_another_clusters(description):
            others.append(description)
        return FloatingIp(
            id=document["id"],
            address=document["floating_ip_address"],
            network_id=document["floating_network_id"],
            project=document["project_id"],
            port_id=document["port_id"],
            forwardings=forwardings if "port_forwardings" in document else None,
            forwarded=bool(listed),
            revision=document["revision_number"],
            updated=updated_at(document),
            holder=allocated_for or next(borrowers, None),
            allocated=allocated_for is not None,
            other_cluster=next(iter(others), ""),
        )

    def _holder_in(self, description: str) -> Holder | None:
        match description.removeprefix(f"{self._mark.description} ").replace("/", " ").split():
            case [uid, "pod" | "PortClaim" as kind, *names] if len(names) in (0, 2):
                holder = Holder(uid, kind, *names)
                return holder if self._description(holder) == description else None
        return None
