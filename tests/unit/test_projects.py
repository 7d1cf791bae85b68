"""Finding a project in Keystone, as an administrator and as a member, when one answer is wrong."""

import itertools

import pytest

from kuryr_pool.config.controller import NeutronDefaults
from kuryr_pool.config.declaring import ConfigError
from kuryr_pool.config.settings import Settings
from kuryr_pool.neutron.api import Api
from kuryr_pool.neutron.cloud import Cloud
from kuryr_pool.neutron.login import Reply
from kuryr_pool.neutron.mark import Mark
from kuryr_pool.neutron.projects import Projects
from kuryr_pool.startup import checks

SHOP, BLOG, OTHER_BLOG = "a" * 32, "b" * 32, "c" * 32
NAMES = {SHOP: "shop", BLOG: "blog", OTHER_BLOG: "blog"}


def error(status):
    return Reply(status, {"error": {"code": status}})


def listed(ids):
    return Reply(200, {"projects": [{"id": one, "name": NAMES[one]} for one in ids]})


class Keystone:
    """A Transport. Its user has roles in SHOP and BLOG, and is logged in to BLOG."""

    def __init__(self, admin, spoilt=None, wrong=None):
        self.admin, self.spoilt, self.wrong, self.calls = admin, spoilt, wrong, itertools.count()
        self.project_exists, self.projects_named = Projects(self.ask).exists, Projects(self.ask).named

    def ask(self, path, query):
        project = path.removeprefix("/projects/")
        if next(self.calls) == self.spoilt:
            return self.wrong
        if path == "/auth/projects":
            return listed([SHOP, BLOG])
        if not self.admin and project != BLOG:
            return error(403)
        if path == "/projects":
            return listed(one for one, name in NAMES.items() if query.get("name", name) == name)
        return Reply(200, {"project": {"id": project}}) if project in NAMES else error(404)


def start(keystone, project):
    cloud = Cloud(Api(keystone), Mark(""))
    try:
        settings = checks.resolve_names(Settings(neutron_defaults=NeutronDefaults(project)), cloud)
        checks.check_cloud(settings, cloud)
    except ConfigError as refusal:
        return str(refusal)
    return settings.neutron_defaults.project


@pytest.mark.parametrize(
    ("admin", "project", "outcome"),
    [
        *((admin, word, SHOP) for admin in (True, False) for word in (SHOP, "shop", "Shop")),
        *((admin, "0" * 32, "does not exist") for admin in (True, False)),
        *((admin, "shpo", "no project that the login may see") for admin in (True, False)),
        (True, "blog", "is ambiguous"),
        (False, "blog", BLOG),
    ],
)
def test_a_project_is_found_or_refused_whichever_one_answer_is_wrong(admin, project, outcome):
    sound = Keystone(admin)
    assert outcome in start(sound, project)
    for number in range(next(sound.calls)):
        for wrong in (listed([]), error(403), error(404), error(503), Reply(404, {})):
            assert outcome in start(Keystone(admin, number, wrong), project), (number, wrong)
