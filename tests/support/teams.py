"""Namespaces with a project of their own, in the simulation."""

from kuryr_pool.drivers.projects import PROJECT_ANNOTATION

OWN_PROJECTS = {"pod_project_driver": "annotation", "allowed_projects": ("*",)}


def add_team(world, namespace):
    """Return its project."""
    project = world.neutron.add_project()
    world.add_namespace(namespace, {PROJECT_ANNOTATION: project})
    return project
