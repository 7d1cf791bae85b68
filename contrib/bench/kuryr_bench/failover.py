"""How long pods wait for a port when the leading controller ends or hangs."""

import time

from kuryr_lab import product
from kuryr_lab.pods import pod_spec
from kuryr_lab.services import Service
from kuryr_lab.state import State
from kuryr_lab.tasks import say, wait_for

from kuryr_pool.model.annotation import VIFS_ANNOTATION

from .rig import QUICK_RETURN, Rig

CLEAN_STOP, KILL, HANG = "a clean stop", "kill -9", "SIGSTOP"
# To its standby, a leader that hangs is like one whose host has died.
_BLOWS = {CLEAN_STOP: Service.stop, KILL: Service.kill, HANG: Service.pause}


def measure(rig: Rig, rounds: int) -> dict[str, list[float]]:
    """Seconds from each blow until the standby has annotated a new pod."""
    rig.fill(len(_BLOWS) * rounds + 6)
    rig.use_product(QUICK_RETURN)
    leader, standby = (service for service in product.services(State.load()) if service.name != "daemon")
    results: dict[str, list[float]] = {blow: [] for blow in _BLOWS}
    try:
        for number, blow in enumerate([*_BLOWS] * rounds):
            standby.start()
            began = time.monotonic()
            _BLOWS[blow](leader)
            _get_a_port(rig, f"pod-{number}")
            results[blow].append(round(time.monotonic() - began, 2))
            say(f"After {blow}: {results[blow][-1]} s")
            leader.kill()
            leader, standby = standby, leader
    finally:
        rig.stop_product()
    return results


def _get_a_port(rig: Rig, name: str) -> None:
    rig.namespace.create_pod(name, pod_spec(rig.host.name))
    api, path = rig.namespace.api, f"{rig.namespace.path}/pods/{name}"
    wait_for(f"a port for {name}", lambda: VIFS_ANNOTATION in api.get(path)["metadata"].get("annotations", {}))
