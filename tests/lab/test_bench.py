"""The benchmark runs, at its smallest, and leaves the lab as it was. No test here judges a speed."""

import json
import subprocess
import sys

import pytest

from contrib.lab.kuryr_lab import paths
from tests.support.other_labs import replaced

PARTS = "metal cold churn policy claims connections throughput footprint density failover join kuryr scale limit"


def bench(folder, *words):
    program = paths.CHECKOUT / "contrib/bench/bench"
    subprocess.run([sys.executable, program, *words, "--profile=smoke", f"--output={folder}"], check=True)
    return {part: result["data"] for part, result in json.loads((folder / "results.json").read_text()).items()}


@pytest.mark.long
def test_the_floor_and_a_warm_pool_are_timed_to_their_first_packet(lab, namespace, tmp_path):
    lab.configure()
    samples = bench(tmp_path, "metal", "--measure=first-packet", "--contenders", "floor", "warm")["metal"]["samples"]
    assert sorted((one["contender"], len(one["seconds"])) for one in samples) == [
        (contender, pods) for contender in ("floor", "warm") for pods in (1, 1, 2)
    ]
    assert namespace.pod("afterwards", "node1").port["binding:host_id"] == "node1"


@pytest.mark.long
@pytest.mark.parametrize("part", [*PARTS.split(), pytest.param("nested", marks=pytest.mark.vm)])
def test_each_part_gives_results_and_a_table(lab, tmp_path, part):
    lab.configure()
    assert bench(tmp_path, part)[part]
    assert "| --- |" in (tmp_path / "results.md").read_text()


@pytest.mark.long
@pytest.mark.timeout(1200)
def test_ml2_ovs_is_timed_between_the_floor_and_noop(lab, tmp_path):
    with replaced(lab, "--backend=ovs", "--nodes=1"):
        samples = bench(tmp_path, "ovs")["ovs"]["samples"]
    assert {one["contender"] for one in samples} == {"floor", "warm", "noop"}
    assert "of noop's" in (tmp_path / "results.md").read_text()
