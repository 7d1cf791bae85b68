"""What the node tells the controller about its ports. A pod's usual life adds nothing to it but a free port."""

from kuryr_pool.daemon.state.port import LocalPort
from kuryr_pool.daemon.state.shared import SharedState
from kuryr_pool.model.inventory import Status

_USUAL_DEL = 3.0  # time for the end of a sandbox to be noticed
_USUAL_RELEASE = 10.0  # beyond the port's rest


class PortStatus:
    def __init__(self, state: SharedState, rest: float) -> None:
        """`rest` is how long after a pod's end the controller releases its port."""
        self._state = state
        self._release_due = rest + _USUAL_RELEASE
        self._gone_since: dict[str, float] = {}

    def current(self) -> Status:
        free, broken, held = {}, {}, {}
        with self._state.lock:
            listed = [local for local in self._state.ports.by_id.values() if local.listed]
            absences = self._absences(listed)
            for local in listed:
                if local.release and local.is_free and not local.history.last_pod:
                    free[local.id] = local.release
                holder, fault = self._holder_key(local), local.health.fault
                if local.occupant and holder is None and self._state.is_awaited(local.id, _USUAL_DEL):
                    fault = fault or "a link that this daemon did not make is on it"
                if fault:
                    broken[local.id] = fault
                lingers = holder and absences.get(holder, 0.0) >= _USUAL_DEL
                if holder and (fault or lingers or self._has_rival(local, holder)):
                    held[local.id] = holder
            held = self._unreleased(listed, absences) | held
            ports = self._state.ports
            for port_id, cause in ports.spec.unreadable_ports.items() if ports.spec else ():
                broken[port_id] = f"its entry in the inventory cannot be read: {cause}"
                if port_id in ports.by_id and (holder := self._holder_key(ports.by_id[port_id])):
                    held[port_id] = holder
        return Status(
            free,
            broken,
            held,
            open_connections=tuple(sorted(one.id for one in listed if one.history.open_connections and one.id in free)),
            left_alone=tuple(sorted(f"port {one.id}: {why}" for one in listed if (why := one.health.objection))),
        )

    def _absences(self, listed: list[LocalPort]) -> dict[str, float]:
        """For how long each pod that has a port, or last had it, has been finished or out of the API."""
        keys = {local.owner for local in listed if local.owner}
        now, gone = self._state.clock(), keys - self._state.pods.live_keys()
        self._gone_since = {key: self._gone_since.get(key, now) for key in gone}
        return {key: now - since for key, since in self._gone_since.items()}

    def _unreleased(self, listed: list[LocalPort], absences: dict[str, float]) -> dict[str, str]:
        """The ports whose last pod the controller seems not to know of, with that pod's key."""
        left = [(local, local.owner) for local in listed if local.owner and not (local.occupant or local.holder)]
        given_away = {local.id: key for local, key in left if self._has_rival(local, key)}
        # A controller that has missed one release has missed the others too.
        patience = 0.0 if given_away else self._release_due
        return given_away | {local.id: key for local, key in left if key in absences and absences[key] >= patience}

    def _has_rival(self, local: LocalPort, pod_key: str) -> bool:
        return any(pod.key != pod_key for pod in self._state.pods.claimants(local.id))

    def _holder_key(self, local: LocalPort) -> str | None:
        if not local.occupant:
            return local.holder.pod_key if local.holder else None
        # There is no record. A pod that is asking for a sandbox cannot be the one on the link.
        return next((pod.key for pod in self._state.pods.claimants(local.id) if not self._state.is_asking(pod)), None)
