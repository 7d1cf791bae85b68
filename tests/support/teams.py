"""Teams that have their NetworkProfile, in the simulation."""

from types import SimpleNamespace


def add_team(world, name, **spec):
    """A namespace and a profile of that name, with a project, a group and the /24 NAME-pods of their own."""
    neutron, cidr = world.neutron, f"10.50.{len(world.kube.objects['networkprofiles'])}.0/24"
    project = neutron.add_project()
    network = neutron.create("network", project_id=project)["id"]
    subnet = neutron.create("subnet", network_id=network, cidr=cidr, project_id=project, name=f"{name}-pods")["id"]
    neutron.admin("PUT", f"/routers/{neutron.router}/add_router_interface", {"subnet_id": subnet})
    group = neutron.create("security_group", project_id=project)["id"]
    world.put_profile(name, project=project, subnets=[subnet], securityGroups=[group], **spec)
    world.add_namespace(name, team=name)
    return SimpleNamespace(project=project, subnet=subnet)


def add_choosing_team(world, name):
    """A namespace and a profile of that name. Its pods are in the group pods, and may choose web and db."""
    project = world.neutron.add_project()
    groups = {
        one: world.neutron.create("security_group", project_id=project, name=one)["id"] for one in ("pods", "web", "db")
    }
    spec = {"project": project, "securityGroups": ["pods"], "allowed": {"securityGroups": ["web", "db"]}}
    world.put_profile(name, **spec)
    world.add_namespace(name, team=name)
    return SimpleNamespace(project=project, spec=spec, **groups)
