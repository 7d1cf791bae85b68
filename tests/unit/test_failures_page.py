import importlib
import pkgutil
import re
from pathlib import Path

import kuryr_pool
from kuryr_pool.model.proof import Proof

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/failures.md").read_text()


def test_every_test_that_the_page_of_failures_names_exists():
    named = set(re.findall(r"`(test_\w+)`", PAGE))
    defined = {name for path in ROOT.glob("tests/**/*.py") for name in re.findall(r"def (test_\w+)", path.read_text())}
    assert named
    assert named - defined == set()


def descendants(base):
    return {one for child in base.__subclasses__() for one in (child, *descendants(child))}


def test_every_kind_of_proof_is_named_in_the_list_of_calls_that_destroy():
    for module in pkgutil.walk_packages(kuryr_pool.__path__, "kuryr_pool."):
        importlib.import_module(module.name)
    proofs = {one.__name__ for one in descendants(Proof) if one.__module__.startswith("kuryr_pool.")}
    section = PAGE.partition("\n## Destroying needs proof\n")[2].partition("\n## ")[0]
    assert {"Retired", "Trial", "Unchanged"} <= proofs
    assert {name for name in proofs if f"`{name}`" not in section} == set()
