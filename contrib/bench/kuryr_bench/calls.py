"""The product's calls, counted from the servers' own logs."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

_WRITES = ("create", "update", "patch", "delete", "deletecollection")


def follow(log: Path) -> Callable[[], list[str]]:
    """Return a function that gives the whole lines written from now on."""
    start = log.stat().st_size

    def written() -> list[str]:
        with log.open("rb") as file:
            if start:  # It may lie within a line that was being written.
                file.seek(start - 1)
                file.readline()
            return [line.decode() for line in file if line.endswith(b"\n")]

    return written


def kubernetes_calls(audit_lines: Iterable[str]) -> Counter[str]:
    """By verb and resource. A watch is logged when it starts and when it ends, and counts once."""
    calls: Counter[str] = Counter()
    for event in map(json.loads, audit_lines):
        if event["stage"] == ("ResponseStarted" if event["verb"] == "watch" else "ResponseComplete"):
            target = event.get("objectRef", {})
            calls[f"{event['verb']} {'/'.join(filter(None, map(target.get, ('resource', 'subresource'))))}"] += 1
    return calls


def writes(calls: Mapping[str, int]) -> Counter[str]:
    return Counter({call: count for call, count in calls.items() if call.split()[0] in _WRITES})


def neutron_calls(access_lines: Iterable[str]) -> Counter[str]:
    """By method and collection."""
    requests = (line.split()[1:3] for line in access_lines if "openstacksdk" in line)
    return Counter(f"{method} {uri.removeprefix('/v2.0/').replace('?', '/').split('/')[0]}" for method, uri in requests)
