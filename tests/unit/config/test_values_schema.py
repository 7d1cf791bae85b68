"""The chart's schema follows the declared options. Helm itself is tried in tests/lab/test_packaging.py."""

from contrib.manifests import values_schema


def test_the_charts_schema_is_what_the_options_give():
    assert values_schema.FILE.read_text() == values_schema.text(), "run contrib/manifests/values_schema.py"
