"""Kubeconfigs and clouds.yaml, beside the real kubectl and openstack client."""

import json
import os
import subprocess
from pathlib import Path

import pytest
import yaml

from kuryr_pool.config.controller import Neutron
from kuryr_pool.config.declaring import ConfigError
from kuryr_pool.config.shared import Kubernetes
from kuryr_pool.kube.client import KubeError
from kuryr_pool.kube.connection import connect
from kuryr_pool.neutron.api import Api
from kuryr_pool.neutron.errors import NeutronError
from kuryr_pool.neutron.transport import SdkTransport

pytestmark = pytest.mark.usefixtures("control_network")

REVIEW = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}


@pytest.fixture
def client(lab, tmp_path, monkeypatch):
    """`client("kubectl", ...)` gives the JSON that it prints, or None if it fails."""
    for name in [name for name in os.environ if name.startswith(("OS_", "KUBE", "K8S_")) or "proxy" in name.lower()]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))

    def run(program, *words):
        command = [Path(lab.info["bin"], program), *words]
        result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, cwd=tmp_path)
        return None if result.returncode else json.loads(result.stdout)

    return run


def test_kubeconfigs_give_the_same_user_as_they_give_kubectl(lab, client, tmp_path, monkeypatch):
    token = yaml.safe_load(Path(lab.info["kubeconfig"]).read_text())["users"][0]["user"]["token"]
    folder, version = tmp_path / "kube", "client.authentication.k8s.io/v1"
    folder.mkdir()
    (folder / "ca.crt").write_bytes(Path(lab.info["ca_file"]).read_bytes())
    (folder / "token").write_text(f"{token}\n")
    (folder / "empty").touch()
    (folder / "plugin").write_text('#!/bin/sh\necho "$CREDENTIAL"')
    (folder / "plugin").chmod(0o700)
    credential = json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": {"token": token}})
    plugin = {"apiVersion": version, "command": "./plugin", "interactiveMode": "Never"}
    plugin["env"] = [{"name": "CREDENTIAL", "value": credential}]

    def write(name, user=None, context=None, encoding="utf-8", **cluster):
        context = context or name
        cluster = {key.replace("_", "-"): value for key, value in cluster.items()}
        cluster = {"server": lab.info["kubernetes_url"], "certificate-authority": "ca.crt", **cluster}
        document = {
            "current-context": context,
            "contexts": [{"name": context, "context": {"cluster": context, "user": context}}],
            "clusters": [{"name": context, "cluster": cluster}],
            "users": [{"name": context, "user": user or {"token": token, "as": name}}],
        }
        (folder / name).write_text(yaml.safe_dump(document), encoding)
        return name

    def ours():
        try:
            return connect(Kubernetes(), "test").request(
                "POST", f"/apis/{REVIEW['apiVersion']}/selfsubjectreviews", REVIEW
            )
        except (ConfigError, KubeError):
            return None

    acting = {"as": "zoë", "as-uid": "7", "as-groups": ["a", "b"], "as-user-extra": {"x.test/y": ["1", "2"]}}
    expected = {
        f"{write('staging')}:{write('production')}": "staging",
        f"empty:missing:production:{write('again', context='production')}": "production",
        write("windows", encoding="utf-16"): "windows",
        write("acting", {"token": token, **acting}): "zoë",
        write("file", {"tokenFile": "token", "as": "file"}): "file",
        write("both", {"tokenFile": "token", "token": "wrong", "as": "both"}): "both",
        write("no-file", {"tokenFile": "missing", "token": token, "as": "no-file"}): "no-file",
        write("exec", {"exec": plugin, "as": "exec"}): "exec",
        write("named", tls_server_name="kubernetes.default.svc"): "named",
        write("misnamed", tls_server_name="other.test"): None,
        write("token-first", {"exec": plugin, "token": "wrong"}): None,
        write("no-plugin", {"exec": {**plugin, "command": "./missing"}}): None,
        write("insecure-with-ca", insecure_skip_tls_verify=True): None,
    }
    for names, name in expected.items():
        monkeypatch.setenv("KUBECONFIG", ":".join(str(folder / one) for one in names.split(":")))
        reviews = client("kubectl", "auth", "whoami", "-o", "json"), ours()
        theirs, mine = (review and review["status"]["userInfo"] for review in reviews)
        assert (theirs and theirs["username"]) == name, names
        assert mine == theirs, names


def test_a_cloud_with_secure_yaml_and_no_domains_sees_what_the_openstack_client_sees(lab, client, tmp_path):
    login = yaml.safe_load(Path(lab.info["clouds_yaml"]).read_text())["clouds"]["member"]["auth"]
    auth = {key: login[key] for key in ("auth_url", "username", "project_name")}
    for name, cloud in (
        ("clouds", {"auth": auth, "identity_api_version": 3}),
        ("secure", {"auth": {"password": login["password"]}}),
    ):
        (tmp_path / f"{name}.yaml").write_text(yaml.safe_dump({"clouds": {"mine": cloud}}))
    theirs = client("openstack", "--os-cloud", "mine", "network", "list", "-f", "json")
    member = SdkTransport(Neutron("mine", str(tmp_path / "clouds.yaml")))
    assert {one["id"] for one in Api(member).list("networks", ["id"])} == {one["ID"] for one in theirs}

    admin = SdkTransport(Neutron("admin", lab.info["clouds_yaml"]))
    assert admin.project_exists(lab.info["project_id"])
    assert not admin.project_exists("0" * 32)
    assert not member.project_exists("0" * 32)


def test_an_application_credential_that_is_gone_is_a_failed_login_and_replaces_no_working_one(lab, client, tmp_path):
    clouds = tmp_path / "clouds.yaml"
    clouds.write_bytes(Path(lab.info["clouds_yaml"]).read_bytes())
    running = Api(SdkTransport(Neutron("member", str(clouds))))
    auth = {"auth_url": lab.info["keystone_url"], "application_credential_id": "0" * 32}
    auth["application_credential_secret"] = "gone"
    clouds.write_text(yaml.safe_dump({"clouds": {"member": {"auth_type": "v3applicationcredential", "auth": auth}}}))
    assert running.list("networks", ["id"])
    with pytest.raises(NeutronError) as failure:
        Api(SdkTransport(Neutron("member", str(clouds)))).list("networks", ["id"])
    assert failure.value.reason == "NeutronLoginFailed"
