"""The calls that make one holder's floating IPs in Neutron what they should be."""

import logging
from dataclasses import dataclass, replace

from kuryr_pool.floating.holders import Holders, Place
from kuryr_pool.floating.refusals import IN_USE
from kuryr_pool.floating.register import Register
from kuryr_pool.floating.wishes import Existing, FromNetwork, Wish
from kuryr_pool.model.proof import Proof
from kuryr_pool.model.reading import NEUTRON_ID
from kuryr_pool.model.trouble import NotYetError, TroubleError
from kuryr_pool.neutron.errors import NeutronError
from kuryr_pool.neutron.floating_ips import FloatingIp, FloatingIps, Holder

LOG = logging.getLogger(__name__)


@dataclass(frozen=True)
class ServesNobodyElse(Proof):
    """As just read, a floating IP names this holder and leads to no one else. The write names its revision."""

    holders: Holders
    uid: str
    floating_ip: FloatingIp

    def objection(self) -> str | None:
        one = self.floating_ip
        if not one.is_for(self.uid):
            return f"Floating IP {one.address} is not this pod's or claim's"
        return _use_elsewhere(self.holders, self.uid, one)


class Placer:
    """One thread at a time works on a holder. Every method raises TroubleError, NotYetError or KubeError."""

    def __init__(self, cloud: FloatingIps, holders: Holders, register: Register) -> None:
        self._cloud = cloud
        self._holders = holders
        self._register = register
        self._unanswered: dict[str, Holder] = {}  # for whom a create may have landed

    def is_in_place(self, uid: str, wish: Wish, place: Place) -> bool:
        held = [one for one in self._register.of(uid) if not self._is_out_of_reach(uid, one)]
        return len(held) == 1 and _fits(held[0], wish, place) and place.port_id in (None, held[0].port_id)

    def borrowed_in_vain(self, uid: str, port_id: str) -> list[FloatingIp]:
        return [one for one in self._register.of(uid) if not one.allocated and one.port_id != port_id]

    def give_back_unused(self, uid: str, port_id: str) -> None:
        for one in self.borrowed_in_vain(uid, port_id):
            self._let_go(uid, one)

    def read(self, uid: str) -> None:
        asked = [one.id for one in self._register.of(uid)]
        found = self._cloud.by_id(*asked)
        if holder := self._unanswered.get(uid):
            found += self._cloud.allocated_for(holder)
        self._register.was_read(uid, asked, found)
        self._unanswered.pop(uid, None)

    def place(self, holder: Holder, wish: Wish, place: Place) -> None:
        uid = holder.uid
        if isinstance(wish, FromNetwork) and not any(_fits(one, wish, place) for one in self._register.of(uid)):
            for one in self._cloud.allocated_for(holder):  # The last leader's create may have landed late.
                self._register.put(uid, one)
        fitting = [one for one in self._register.of(uid) if _fits(one, wish, place)]
        kept = min(
            fitting, key=lambda one: (self._is_out_of_reach(uid, one), one.port_id is None, one.updated), default=None
        )
        if kept is None and isinstance(wish, Existing):
            kept = self._borrow(holder, wish, place)  # first, so that a holder who cannot have it keeps the old one
        for one in self._register.of(uid):
            if (kept is None or one.id != kept.id) and not self._is_out_of_reach(uid, one):
                self._let_go(uid, one)
        if kept is None:
            self._allocate(holder, wish, place)
        elif place.port_id not in (None, kept.port_id):
            self._attach(holder, kept, str(place.port_id))

    def clear(self, uid: str) -> None:
        for one in self._register.of(uid):
            self._let_go(uid, one)

    def pass_on(self, uid: str, heir: Holder) -> None:
        """Each stays on its port, and is at no moment free for others."""
        for one in self._register.of(uid):
            proof = ServesNobodyElse(self._holders, uid, one)
            if one.allocated:
                self._register.put(heir.uid, self._cloud.pass_on(one, heir, proof))
            else:
                self._cloud.borrow(one, heir)
                self._cloud.give_back(one, Holder(uid))
                self._register.put(heir.uid, replace(one, holder=Holder(heir.uid)))
            self._register.remove(uid, one)

    def _is_out_of_reach(self, uid: str, floating_ip: FloatingIp) -> bool:
        """Someone uses it elsewhere, so it cannot be released yet. That keeps its holder from no other."""
        return floating_ip.allocated and _use_elsewhere(self._holders, uid, floating_ip) is not None

    def _allocate(self, holder: Holder, wish: Wish, place: Place) -> None:
        assert isinstance(wish, FromNetwork)
        if place.port_id:
            self._holders.keep_from_the_next_pod(holder.uid, place.port_id)
        self._unanswered[holder.uid] = holder
        try:
            allocated = self._cloud.allocate(holder, wish.id, place.project, place.port_id)
        except NeutronError as error:
            if not error.unclear:
                del self._unanswered[holder.uid]
            raise
        self._register.put(holder.uid, allocated)
        del self._unanswered[holder.uid]
        LOG.info("Allocated floating IP %s for %s", allocated.address, holder)

    def _borrow(self, holder: Holder, wish: Existing, place: Place) -> FloatingIp:
        found = self._cloud.by_id(wish.word) if NEUTRON_ID.fullmatch(wish.word) else self._cloud.at(wish.word)
        if not found:
            raise TroubleError("FloatingIPNotFound", "It does not exist, or the controller may not see it")
        own = [one for one in found if one.project == place.project]
        if not own:
            raise TroubleError("ForeignFloatingIP", f"It does not belong to the port's project, {place.project}")
        if len(own) > 1:
            raise TroubleError("InvalidFloatingIP", "Several external networks have that address: allow it by its id")
        (wanted,) = own
        if use := _other_holder(wanted, holder.uid) or _use_elsewhere(self._holders, holder.uid, wanted):
            raise TroubleError(IN_USE, use)
        if not self._register.reserve(holder.uid, wanted):
            raise TroubleError(IN_USE, f"Floating IP {wanted.address} is another pod's or claim's")
        self._cloud.borrow(wanted, holder)
        self.read(holder.uid)
        if borrowed := [one for one in self._register.of(holder.uid) if one.id == wanted.id]:
            return borrowed[0]
        raise NotYetError(f"floating IP {wanted.address} has changed meanwhile")

    def _attach(self, holder: Holder, floating_ip: FloatingIp, port_id: str) -> None:
        proof = ServesNobodyElse(self._holders, holder.uid, floating_ip)
        if objection := proof.objection():
            raise TroubleError(IN_USE, objection)
        self._holders.keep_from_the_next_pod(holder.uid, port_id)
        self._register.put(holder.uid, self._cloud.attach(floating_ip, port_id, proof))
        LOG.info("Attached floating IP %s to port %s of %s", floating_ip.address, port_id, holder)

    def _let_go(self, uid: str, floating_ip: FloatingIp) -> None:
        proof, holder = ServesNobodyElse(self._holders, uid, floating_ip), floating_ip.holder or Holder(uid)
        if not floating_ip.allocated:
            if floating_ip.port_id and not proof.objection():
                self._cloud.detach(floating_ip, proof)
            self._cloud.give_back(floating_ip, holder)
        elif objection := proof.objection():
            raise TroubleError(IN_USE, f"{objection}, so it is not released")
        elif self._holders.find(uid) is None and self._holders.is_stored(holder):
            raise NotYetError(f"the watch has yet to show {holder}")  # A released address never comes back.
        else:
            self._cloud.release(floating_ip, proof)
        self._register.remove(uid, floating_ip)
        LOG.info(
            "%s floating IP %s of %s", "Released" if floating_ip.allocated else "Gave back", floating_ip.address, holder
        )


def _fits(floating_ip: FloatingIp, wish: Wish, place: Place) -> bool:
    if isinstance(wish, Existing):
        named = wish.word in (floating_ip.id, floating_ip.address)
    else:
        named = floating_ip.allocated and floating_ip.network_id == wish.id
    # A profile's new project is only for new ports.
    return named and (floating_ip.project == place.project or place.port_id in (None, floating_ip.port_id))


def _other_holder(floating_ip: FloatingIp, uid: str) -> str | None:
    """The other is not named, as it may be in another namespace."""
    if floating_ip.other_cluster:
        return f"Floating IP {floating_ip.address} is another cluster's, by {floating_ip.other_cluster!r:.80}"
    if floating_ip.holder and not floating_ip.is_for(uid):
        return f"Floating IP {floating_ip.address} is another pod's or claim's"
    return None


def _use_elsewhere(holders: Holders, uid: str, floating_ip: FloatingIp) -> str | None:
    if floating_ip.forwarded:
        return f"Floating IP {floating_ip.address} has port forwardings"
    if floating_ip.port_id and not holders.serves_nobody_but(uid, floating_ip.port_id):
        return f"Floating IP {floating_ip.address} is in use on port {floating_ip.port_id}"
    return None
