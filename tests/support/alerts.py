"""The shipped alerts, against what the lab's controller exports."""

import json

import yaml

from contrib.lab.kuryr_lab.paths import CHECKOUT

ALERTS = CHECKOUT / "contrib/monitoring/alerts.yaml"
RULES = {rule["alert"]: rule for group in yaml.safe_load(ALERTS.read_text())["groups"] for rule in group["rules"]}


def check_that_it_fires(lab, folder, alert, labels, value):
    """Give promtool what the controller exports now, and the alert's own expression."""
    exported = [line.rpartition(" ") for line in lab.http("control", 9654, "/metrics").splitlines()]
    series = [{"series": name, "values": figure} for name, _, figure in exported if name.startswith("kuryr_")]
    check = {"expr": RULES[alert]["expr"], "eval_time": "0m", "exp_samples": [{"labels": labels, "value": value}]}
    case = {"interval": "1m", "input_series": series, "promql_expr_test": [check]}
    (folder / "case.yaml").write_text(json.dumps({"tests": [case]}))
    lab.control.run("promtool", "test", "rules", folder / "case.yaml")
