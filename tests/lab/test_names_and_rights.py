"""Names in kuryr.conf, and what empty allow-lists keep from a tenant, with the real Keystone and Neutron."""

import json
import uuid

import pytest

from contrib.lab.kuryr_lab import cloud
from kuryr_pool.config.controller import Neutron, NeutronDefaults
from kuryr_pool.config.declaring import ConfigError
from kuryr_pool.config.settings import Settings
from kuryr_pool.neutron.api import Api
from kuryr_pool.neutron.cloud import Cloud
from kuryr_pool.neutron.mark import Mark
from kuryr_pool.neutron.transport import SdkTransport
from kuryr_pool.startup import checks
from tests.support.pools import USUAL_SIZES, wait_for_event

GROUPS = "pool.kuryr.openstack.org/security-groups"


@pytest.fixture
def logins(lab, control_network, tmp_path):
    """The pods' project as an administrator of another sees it, as a member, and with an application credential."""
    keystone = cloud.keystone_api("member")
    [user] = cloud.keystone_api().get("/users", name="member")["users"]
    path = f"/users/{user['id']}/application_credentials"
    made = keystone.post(path, {"application_credential": {"name": uuid.uuid4().hex}})["application_credential"]
    with open(lab.info["clouds_yaml"]) as file:
        clouds = json.load(file)["clouds"]
    clouds["admin"]["auth"]["project_name"] = "admin"
    auth = {"auth_url": lab.info["keystone_url"], "application_credential_id": made["id"]}
    auth["application_credential_secret"] = made["secret"]
    clouds["credential"] = {"auth_type": "v3applicationcredential", "auth": auth}
    (tmp_path / "clouds.yaml").write_text(json.dumps({"clouds": clouds}))
    yield [Cloud(Api(SdkTransport(Neutron(name, str(tmp_path / "clouds.yaml")))), Mark("")) for name in clouds]
    keystone.delete(f"{path}/{made['id']}")


def test_every_kind_of_login_resolves_names_and_refuses_a_project_that_does_not_exist(lab, logins):
    def check(login, project):
        defaults = NeutronDefaults(project, lab.info["subnet_id"], pod_security_groups=(lab.info["security_group_id"],))
        settings = checks.resolve_names(Settings(neutron_defaults=defaults), login)
        checks.check_cloud(settings, login)
        return settings.neutron_defaults.project

    for login in logins:
        assert check(login, "PODS") == check(login, lab.info["project_id"]) == lab.info["project_id"]
        for wrong in ("pdos", "0" * 32):
            with pytest.raises(ConfigError, match=r"\] project: "):
                check(login, wrong)


def test_a_controller_configured_by_names_gives_a_tenant_only_the_default_projects_own(lab, make_namespace):
    names = {"project": "pods", "pod_subnet": "PODS", "pod_security_groups": "pods"}
    drivers = {"kubernetes.pod_security_groups_driver": "annotation", "kubernetes.pod_project_driver": "annotation"}
    sizes = {**USUAL_SIZES, "vif_pool.ports_pool_max": 1}
    lab.configure({**sizes, **drivers, **{f"neutron_defaults.{option}": name for option, name in names.items()}})
    [other] = cloud.keystone_api().get("/projects", name="admin")["projects"]
    foreign = lab.neutron.get("/security-groups", project_id=other["id"], name="default")["security_groups"][0]["id"]

    their_group = make_namespace(annotations={GROUPS: foreign}).pod("p", "node1", wait=False)
    their_project = make_namespace(annotations={"openstack.org/kuryr-project": other["id"]}).pod(
        "p", "node1", wait=False
    )
    port = make_namespace().pod("p", "node1").port

    assert (port["project_id"], port["security_groups"]) == (lab.info["project_id"], [lab.info["security_group_id"]])
    assert port["fixed_ips"][0]["subnet_id"] == lab.info["subnet_id"]
    assert "belongs to another project" in wait_for_event(their_group, "SecurityGroupNotAllowed")
    assert other["id"] in wait_for_event(their_project, "ProjectNotAllowed")
    assert their_group.vifs == their_project.vifs == ()
