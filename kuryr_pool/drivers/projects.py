"""Which project owns a pod's ports."""

import re

from kuryr_pool.config.controller import ANY
from kuryr_pool.drivers.contracts import ProjectDriver
from kuryr_pool.model.cluster import Namespace
from kuryr_pool.model.spelling import misspelling
from kuryr_pool.model.trouble import TroubleError

PROJECT_ANNOTATION = "openstack.org/kuryr-project"
_PROJECT_ID = re.compile(r"[0-9a-z_-]{1,64}")


def chosen_project(namespace: Namespace) -> str:
    """Empty if it chooses none. Raises TroubleError."""
    if PROJECT_ANNOTATION not in namespace.annotations and (
        wrong := misspelling(PROJECT_ANNOTATION, namespace.annotations)
    ):
        message = f"Namespace {namespace.name} has the annotation {wrong}: did you mean {PROJECT_ANNOTATION}?"
        raise TroubleError("InvalidProject", message)
    return namespace.annotations.get(PROJECT_ANNOTATION, "").strip().lower()


class DefaultProject(ProjectDriver):
    def project(self, namespace: Namespace) -> str:
        return self.context.settings.neutron_defaults.project


class AnnotatedProject(DefaultProject):
    def project(self, namespace: Namespace) -> str:
        project = chosen_project(namespace)
        if project in ("", default := super().project(namespace)):
            return default
        where = f"{PROJECT_ANNOTATION} of namespace {namespace.name}"
        if not _PROJECT_ID.fullmatch(project):
            raise TroubleError("InvalidProject", f"{where} must be a project's id, not {project!r:.80}")
        if self.context.teams.is_a_teams(project):
            raise TroubleError("ProjectNotAllowed", f"{where} is {project}, which is for a NetworkProfile's namespaces")
        allowed = self.context.settings.namespace_annotations.allowed_projects
        if project not in allowed and ANY not in allowed:
            raise TroubleError(
                "ProjectNotAllowed", f"{where} is {project}, which is not in [namespace_annotations] allowed_projects"
            )
        return project
