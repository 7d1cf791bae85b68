"""A pod is told when its hostPort or its bandwidth annotations will not work."""

import pytest

INGRESS, EGRESS = "kubernetes.io/ingress-bandwidth", "kubernetes.io/egress-bandwidth"
BOTH = ("portmap", "bandwidth")


@pytest.mark.parametrize(
    ("chained", "reasons"), [(BOTH, set()), (("portmap",), {"BandwidthIgnored"}), (("bandwidth",), {"HostPortIgnored"})]
)
def test_each_needs_its_plugin_and_no_gateway(world, chained, reasons):
    world.start(chained_plugins=chained, enabled=False)
    pod = world.start_pod(annotations={EGRESS: "10M"}, containers=[{"ports": [{"hostPort": 80}]}])
    assert pod.events.keys() == reasons


def test_a_bandwidth_is_a_quantity_from_1k_to_1p(world):
    causes = {
        **dict.fromkeys(("1k", "1P", "999.5", "1.5Gi", "+1e3", "1E6", ".5M"), ""),
        **dict.fromkeys(
            ("", "10K", "10Mbit", "10 M", "10M\n", "1_000", "NaN", "1e3k", "1e" + "9" * 30), "not a quantity"
        ),
        **dict.fromkeys(("999", "0", "-10M", "10m"), "below 1k"),
        **dict.fromkeys(("1Pi", "1E", "1e99999"), "above 1P"),
    }
    world.start(chained_plugins=BOTH)
    pods = {text: world.create_pod(annotations={INGRESS: text, EGRESS: "1M"}) for text in causes}
    world.run(5)
    for text, cause in causes.items():
        message = pods[text].events.get("InvalidBandwidth", "")
        assert (cause in message, INGRESS in message, EGRESS in message) == (True, bool(cause), False), text
