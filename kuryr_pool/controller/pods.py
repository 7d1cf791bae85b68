"""Give each pod its ports, and take them back."""

import dataclasses
import logging
from collections import OrderedDict
from collections.abc import Callable, Sequence

from kuryr_pool.claims.requests import Requests
from kuryr_pool.controller.annotating import AnnotationRefusedError, Annotator
from kuryr_pool.controller.policy_events import require_filtering
from kuryr_pool.drivers.profiles import Profiles
from kuryr_pool.floating.wishes import Wishes, written_on
from kuryr_pool.kube.bandwidth import bandwidth_faults
from kuryr_pool.kube.client import KubeError
from kuryr_pool.model.annotation import VIFS_ANNOTATION, Vif, dump_vifs
from kuryr_pool.model.attachments import Interface, dump_network_status
from kuryr_pool.model.claim import PortClaim
from kuryr_pool.model.cluster import NETWORK_STATUS_ANNOTATION, Pod
from kuryr_pool.model.port import PoolKey, Port
from kuryr_pool.model.trouble import NotYetError, TroubleError
from kuryr_pool.pools.dependencies import Dependencies
from kuryr_pool.pools.record import Record
from kuryr_pool.pools.view import Wish

LOG = logging.getLogger(__name__)

_Ref = tuple[str, str]  # the node, and the pod's key: all that a release needs
_NODE_ANSWERS_WITHIN = 10.0
_DEPARTED_KEPT = 10_000
_REMIND_AFTER = 600.0  # the API server keeps an Event for an hour


class PodHandler:
    def __init__(
        self,
        deps: Dependencies,
        profiles: Profiles,
        claims: Requests,
        floating_ips: Wishes,
        observe_latency: Callable[[float], None],
        on_ports: Callable[[str], None],
        announce: Callable[[Pod], None] | None = None,
    ) -> None:
        """`on_ports` hears that a pod's ports may have changed, and `announce` gets the pod as stored with them."""
        self._on_ports = on_ports
        self._announce = announce
        self._deps = deps
        self._profiles = profiles
        self._claims = claims
        self._floating_ips = floating_ips
        self._observe_latency = observe_latency
        self._first_seen: dict[_Ref, float] = {}  # of the pods that have no ports yet
        self._written: dict[str, int] = {}  # the version that our patch made, until the cache has it
        self.refused: dict[_Ref, TroubleError | NotYetError] = {}  # pods for which nothing can be ordered yet
        self.cut_off: dict[_Ref, TroubleError] = {}  # running pods that are not on the port which they have been given
        self._annotator = Annotator(deps.kube, deps.writer)
        self.departed: OrderedDict[str, str] = OrderedDict()  # names by key, to tell who last had a port
        self.queue = deps.queue("pod", self._reconcile, workers=8, first_pause=0.05)
        deps.pods.subscribe(self._on_change)
        deps.claims.subscribe(self._on_claim)
        deps.namespaces.subscribe(lambda *_: self.reconsider_waiting())
        deps.ledger.subscribe_to_pods(lambda node, pod: self.queue.add((node, pod)))

    def _on_change(self, old: Pod | None, new: Pod | None) -> None:
        pod = new or old
        if pod is None or pod.node is None or pod.host_network:
            return
        if new is None:
            self.departed[pod.key] = str(pod)
            if len(self.departed) > _DEPARTED_KEPT:
                self.departed.popitem(last=False)
        settled = old and new and new.vifs and (old.vifs_text, old.finished) == (new.vifs_text, new.finished)
        if not settled or pod.key in self._written or pod.runs_off_its_port or (pod.node, pod.key) in self.cut_off:
            # After a restart, a pod that waits must not stand behind all those that run.
            self.queue.add((pod.node, pod.key), urgent=bool(new and not new.vifs))

    def _on_claim(self, old: PortClaim | None, new: PortClaim | None) -> None:
        """Its pods may have been refused for the floating IP that it asked for."""
        if old and written_on(old) not in (None, written_on(new) if new else None):
            self.reconsider_waiting()

    def reconsider_waiting(self) -> None:
        """A node, a namespace or a network has changed, and with it perhaps what is due to a pod."""
        for ref in list(self._first_seen):
            self.queue.add(ref)

    def _reconcile(self, ref: _Ref) -> None:
        try:
            self._serve(ref)
        finally:
            self._on_ports(ref[1])

    def _serve(self, ref: _Ref) -> None:
        deps, (node, key) = self._deps, ref
        pod = deps.pods.get(key)
        if pod is None or not pod.needs_ports:
            self._forget(ref)
            self._written.pop(key, None)
            self.cut_off.pop(ref, None)
            self._annotator.forget(key)
            with deps.ledger.edit(node) as book:
                book.pod_ended(key)
            return
        if int(pod.version) < self._written.get(key, 0):
            return
        self._written.pop(key, None)
        if pod.newer_annotation:
            self._leave_alone(ref, pod)
        elif pod.vifs and self._may_keep_its_ports(ref, pod):
            self._forget(ref)
            self._check_address(ref, pod)
        elif pod.vifs or not pod.wired_by_kuryr:
            try:
                self._annotator.require_accepted(pod)
                self._provide(ref, pod)
            except AnnotationRefusedError as refusal:
                self.refused[ref] = refusal
                deps.events.warn(pod, refusal)
                if not pod.addresses:
                    with deps.ledger.edit(node) as book:
                        book.pod_ended(key)
                raise

    def _check_address(self, ref: _Ref, pod: Pod) -> None:
        if not pod.runs_off_its_port:
            self.cut_off.pop(ref, None)
        elif ref not in self.cut_off:
            message = (
                f"It runs on {pod.addresses[0]}, which is not its port's address: another CNI plugin has wired it, or "
                "its first port was lost. Delete the pod"
            )
            self.cut_off[ref] = TroubleError("WrongAddress", message)
            self._deps.events.warn(pod, self.cut_off[ref])

    def _forget(self, ref: _Ref) -> None:
        self.refused.pop(ref, None)
        self._first_seen.pop(ref, None)
        self._claims.withdraw(ref[1])

    def _leave_alone(self, ref: _Ref, pod: Pod) -> None:
        self._forget(ref)
        with self._deps.ledger.edit(ref[0]) as book:
            book.pod_refused(pod.key)
            book.pod_mentions(pod.key, pod.newer_port_ids)
        message = f"A later release wrote its annotation {VIFS_ANNOTATION}, which is left as it is, with its ports"
        self._deps.events.warn(
            pod, TroubleError("NewerAnnotation", f"{message}: run that release, or recreate the pod")
        )

    def _may_keep_its_ports(self, ref: _Ref, pod: Pod) -> bool:
        """An unsigned annotation is an earlier release's, or the work of whoever may edit the pod."""
        node, key = ref
        with self._deps.ledger.read(node) as book:
            signed, booked = pod.is_signed_with(book.exchange.signing_key), book.bookings.get(key)
        if signed:
            return self._keep(node, pod)
        # Only the recovery and a take-over book ports on the word of one.
        credible = booked == pod.port_ids or (booked is None and pod.wired_by_kuryr)
        if not (credible and self._keep(node, pod)):
            return False
        with self._deps.ledger.read(node) as book:
            records = [book.records[one] for one in pod.port_ids if one in book.records]
        if len(records) < len(pod.vifs):
            return True  # until the audit has found them, or has not. No daemon wires them meanwhile.
        if records[0].port.addresses[0].ip not in pod.addresses:
            if pod.addresses:
                with self._deps.ledger.edit(node) as edited:
                    edited.pod_runs_elsewhere(key)
            return False
        # Only its main port shows in its status. It is not cut off from the others, but we vouch only for what is due.
        if len(records) == 1 or self._extras_are_due(ref, pod, records):
            vifs = tuple(Vif.on(record.port, vif.name) for record, vif in zip(records, pod.vifs, strict=True))
            self._write(pod, vifs, {})
        return True

    def _extras_are_due(self, ref: _Ref, pod: Pod, records: Sequence[Record]) -> bool:
        try:
            _, interfaces = self._due_to(ref[0], pod)
        except NotYetError:
            self.queue.add(ref, 1.0)
            return False
        except TroubleError:
            interfaces = []
        main = records[0].pool.profile
        due = [dataclasses.replace(main, subnets=interface.profile.subnets) for interface in interfaces[1:]]
        if due != [record.pool.profile for record in records[1:]]:
            message = "Its extra interfaces are not those that are due to it now: it keeps them until its sandbox ends"
            self._deps.events.warn(pod, TroubleError("InterfacesNotDue", f"{message}, and must then be recreated"))
            return False
        return True

    def _keep(self, node: str, pod: Pod) -> bool:
        with self._deps.ledger.edit(node) as book:
            complaint = book.complaint(pod.key, pod.port_ids)
            kept = book.pod_names(pod.key, pod.port_ids, running=bool(pod.addresses))
        if complaint:
            outlook = "delete the pod to give it a working one" if kept or pod.addresses else "the pod gets another"
            self._deps.events.warn(pod, trouble := TroubleError(complaint.reason, f"{complaint}; {outlook}"))
            if pod.addresses and not kept:
                self.cut_off[node, pod.key] = trouble
        return kept

    def _provide(self, ref: _Ref, pod: Pod) -> None:
        deps, (node, key) = self._deps, ref
        began = self._first_seen.setdefault(ref, deps.ledger.clock())
        try:
            interfaces, wish = self._wish_of(node, pod)
        except (TroubleError, NotYetError) as refusal:
            self.refused[ref] = refusal
            with deps.ledger.edit(node) as book:
                book.pod_refused(key)
            if isinstance(refusal, TroubleError):
                deps.events.warn(pod, refusal)
                self.queue.add(ref, _REMIND_AFTER)
            return
        self.refused.pop(ref, None)
        with deps.ledger.edit(node) as book:
            missed_before = key in book.waiting
            ports = book.pod_asks(key, wish)
            troubles = [] if ports else [book.pool(pool).trouble for pool in wish.from_pools]
            troubles += [book.trouble] if ports else [book.trouble, deps.ledger.cluster.trouble]
            silence = None if ports or pod.addresses else book.silence  # Another plugin may serve that node.
        if silence and deps.ledger.clock() < began + _NODE_ANSWERS_WITHIN:
            self.queue.add(ref, _NODE_ANSWERS_WITHIN)
        elif silence:
            troubles.append(silence)
        for trouble in filter(None, troubles):
            deps.events.warn(pod, trouble)
        if ports is None:
            if not missed_before:
                LOG.info("Pool %s has no available ports for pod %s", wish.pools[0], pod)
        elif wish.for_claim:
            self._claims.took_a_port(pod)
        elif self._annotate(pod, interfaces, ports):
            self._observe_latency(deps.ledger.clock() - began)
            LOG.info("Pod %s has port %s", pod, ", ".join(port.id for port in ports))
            self._warn_of_what_will_not_work(pod)

    def _wish_of(self, node: str, pod: Pod) -> tuple[list[Interface], Wish]:
        """Raises TroubleError or NotYetError."""
        try:
            driver, interfaces = self._due_to(node, pod)
            require_filtering(self._deps, pod)
            self._floating_ips.check_new(pod)
        except (TroubleError, NotYetError):
            self._claims.withdraw(pod.key)  # It must not keep another pod from the claim.
            raise
        pools = tuple(PoolKey(node, driver, one.profile, direct=place > 0) for place, one in enumerate(interfaces))
        claimed = self._claims.port_for(pod, pools[0])
        return interfaces, Wish(pools, pod.addresses, claimed, for_claim=bool(pod.claim and not claimed))

    def _due_to(self, node: str, pod: Pod) -> tuple[str, list[Interface]]:
        deps = self._deps
        with deps.ledger.read(node) as book:
            driver, trouble, unreadable = book.machine.driver, book.trouble, book.exchange.unreadable
        if deps.ledger.cluster.draining:
            raise TroubleError("Draining", "kuryr-pool is being removed from this cluster, and gives out no ports")
        if driver is None or unreadable:
            raise TroubleError(trouble.reason, str(trouble)) if trouble else NotYetError(f"node {node} is not known")
        namespace = deps.namespaces.get(pod.namespace)
        if namespace is None:
            raise NotYetError(f"namespace {pod.namespace} is not known")
        return driver, self._profiles.interfaces(pod, namespace, driver)

    def _annotate(self, pod: Pod, interfaces: Sequence[Interface], ports: Sequence[Port]) -> bool:
        vifs = tuple(Vif.on(port, interface.name) for interface, port in zip(interfaces, ports, strict=True))
        status = {NETWORK_STATUS_ANNOTATION: dump_network_status(interfaces, ports)} if len(interfaces) > 1 else {}
        return self._write(pod, vifs, status)

    def _write(self, pod: Pod, vifs: tuple[Vif, ...], more: dict[str, str]) -> bool:
        """On any failure the ports stay booked for the pod: the write may have landed, and is tried again."""
        with self._deps.ledger.read(str(pod.node)) as book:
            signing_key = book.exchange.signing_key
        try:
            answer = self._annotator.write(pod, {VIFS_ANNOTATION: dump_vifs(pod.uid, vifs, signing_key), **more})
        except KubeError as error:
            if error.not_found:
                # The watch will show that it is gone, unless the 404 was a proxy's.
                self.queue.add((str(pod.node), pod.key), 1.0)
                return False
            if error.refused and not error.outdated:
                self._deps.events.warn(pod, error.as_trouble())
            raise
        self._written[pod.key] = int(answer["metadata"]["resourceVersion"])
        if self._announce:
            self._announce(Pod.from_json(answer))
        return True

    def _warn_of_what_will_not_work(self, pod: Pod) -> None:
        chained, warn = self._deps.settings.cni_daemon.chained_plugins, self._deps.events.warn
        if pod.uses_host_port and "portmap" not in chained:
            message = "hostPort has no effect: it needs portmap in [cni_daemon] chained_plugins"
            warn(pod, TroubleError("HostPortIgnored", message))
        if pod.limits_bandwidth and "bandwidth" not in chained:
            message = "Bandwidth annotations have no effect: they need bandwidth in [cni_daemon] chained_plugins"
            warn(pod, TroubleError("BandwidthIgnored", message))
        if faults := bandwidth_faults(pod):
            warn(pod, TroubleError("InvalidBandwidth", f"{'; '.join(faults)}: give bits a second, from 1k to 1P"))
