"""A kubeconfig means what it means to kubectl, or is refused in one line. tests/lab compares with kubectl itself."""

import base64
import json
import logging
import os
import shutil
import sys

import pytest
import yaml

from kuryr_pool.config.declaring import ConfigError
from kuryr_pool.config.shared import Kubernetes
from kuryr_pool.kube.client import KubeError
from kuryr_pool.kube.connection import connect
from tests.support.small_servers import make_certificate, serving, who_asks

SECRET = "hunter2"
EXEC_VERSION = "client.authentication.k8s.io/v1"


def encoded(data):
    return base64.b64encode(data).decode()


def web_token(expiry):
    return f"e30.{encoded(json.dumps({'exp': expiry}).encode()).rstrip('=')}.{SECRET}"


def oidc(**more):
    return {"auth-provider": {"name": "oidc", "config": {"client-secret": SECRET, "refresh-token": SECRET, **more}}}


class Rig:
    def __init__(self, folder, url):
        self.folder, self.url, self.path = folder, url, folder / "config"

    def write(self, user, cluster=None, path=None, name="one"):
        cluster = {"server": self.url, "certificate-authority": "server.crt", **(cluster or {})}
        document = {
            "current-context": name,
            "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
            "clusters": [{"name": name, "cluster": {key: value for key, value in cluster.items() if value}}],
            "users": [{"name": name, "user": user}],
        }
        (path or self.path).write_text(yaml.safe_dump(document))

    def connect(self, user=None, cluster=None):
        if user is not None:
            self.write(user, cluster)
        return connect(Kubernetes(kubeconfig=str(self.path)), "test")

    def plugin(self, status, **more):
        """`status` is Python, in which `runs` counts the plugin's runs and `info` is what it was told."""
        script = self.folder / "plugin"
        script.write_text(
            f"#!{sys.executable} -I\nimport json, os, sys\ninfo = json.loads(os.environ['KUBERNETES_EXEC_INFO'])\n"
            "with open(sys.argv[0] + '.runs', 'a') as log: log.write('.'); runs = log.tell()\n"
            f"print(json.dumps({{'apiVersion': info['apiVersion'], 'kind': 'ExecCredential', 'status': {status}}}))"
        )
        script.chmod(0o700)
        return {"exec": {"apiVersion": EXEC_VERSION, "command": "./plugin", "interactiveMode": "Never", **more}}


@pytest.fixture
def rig(tmp_path, monkeypatch, caplog):
    for name in [name for name in os.environ if name.startswith(("KUBE", "K8S_")) or "proxy" in name.lower()]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    caplog.set_level(logging.DEBUG)
    clients = [make_certificate(tmp_path, name)[0] for name in ("ann", "bob")]
    with serving(who_asks, make_certificate(tmp_path, "server", "IP:127.0.0.1,DNS:api.test"), clients) as url:
        yield Rig(tmp_path, url)
    assert SECRET not in "".join(record.getMessage() for record in caplog.get_records("call"))


def token_of(client):
    return client.request("GET", "/")["authorization"].removeprefix("Bearer ")


def test_the_first_file_in_the_variable_wins_and_empty_or_missing_ones_are_passed_over(rig, monkeypatch):
    (rig.folder / "empty").touch()
    rig.write({"token": "staging"}, path=rig.folder / "staging", name="staging")
    rig.write({"token": "production"}, path=rig.folder / "production", name="production")
    rig.write({"token": "shadowed"}, path=rig.folder / "again", name="staging")
    monkeypatch.chdir(rig.folder)
    for names in ("staging:production", "empty::missing:staging:again:production"):
        monkeypatch.setenv("KUBECONFIG", names)
        assert token_of(connect(Kubernetes(), "test")) == "staging"


def test_an_empty_file_in_the_variable_is_no_error(rig, monkeypatch):
    (rig.folder / "empty").touch()
    rig.write({"token": "mine"})
    monkeypatch.setenv("KUBECONFIG", f"{rig.folder}/empty:{rig.path}")
    assert token_of(connect(Kubernetes(), "test")) == "mine"


@pytest.mark.parametrize("encoding", ["utf-16", "utf-8-sig"])
def test_a_file_as_windows_saves_it_works(rig, encoding):
    rig.write({"token": "mine"})
    rig.path.write_text(rig.path.read_text(), encoding, newline="\r\n")
    assert token_of(rig.connect()) == "mine"


def test_json_indented_with_tabs_works(rig):
    rig.write({"token": "mine"})
    rig.path.write_text(json.dumps(yaml.safe_load(rig.path.read_text()), indent="\t"))
    assert token_of(rig.connect()) == "mine"


def test_a_token_file_may_end_in_a_newline_and_wins_over_a_token(rig):
    (rig.folder / "token").write_text("first\n")
    assert token_of(rig.connect({"tokenFile": "token"})) == "first"
    assert token_of(rig.connect({"tokenFile": "token", "token": "inline"})) == "first"


def test_a_new_token_applies_at_once_and_a_bad_one_never(rig, caplog):
    token = rig.folder / "token"
    token.write_text("first")
    client = rig.connect({"tokenFile": "token"})
    assert token_of(client) == "first"
    token.write_text("second")
    assert token_of(client) == "second"
    for bad in ("", f"{SECRET}\n{SECRET}", "revoked"):
        token.write_text(bad)
        assert [token_of(client), token_of(client)] == ["second", "second"]
    token.unlink()
    assert token_of(client) == "second"
    assert caplog.text.count("Keeping the old Kubernetes credentials") == 4
    token.write_text("third")
    assert token_of(client) == "third"


def test_a_changed_kubeconfig_brings_new_credentials_but_never_another_cluster(rig):
    client = rig.connect({"token": "first"})
    rig.write({"token": "second"})
    assert token_of(client) == "second"
    rig.path.write_text(f"users:\n\t- {SECRET}")
    assert token_of(client) == "second"
    rig.write({"token": "for-elsewhere"}, {"server": f"{rig.url}/elsewhere"})
    assert token_of(client) == "second"
    rig.write({"token": "of-another-context"}, name="two")
    assert token_of(client) == "second"


def test_a_new_certificate_applies_once_its_key_has_come_and_a_wrong_ca_never(rig):
    def install(name, *suffixes):
        for suffix in suffixes:
            shutil.copy(rig.folder / f"{name}.{suffix}", rig.folder / f"client.{suffix}")

    install("ann", "crt", "key")
    client = rig.connect({"client-certificate": "client.crt", "client-key": "client.key"})
    assert client.request("GET", "/")["certificate"] == "ann"
    install("bob", "crt")
    assert client.request("GET", "/")["certificate"] == "ann"
    install("bob", "key")
    assert client.request("GET", "/")["certificate"] == "bob"
    shutil.copy(rig.folder / "ann.crt", rig.folder / "server.crt")
    assert client.request("GET", "/")["certificate"] == "bob"


def test_certificates_may_be_given_in_place(rig):
    ca, certificate, key = (encoded((rig.folder / name).read_bytes()) for name in ("server.crt", "ann.crt", "ann.key"))
    user = {"client-certificate-data": certificate, "client-key-data": key}
    client = rig.connect(user, {"certificate-authority": None, "certificate-authority-data": ca})
    assert client.request("GET", "/")["certificate"] == "ann"


def test_the_server_is_verified_unless_the_file_says_not_to(rig):
    assert token_of(rig.connect({"token": "t"}, {"tls-server-name": "api.test"})) == "t"
    assert token_of(rig.connect({"token": "t"}, {"certificate-authority": None, "insecure-skip-tls-verify": True}))
    for cluster in ({"tls-server-name": "other.test"}, {"certificate-authority": None}):
        with pytest.raises(KubeError, match="CERTIFICATE_VERIFY_FAILED"):
            token_of(rig.connect({"token": "t"}, cluster))


def test_impersonation_is_sent(rig):
    user = {"token": "t", "as": "ann", "as-uid": "7", "as-groups": ["a", "b"], "as-user-extra": {"x/y": ["z"]}}
    headers = [
        (name.removeprefix("Impersonate-"), value) for name, value in rig.connect(user).request("GET", "/")["as"]
    ]
    assert headers == [("User", "ann"), ("Uid", "7"), ("Group", "a"), ("Group", "b"), ("Extra-x%2Fy", "z")]


def test_no_credentials_go_to_a_server_without_tls(rig):
    with serving(who_asks) as url:
        assert rig.connect({"token": SECRET}, {"server": url}).request("GET", "/")["authorization"] is None


@pytest.mark.parametrize("named_by", ["proxy-url", "HTTPS_PROXY"])
def test_a_proxy_is_used_with_its_login(rig, monkeypatch, named_by):
    asked = []

    def onward(request):
        asked.append((request.path, request.headers["Proxy-Authorization"]))
        return "127.0.0.1", int(rig.url.rpartition(":")[2])

    with serving(onward) as url:
        proxy, cluster = url.replace("//", f"//ann:{SECRET}%40@"), {"server": "https://api.test:6443"}
        if named_by == "proxy-url":
            cluster["proxy-url"] = proxy
            monkeypatch.setenv("NO_PROXY", "api.test")
        else:
            monkeypatch.setenv("HTTPS_PROXY", proxy)
            assert token_of(rig.connect({"token": "loopback-needs-none"}))
        assert token_of(rig.connect({"token": "t"}, cluster)) == "t"
    assert asked == [("api.test:6443", f"Basic {encoded(f'ann:{SECRET}@'.encode())}")]


def test_an_id_token_that_has_not_expired_is_sent(rig):
    assert token_of(rig.connect(oidc(**{"id-token": web_token(2**40)}))) == web_token(2**40)


def test_a_plugin_gets_its_arguments_variables_and_cluster(rig):
    status = "{'token': ' '.join([sys.argv[1], os.environ['WHO'], info['spec']['cluster']['server']])}"
    user = rig.plugin(status, args=["get"], env=[{"name": "WHO", "value": "ann"}], provideClusterInfo=True)
    assert token_of(rig.connect(user)) == f"get ann {rig.url}"


def test_a_plugin_runs_again_only_once_its_token_has_expired_or_is_refused(rig):
    expiry = "'2000-01-01T00:00:00Z' if runs == 1 else None"
    client = rig.connect(
        rig.plugin(f"{{'token': 'revoked' if runs == 2 else str(runs), 'expirationTimestamp': {expiry}}}")
    )
    assert token_of(client) == "1"
    assert token_of(client) == "1"  # the second is refused, and the first still works
    assert [token_of(client), token_of(client)] == ["3", "3"]


def test_a_plugin_may_give_a_certificate(rig):
    status = {"clientCertificateData": "ann.crt", "clientKeyData": "ann.key"}
    user = rig.plugin({key: (rig.folder / name).read_text() for key, name in status.items()})
    assert rig.connect(user).request("GET", "/")["certificate"] == "ann"


@pytest.mark.parametrize(
    ("status", "cause"),
    [("sys.exit(3)", "failed with status 3"), (f"{{'tokn': '{SECRET}'}}", "printed no ExecCredential")],
)
def test_no_request_is_sent_when_a_plugin_fails(rig, status, cause):
    with pytest.raises(KubeError, match=f"config: users.one.exec.command {cause}") as refusal:
        rig.connect(rig.plugin(status)).request("GET", "/")
    assert SECRET not in str(refusal.value)


def refusal_of(rig, *entries):
    with pytest.raises(ConfigError) as refusal:
        rig.connect(*entries)
    message = str(refusal.value)
    assert str(rig.path) in message
    assert SECRET not in message
    assert "\n" not in message
    return message


@pytest.mark.parametrize(
    ("user", "cause"),
    [
        (oidc(), "id-token is missing"),
        (oidc(**{"id-token": web_token(1)}), "id-token has expired"),
        (oidc(**{"id-token": SECRET}), "id-token is not a JSON web token"),
        ({"auth-provider": {"name": "gcp"}}, "auth-provider.name is not oidc"),
        ({"exec": {"apiVersion": EXEC_VERSION, "command": "no-such", "installHint": "Get\nit"}}, "'no-such'): Get it"),
        ({"exec": {"apiVersion": "v1alpha1", "command": "true"}}, "exec.apiVersion must be"),
        ({"token": f"{SECRET}\n{SECRET}"}, "token is not one line"),
        ({"token": [SECRET]}, "token must be text"),
        ({"tokenFile": "missing"}, "missing cannot be read: No such file"),
        ({"token-file": "token"}, "write tokenFile"),
        ({}, "token is missing"),
        ({"token": SECRET, "username": "ann"}, "username and a token are both set"),
        ({"token": SECRET, "as-groups": ["a"]}, "as-groups needs a user"),
        ({"client-certificate": "ann.crt"}, "client-key is missing"),
        ({"client-certificate": "ann.crt", "client-key": "bob.key"}, "client-certificate and its key cannot be used"),
        ({"client-certificate": "ann.crt", "client-key": f"-----BEGIN\n{SECRET}"}, "client-key cannot be read"),
        ({"client-certificate": "ann.crt", "client-key-data": f"{SECRET}!"}, "client-key-data is not base64"),
    ],
)
def test_a_user_that_cannot_work_is_refused(rig, user, cause):
    assert cause in refusal_of(rig, user)


@pytest.mark.parametrize(
    ("cluster", "cause"),
    [
        ({"proxy-url": f"socks5://ann:{SECRET}@127.0.0.1:1"}, "proxy-url is a SOCKS proxy"),
        ({"proxy-url": f"ann:{SECRET}@127.0.0.1:1"}, "proxy-url is not valid"),
        ({"server": None}, "server is missing"),
        ({"server": "127.0.0.1:1"}, "server is not valid"),
        ({"server": f"https://ann:{SECRET}@127.0.0.1:1"}, "server is not valid"),
        ({"certificate-authority": "ann.key"}, "certificate-authority holds no PEM certificate"),
        ({"certificate-authority-data": "e30="}, "are both set"),
        ({"insecure-skip-tls-verify": True}, "are both set"),
        ({"insecure-skip-tls-verify": "false"}, "must be true or false"),
    ],
)
def test_a_cluster_that_cannot_work_is_refused(rig, cluster, cause):
    assert cause in refusal_of(rig, {"token": SECRET}, cluster)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"users:\n\t- token: {SECRET}", "line 2 has a tab"),
        (f"token: *{SECRET}", "line 1 has a value that starts with a special character"),
        (f"token: !{SECRET}", "line 1 has a value that starts with a special character"),
        (f"token: {SECRET}: x", "line 1: mapping values are not allowed"),
        (f"token: {SECRET}\0", "is not text"),
        (SECRET, "is not a YAML mapping"),
        ("", "current-context is missing"),
        ("current-context: gone", "current-context is 'gone', which contexts does not list"),
        ("users: {name: ann}", "users must be a list"),
        ("users: [{name: ann}, {name: ann}]", "has the name 'ann' twice"),
        ("kind: Secret", "is no kubeconfig"),
    ],
)
def test_a_file_that_cannot_work_is_refused(rig, text, cause):
    rig.path.write_text(text)
    assert cause in refusal_of(rig)
