"""A subnet, a project and security groups per namespace."""

import uuid

from tests.support.pools import BRISK, gauge, make_group, pooled_ports, wait_for_event
from tests.support.waiting import eventually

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
        for node in ("node1", "node2", "vm1"):
            eventually(lambda subnet=subnet, node=node: pooled_ports(lab, node, subnet["id"]))
    eventually(lambda: gauge(lab, 'kuryr_pool_ports{state="creating"}') == 0)

    web, client = shop.pod("web", "node1"), blog.pod("client", "node2")

    assert gauge(lab, 'kuryr_pool_requests_total{result="miss"}') == 0
    assert [pod.port["fixed_ips"][0]["subnet_id"] for pod in (web, client)] == [subnet["id"] for subnet in subnets]
    assert eventually(lambda: client.fetch(web.ip)) == "web"
    shop.service("web")
    assert eventually(lambda: client.fetch(f"web.{shop.name}.svc.cluster.local", 80)) == "web"

    blog.delete()
    with lab.stopped("controller"):
        shop.delete()
        eventually(lambda: shop.name not in lab.run("kubectl", "get", "namespaces").stdout, interval=0.5)
    networks = [subnet["network_id"] for subnet in subnets]
    eventually(lambda: not lab.neutron.get("/networks", id=networks)["networks"], interval=0.5)
    assert lab.neutron.get("/ports", network_id=networks)["ports"] == []


def test_a_namespace_chooses_its_groups_and_a_wrong_id_is_an_event(lab, make_namespace):
    drivers = {"kubernetes.pod_security_groups_driver": "annotation", "kubernetes.pod_project_driver": "annotation"}
    drivers["namespace_annotations.allowed_projects"] = "0" * 32
    lab.configure({**BRISK, "vif_pool.ports_pool_min": 1, "vif_pool.ports_pool_batch": 1, **drivers})
    backends = make_group(lab, "backends", admit=lab.info["security_group_id"])  # the one rule that Services need
    clients, missing = make_group(lab, "clients"), str(uuid.uuid4())
    no_group = make_namespace(annotations={GROUPS: missing}).pod("p", "node1", wait=False)
    no_project = make_namespace(annotations={"openstack.org/kuryr-project": "0" * 32}).pod("p", "node1", wait=False)
    back = make_namespace(annotations={GROUPS: backends})
    web, client = back.pod("web", "node1"), make_namespace(annotations={GROUPS: clients}).pod("client", "node2")

    assert (web.port["security_groups"], client.port["security_groups"]) == ([backends], [clients])
    service = back.service("web")["spec"]["clusterIP"]
    assert eventually(lambda: client.fetch(service, 80)) == "web"
    assert client.fetch(web.ip, wait=1) is None
    assert missing in wait_for_event(no_group, "SecurityGroupNotFound")
    assert "0" * 32 in wait_for_event(no_project, "ProjectNotFound")
    assert no_group.vifs == no_project.vifs == ()
