import pytest

from kuryr_pool.daemon.reporter import is_news
from kuryr_pool.model.inventory import Status


@pytest.mark.parametrize(
    ("status", "stored", "news"),
    [
        (Status(), None, True),
        (Status(), Status(), False),
        (Status(), Status(free={"a": "1"}), False),
        (Status(free={"a": "2"}), Status(free={"a": "1"}), True),
        (Status(), Status(broken={"a": "why"}), True),
        (Status(), Status(held={"a": "pod"}), True),
        (Status(), Status(cleaned=True), True),
    ],
)
def test_the_status_is_written_at_first_and_on_change_but_not_to_prune_old_answers(status, stored, news):
    assert is_news(status, stored) == news
