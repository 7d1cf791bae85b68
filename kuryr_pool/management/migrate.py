"""Carry out the plan, in the leader. Each step is one write, and the next plan starts from whatever has landed."""

import functools
import logging
from collections.abc import Callable, Collection, Iterator
from http import HTTPStatus

from kuryr_pool.controller.pods import annotate
from kuryr_pool.controller.term import Term
from kuryr_pool.kube.client import KubeError
from kuryr_pool.management.protocol import OperationError, Steps, some_of
from kuryr_pool.model.annotation import VIFS_ANNOTATION, Vif, dump_vifs
from kuryr_pool.model.port import Profile
from kuryr_pool.model.proof import Proof
from kuryr_pool.model.reading import Json
from kuryr_pool.neutron.errors import NeutronError
from kuryr_pool.neutron.ports import NeutronPort
from kuryr_pool.pools.dependencies import CLUSTER
from kuryr_pool.pools.precreated import fit, fitting_profile
from kuryr_pool.takeover.planning import make_plan
from kuryr_pool.takeover.proofs import RunsOn
from kuryr_pool.takeover.steps import HeldPorts, IdlePort, KuryrNetwork, Plan

LOG = logging.getLogger(__name__)


_REPORT_EVERY = 2.0
_PATIENCE = 30.0  # with rounds that change nothing


def migrate(term: Term, dry_run: bool = False) -> Steps:
    """Return the steps that were due at first, and what is left to Kuryr in the end."""
    deps, clock = term.deps, term.deps.ledger.clock
    if deps.ledger.policy.draining:
        raise OperationError("A purge has begun: undo it with kuryr-pool purge --cancel")
    first = plan = make_plan(deps.settings, deps.kube, deps.cloud)
    changed = clock()
    while not dry_run and (steps := plan.steps()):
        if clock() - changed > _PATIENCE:
            raise OperationError(f"Cannot take over {some_of([step['name'] for step in steps])}: run this again")
        try:
            yield from _Round(term).run(plan)
        finally:
            term.auditor.queue.retry_now(CLUSTER)
        yield "Comparing again"
        plan = make_plan(deps.settings, deps.kube, deps.cloud)
        if plan.steps() != steps:
            changed = clock()
    return {"steps": first.steps(), "left": plan.left()}


class _Round:
    """It only puts our mark on things. The audit then takes them in, as it does after a crash."""

    def __init__(self, term: Term) -> None:
        self._term = term
        self._deps = term.deps

    def run(self, plan: Plan) -> Iterator[str]:
        deps, clock = self._deps, self._deps.ledger.clock
        profiles = functools.cache(lambda: self._term.profiles.verified_profiles(deps.namespaces.values()))
        # Networks come first: a pool on a subnet that no namespace has would be drained.
        work: list[Callable[[], None]] = [
            *(functools.partial(self._adopt_network, network) for network in plan.networks),
            *(functools.partial(self._hand_over, held) for held in plan.pods),
            *(functools.partial(self._adopt_idle, idle, profiles) for idle in plan.idle),
        ]
        reported = clock()
        for done, step in enumerate(work):
            if clock() - reported > _REPORT_EVERY:
                yield f"Taking over: {done} of {len(work)} steps of this round"
                reported = clock()
            _unless_outdated(step)

    def _adopt_network(self, network: KuryrNetwork) -> None:
        cloud = self._deps.cloud
        cloud.networks.take_over(network.id, network.subnets, network.namespace, network.proof)
        cloud.subnets.forget(network.subnets)
        self._term.networks.adopt(network.namespace, network.subnets)
        LOG.info("Took over network %s of namespace %s", network.id, network.namespace.name)

    def _hand_over(self, held: HeldPorts) -> None:
        """A marked port that no pod names would be recycled, so the annotation comes first.

        The mark waits for a later round, in which our own cache shows the annotation too.
        """
        deps, pod = self._deps, held.pod
        if pod.port_ids != held.ids:
            self._annotate(held)
            return
        cached = deps.pods.get(pod.key)
        if cached is None or cached.node is None or cached.port_ids != held.ids:
            return
        with deps.ledger.open(cached.node) as book:
            # Under the lock, so that the pod's release cannot come just before its claim.
            claimed = deps.pods.get(pod.key) is not None and book.keep(pod.key, held.ids)
        if claimed:
            for port in held.ports.values():
                self._mark(port, {}, RunsOn(pod, held.ports[next(iter(held.ports))]))
            LOG.info("Took over port %s of pod %s", ", ".join(held.ids), pod)

    def _annotate(self, held: HeldPorts) -> None:
        deps, pod = self._deps, held.pod
        vifs = tuple(Vif(name, port.id, port.mac, self._addresses(port)) for name, port in held.ports.items())
        annotate(deps.writer, pod, {VIFS_ANNOTATION: dump_vifs(pod.uid, vifs)})  # signed once its ports are in the book

    def _addresses(self, port: NeutronPort) -> tuple[str, ...]:
        return tuple(address.with_prefix for address in self._deps.cloud.subnets.addresses(port))

    def _adopt_idle(self, idle: IdlePort, profiles: Callable[[], Collection[Profile]]) -> None:
        profile = fitting_profile(idle.port, profiles(), self._term.profiles.default) if idle.node else None
        self._mark(idle.port, fit(idle.port, profile) if profile else {}, idle.proof)

    def _mark(self, port: NeutronPort, changes: Json, proof: Proof) -> None:
        cloud = self._deps.cloud
        if not cloud.ports.is_ours(port):
            # The revision makes sure that what we judged is what we mark.
            cloud.ports.update(port.id, {"description": cloud.mark.description} | changes, proof, port.revision)


def _unless_outdated(step: Callable[[], None]) -> None:
    """What has changed since the plan was made is left to the next."""
    try:
        step()
    except KubeError as error:
        if not error.outdated:
            raise
    except NeutronError as error:
        if not error.not_found and error.status != HTTPStatus.PRECONDITION_FAILED:
            raise
