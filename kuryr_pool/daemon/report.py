"""The node's links, rules and log, for a bug report. Only the controller can ask."""

import json
import time
from concurrent.futures import Future
from http import HTTPStatus
from wsgiref.types import WSGIApplication

from kuryr_pool.daemon.agent import Agent
from kuryr_pool.daemon.errors import NodeError
from kuryr_pool.daemon.guard.forwarding import POLICY_TABLE, TABLE
from kuryr_pool.daemon.kernel import nftables
from kuryr_pool.model import report_token
from kuryr_pool.runtime import logs
from kuryr_pool.runtime.server import Reply, deferred

_LONGEST = 1 << 20  # characters of one program's output
_COMMANDS = {
    "kernel.txt": ["uname -srvm", "nft --version"],
    "links.txt": ["ip -details -statistics link", "ip address", "ip neighbour", "ip neighbour show proxy"],
    "routes.txt": ["ip -4 rule", "ip -6 rule", "ip route show table all"],
    "nftables.txt": [
        "nft list chains",
        *(f"nft list table {table}" for table in (f"ip {TABLE}", f"ip6 {TABLE}", f"inet {POLICY_TABLE}")),
    ],
}


def report_application(agent: Agent) -> WSGIApplication:
    def begin(method: str, path: str, token: bytes | None) -> Future[Reply]:
        if token and (key := agent.signing_key) and report_token.is_valid(token, key, time.time()):
            return agent.calls.call(_report)
        refusal: Future[Reply] = Future()
        refusal.set_result(Reply(HTTPStatus.FORBIDDEN, b"it has no inventory, or its clock is not the controller's"))
        return refusal

    return deferred(begin, report_token.MAX_LENGTH)


def _report() -> Reply:
    files = {name: "".join(map(_output, commands)) for name, commands in _COMMANDS.items()}
    return Reply(HTTPStatus.OK, json.dumps(files | {"daemon.log": logs.recent()}).encode(), "application/json")


def _output(command: str) -> str:
    try:
        output = nftables.run(*command.split())[:_LONGEST]
    except NodeError as error:
        output = f"{error}\n"
    return f"$ {command}\n{output}\n"
