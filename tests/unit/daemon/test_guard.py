"""Whatever deletes or overwrites is called from the guard alone."""

import ast
import re
from pathlib import Path

from kuryr_pool import daemon

ROOT = Path(daemon.__file__).parent
DESTROYS = re.compile(
    r"links\.delete|netns\.remove|addressing\.remove_\w+|conntrack\.forget|.*switch\.(remove|flush_\w+)"
    r"|.*rules\.remove|os\.(remove|rename|replace)|.*\.(unlink|rmdir|rmtree|write_text|write_bytes)|open"
)


def test_only_the_guard_makes_a_call_that_destroys():
    callers = {
        path.relative_to(ROOT).parts[0]
        for path in ROOT.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Call) and DESTROYS.fullmatch(ast.unparse(node.func))
    }

    assert callers == {"guard", "kernel"}
