"""What the set-up script refuses before it calls the cloud."""

import pytest

from contrib.setup import prepare_cloud


@pytest.mark.parametrize(
    ("ranges", "message"),
    [
        (["10.0.0.1/24"], "has host bits set"),
        (["pods"], "does not appear to be an IPv4 or IPv6 network"),
        (["10.0.0.0"], "10.0.0.0/32 has no room"),
        (["10.0.0.0/24", "10.1.0.0/24"], "at most one --cidr for IPv4"),
    ],
)
def test_an_unusable_range_is_refused_with_the_cause(capsys, ranges, message):
    with pytest.raises(SystemExit, match="2"):
        prepare_cloud.parse(["--router=router", *(f"--cidr={cidr}" for cidr in ranges)])
    assert message in capsys.readouterr().err
