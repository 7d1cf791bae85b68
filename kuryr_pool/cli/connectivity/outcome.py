"""What is tried, and how it went."""

from dataclasses import dataclass

PASSES, FAILS = "ok", "failed"

START, PROBE = "pods start", "probe"
ON_ONE_NODE, ACROSS_NODES, FULL_SIZE = "pod to pod", "pod to pod, across", "full-size packets"
SERVICE, DNS, API, NODE_PORT, DENY_POLICY = "Service", "DNS", "Kubernetes API", "NodePort", "deny policy"


@dataclass(frozen=True)
class Outcome:
    check: str
    source: str  # the nodes of the two ends
    target: str
    result: str
    cause: str | None = None  # the likely one
