"""Time `kuryr-pool usage` as an operator would: the whole command, over whatever namespaces and profiles there are."""

import json
import sys
import time
from pathlib import Path

from kuryr_lab.tasks import run

from kuryr_pool.management.usage.results import GROUPINGS


def ask(folder: Path) -> tuple[dict[str, float], dict[str, int]]:
    """Return the seconds for each grouping's table, and the total of the ports."""
    command = [str(Path(sys.executable).with_name("kuryr-pool")), "usage", f"--config-file={folder}/kuryr.conf"]
    seconds = {}
    for by in GROUPINGS:
        began = time.monotonic()
        run([*command, f"--by={by}"])
        seconds[by] = round(time.monotonic() - began, 2)
    return seconds, json.loads(run([*command, "--output=json"]).stdout)["total"]
