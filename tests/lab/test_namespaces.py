"""A subnet, a project and security groups per namespace."""

import uuid

from tests.support.pools import BRISK, gauge, make_group, pooled_ports, wait_for_event
from tests.support.waiting import eventually
from tests.support.workloads import HTTP_PORT

GROUPS = "pool.kuryr.openstack.org/security-groups"
PER_NAMESPACE = {
    **BRISK,
    "vif_pool.ports_pool_min": 1,
    "vif_pool.ports_pool_batch": 1,
    "vif_pool.ports_pool_idle_timeout": 45,  # so that namespaces older than the test are not pre-filled
    "kubernetes.pod_subnets_driver": "namespace",
    "kubernetes.enabled_handlers": "vif,namespace,kuryrnetwork",
}


def subnets_of(lab, namespace):
    subnets = lab.neutron.get("/subnets", description=lab.mark)["subnets"]
    return [subnet for subnet in subnets if subnet["name"].endswith(f"/{namespace.name}")]


def test_each_namespace_gets_a_warm_subnet_that_goes_with_it(lab, make_namespace):
    lab.configure(PER_NAMESPACE)
    shop, blog = make_namespace(), make_namespace()
    subnets = [eventually(lambda one=one: subnets_of(lab, one))[0] for one in (shop, blog)]
    assert subnets[0]["cidr"] != subnets[1]["cidr"]
    for subnet in subnets:
        for node in lab.workers:
            eventually(lambda subnet=subnet, node=node: pooled_ports(lab, node, subnet["id"]))
    eventually(lambda: gauge(lab, 'kuryr_pool_ports{state="creating"}') == 0)

    web, client = shop.pod("web", "node1"), blog.pod("client", "node2")

    assert gauge(lab, 'kuryr_pool_requests_total{result="miss"}') == 0
    assert [pod.port["fixed_ips"][0]["subnet_id"] for pod in (web, client)] == [subnet["id"] for subnet in subnets]
    assert eventually(lambda: client.fetch(web.ip)) == "web"
    shop.service("web")
    assert eventually(lambda: client.seen_by(f"web.{shop.name}.svc.cluster.local", 80)) == client.ip

    client.delete()
    client = blog.pod("stays", "node1")
    lab.kill("ovs-vswitchd@node2")
    calls = f"for call in $(seq 72); do timeout 2 wget -qO- http://web.{shop.name}/ || echo failed; done"
    assert client.run("sh", "-c", calls).stdout.split() == ["web"] * 72
    lab.start("ovs-vswitchd@node2")

    blog.delete()
    with lab.stopped("controller"):
        shop.delete()
        eventually(lambda: shop.name not in lab.run("kubectl", "get", "namespaces").stdout, interval=0.5)
    networks = [subnet["network_id"] for subnet in subnets]
    eventually(lambda: not lab.neutron.get("/networks", id=networks)["networks"], interval=0.5)
    assert lab.neutron.get("/ports", network_id=networks)["ports"] == []


def test_namespaces_with_their_own_groups_are_apart_and_a_wrong_id_is_an_event(lab, make_namespace):
    drivers = {"kubernetes.pod_security_groups_driver": "annotation", "kubernetes.pod_project_driver": "annotation"}
    drivers["namespace_annotations.allowed_projects"] = "0" * 32
    lab.configure({**BRISK, "vif_pool.ports_pool_min": 1, "vif_pool.ports_pool_batch": 1, **drivers})
    groups, missing = [make_group(lab, name) for name in ("shop", "blog")], str(uuid.uuid4())
    for group in groups:
        rule = {"security_group_id": group, "direction": "ingress", "remote_group_id": group}
        lab.neutron.post("/security-group-rules", {"security_group_rule": rule})
    no_group = make_namespace(annotations={GROUPS: missing}).pod("p", "node1", wait=False)
    no_project = make_namespace(annotations={"openstack.org/kuryr-project": "0" * 32}).pod("p", "node1", wait=False)
    shop, blog = teams = [make_namespace(annotations={GROUPS: group}) for group in groups]
    probed = {"readinessProbe": {"httpGet": {"port": HTTP_PORT}, "periodSeconds": 1}}
    places = {"web": "node1", "client": "node2"}
    for team in teams:
        team.service("web")
        for name, node in places.items():
            team.pod(name, node, wait=False, container=probed)

    for team, group in zip(teams, groups, strict=True):
        for pod in team.pods():
            assert pod.wait_until_ready().port["security_groups"] == [group]
        for pod in team.pods():
            assert eventually(lambda pod=pod, team=team: pod.fetch(f"web.{team.name}", 80)) == "web"
    for team, other in ((shop, blog), (blog, shop)):
        for pod in team.pods():
            assert pod.run("nslookup", "-type=a", f"web.{other.name}.svc.cluster.local").returncode == 0
            assert pod.fetch(f"web.{other.name}", 80, wait=1) is None
    assert missing in wait_for_event(no_group, "SecurityGroupNotFound")
    assert "0" * 32 in wait_for_event(no_project, "ProjectNotFound")
    assert no_group.vifs == no_project.vifs == ()
