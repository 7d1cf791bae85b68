"""clouds.yaml means what it means to the openstack client, and no wrong answer of Keystone's is remembered."""

import logging
import os

import pytest

from kuryr_pool.config.controller import Neutron
from kuryr_pool.config.declaring import ConfigError
from kuryr_pool.neutron.api import Api
from kuryr_pool.neutron.errors import NeutronError
from kuryr_pool.neutron.transport import SdkTransport
from tests.support.small_servers import SmallCloud, keystone_error, make_certificate, serving

USER = "username: ann, project_name: shop, user_domain_name: Default, project_domain_name: Default"
OLD, NEW = f"{USER}, password: old-secret", f"{USER}, password: new-secret"
APPLICATION = "application_credential_id: a1, application_credential_secret: old-secret"
WRONG_ANSWERS = [(status, None, {}) for status in (200, 403, 404, 503)] + [(200, {}, {}), keystone_error(503)]


class Rig(SmallCloud):
    def __init__(self, folder):
        super().__init__()
        self.path = folder / "clouds.yaml"

    def write(self, auth=OLD, more=""):
        self.replace(f"clouds:\n  openstack:\n    auth: {{auth_url: '{self.url}/v3', {auth}}}\n{more}")

    def replace(self, text, name="clouds.yaml"):
        self.path.with_name("new").write_text(text)
        self.path.with_name("new").replace(self.path.with_name(name))

    def settings(self, **options):
        return Neutron("openstack", str(self.path), **options)

    def transport(self, auth=OLD, more="", **options):
        self.write(auth, more)
        return SdkTransport(self.settings(**options))


@pytest.fixture
def rig(tmp_path, monkeypatch, caplog):
    for name in [name for name in os.environ if name.startswith("OS_") or "proxy" in name.lower()]:
        monkeypatch.delenv(name)
    caplog.set_level(logging.DEBUG)
    rig = Rig(tmp_path)
    with serving(rig) as rig.url:
        yield rig
    assert "-secret" not in "".join(record.getMessage() for record in caplog.get_records("call"))


def ports(transport):
    return Api(transport).call("GET", "/ports")["ports"]


@pytest.mark.parametrize("password", ["0123456", "1_000", "0x1F", "1.50", "12:30", "2024-01-01", "1e3"])
def test_a_password_is_sent_as_it_was_typed(rig, password):
    rig.secrets = {password}
    assert ports(rig.transport(f"{USER}, password: {password}"))


def test_the_domains_are_the_default_one_unless_named(rig):
    ports(rig.transport("username: ann, project_name: shop, password: old-secret"))
    (login,) = rig.logins
    assert login["identity"]["password"]["user"]["domain"] == login["scope"]["project"]["domain"] == {"id": "default"}


def test_a_missing_password_is_taken_from_the_variable(rig, monkeypatch):
    monkeypatch.setenv("OS_PASSWORD", "old-secret")
    assert ports(rig.transport(USER))


def test_a_key_outside_auth_wins_and_unfinished_entries_of_other_clouds_do_no_harm(rig):
    assert ports(rig.transport(NEW, "    password: old-secret\n  empty:\n  begun:\n    auth:"))


def test_a_file_in_utf_16_works(rig):
    rig.write()
    rig.path.write_text(rig.path.read_text(), "utf-16", newline="\r\n")
    assert ports(SdkTransport(rig.settings()))


def test_secure_yaml_beside_the_file_is_read_and_read_again(rig):
    rig.replace("clouds: {openstack: {auth: {password: old-secret}}}", "secure.yaml")
    transport = rig.transport(USER)
    assert ports(transport)
    rig.secrets = {"new-secret"}
    rig.replace("clouds: {openstack: {auth: {password: new-secret}}}", "secure.yaml")
    assert ports(transport)


def test_a_cache_section_caches_nothing(rig):
    transport = rig.transport(
        more="cache: {class: dogpile.cache.memory, expiration_time: 60, expiration: {network.ports: 60}}"
    )
    assert ports(transport) != ports(transport)


@pytest.mark.parametrize("ending", ["", "/", "/v2.0", "/v2.0/"])
@pytest.mark.parametrize("overridden", [False, True])
def test_an_endpoint_works_however_it_ends_even_if_neutron_was_down_at_first(rig, ending, overridden):
    rig.endpoint = "/wrong" if overridden else ending
    transport = rig.transport(endpoint_override=rig.url + ending if overridden else "")
    rig.spoilt = {path: [(503, None, {})] * 9 for path in ("", "/v2.0", "/v2.0/ports")}
    with pytest.raises(NeutronError):
        ports(transport)
    rig.spoilt = {}
    assert ports(transport)


def test_a_deleted_application_credential_is_a_failed_login(rig):
    transport = rig.transport(APPLICATION, "    auth_type: v3applicationcredential")
    assert ports(transport)
    rig.secrets = set()
    with pytest.raises(NeutronError, match=r"refused the login \(404\).*clouds.yaml") as failure:
        ports(transport)
    assert (failure.value.reason, failure.value.not_found) == ("NeutronLoginFailed", False)


@pytest.mark.parametrize(
    ("path", "answer"),
    [
        *(("/v3/auth/tokens", answer) for answer in WRONG_ANSWERS),
        ("/v3/auth/tokens", (201, {"token": {}}, {"X-Subject-Token": "t"})),
        ("/v3/auth/tokens", (201, {"token": {"expires_at": "2999-01-01", "catalog": []}}, {"X-Subject-Token": "t"})),
        ("/v3", (200, {"versions": {"values": []}}, {})),
    ],
)
def test_a_wrong_answer_at_login_is_an_outage_that_passes(rig, path, answer):
    transport = rig.transport()
    rig.spoilt[path] = [answer]
    with pytest.raises(NeutronError) as failure:
        ports(transport)
    assert failure.value.reason == "NeutronUnavailable"
    assert ports(transport)


@pytest.mark.parametrize("answer", [*WRONG_ANSWERS, keystone_error(403)])
@pytest.mark.parametrize(("project", "exists"), [("shop", True), ("shpo", False), ("SHOP", False)])
def test_a_wrong_answer_about_a_project_decides_nothing(rig, answer, project, exists):
    transport = rig.transport()
    rig.spoilt[f"/v3/projects/{project}"] = [answer]
    with pytest.raises(NeutronError):
        transport.project_exists(project)
    assert transport.project_exists(project) == exists


def test_one_denial_of_a_project_is_not_believed(rig):
    transport = rig.transport()
    rig.spoilt["/v3/projects/shop"] = [keystone_error(404)]
    with pytest.raises(NeutronError):
        transport.project_exists("shop")


def test_a_project_that_a_member_may_not_ask_about_is_never_taken_on_trust(rig):
    transport, rig.may_see_projects = rig.transport(), False
    rig.spoilt["/v3/auth/projects"] = [keystone_error(403)]
    with pytest.raises(NeutronError):
        transport.project_exists("any")
    assert not transport.project_exists("any")


@pytest.mark.parametrize(
    ("auth", "more"),
    [
        (USER, ""),
        (NEW, ""),
        (OLD, "\tregion_name: one"),
        (OLD, "    region_name: none"),
        (OLD, "    network_endpoint_override: URL/wrong"),
    ],
    ids=["no password", "refused", "not YAML", "no such region", "not Neutron"],
)
def test_a_bad_rotation_leaves_the_working_credentials_in_force(rig, caplog, auth, more):
    transport = rig.transport()
    ports(transport)
    rig.write(auth, more.replace("URL", rig.url))
    assert ports(transport)
    assert "Keeping the old credentials" in caplog.text
    assert "Using the new credentials" not in caplog.text


def test_refused_credentials_are_tried_ever_less_often_and_at_once_when_the_old_ones_fail(rig):
    now = 0
    rig.write()
    transport = SdkTransport(rig.settings(), lambda: now)
    rig.write(NEW)
    for now in range(60):  # noqa: B007
        ports(transport)
    assert sum("new-secret" in str(login) for login in rig.logins) == 4
    rig.secrets = {"new-secret"}
    assert ports(transport)


def test_a_spoilt_ca_file_leaves_the_working_one_in_force(rig, tmp_path):
    certificate = make_certificate(tmp_path, "cloud")
    with serving(rig, certificate) as rig.url:
        transport = rig.transport(more=f"    cacert: {certificate[0]}")
        assert ports(transport)
        certificate[0].write_text("half")
        assert ports(transport)


def refusal_of(rig):
    with pytest.raises(ConfigError) as refusal:
        SdkTransport(rig.settings())
    message = str(refusal.value)
    assert str(rig.path.parent) in message
    assert "-secret" not in message
    assert "\n" not in message
    return message


@pytest.mark.parametrize(
    ("auth", "more", "cause"),
    [
        (USER, "", "cloud 'openstack': password is missing"),
        ("password: old-secret", "", "username is missing"),
        (f"{USER}, password: yes", "", "password is not read as text: put it in quotes"),
        (f"{USER}, password: {{old-secret}}", "", "password is not read as text: put it in quotes"),
        (f"{USER}, password: !old-secret ", "", "line 3 has a value that starts with a special character"),
        (f"{USER}, password: old,old-secret", "", "auth has an unknown key with no value"),
        (f"{USER}, pasword: old-secret", "", "did you mean password?"),
        (APPLICATION, "", "needs auth_type: v3applicationcredential"),
        ("application_credential_id: a1", "    auth_type: v3applicationcredential", "credential_secret is missing"),
        (OLD, "    interface: Public", "interface must be public, internal or admin"),
        (OLD, "    auth_type: pasword", "auth_type is unknown"),
        (OLD, "\tregion_name: one", "line 4 has a tab"),
        (OLD, "   region_name: one", "is not valid YAML: line 4"),
        (OLD, "  region_name: one", "clouds.region_name must be a mapping"),
        (OLD, "    cacert: /missing.crt", "cacert = /missing.crt cannot be read"),
        (OLD, "    verify: 'false'", "verify = false cannot be read"),
        (OLD, "    note: '{old-secret}'", "has a brace"),
        (f"{OLD}, auth_url: keystone.test", "", "auth_url is not valid"),
    ],
)
def test_a_cloud_that_cannot_work_is_refused_in_one_line(rig, auth, more, cause):
    rig.write(auth, more)
    assert cause in refusal_of(rig)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("clouds.yaml", "", "clouds is missing or empty"),
        ("clouds.yaml", "export OS_PASSWORD=old-secret", "is not a YAML mapping"),
        ("clouds.yaml", "clouds: {other: {}}", "clouds has no 'openstack': name one of 'other'"),
        ("secure.yaml", "clouds:\n\tpassword: old-secret", "secure.yaml is not valid YAML: line 2 has a tab"),
    ],
)
def test_a_file_that_cannot_work_is_refused_in_one_line(rig, name, text, cause):
    rig.write()
    rig.replace(text, name)
    assert cause in refusal_of(rig)
