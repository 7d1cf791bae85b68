"""Which floating IP a pod or a claim asks for, and whether it may. Nothing here asks Neutron."""

import contextlib
import re
from dataclasses import dataclass
from ipaddress import IPv4Address

from kuryr_pool.model.choices import FLOATING_IP
from kuryr_pool.model.claim import PortClaim
from kuryr_pool.model.cluster import Pod
from kuryr_pool.model.trouble import NotYetError, TroubleError
from kuryr_pool.pools.dependencies import Dependencies
from kuryr_pool.teams.directory import Directory, Team

_LIKE_AN_ADDRESS = re.compile(r"[\d.]*\.[\d.]*(/\d+)?|[0-9a-f]*:[0-9a-f.]*:[0-9a-f:.]*(/\d+)?")
_SEVERAL = re.compile(r"\S\s*[,\n]\s*\S")


@dataclass(frozen=True)
class FromNetwork:
    id: str


@dataclass(frozen=True)
class Existing:
    word: str  # its address or its id, as the NetworkProfile has it


Wish = FromNetwork | Existing


def written_on(subject: Pod | PortClaim) -> str | None:
    """A claim's annotation keeps what its pod asked for."""
    if isinstance(subject, Pod):
        return subject.choices.get(FLOATING_IP)
    return subject.annotations.get(FLOATING_IP) if subject.spec.floating_ip is None else subject.spec.floating_ip


class Wishes:
    """Every method raises TroubleError or NotYetError."""

    def __init__(self, deps: Dependencies, teams: Directory) -> None:
        self._deps = deps
        self._teams = teams

    def of(self, subject: Pod | PortClaim) -> Wish | None:
        if (written := written_on(subject)) is None:
            return None
        if isinstance(subject, Pod) and subject.host_network:
            raise TroubleError("InvalidFloatingIP", f"A pod on the host's network has no port for {written!r:.80}")
        if (namespace := self._deps.namespaces.get(subject.namespace)) is None:
            raise NotYetError(f"namespace {subject.namespace} is not known")
        return _allowed(written, self._teams.team_of(namespace))

    def check_new(self, pod: Pod) -> None:
        """A pod that asks for what it cannot have gets no port. One that runs already is not cut off."""
        if not pod.chosen or pod.addresses:
            return
        own, claim = self.of(pod), self._deps.claims.get(pod.claim) if pod.claim else None
        if claim and (own is None or claim.spec.floating_ip is not None):
            try:
                self.of(claim)
            except TroubleError as error:
                raise TroubleError(error.reason, f"PortClaim {claim.name}: {error}") from None

    def contradiction(self, pod: Pod, claim: PortClaim) -> TroubleError | None:
        written, due = written_on(pod), claim.spec.floating_ip
        if written is None or due is None or written.strip().lower() == due.strip().lower():
            return None
        with contextlib.suppress(TroubleError):
            if self.of(pod) == self.of(claim):
                return None
        message = f"It asks for the floating IP {written!r:.80}, but spec.floatingIP of PortClaim {claim.name} wins"
        return TroubleError("FloatingIPConflict", f"{message}, which is {due!r:.80}")


def _allowed(written: str, team: Team | None) -> Wish:
    word = written.strip().lower()
    if team and word in team.ids.allowed_external_networks:
        return FromNetwork(team.ids.allowed_external_networks[word])
    if team and word in team.ids.allowed_floating_ips:
        return Existing(team.ids.allowed_floating_ips[word])
    if fault := _fault(word):
        advice = "give an external network's name or id, or a floating IP's address or id"
        raise TroubleError("InvalidFloatingIP", f"The floating IP {written!r:.80} {fault}: {advice}")
    if team is None:
        why = "no NetworkProfile selects its namespace, and only one can allow floating IPs"
    else:
        why = f"it is in neither allowed.externalNetworks nor allowed.floatingIPs of NetworkProfile {team.name}"
    raise TroubleError("FloatingIPNotAllowed", f"The floating IP {written!r:.80} is not allowed: {why}")


def _fault(word: str) -> str | None:
    if word in ("", "true", "false", "yes", "no"):
        return "names nothing"
    if _SEVERAL.search(word):
        return "names several, and a port takes one"
    if _LIKE_AN_ADDRESS.fullmatch(word):
        try:
            IPv4Address(word)
        except ValueError:
            return "is not an IPv4 address"
    return None
