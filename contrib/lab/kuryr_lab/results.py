"""What each part of the tests gave when it last ran."""

from collections.abc import Iterable
from pathlib import Path
from xml.etree import ElementTree

from . import paths

_ROW = "{:<16}{:>8}{:>8}{:>9}{:>9}"


def report_of(part: str) -> Path:
    """Where pytest writes its JUnit report."""
    return paths.RESULTS / f"{part}.xml"


def table(parts: Iterable[str]) -> str:
    rows, counted = [_ROW.format("part", "passed", "failed", "skipped", "minutes")], []
    for part in parts:
        if report_of(part).exists():
            counted.append(_counts(report_of(part)))
            rows.append(_ROW.format(part, *counted[-1]))
        else:
            rows.append(f"{part:<16}did not run")
    if len(counted) > 1:
        rows.append(_ROW.format("all", *(round(sum(column), 1) for column in zip(*counted, strict=True))))
    return "\n".join(rows)


def _counts(report: Path) -> tuple[int, int, int, float]:
    suite = ElementTree.parse(report).getroot()[0]
    failed, skipped = int(suite.attrib["failures"]) + int(suite.attrib["errors"]), int(suite.attrib["skipped"])
    return int(suite.attrib["tests"]) - failed - skipped, failed, skipped, round(float(suite.attrib["time"]) / 60, 1)
