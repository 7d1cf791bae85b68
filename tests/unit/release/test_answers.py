"""During an upgrade, this release's command may ask the last release's controller."""

import json
from pathlib import Path

import pytest

from kuryr_pool.cli import session
from kuryr_pool.cli.main import main

RECORDED = json.loads((Path(__file__).parent / "593a0ab/answers.json").read_text())


@pytest.mark.parametrize("case", RECORDED, ids=lambda case: " ".join(case["words"][:2]))
def test_the_command_shows_the_last_releases_answers_as_that_release_did(case, monkeypatch, capsys, tmp_path):
    def old_controller(path, request, timeout):
        yield {"result": (RECORDED[0]["answers"] | case["answers"])[request["operation"]]}

    monkeypatch.setattr(session, "over_socket", old_controller)
    monkeypatch.setenv("KUBECONFIG", "/dev/null")
    (tmp_path / "kuryr.conf").write_text("[DEFAULT]\n")
    words = [*case["words"], "--config-file", str(tmp_path / "kuryr.conf")]

    main(words)
    assert capsys.readouterr().out == case["table"]
    main([*words, "-o", "json"])
    shown = json.loads(capsys.readouterr().out)
    assert {field: shown[field] for field in case["json"]} == case["json"]
