"""Make the booked ports what they should be, after someone has deleted or changed them behind our back."""

import contextlib
import logging
from collections.abc import Collection, Iterator
from dataclasses import replace

from kuryr_pool.model.port import VlanPlug
from kuryr_pool.model.proof import DeletesHaltedError
from kuryr_pool.model.trouble import TroubleError
from kuryr_pool.neutron.errors import NeutronError
from kuryr_pool.neutron.ports import NeutronPort
from kuryr_pool.pools.claimed import is_kept
from kuryr_pool.pools.dependencies import Dependencies
from kuryr_pool.pools.desired import Desired, desired_for, has_other_addresses
from kuryr_pool.pools.proofs import Recorded
from kuryr_pool.pools.record import Record, State
from kuryr_pool.pools.supply import Supply
from kuryr_pool.pools.survey import Survey, locate

LOG = logging.getLogger(__name__)


class Mender:
    """Its methods raise TroubleError if Neutron stops answering."""

    def __init__(self, deps: Dependencies, supply: Supply) -> None:
        self._deps = deps
        self._supply = supply
        self.altered: dict[str, tuple[float, TroubleError]] = {}  # held ports whose filters are not their pool's: since
        self.doubted: set[str] = set()  # pods' ports that the last audit did not find

    def mend(self, survey: Survey, impatient: bool = False) -> None:
        self.altered = {one: change for one, change in list(self.altered.items()) if one in survey.booked}
        doubted, self.doubted = self.doubted, set()
        for port_id, node in survey.booked.items():
            with each_on_its_own(port_id):
                if port_id not in survey.ports:
                    self._missing(node, port_id, certain=impatient or port_id in doubted)
                elif self._in_place(survey, node, port_id):
                    self._compare(node, survey.ports[port_id], survey.began, impatient)
        self._check_bookings(survey)

    def mend_some(self, ports: Collection[NeutronPort], read_at: float) -> None:
        for port in ports:
            if node := self._deps.ledger.node_of(port.id):
                with each_on_its_own(port.id):
                    self._compare(node, port, read_at, impatient=False, in_place=False)

    def _missing(self, node: str, port_id: str, certain: bool) -> None:
        deps, cloud = self._deps, self._deps.cloud
        port = cloud.ports.find(port_id)
        if port is None or cloud.ports.is_anothers(port):
            with deps.ledger.edit(node) as book:
                record = book.records.get(port_id)
                # A Neutron that is starting can deny a port that it has. An idle one would just be taken in again.
                if record and record.state is State.HELD and port is None and not certain:
                    self.doubted.add(port_id)
                elif record:
                    LOG.warning("Port %s of node %s was deleted or taken by someone else", port_id, node)
                    book.lost(port_id)
        elif not cloud.ports.is_ours(port):
            LOG.warning("Port %s of node %s has lost its mark; putting it back", port_id, node)
            cloud.ports.update(port_id, {"description": cloud.mark.description}, Recorded(deps, node, port_id, port))

    def _in_place(self, survey: Survey, node: str, port_id: str) -> bool:
        deps = self._deps
        with deps.ledger.read(node) as view:
            record, machine = view.records.get(port_id), view.machine
        # A gateway's driver is not stored.
        driver = deps.vifs.get(record.pool.driver or machine.driver or "") if record else None
        if record is None or record.surplus or driver is None:
            return False
        if survey.is_in_place(record.port, node):
            return True
        if record.claim and self._is_on_another_node(node, port_id):
            # As after a restore of etcd. A later pod may still run on it, so it comes back only by a move.
            with deps.ledger.edit(node) as book:
                book.lost(port_id)
            return False
        LOG.warning("Port %s is no longer on node %s; putting it back", port_id, node)
        try:
            restored = driver.restore(
                node, machine.trunk, record.port, Recorded(deps, node, port_id, survey.ports[port_id])
            )
        except NeutronError as error:
            if not error.refused_for_good:
                raise
            restored = False
        if not restored:
            with deps.ledger.edit(node) as book:
                if isinstance(record.port.plug, VlanPlug) and record.claim:
                    book.lost(port_id)  # It is put back for its pod, on another VLAN id.
                elif isinstance(record.port.plug, VlanPlug):
                    # Off its trunk it carries no traffic, and the node that could confirm that may be gone.
                    book.retire(port_id)
                else:
                    book.found_broken(port_id, f"Neutron cannot bind it to {node}")
        return False

    def _is_on_another_node(self, node: str, port_id: str) -> bool:
        """Read anew: it may have moved away and back since the survey."""
        found = locate(self._deps, self._deps.cloud.ports.by_id([port_id]).values()).values()
        return any(placement.node != node and self._deps.nodes.get(placement.node) for _, placement in found)

    def _compare(self, node: str, port: NeutronPort, read_at: float, impatient: bool, in_place: bool = True) -> None:
        """`in_place` says that the port is known to be on its node."""
        deps = self._deps
        with deps.ledger.read(node) as view:
            record = view.records.get(port.id)
            desired = desired_for(view, record, deps.pooled_name) if record else None
        if record is None or desired is None:
            return
        if desired.ranges:
            self._mend_gateway(record, port, desired)
        elif desired.in_a_pod:
            self._restore_filters(record, port, desired, at_once=record.unchecked or impatient or not record.holders)
            changed = has_other_addresses(port, record.port)
            fault = "its addresses were changed" if changed else None if in_place else record.neutron_fault
            if record.unchecked or (record.name, record.neutron_fault) != (port.name, fault):
                with deps.ledger.edit(node) as book:
                    book.seen(port.id, port.name, fault, read_at)
        elif (spoilt := has_other_addresses(port, record.port) or desired.repairs(port)) or record.name != port.name:
            with deps.ledger.edit(node) as book:
                book.named(port.id, port.name)
                if spoilt:
                    book.suspected(port.id)
        deps.cloud.ports.tag(port)

    def _mend_gateway(self, record: Record, port: NeutronPort, desired: Desired) -> None:
        """No pod has it, so it is mended where it stands."""
        deps, node = self._deps, record.pool.node
        if (
            desired.ranges is None
            or port.network_id != deps.cloud.subnets.get(desired.key.profile.subnets)[0].network_id
        ):
            return
        port = self._repair_gateway(record, port, desired)
        if has_other_addresses(port, record.port) or (record.pool, record.ranges) != (desired.key, desired.ranges):
            described = deps.cloud.subnets.describe(port, record.port.plug)
            with deps.ledger.edit(node) as book:
                book.gateway_mended(described, desired.key, port.name, desired.ranges)

    def _repair_gateway(self, record: Record, port: NeutronPort, desired: Desired) -> NeutronPort:
        """It stays on its subnets while they are listed, and else moves to any that has room."""
        untried = self._supply.choices(desired.key.profile, {*record.port.subnets, *port.profile.subnets})
        while True:
            try:
                return self._repair(record.pool.node, port, replace(desired, subnets=untried[0]))
            except NeutronError as error:
                if error.address_taken and desired.addresses:
                    desired = replace(desired, addresses=())
                elif not (error.subnet_is_unusable and (untried := untried[1:])):
                    raise

    def _repair(self, node: str, port: NeutronPort, desired: Desired) -> NeutronPort:
        if not (repairs := desired.repairs(port)):
            return port
        return self._deps.cloud.ports.update(port.id, repairs, Recorded(self._deps, node, port.id, port))

    def _restore_filters(self, record: Record, port: NeutronPort, desired: Desired, at_once: bool) -> None:
        """An operator may be trying something on a running pod: say so first, and undo it one audit later."""
        deps, now = self._deps, self._deps.ledger.clock()
        repairs = desired.repairs(port)
        if record.unchecked and record.handed_out and port.updated <= deps.wall_time(record.handed_out):
            # Nothing has changed since it was idle, so nothing on it is its pod's.
            repairs = replace(desired, name=port.name, in_a_pod=False).repairs(port)
        if not repairs:
            self.altered.pop(port.id, None)
            return
        message = f"Port {port.id} was changed in Neutron ({', '.join(repairs)}); the change will be undone"
        since, trouble = self.altered.setdefault(port.id, (now, TroubleError("PortChanged", message)))
        for pod in filter(None, map(deps.pods.get, record.holders)):
            deps.events.warn(pod, trouble)
        if at_once or now - since >= deps.ledger.cluster.settings.audit_interval:
            deps.cloud.ports.update(port.id, repairs, Recorded(deps, record.pool.node, port.id, port))
            self.altered.pop(port.id, None)

    def _check_bookings(self, survey: Survey) -> None:
        """A pod may name a port that no inventory lists."""
        deps = self._deps
        unknown = [
            (view.node, port_id)
            for view in deps.ledger.read_all()
            for key, port_ids in view.bookings.items()
            # In a take-over, a pod is annotated before its ports are marked.
            if not ((pod := deps.pods.get(key)) and pod.wired_by_kuryr)
            for port_id in port_ids
            if port_id not in view.records and not view.has_lost(port_id)
        ]
        for node, port_id in unknown:
            _, placement = survey.placements.get(port_id, (None, None))
            port = survey.ports.get(port_id) or deps.cloud.ports.find(port_id)
            elsewhere = (
                placement.node != node if placement else port and port.id in survey.ports and is_kept(deps, port)
            )
            if port is None or elsewhere or not deps.cloud.ports.is_ours(port) or port.is_gateway:
                with deps.ledger.edit(node) as book:
                    if not book.knows(port_id):
                        book.lost(port_id)


@contextlib.contextmanager
def each_on_its_own(port_id: str) -> Iterator[None]:
    """One port that cannot be mended holds up no other."""
    try:
        yield
    except (TroubleError, DeletesHaltedError) as error:
        if isinstance(error, NeutronError) and error.outage:
            raise
        LOG.warning("Cannot mend port %s: %s", port_id, error)
