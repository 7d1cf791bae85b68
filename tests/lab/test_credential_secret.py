"""The install guide's commands for the Secret with the cloud's credential."""

import base64
import json

import pytest

from tests.support.install_guide import CREATE_SECRET, REMOVE_COPY, ROTATE_SECRET, follow

SECRET = "/api/v1/namespaces/kube-system/secrets/kuryr-cloud"


def encoded(text):
    return base64.b64encode(text.encode()).decode()


@pytest.fixture
def folder(lab, tmp_path):
    """Where the guide's files are, once the Secret has been made from them."""
    (tmp_path / "clouds.yaml").write_text("the first credential")
    (tmp_path / "ca.crt").write_text("a private CA")
    follow(lab, CREATE_SECRET, tmp_path, "--from-file=ca.crt")
    yield tmp_path
    lab.kube.delete(SECRET)


def test_a_rotation_keeps_the_ca_and_puts_the_credential_in_the_data_alone(lab, folder):
    (folder / "clouds.yaml").write_text("the second credential")

    follow(lab, ROTATE_SECRET, folder)

    secret = lab.kube.get(SECRET)
    assert "annotations" not in secret["metadata"]
    assert secret["data"] == {"clouds.yaml": encoded("the second credential"), "ca.crt": encoded("a private CA")}


def test_the_copy_that_kubectl_apply_left_is_removed(lab, folder):
    follow(lab, CREATE_SECRET, folder, "--dry-run=client -o yaml | kubectl apply -f -")
    before = lab.kube.get(SECRET)
    assert encoded("the first credential") in json.dumps(before["metadata"])

    follow(lab, REMOVE_COPY, folder)

    after = lab.kube.get(SECRET)
    assert (after["metadata"].get("annotations"), after["data"]) == (None, before["data"])
