"""A full node: what its pods do to ADD, and what their parked ports cost the switch."""

import re
import time
from pathlib import Path
from typing import Any

from kuryr_lab import backends

from . import processes
from .rig import QUICK_RETURN, Rig

_SINGLES, _WAVE, _SPARE = 15, 25, 8
_IDLE_SECONDS = 5


def measure(rig: Rig, pods: int) -> dict[str, Any]:
    rig.empty_pools()
    costs = [_idle_cost(rig)]
    singles, crowd = [1] * _SINGLES, [min(_WAVE, pods - started) for started in range(0, pods, _WAVE)]
    empty = _timed(rig, singles)
    rig.fill(pods)
    costs.append(_idle_cost(rig))
    full = _timed(rig, crowd + singles)[-_SINGLES:]
    rig.empty_pools()
    return {"pods": pods, "empty": empty, "full": full, "costs": costs}


def _timed(rig: Rig, waves: list[int]) -> list[dict[str, float]]:
    rig.fill(sum(waves) + _SPARE)
    rig.use_product(QUICK_RETURN)
    rig.wait_until_quiet()
    return [{"add": round(added, 4), "first packet": round(answered, 4)} for (added, answered), *_ in rig.play(waves)]


def _idle_cost(rig: Rig) -> dict[str, Any]:
    root = Path(f"/proc/{rig.host.pid}/root")
    writer = backends.in_use().flow_writer
    pid_files = {"ovs-vswitchd": "run/openvswitch/ovs-vswitchd.pid", writer: f"run/lab/{writer}.pid"}
    running = {name: root / "proc" / (root / file).read_text().strip() for name, file in pid_files.items()}
    time.sleep(_IDLE_SECONDS)  # for the last ports' work to end
    before = {name: processes.cpu_seconds(process) for name, process in running.items()}
    time.sleep(_IDLE_SECONDS)
    cores = {name: (processes.cpu_seconds(one) - before[name]) / _IDLE_SECONDS for name, one in running.items()}
    (flows,) = re.findall(r"flow_count=(\d+)", rig.host.run("ovs-ofctl", "dump-aggregate", "br-int").stdout)
    return {
        "ports": len(rig.inventory().ports),
        "flows": int(flows),
        "cores": {name: round(share, 3) for name, share in cores.items()},
        "megabytes": {name: processes.megabytes(process) for name, process in running.items()},
    }
