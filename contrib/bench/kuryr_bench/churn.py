"""What a steady stream of short Jobs costs Neutron and Kubernetes, with default options and ten policies."""

import time
from typing import Any

from kuryr_lab import paths
from kuryr_lab.pods import pod_spec
from kuryr_lab.tasks import LabError, wait_for

from . import calls
from .policies import ten_policies
from .rig import Rig

_JOB_SECONDS, _JOBS_A_SECOND = 5, 1.5
_LEAD_IN = 30  # a port is back in its pool this long after its Job began
_SPARE = 13


def measure(rig: Rig, seconds: int) -> dict[str, Any]:
    rig.fill(round(_JOBS_A_SECOND * _LEAD_IN) + _SPARE, {})
    rig.use_product({})
    rig.wait_until_quiet()
    rig.use_kubelet(True)
    for name, policy in ten_policies({}, {}).items():  # The last has every pod as a peer.
        rig.namespace.policy(policy, name)
    api, path = rig.namespace.api, f"/apis/batch/v1/namespaces/{rig.namespace.name}/jobs"
    spec = {"template": {"spec": pod_spec(rig.host.name, _JOB_SECONDS)}, "backoffLimit": 0}

    def stream(duration: float) -> int:
        began, count = time.monotonic(), round(duration * _JOBS_A_SECOND)
        for number in range(1, count + 1):
            api.post(path, {"metadata": {"generateName": "job-"}, "spec": spec})
            time.sleep(max(0, began + number / _JOBS_A_SECOND - time.monotonic()))
        return count

    stream(_LEAD_IN)
    neutron, kubernetes = calls.follow(paths.NEUTRON_ACCESS_LOG), calls.follow(paths.AUDIT_LOG)
    jobs = stream(seconds)
    results = {
        "pods": jobs,
        "seconds": seconds,
        "neutron_calls": calls.neutron_calls(neutron()),
        "kubernetes_writes": calls.writes(calls.kubernetes_calls(kubernetes())),
    }

    def phases() -> set[str]:
        return {pod["status"]["phase"] for pod in rig.namespace.read_pods()}

    wait_for("the Jobs to end", lambda: phases() <= {"Succeeded", "Failed"})
    if "Failed" in phases():
        raise LabError("a Job failed")
    api.delete(path, {"propagationPolicy": "Background"})
    rig.namespace.delete_policies()
    rig.clear()
    return results
