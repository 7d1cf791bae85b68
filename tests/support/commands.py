"""doctor and connectivity on the lab."""

import json

from contrib.lab.kuryr_lab import image


def ask(lab, *words):
    return json.loads(lab.run("kuryr-pool", *words, "-o", "json", check=False).stdout)


def doctors_findings(lab, *words):
    """The warnings and errors, by check."""
    found = {}
    for one in ask(lab, "doctor", *words)["findings"]:
        if one["level"] in ("warning", "error"):
            found[one["check"]] = f"{found.get(one['check'], '')}{one['message']} Fix: {one['fix']}\n"
    return found


def failed_checks(lab, *words):
    """The causes that connectivity gives, by check."""
    result = lab.run("kuryr-pool", "connectivity", "--image", image.NAME, "-o", "json", *words, check=False)
    assert result.stdout, result.stderr
    failed = {}
    for one in json.loads(result.stdout)["checks"]:
        if one["result"] == "failed":
            failed[one["check"]] = f"{failed.get(one['check'], '')}{one['cause']}\n"
    assert result.returncode == bool(failed)
    return failed
