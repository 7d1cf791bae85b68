"""The likely cause of a failure: what the controller knows, and else what the other checks leave."""

import functools
from collections.abc import Collection
from typing import TypeVar

from kuryr_pool.cli.connectivity import outcome
from kuryr_pool.cli.errors import CommandError
from kuryr_pool.cli.output import Names
from kuryr_pool.cli.session import Session
from kuryr_pool.management.results import ClusterStatus, Explanation, Reach
from kuryr_pool.model.reading import Json

T = TypeVar("T")
_LEADER_ANSWERS_WITHIN = 5.0
_GUESSES = {
    outcome.PROBE: "The kubelet on {source} does not reach its own pod: see whether the node's firewall rejects kpod*",
    outcome.ON_ONE_NODE: "See the switch and the firewall of {source}: such packets pass nothing else",
    outcome.ACROSS_NODES: (
        "Nothing passes between {source} and {target}: see the tunnels between their hosts, and that ovn-controller or "
        "Neutron's agent runs on both"
    ),
    outcome.FULL_SIZE: "Small packets pass and large ones do not: the network's MTU is above what the hosts carry",
    outcome.SERVICE: "The pod answers and its Service does not: see kube-proxy on {source}",
    outcome.DNS: "Services work and names do not: see the cluster's DNS server, and that its groups admit every pod",
    outcome.API: "Other Services work: see the way from {source} to the endpoints of the Service default/kubernetes",
    outcome.NODE_PORT: "See kube-proxy and the gateway port of {target}, and that its firewall lets NodePorts in",
    outcome.DENY_POLICY: "The call got through: {source} does not enforce policies, or the namespace is in audit mode",
}
# A check fails whenever one of these does.
_NEEDS = {
    outcome.ACROSS_NODES: (outcome.ON_ONE_NODE,),
    outcome.FULL_SIZE: (outcome.ON_ONE_NODE, outcome.ACROSS_NODES),
    outcome.SERVICE: (outcome.ON_ONE_NODE, outcome.ACROSS_NODES),
    outcome.DNS: (outcome.SERVICE,),
    outcome.API: (outcome.SERVICE,),
    outcome.NODE_PORT: (outcome.ON_ONE_NODE, outcome.ACROSS_NODES),
}


class Causes:
    def __init__(self, session: Session) -> None:
        self._session = session
        self.silence: str | None = None  # why the controller cannot be asked

    def ask(self, operation: str, returns: type[T], arguments: Json | None = None) -> T | None:
        if self.silence is None:
            try:
                return self._session.call(operation, returns, arguments, patience=_LEADER_ANSWERS_WITHIN)
            except CommandError as error:
                self.silence = str(error) if operation == "status" else None
        return None

    def of_start(self, pod: str, document: Json, last_warning: str | None) -> str:
        status = document.get("status", {})
        for state in (one["state"] for one in status.get("containerStatuses", ())):
            if is_about_the_image(state):
                said = state.get("waiting") or state["terminated"]
                return f"Name an image with busybox in --image: {said.get('message') or said.get('reason')}"
        if (answer := self.ask("explain", Explanation, {"subject": pod})) and answer.troubles:
            return Names(answer).within("; ".join(map(str, answer.troubles)))
        said = status.get("message") or last_warning or (answer.summary if answer else None)
        return "; ".join(filter(None, [said, self.silence])) or "See the kubelet there"

    def of_call(
        self, check: str, source: str, target: str, way: tuple[str, str] | None, failed: Collection[str]
    ) -> str:
        """`way` is what to ask `reach`, and `failed` are the checks that have failed from the same node."""
        if earlier := next((one for one in _NEEDS.get(check, ()) if one in failed), None):
            return f'As for "{earlier}"'
        return (
            self._trouble_on(source, target)
            or (way and self._denial(*way))
            or _GUESSES[check].format(source=source, target=target)
        )

    def _trouble_on(self, *nodes: str) -> str | None:
        status = self._status
        found = [one for one in status.troubles if set(nodes).intersection(one.subjects)] if status else []
        return Names(status).within(found[0]) if status and found else None

    @functools.cached_property
    def _status(self) -> ClusterStatus | None:
        return self.ask("status", ClusterStatus)

    def _denial(self, source: str, destination: str) -> str | None:
        answer = self.ask("reach", Reach, {"source": source, "destination": destination})
        if answer is None or answer.allowed:
            return None
        step = next((step for path in answer.paths for step in path.steps if not step.allowed), None)
        if step is None:
            return f"{destination.rpartition(':')[0]}: {answer.summary}"
        reason, fix = (
            Names(answer).within(step.reason),
            f". Fix: {step.fix}" if step.fix and "\n" not in step.fix else "",
        )
        return f"The {step.filter} of {step.end} drops it at {step.direction}: {reason}{fix}"


def of_other_family(version: int) -> str:
    return (
        f"The pods have no IPv{version} address, and that is the cluster's first family of Services: add an "
        f"IPv{version} subnet to pod_subnets"
    )


def is_about_the_image(state: Json) -> bool:
    """Whether a container's state shows that it cannot be pulled, or lacks the programs."""
    waiting, ended = state.get("waiting", {}), state.get("terminated", {})
    return "Image" in waiting.get("reason", "") or ended.get("exitCode") in (127, 128)
