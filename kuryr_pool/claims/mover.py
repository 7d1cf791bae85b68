"""Bring a claim's port to the node of its next pod. All of a claim's calls to Neutron are made here."""

import logging
from collections.abc import Callable
from dataclasses import dataclass

from kuryr_pool.claims.addresses import addresses_of, check_spec
from kuryr_pool.claims.making import find_port, make_port
from kuryr_pool.claims.placing import Left, Placer
from kuryr_pool.claims.store import ClaimStore
from kuryr_pool.drivers.profiles import Profiles
from kuryr_pool.kube import paths
from kuryr_pool.kube.client import KubeError
from kuryr_pool.model.addresses import listed
from kuryr_pool.model.claim import ClaimId, PortClaim, claim_in
from kuryr_pool.model.port import Address, PoolKey, Profile
from kuryr_pool.model.trouble import NotYetError, TroubleError
from kuryr_pool.neutron.errors import NeutronError
from kuryr_pool.neutron.ports import NeutronPort
from kuryr_pool.pools.dependencies import Dependencies
from kuryr_pool.pools.shortfall import room_in_inventory
from kuryr_pool.pools.survey import Survey, locate
from kuryr_pool.pools.view import BookView
from kuryr_pool.runtime.queue import WorkQueue
from kuryr_pool.teams.directory import Directory

LOG = logging.getLogger(__name__)

_BACKOFF = (0.5, 30.0)
_LONGEST_PAUSE = 600.0  # for a claim that no pod waits for


class _LastingError(TroubleError):
    """The longer it has lasted, the later it is tried again."""

    def __init__(self, trouble: TroubleError, lasted: float) -> None:
        super().__init__(trouble.reason, str(trouble))
        self.retry_after = min(lasted, _LONGEST_PAUSE)


@dataclass
class _Move:
    """What is known of one claim's port beyond the books."""

    key: str
    target: PoolKey | None = None  # None: on no node
    ordered: bool = False
    began: float = 0.0  # when it was ordered to its target
    port: NeutronPort | None = None  # as last read
    origin: str | None = None  # the node that has let go of it
    trunk_id: str | None = None  # that it is on
    is_located: bool = False  # those two are true
    regrouped: float | None = None  # when its groups changed
    trouble: TroubleError | None = None
    failing_since: float | None = None


class Mover:
    """The keeper says where a port is wanted. A port leaves a node only by `Book.leaves`."""

    def __init__(
        self,
        deps: Dependencies,
        store: ClaimStore,
        profiles: Profiles,
        teams: Directory,
        tell: Callable[[str], None],
        observe: Callable[[float], None],
    ) -> None:
        """`tell` hears that there is news of a claim, and `observe` how long a move took."""
        self._deps = deps
        self._store = store
        self._profiles = profiles
        self._teams = teams
        self._tell = tell
        self._observe = observe
        self._moves: dict[ClaimId, _Move] = {}
        self._leaving: dict[str, set[ClaimId]] = {}  # by the node whose inventory is yet to be stored without them
        self.queue: WorkQueue[ClaimId] = WorkQueue(
            "move",
            self._reconcile,
            workers=deps.share_of_calls(1 / 2),
            expected=(TroubleError, NotYetError, KubeError),
            backoff=_BACKOFF,
            clock=deps.ledger.clock,
        )

    def want(self, claim: PortClaim, target: PoolKey | None, needed: bool) -> None:
        """Unless it is `needed`, this only redirects a move that has begun."""
        if move := self._moves.setdefault(claim.id, _Move(claim.key)) if needed else self._moves.get(claim.id):
            is_news, move.target = target != move.target, target
            if is_news or not move.ordered:
                move.began = self._deps.ledger.clock()
            if is_news and (needed or move.ordered):
                move.trouble, move.ordered = None, True
                self.queue.retry_now(claim.id)
            if needed:
                move.ordered = True
                self.queue.add(claim.id, urgent=target is not None)

    def port_of(self, claim: PortClaim) -> NeutronPort | None:
        """Its port, if that has been looked for."""
        return move.port if (move := self._moves.get(claim.id)) else None

    def trouble_of(self, claim: PortClaim) -> TroubleError | None:
        return move.trouble if (move := self._moves.get(claim.id)) else None

    def forget(self, claim: ClaimId) -> None:
        self._moves.pop(claim, None)

    def plan(self, book: BookView) -> None:
        for claim in self._leaving.pop(book.node, ()):
            self.queue.add(claim, urgent=True)

    def surveyed(self, survey: Survey) -> None:
        """Look at each claim's port that is in no book, if it is missing, or has been put somewhere."""
        named = {claim_in(port.name): port for port in survey.ports.values()}
        for claim in self._deps.claims.values():
            last, port_id = self.port_of(claim), claim.status.port_id
            port = survey.ports.get(port_id) if port_id else named.get(claim.id)
            unchanged = port and last and (port.id, port.revision) == (last.id, last.revision)
            on_no_node = port and port_id and not (port.host or port.is_subport or port.id in survey.placements)
            if (port or port_id) and not (unchanged or on_no_node or self._deps.ledger.find(claim.id)):
                self._moves.setdefault(claim.id, _Move(claim.key)).ordered = True
                self.queue.add(claim.id)

    def _reconcile(self, claim_id: ClaimId) -> None:
        move = self._moves.get(claim_id)
        claim = self._store.get(move.key) if move else None
        if not (move and claim and claim.id == claim_id) or self._deps.ledger.cluster.draining:
            return
        before = move.port, move.trouble
        try:
            move.trouble, move.failing_since = self._step(claim, move), None
        except TroubleError as trouble:
            now = self._deps.ledger.clock()
            move.trouble, move.failing_since = trouble, move.failing_since or now
            self._tell(claim.key)
            if move.target or (isinstance(trouble, NeutronError) and trouble.outage):
                raise
            raise _LastingError(trouble, now - move.failing_since) from None
        if repr((move.port, move.trouble)) != repr(before):
            self._tell(claim.key)

    def _step(self, claim: PortClaim, move: _Move) -> TroubleError | None:
        """Go as far as is possible now. Return what its pod should be told of a wait."""
        deps, target = self._deps, move.target
        if not deps.ledger.cluster.surveyed:
            raise deps.ledger.cluster.trouble or NotYetError("Neutron has yet to be read")
        port_id = move.port.id if move.port else claim.status.port_id
        if not self._has_left(claim, move, port_id, target):
            return None
        port = find_port(deps, claim, port_id)
        if port is None:
            if claim.terminating or not addresses_of(claim):
                return None
            if not claim.status.addresses:  # Its spec or its profile may have changed since the keeper looked.
                check_spec(claim, deps.namespaces.get(claim.namespace), self._teams)
            port = make_port(deps, claim, target.profile if target else self._default_profile(claim))
            move.origin, move.trunk_id, move.is_located = None, None, True
        move.port = port
        with deps.ledger.reserve([port.id]) as unbooked:
            if unbooked and (move.is_located or self._locate(claim, move, port)):
                return self._place(claim, move, port, target)
        return None

    def _has_left(self, claim: PortClaim, move: _Move, port_id: str, target: PoolKey | None) -> bool:
        """Take it out of its book, if it may go. Return whether that is stored."""
        ledger = self._deps.ledger
        if node := ledger.node_of(port_id):
            with ledger.read(node) as view:
                record, gone = view.records.get(port_id), view.machine.gone
            if record is None or record.claim != claim.id:
                raise TroubleError(
                    "ClaimPortTaken", f"Port {port_id} of PortClaim {claim.name} is in other use for now"
                )
            stays = not gone if target is None else record.is_as_due(target) and not record.fault
            if stays:
                move.ordered = False
                return False
            if target:
                self._check_fit(claim, record.pool.profile.project, record.port.addresses, target)
            with ledger.edit(node) as book:
                if not book.leaves(port_id):
                    return False
                move.origin, move.is_located = node, True
                move.trunk_id = book.machine.trunk.id if book.machine.trunk else None
        with ledger.read(move.origin or "") as view:  # Under the lock, so that no plan comes in between.
            if objection := Left(self._deps, port_id, move.origin).objection():
                self._leaving.setdefault(view.node, set()).add(claim.id)
        return not objection

    def _locate(self, claim: PortClaim, move: _Move, port: NeutronPort) -> bool:
        """Return whether it may be moved. A node that it is on gets it into its book, and must first let go."""
        deps = self._deps
        driver, placement = locate(deps, [port]).get(port.id, ("", None))
        node = placement.node if placement else None
        if placement is None or node == move.origin or not deps.kube.find(paths.named(paths.NODES, placement.node)):
            move.trunk_id = deps.cloud.trunks.by_subport().get(port.id)
            return True
        described = deps.cloud.subnets.describe(port, placement.plug)
        with deps.ledger.edit(placement.node) as book:
            if book.exchange.unreadable and book.trouble:
                raise book.trouble
            book.trunk_found(book.machine.trunk or placement.trunk)
            book.arrived(described, PoolKey(placement.node, driver, port.profile), claim.id, port.name)
            book.suspected(port.id)
        move.origin = None
        return False

    def _place(self, claim: PortClaim, move: _Move, port: NeutronPort, target: PoolKey | None) -> TroubleError | None:
        deps, placer = self._deps, Placer(self._deps, claim, port, Left(self._deps, port.id, move.origin))
        if target:
            self._check_fit(claim, port.profile.project, deps.cloud.subnets.addresses(port), target)
        move.is_located = False  # Any of these calls may land though it fails.
        if move.trunk_id:
            placer.take_off(move.trunk_id)
        rest = self._rest(claim, move, port, target) if target else 0.0
        if target is None or rest:
            placer.set_aside(target.profile.security_groups if target else ())
            move.port, move.origin, move.trunk_id, move.is_located = placer.port, None, None, bool(rest)
            move.ordered = bool(rest)
            if not rest:
                return None
            self.queue.add(claim.id, rest)
            message = f"The port of PortClaim {claim.name} has other security groups now, and rests until they hold"
            return TroubleError("ClaimRegrouped", message)
        placed = placer.put_on(target)
        with deps.ledger.edit(target.node) as book:
            book.arrived(placed, target, claim.id, placer.port.name)
        move.port, move.origin, move.regrouped, move.ordered = placer.port, None, None, False
        self._observe(deps.ledger.clock() - move.began)
        LOG.info("Port %s of claim %s is on node %s", port.id, claim, target.node)
        return None

    def _rest(self, claim: PortClaim, move: _Move, port: NeutronPort, target: PoolKey) -> float:
        """Neutron answers before the switches follow a change of groups. Return how long it must yet rest."""
        due, last = target.profile.security_groups, claim.status.security_groups
        ledger = self._deps.ledger
        if port.profile.security_groups != due or (last and last != due and not move.regrouped):
            move.regrouped = ledger.clock() if last else None
        rested = move.regrouped + ledger.cluster.settings.ports_pool_update_frequency if move.regrouped else 0.0
        return max(0.0, rested - ledger.clock())

    def _check_fit(self, claim: PortClaim, project: str, addresses: tuple[Address, ...], target: PoolKey) -> None:
        """Raises TroubleError if the port cannot serve a pod to which `target` is due."""
        deps, due = self._deps, target.profile
        with deps.ledger.read(target.node) as book:
            if trouble := book.silence:
                raise trouble
            if room_in_inventory(book) <= 0:
                raise TroubleError("NodeFull", f"Node {target.node} can list no more ports")
        subject = f"PortClaim {claim.name} keeps {listed(one.ip for one in addresses)}"
        networks = {one.network_id for one in deps.cloud.subnets.get(due.subnets)}
        if project != due.project or any(one.subnet.network_id not in networks for one in addresses):
            raise TroubleError(
                "ClaimNotDue",
                f"{subject} in another project or network than its namespace has now: delete the claim, to get a new "
                "address",
            )
        if old := [one.subnet.id for one in addresses if one.subnet.id not in due.subnets]:
            message = f"{subject} on subnet {old[0]}, which is being drained: delete the claim, to get a new address"
            deps.events.warn(claim, TroubleError("ClaimOnOldSubnet", message))

    def _default_profile(self, claim: PortClaim) -> Profile:
        if not (namespace := self._deps.namespaces.get(claim.namespace)):
            raise NotYetError(f"namespace {claim.namespace} is not known")
        return self._profiles.main_profile(namespace)
