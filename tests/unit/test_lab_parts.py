"""The parts of `lab test` leave no test out, and their results are counted as pytest counts them."""

import itertools
import subprocess
import sys
import tomllib
from pathlib import PurePath

import pytest

from contrib.lab.kuryr_lab import paths, results
from contrib.lab.kuryr_lab.parts import IN_LANES, PARTS

DECLARED = tomllib.loads((paths.CHECKOUT / "pyproject.toml").read_text())["tool"]["pytest"]["ini_options"]["markers"]
MARKS = [line.partition(":")[0] for line in DECLARED]


def parts_with(file, marks):
    def covers(part):
        ignored = [word.removeprefix("--ignore=") for word in part.paths if word.startswith("--ignore=")]
        return PurePath(file).is_relative_to(part.paths[0]) and not any(map(PurePath(file).is_relative_to, ignored))

    # pytest's expressions of marks are Python's.
    truth = {mark: mark in marks for mark in MARKS}
    return [name for name, part in PARTS.items() if covers(part) and eval(part.marks, truth)]


@pytest.mark.parametrize("file", ["lab/test_a.py", "lab/test_bench.py", "unit/test_a.py", "node/a.py", "new/a.py"])
def test_every_test_is_in_a_part_and_every_short_one_in_exactly_one_lane(file):
    for lane, vm, long in itertools.product(["", "second_lab", "third_lab"], ["", "vm"], ["", "long"]):
        parts = parts_with(f"tests/{file}", {lane, vm, long})
        assert parts
        assert sum(part in IN_LANES for part in parts) == (0 if long else 1)


def test_the_table_counts_each_outcome_and_names_a_part_that_did_not_run(tmp_path, monkeypatch):
    monkeypatch.setattr(paths, "RESULTS", tmp_path)
    (tmp_path / "test_sample.py").write_text(
        "import pytest\n"
        "@pytest.mark.parametrize('n', range(4))\n"
        "def test_three_pass(n): assert n\n"
        "def test_error(no_such_fixture): pass\n"
        "def test_skip(): pytest.skip()\n"
    )
    report = f"--junit-xml={results.report_of('unit')}"
    subprocess.run([sys.executable, "-m", "pytest", "-c", "/dev/null", "--rootdir=.", report], cwd=tmp_path)

    rows = [line.split() for line in results.table(["unit", "vm", "unit"]).splitlines()]

    unit = ["unit", "3", "2", "1"]
    assert [row[:4] for row in rows[1:]] == [unit, ["vm", "did", "not", "run"], unit, ["all", "6", "4", "2"]]
