"""How long a watch is asked to last, on a virtual clock."""

from kuryr_pool.kube.idle_limit import IdleLimit


class Watches:
    def __init__(self):
        self.now = 0
        self.limit = IdleLimit(60, lambda: self.now)

    def quiet(self, cut_after=1000):
        """Return the seconds that were asked for, and whether it counts as cut."""
        asked = self.limit.begin()
        self.now += min(asked, cut_after)
        return asked, self.limit.ended()


def test_after_two_like_cuts_watches_end_before_the_limit():
    watches = Watches()
    assert [watches.quiet(20) for _ in range(4)] == [(60, True), (60, True), (17, False), (17, False)]


def test_restarts_of_the_server_shorten_no_watch():
    watches = Watches()
    assert {watches.quiet(after)[0] for after in (7, 31, 1000, 31, 0.1, 0.1, 0.1, 1000)} == {60}


def test_the_silence_counts_from_the_last_event():
    watches = Watches()
    for event_after in (5, 30):
        watches.limit.begin()
        watches.now += event_after
        watches.limit.heard()
        watches.now += 20
        watches.limit.ended()
    assert watches.limit.begin() == 17


def test_a_limit_that_is_lowered_or_lifted_is_followed():
    watches = Watches()
    assert [watches.quiet(after)[0] for after in (50, 50, 20, 20, 20)] == [60, 60, 42, 42, 17]
    watches.now += 3600
    assert watches.quiet() == (60, False)
