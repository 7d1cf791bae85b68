"""A pod that calls a Service again and again, for as long as a test lasts."""

from dataclasses import dataclass

from tests.support.waiting import eventually
from tests.support.workloads import Pod


@dataclass(frozen=True)
class SteadyCalls:
    pod: Pod

    @classmethod
    def start(cls, namespace, name, node, url):
        """Its log begins with the first answer."""
        call = f"timeout 10 wget -qO- {url}"
        loop = f"trap exit TERM; until {call} 2>/dev/null; do sleep 0.2; done; "
        loop += f'while sleep 0.3; do {call} || echo "failed at $(date +%T)"; done'
        calls = cls(namespace.pod(name, node, container={"command": ["sh", "-c", loop]}, restartPolicy="Never"))
        eventually(calls._log)
        return calls

    def failures(self):
        """Those so far, once a call made after this one has ended."""
        so_far = len(self._log())
        eventually(lambda: len(self._log()) > so_far + 1)
        return [line for line in self._log() if line.startswith("failed")]

    def _log(self):
        return self.pod.lab.kube.exchange("GET", f"{self.pod.path}/log")[1].splitlines()
