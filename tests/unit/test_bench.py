"""The benchmark's arithmetic and reports. No test here judges a speed."""

import json
from collections import Counter

import pytest
from kuryr_bench import calls, demand, tables, targets
from kuryr_bench.cli import main


def starts(measure="Running", **seconds):
    """Each contender has the last pod's seconds in each repeat of each run."""
    samples = [
        {"run": run, "contender": name, "measure": measure, "seconds": [0.1] * 49 + [last]}
        for name, runs in seconds.items()
        for run, lasts in enumerate(runs)
        for last in lasts
    ]
    return {"samples": samples, "api_load": 0, "bulk_create": {"pods": 50, "seconds": [19, 20, 40]}}


def test_a_burst_is_judged_by_its_last_pod_in_the_median_repeat():
    [warm] = targets.verdicts({"metal": starts(floor=[[9, 10, 30]], warm=[[1, 12, 13]])})
    assert (warm.value, warm.met) == (1.2, False)


def test_a_ratio_is_taken_within_each_run_and_the_median_run_counts():
    [warm] = targets.verdicts({"metal": starts(floor=[[10], [20], [40]], warm=[[9], [30], [20]])})
    assert (warm.value, warm.figures) == (0.9, "20,000 / 20,000 ms; 0.90, 1.50, 0.50")


def test_a_cold_burst_is_judged_beside_the_same_runs_bulk_create():
    median, last = targets.verdicts({"metal": starts("first packet", cold=[[38], [24], [40]])})
    assert (median.met, last.value, last.met) == (True, 1.2, False)


def test_nested_figures_are_held_to_no_target():
    assert not list(targets.verdicts({"nested": starts(floor=[[10]], warm=[[12]])}))


def test_throughput_must_reach_its_target_from_below():
    assert [next(targets.verdicts({"throughput": {"pods": [rate], "veths": [100]}})).met for rate in (94, 96)] == [
        False,
        True,
    ]


def test_calls_are_counted_once_and_only_writes_as_writes():
    def event(verb, stage="ResponseComplete", **target):
        return json.dumps({"verb": verb, "stage": stage, "objectRef": target})

    lines = [event("watch", stage, resource="pods") for stage in ("ResponseStarted", "ResponseComplete")]
    counted = calls.kubernetes_calls([*lines, event("patch", resource="portinventories", subresource="status")])
    assert counted == Counter({"watch pods": 1, "patch portinventories/status": 1})
    assert calls.writes(counted) == Counter({"patch portinventories/status": 1})


def test_only_the_products_neutron_calls_count():
    lines = ["1 GET /v2.0/ports?id=a 200 3 openstacksdk/4", "2 PUT /v2.0/ports/a 200 3 openstacksdk/4"]
    assert calls.neutron_calls([*lines, "3 GET /v2.0/ports 200 3 kuryr-lab"]) == {"GET ports": 1, "PUT ports": 1}


def test_a_demand_window_meets_a_repeated_burst_that_the_fixed_rule_misses():
    trace = [(start, 30.0) for start in (0, 400) for _ in range(20)]
    fixed, following = (demand.replay(trace, 500, demand.RULES[rule]) for rule in ("min 5", "window 900 s"))
    assert fixed["hit_rate"] < 0.5 < following["hit_rate"] < 1
    assert fixed["idle_ports"] < following["idle_ports"]


def test_a_report_is_made_from_stored_results(tmp_path, capsys):
    (tmp_path / "results.json").write_text(json.dumps({"metal": {"data": starts(floor=[[10]], warm=[[12]])}}))
    assert main(["report", "--output", str(tmp_path)]) == 0
    assert "| 12,000 / 10,000 ms | 1.20 | ≤ 1 | **missed** |" in capsys.readouterr().out
    assert (tmp_path / "metal.png").read_bytes().startswith(b"\x89PNG")


def test_a_file_that_holds_no_results_is_left_alone(tmp_path, capsys):
    (tmp_path / "results.json").write_text("mine")
    assert main(["demand", "--output", str(tmp_path)]) == 1
    assert "does not hold results" in capsys.readouterr().err
    assert (tmp_path / "results.json").read_text() == "mine"


@pytest.mark.parametrize("words", [["metl"], ["--variant", "warm"], ["--variant", "a.b=c"], ["--api-load=-1"]])
def test_a_wrong_command_line_is_refused(words):
    with pytest.raises(SystemExit, match="2"):
        main(words)


def test_a_page_gets_new_tables_and_keeps_the_rest():
    page = "a\n<!-- bench: throughput -->\nold\n<!-- end -->\nb\n<!-- bench: scale -->\nkept\n<!-- end -->\n"
    filled = tables.fill_in(page, {"throughput": {"pods": [94], "veths": [100]}})
    assert "old" not in filled
    assert filled.endswith("| veths | 100 | 100 | 100 |\n<!-- end -->\nb\n<!-- bench: scale -->\nkept\n<!-- end -->\n")
