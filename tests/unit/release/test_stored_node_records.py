"""The files that the daemon of the release 593a0ab kept in its run_dir open whole."""

import json
from pathlib import Path

import pytest

from kuryr_pool.daemon.state.records import Records


@pytest.fixture(params=["node1", "vm1"])
def stored(request, tmp_path):
    """The text of each file, by its path in `tmp_path`."""
    files = json.loads((Path(__file__).with_name("593a0ab") / f"records-{request.param}.json").read_text())
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    return files


def opened(run_dir):
    records = Records(run_dir)
    records.prepare()
    return records


def in_folder(files, folder):
    return {Path(name).name: text for name, text in files.items() if Path(name).parent.name == folder}


def test_an_attachment_is_written_back_with_all_that_it_held(stored, tmp_path):
    ((name, text),) = in_folder(stored, "attachments").items()
    (attachment,) = opened(tmp_path).attachments()

    opened(tmp_path / "again").save(attachment)

    written = json.loads((tmp_path / "again/attachments" / name).read_text())
    # That release gave every main link one index, and recorded no next hops.
    assert [(link.pop("index"), link.pop("routes")) for link in written["links"]] == [(1_000_000, [])]
    assert [(link.pop("routed"), link.pop("mac")) for link in written["links"]] == [(False, None)]
    assert [link.pop("ownRoutes") for link in written["links"]] == [[]]
    assert json.loads(text).items() <= written.items()


def test_each_ports_last_pod_and_announcement_are_remembered(stored, tmp_path):
    histories = opened(tmp_path).histories()
    assert (
        {port: one.last_pod for port, one in histories.items() if one.last_pod} == in_folder(stored, "last-pods") != {}
    )
    assert {port for port, one in histories.items() if one.announced} == set(in_folder(stored, "announced")) != set()
