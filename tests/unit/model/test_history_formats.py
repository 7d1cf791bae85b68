"""The history's stored formats, and the times that people type."""

import dataclasses
import json
from pathlib import Path

import pytest

from kuryr_pool.model import inventory_format
from kuryr_pool.model.history_page import Subject, parse_cover, parse_holdings
from kuryr_pool.model.holding import Period, pack, parse_note, unpack
from kuryr_pool.model.inventory_format import dump_inventory, parse_inventory
from kuryr_pool.model.reading import FormatError
from kuryr_pool.model.times import parse_time

HERE = Path(__file__).parent
NOON = 1_772_366_400_000  # 2026-03-01


def test_a_page_of_version_1_is_read_and_its_index_finds_each_subject():
    document = json.loads((HERE / "history-v1.json").read_text())
    cover, [holding] = parse_cover(1, document), parse_holdings(document)
    assert (holding.pod, holding.addresses, holding.ended) == ("web", ("10.10.3.157", "fd00::5"), NOON + 5000)
    assert all(cover.may_have(Subject(word), Period(NOON, NOON)) for word in holding.subjects)
    assert not cover.may_have(Subject("10.10.3.158"), Period(NOON, NOON))


def test_a_later_release_may_add_to_a_note_and_to_a_holding():
    row = ["port", "mac", ["10.0.0.1"], "network", "node", "shop", "web", "uid", "eth0", 1, 2, None, None, "more"]
    [holding] = parse_note(pack(json.dumps({"version": 1, "holdings": [row], "more": 1}).encode())).holdings
    assert (holding.pod, holding.began, holding.ended) == ("web", 1, 2)


@pytest.mark.parametrize("text", ["é", "AAAA", pack(b"[]" * 99)[:-8], pack(bytes(17 * 2**20))], ids=range(4))
def test_what_is_damaged_or_would_fill_the_memory_is_not_unpacked(text):
    with pytest.raises(FormatError):
        unpack(text)


def test_an_inventory_that_has_no_room_for_its_note_is_written_without():
    inventory = parse_inventory(json.loads((HERE / "inventory-v1.json").read_text()))
    spec = dataclasses.replace(inventory.spec, history="x" * inventory_format.MAX_SPEC_BYTES)
    assert dump_inventory(inventory.node, spec, None) == dump_inventory(inventory.node, inventory.spec, None)


@pytest.mark.parametrize(
    ("text", "since", "length"),
    [
        ("90m", -5_400_000, 0),
        ("1h30m", -5_400_000, 0),
        ("1.5H", -5_400_000, 0),
        ("2d", -172_800_000, 0),
        ("999999999d", -NOON, 0),
        ("2026-03-01T12:00:00Z", 0, 999),
        ("2026-03-01 14:00:00+02:00", 0, 999),
        ("2026-03-01t11:59:59.123456789z", -877, 0),
    ],
)
def test_a_time_is_an_age_or_rfc_3339(text, since, length):
    assert parse_time(text, NOON) == Period(NOON + since, NOON + since + length)
