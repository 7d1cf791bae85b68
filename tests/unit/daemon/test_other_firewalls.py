"""An nft that cannot read the node's other firewalls is never passed over in silence."""

import itertools

from kuryr_pool.daemon.kernel import nftables
from kuryr_pool.daemon.setup import other_firewalls


def test_an_nft_that_crashes_is_named_until_it_works(tmp_path, monkeypatch, caplog):
    (nft := tmp_path / "nft").write_text("#!/bin/sh\nulimit -c 0\nkill -SEGV $$\n")
    nft.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(nftables, "generation", itertools.count().__next__)
    monkeypatch.setattr(other_firewalls, "_legacy_programs", list)
    firewalls = other_firewalls.OtherFirewalls()

    firewalls.ensure()

    [refusal] = firewalls.refusals
    assert ("nft crashed (Segmentation fault)" in refusal, caplog.messages) == (True, [refusal])
    nft.write_text("""#!/bin/sh\necho '{"nftables": []}'\n""")
    firewalls.ensure()
    assert firewalls.refusals == []
