"""The alert rules and the dashboard, against a real Prometheus that scrapes the product."""

import json
import re

import pytest
import yaml

from contrib.lab.kuryr_lab import addresses
from contrib.lab.kuryr_lab.api import Api
from contrib.lab.kuryr_lab.paths import CHECKOUT
from contrib.lab.kuryr_lab.services import Service, answers
from kuryr_pool.policy.coverage import MODE_ANNOTATION
from tests.support.policies import DENY_ALL
from tests.support.waiting import eventually

MONITORING = CHECKOUT / "contrib/monitoring"
RULES = [
    rule for group in yaml.safe_load((MONITORING / "alerts.yaml").read_text())["groups"] for rule in group["rules"]
]
PANELS = json.loads((MONITORING / "dashboard.json").read_text())["panels"]
MANUAL = (CHECKOUT / "docs/monitoring.md").read_text()
ADDRESS = f"{addresses.CONTROL}:9090"


@pytest.fixture
def query(lab, tmp_path):
    """Starts Prometheus, and gives the series that an expression has now."""
    lab.configure(network_policy__audit_namespaces="*")
    targets = [f"{addresses.CONTROL}:9654", *(f"{addresses.management(node)}:9655" for node in lab.info["nodes"])]
    config = {
        "global": {"scrape_interval": "1s"},
        "rule_files": [str(MONITORING / "alerts.yaml")],
        "scrape_configs": [{"job_name": "kuryr", "static_configs": [{"targets": targets}]}],
    }
    (tmp_path / "config.yaml").write_text(json.dumps(config))
    command = ["prometheus", f"--config.file={tmp_path}/config.yaml", f"--storage.tsdb.path={tmp_path}/data"]
    ready = answers(f"http://{ADDRESS}/-/ready")
    prometheus = Service("prometheus", lab.control, [*command, f"--web.listen-address={ADDRESS}"], ready=ready)

    def ask(expression):
        expression = expression.replace("$__rate_interval", "5m")
        return Api(f"http://{ADDRESS}/api/v1").get("/query", query=expression)["data"]["result"]

    try:
        prometheus.start()
        eventually(lambda: len(ask("up == 1")) == len(targets))
        yield ask
    finally:
        prometheus.stop()


def test_each_alert_fires_when_it_should_and_not_before(lab):
    cases = yaml.safe_load((MONITORING / "alerts_test.yaml").read_text())["tests"]
    fired = {check["alertname"] for case in cases for check in case["alert_rule_test"] if "exp_alerts" in check}
    assert fired == {rule["alert"] for rule in RULES}
    lab.control.run("promtool", "test", "rules", MONITORING / "alerts_test.yaml")


def test_each_alert_has_a_runbook_entry():
    assert re.findall(r"^### (\w+)$", MANUAL, re.MULTILINE) == [rule["alert"] for rule in RULES]


def test_the_dashboard_the_alerts_and_the_manual_fit_what_the_product_exports(query, namespace, make_namespace):
    def without_data(expressions):
        return [expression for expression in expressions if not query(expression)]

    for one in (namespace, make_namespace(annotations={MODE_ANNOTATION: "audit"})):
        one.policy(DENY_ALL)
        one.pod("isolated", "node1")
    # Twice, since a rate needs two samples of a series that the first pod may only have begun.
    for name in ("first", "second"):
        namespace.pod(name, "node1").delete()

    panels = [target["expr"] for panel in PANELS for target in panel["targets"]]
    alerts = {name for rule in RULES for name in re.findall(r"kuryr_\w+", rule["expr"])}

    def all_have_data():
        assert without_data([*panels, *alerts]) == []
        return True

    eventually(all_have_data, interval=1)
    exported = {series["metric"]["__name__"] for series in query('{__name__=~"kuryr_.*", __name__!~".*_created"}')}
    exported -= {name.replace("_bucket", part) for name in exported for part in ("_sum", "_count") if "_bucket" in name}
    assert {name.removesuffix("_bucket") for name in exported} == set(
        re.findall(r"^\| `(kuryr_\w+)", MANUAL, re.MULTILINE)
    )
    assert [series["value"][1] for series in query("sum(kuryr_controller_leader)")] == ["1"]
    assert query('sum(increase(kuryr_cni_request_duration_seconds_count{command="ADD", error="False"}[5m])) >= 1')
    assert query('sum(increase(kuryr_pool_requests_total{result=~"hit|miss"}[5m])) >= 1')
    assert query('kuryr_neutron_request_duration_seconds_count{result="ok"} > 0')
