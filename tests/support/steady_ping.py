"""A pod that pings another for as long as a test lasts."""

import re
from dataclasses import dataclass

from tests.support.waiting import eventually
from tests.support.workloads import Pod


@dataclass(frozen=True)
class SteadyPing:
    pod: Pod

    @classmethod
    def start(cls, namespace, node, target, interval=0.05):
        container = {"command": ["ping", "-i", str(interval), target.ip]}
        return cls(namespace.pod(f"ping-{target.name}", node, container=container, restartPolicy="Never"))

    def lost(self):
        """The sequence numbers that got no answer, once a ping sent after this call has had one."""
        so_far = len(self._answered())
        eventually(lambda: len(self._answered()) > so_far + 1)
        answered = self._answered()
        return sorted(set(range(max(answered))) - answered)

    def _answered(self):
        log = self.pod.lab.kube.exchange("GET", f"{self.pod.path}/log")[1]
        return {int(number) for number in re.findall(r"seq=(\d+)", log)}
