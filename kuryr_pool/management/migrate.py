"""Carry out the plan, in the leader. Each step is one write, and the next plan starts from whatever has landed."""

import functools
import logging
from collections.abc import Callable, Collection, Iterator
from http import HTTPStatus

from kuryr_pool.kube.client import KubeError
from kuryr_pool.management.leader import Leader
from kuryr_pool.management.protocol import OperationError, Steps, some_of
from kuryr_pool.management.results import LeftToKuryr, Migration, MigrationStep
from kuryr_pool.model.annotation import Vif
from kuryr_pool.model.port import Profile
from kuryr_pool.model.proof import Proof
from kuryr_pool.model.reading import Json
from kuryr_pool.neutron.errors import NeutronError
from kuryr_pool.neutron.ports import NeutronPort
from kuryr_pool.pools.spares import fit, fitting_profile
from kuryr_pool.takeover.planning import make_plan
from kuryr_pool.takeover.proofs import RunsOn
from kuryr_pool.takeover.steps import HeldPorts, IdlePort, KuryrNetwork, Plan

LOG = logging.getLogger(__name__)


_REPORT_EVERY = 2.0
_PATIENCE = 30.0  # with rounds that change nothing


def migrate(leader: Leader, dry_run: bool = False) -> Steps[Migration]:
    """Return the steps that were due at first, and what is left to Kuryr in the end."""
    clock = leader.clock
    if leader.cluster().draining:
        raise OperationError("A purge has begun: undo it with kuryr-pool purge --cancel")
    first = plan = make_plan(leader.settings, leader.kube, leader.cloud)
    changed = clock()
    while not dry_run and (steps := _steps(plan)):
        if clock() - changed > _PATIENCE:
            raise OperationError(f"Cannot take over {some_of([step.name for step in steps])}: run this again")
        try:
            yield from _Round(leader).run(plan)
        finally:
            leader.take_in_marked_ports()
        yield "Comparing again"
        plan = make_plan(leader.settings, leader.kube, leader.cloud)
        if _steps(plan) != steps:
            changed = clock()
    return describe(first, plan)


def describe(due: Plan, last: Plan) -> Migration:
    return Migration(_steps(due), tuple(LeftToKuryr(one.kind, one.name, one.reason) for one in last.refusals))


def _steps(plan: Plan) -> tuple[MigrationStep, ...]:
    return (
        *(MigrationStep("adopt", "namespace", one.namespace.name, None, (one.id,)) for one in plan.networks),
        *(MigrationStep("adopt", "pod", str(one.pod), one.pod.node, one.ids) for one in plan.pods),
        *(MigrationStep("pool" if one.node else "delete", "port", one.port.id, one.node) for one in plan.idle),
    )


class _Round:
    """It only puts our mark on things. The audit then takes them in, as it does after a crash."""

    def __init__(self, leader: Leader) -> None:
        self._leader = leader

    def run(self, plan: Plan) -> Iterator[str]:
        leader, clock = self._leader, self._leader.clock
        profiles = functools.cache(lambda: leader.profiles.verified_profiles(leader.namespace_cache.values()).all)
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
        cloud = self._leader.cloud
        cloud.networks.take_over(network.id, network.subnets, network.namespace, network.proof)
        cloud.subnets.forget(network.subnets)
        self._leader.adopt_network(network.namespace, network.subnets)
        LOG.info("Took over network %s of namespace %s", network.id, network.namespace.name)

    def _hand_over(self, held: HeldPorts) -> None:
        """A marked port that no pod names would be recycled, so the annotation comes first.

        The mark waits for a later round, in which our own cache shows the annotation too.
        """
        leader, pod = self._leader, held.pod
        if pod.port_ids != held.ids:
            self._annotate(held)
            return
        cached = leader.pod_cache.get(pod.key)
        if cached is None or cached.node is None or cached.port_ids != held.ids:
            return
        if leader.keep_ports(cached):
            for port in held.ports.values():
                self._mark(port, {}, RunsOn(pod, held.ports[next(iter(held.ports))]))
            LOG.info("Took over port %s of pod %s", ", ".join(held.ids), pod)

    def _annotate(self, held: HeldPorts) -> None:
        vifs = tuple(Vif(name, port.id, port.mac, self._addresses(port)) for name, port in held.ports.items())
        self._leader.annotate(held.pod, vifs)

    def _addresses(self, port: NeutronPort) -> tuple[str, ...]:
        return tuple(address.with_prefix for address in self._leader.cloud.subnets.addresses(port))

    def _adopt_idle(self, idle: IdlePort, profiles: Callable[[], Collection[Profile]]) -> None:
        leader = self._leader
        profile = fitting_profile(leader.cloud, idle.port, profiles(), leader.profiles.default) if idle.node else None
        self._mark(idle.port, fit(idle.port, profile) if profile else {}, idle.proof)

    def _mark(self, port: NeutronPort, changes: Json, proof: Proof) -> None:
        cloud = self._leader.cloud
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
