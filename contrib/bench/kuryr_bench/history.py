"""Questions to a week's history of a million holdings, on a real API server and controller."""

import json
import random
import sys
import tempfile
import time
import uuid
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from ipaddress import IPv4Address
from itertools import islice
from pathlib import Path
from typing import Any

from kuryr_lab import install
from kuryr_lab.files import write_ini
from kuryr_lab.tasks import LabError, run, say, wait_for

from kuryr_pool.history.archive import PAGES
from kuryr_pool.model.history_page import MOST_HOLDINGS, Cover, dump_page, extended_index
from kuryr_pool.model.holding import Holding
from kuryr_pool.model.times import time_text

from . import processes
from .scale import servers

HOLDINGS = 1_000_000
_SPAN = 6 * 86_400_000  # within the 7 days that are kept, however long the run takes
_PORTS, _NODES, _APPS = 10_000, 1000, 2000
_BUSY_PORTS = 10  # have a tenth of the holdings, so that their addresses are in every page
_REPEATS = 5


def measure() -> dict[str, Any]:
    install.install_stack()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        stack.enter_context(servers.private_network())
        server, way_there, _ = stack.enter_context(servers.kubernetes(folder))
        command = servers.controller_command(folder, stack.enter_context(servers.neutron(takes_time=False)), way_there)
        write_ini(folder / servers.OPTIONS, {})

        def ask(*words: str) -> Any:
            program = Path(sys.executable).with_name("kuryr-pool")
            done = run([program, f"--config-file={folder}/kuryr.conf", "--output=json", *words], check=False)
            return None if done.returncode else json.loads(done.stdout)

        def wait_for_controller() -> float:
            began = time.monotonic()
            wait_for("the controller", lambda: (folder / "manage.sock").exists() and ask("history", "none"), 120)
            return time.monotonic() - began

        def timed(words: Sequence[str], wanted: Holding) -> float:
            began, answer = time.monotonic(), ask(*words)
            if not answer or wanted.uid not in [one["uid"] for one in answer["holdings"]]:
                raise LabError(f"kuryr-pool {' '.join(words)} does not name pod {wanted.uid}")
            return time.monotonic() - began

        with servers.program(folder, command) as controller:
            start_empty = wait_for_controller()
            megabytes_empty = processes.megabytes(controller, peak=True)
        server.delete(PAGES)
        say(f"Storing {HOLDINGS:,} holdings")
        stored_bytes, samples, last = _fill(server)
        with servers.program(folder, command) as controller:
            start = wait_for_controller()
            seconds = {
                name: [timed(words, wanted) for words, wanted in cases]
                for name, cases in _questions(samples, last).items()
            }
            megabytes = processes.megabytes(controller, peak=True)
    return {
        "holdings": HOLDINGS,
        "stored_megabytes": stored_bytes / 1e6,
        "seconds": seconds,
        "start_seconds": {"empty": start_empty, "full": start},
        "peak_megabytes": {"empty": megabytes_empty, "full": megabytes},
    }


def _fill(server: Any) -> tuple[int, list[Holding], dict[str, Holding]]:
    """Return the bytes stored, one holding of each page, and the last holding of each port."""
    holdings, size, samples, after = _holdings(), 0, [], 0
    last: dict[str, Holding] = {}
    for number in range(1, HOLDINGS // MOST_HOLDINGS + 1):
        rows = list(islice(holdings, MOST_HOLDINGS))
        until = rows[-1].ended or 0
        page = dump_page(Cover(number, after, until, until, index=extended_index(Cover(number, 0).index, rows)), rows)
        size += len(json.dumps(server.post(PAGES, page)))
        busiest, _ = Counter(row.port for row in rows).most_common(1)[0]
        samples += [rows[0], next(row for row in rows if row.port == busiest)]
        last |= {row.port: row for row in rows}
        after = until
    return size, samples, last


def _questions(samples: list[Holding], last: dict[str, Holding]) -> dict[str, list[tuple[list[str], Holding]]]:
    """Each with a holding that its answer must have. The oldest page is always asked for."""
    step = len(samples) // _REPEATS
    usual, busy = samples[::step], samples[1::step]

    def then(holding: Holding) -> str:
        return f"--at={time_text((holding.began + (holding.ended or 0)) // 2)}"

    return {
        "explain ADDRESS --at": [(["explain", one.addresses[0], then(one)], one) for one in usual],
        "explain ADDRESS --at, in every page": [(["explain", one.addresses[0], then(one)], one) for one in busy],
        "explain MAC --at": [(["explain", one.mac, then(one)], one) for one in usual],
        "history POD": [(["history", f"{one.namespace}/{one.pod}"], one) for one in usual],
        "history ADDRESS": [(["history", one.addresses[0]], last[one.port]) for one in usual],
        "history ADDRESS, in every page": [(["history", one.addresses[0]], last[one.port]) for one in busy],
    }


def _holdings() -> Iterator[Holding]:
    """In the order of their ends. A port's pod has had it for most of the time since the last: seconds to hours."""
    chance = random.Random(1)

    def an_id() -> str:
        return str(uuid.UUID(int=chance.getrandbits(128), version=4))

    first, network = int(time.time() * 1000) - _SPAN, an_id()
    ports = [(an_id(), f"fa:16:3e:{chance.randbytes(3).hex(':')}") for _ in range(_PORTS)]
    apps = [(f"team-{app % 200}", f"app-{app}-{chance.randbytes(5).hex()}") for app in range(_APPS)]
    free_since = [first] * _PORTS
    for count in range(1, HOLDINGS + 1):
        number = chance.randrange(_BUSY_PORTS if count % 10 == 5 else _PORTS)
        (port, mac), (namespace, app), ended = ports[number], chance.choice(apps), first + count * _SPAN // HOLDINGS
        began, free_since[number] = free_since[number] + (ended - free_since[number]) // 10, ended
        address, pod = str(IPv4Address("10.128.0.2") + number), f"{app}-{chance.getrandbits(20):05x}"
        node = f"node-{number % _NODES}"
        yield Holding(port, mac, (address,), network, node, namespace, pod, an_id(), "eth0", began, ended)
