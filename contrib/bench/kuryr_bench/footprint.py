"""What the daemon takes on a node with the kubelet's usual limit of pods, which ten policies select."""

import socket
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from kuryr_lab.pods import pod_spec
from kuryr_lab.tasks import wait_for

from . import processes
from .policies import ten_policies
from .rig import QUICK_RETURN, Rig

LARGE_REQUESTS = 20
_SPARE = 8
_SETTLE = 10
_LARGE_BODY = b"[" + b"[]," * ((1 << 20) // 3 - 2) + b"[]]"  # the JSON that takes the most memory for its size


def measure(rig: Rig, pods: int, idle_seconds: int) -> dict[str, Any]:
    rig.fill(pods + _SPARE)
    rig.stop_product()  # A new daemon has no earlier measurement's memory.
    rig.use_product(QUICK_RETURN)
    rig.use_kubelet(True)
    for name, policy in ten_policies({}, {}).items():
        rig.namespace.policy(policy, name)
    for number in range(pods):
        rig.namespace.create_pod(f"resident-{number}", pod_spec(rig.host.name))
    wait_for("the pods to run", lambda: _all_run(rig), 600, pause=1)
    time.sleep(_SETTLE)

    root = Path(f"/proc/{rig.host.pid}/root")
    daemon = root / "proc" / (root / "run/lab/daemon.pid").read_text().strip()
    before = processes.cpu_seconds(daemon)
    time.sleep(idle_seconds)
    results = {
        "pods": pods,
        "cores": round((processes.cpu_seconds(daemon) - before) / idle_seconds, 4),
        "megabytes": processes.megabytes(daemon),
        "threads": len(list((daemon / "task").iterdir())),
    }
    with ThreadPoolExecutor(LARGE_REQUESTS) as threads:
        list(threads.map(_send_large_request, [root / "run/kuryr/kuryr-daemon.sock"] * LARGE_REQUESTS))
    results["peak_megabytes"] = processes.megabytes(daemon, peak=True)
    rig.namespace.delete_policies()
    rig.clear()
    return results


def _all_run(rig: Rig) -> bool:
    return {pod["status"]["phase"] for pod in rig.namespace.read_pods()} == {"Running"}


def _send_large_request(path: Path) -> None:
    with socket.socket(socket.AF_UNIX) as daemon:
        daemon.connect(str(path))
        daemon.sendall(b"POST /addNetwork HTTP/1.0\r\nContent-Length: %d\r\n\r\n%s" % (len(_LARGE_BODY), _LARGE_BODY))
        daemon.recv(1024)
