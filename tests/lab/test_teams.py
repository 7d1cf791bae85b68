"""The walk through docs/teams.md, with one team in a VM if the lab has one."""

import ipaddress
import re

import pytest

from contrib.lab.kuryr_lab.paths import CHECKOUT
from kuryr_pool.drivers.projects import PROJECT_ANNOTATION
from kuryr_pool.kube import paths as api
from kuryr_pool.model.choices import GROUPS_ANNOTATION
from tests.support.alerts import check_that_it_fires
from tests.support.commands import ask, doctors_findings
from tests.support.install_guide import commands
from tests.support.pools import BRISK, wait_for_event
from tests.support.waiting import eventually
from tests.support.workloads import Namespace

PAGE = CHECKOUT / "docs/teams.md"


def named(lab, kind, name):
    (found,) = lab.neutron.get(f"/{kind}s", name=name)[f"{kind.replace('-', '_')}s"]
    return found


def profile(lab, name):
    return lab.kube.get(api.named(api.NETWORK_PROFILES, name))


@pytest.fixture
def teams(lab, tmp_path):
    lab.configure(BRISK)
    (tmp_path / "teams.yaml").write_text(re.search(r"```yaml\n(.*?)```", PAGE.read_text(), re.DOTALL)[1])
    values = {"ROUTER": lab.info["router_id"], "PODS_GROUP": lab.info["security_group_id"]}
    for command in commands(PAGE):
        if "kuryr-pool-gateway" in command:
            eventually(lambda: lab.neutron.get("/security-groups", name="kuryr-pool-gateway")["security_groups"])
        lab.run("sh", "-ec", 'cd "$0"\n' + re.sub("|".join(values), lambda word: values[word[0]], command), tmp_path)
    namespaces = [Namespace(lab, name) for name in ("shop", "builds")]
    yield namespaces
    lab.run("kubectl", "delete", "--ignore-not-found", "-f", tmp_path / "teams.yaml")


@pytest.mark.third_lab
@pytest.mark.any_node
def test_two_teams_get_their_own_and_neither_can_take_the_others(lab, teams, namespace, tmp_path):
    shop, builds = teams
    red, blue = (named(lab, "security-group", f"{name}-pods") for name in ("red", "blue"))
    builder = builds.pod("builder", lab.vm_or_node, wait=False)
    service = shop.service("web", type="NodePort")["spec"]
    web, client, outsider = shop.pod("web", "node2"), shop.pod("client", "node1"), namespace.pod("outsider", "node1")
    colleague = builds.pod("colleague", "node1")
    builder.wait_until_ready()

    for pod, group, cidr in ((web, red, "10.41.0.0/24"), (builder, blue, "10.42.0.0/26")):
        assert (pod.port["project_id"], pod.port["security_groups"]) == (group["project_id"], [group["id"]])
        assert lab.neutron.get(f"/subnets/{pod.port['fixed_ips'][0]['subnet_id']}")["subnet"]["cidr"] == cidr
        assert ipaddress.ip_address(pod.ip) in ipaddress.ip_network(cidr)
    assert eventually(lambda: client.fetch("web.shop.svc.cluster.local", 80, wait=2)) == "web"
    assert eventually(lambda: colleague.fetch(builder.ip)) == "builder"
    assert [pod.can_ping(web.ip, wait=1) for pod in (client, colleague, outsider)] == [True, False, False]
    node = lab.kube.get("/api/v1/nodes/node1")["status"]["addresses"][0]["address"]
    url = f"http://{node}:{service['ports'][0]['nodePort']}/"
    eventually(lambda: lab.control.run("curl", "-sm2", url, check=False).stdout == "web\n")
    eventually(lambda: doctors_findings(lab) == {}, interval=1)

    def room_of_red():
        usage = ask(lab, "usage", "--by", "profile")
        used = lab.neutron.get(f"{quota}/details")["quota"]["port"]["used"]
        assert [(row["held"], row["total"]) for row in usage["rows"] if row["name"] == "red"] == [(2, ports)]
        return [room["free"] for room in usage["room"] if (room["id"], room["size"]) == (red["project_id"], used + 9)]

    quota, ports = f"/quotas/{red['project_id']}", len(lab.ports(project_id=red["project_id"]))
    limit = lab.neutron.get(f"{quota}/details")["quota"]["port"]["used"] + 9
    lab.neutron.put(quota, {"quota": {"port": limit}})
    assert eventually(room_of_red, interval=1) == [9]
    check_that_it_fires(lab, tmp_path, "KuryrPortQuotaLow", f'{{project="{red["project_id"]}"}}', 9)
    lab.neutron.put(quota, {"quota": {"port": -1}})

    for key, value, reason in (
        (GROUPS_ANNOTATION, red["id"], "SecurityGroupNotAllowed"),
        (PROJECT_ANNOTATION, red["project_id"], "ProjectNotAllowed"),
    ):
        lab.kube.patch(builds.path, {"metadata": {"annotations": {key: value}}})
        thief = builds.pod(reason.lower(), "node1", wait=False)
        assert ("NetworkProfile blue" in wait_for_event(thief, reason), thief.vifs) == (True, ())
        thief.delete(force=True)
        lab.kube.patch(builds.path, {"metadata": {"annotations": {key: None}}})
    theirs = {"subnets": ["red-pods"], "subnetPool": None, "prefixLength": None}
    lab.kube.patch(api.named(api.NETWORK_PROFILES, "blue"), {"spec": theirs})
    eventually(lambda: profile(lab, "blue")["status"]["conditions"][0]["reason"] == "ForeignResource")
    assert [one["subjects"] for one in ask(lab, "status")["troubles"]] == [["blue"]]

    lab.kube.patch(shop.path, {"metadata": {"annotations": {GROUPS_ANNOTATION: "red-pods, red-web"}}})
    assert len(shop.pod("both", "node1").port["security_groups"]) == 2
    eventually(lambda: profile(lab, "red")["status"]["podsWithOldSettings"] == 2)

    for name in ("red", "blue"):
        lab.kube.delete(api.named(api.NETWORK_PROFILES, name))
    lab.run("kuryr-pool", "audit", "--fix", check=False)
    assert (client.fetch(web.ip), colleague.fetch(builder.ip)) == ("web", "builder")
    assert lab.control.run("curl", "-sm2", url).stdout == "web\n"
