"""Tell whoever has written an annotation of ours that does nothing."""

from kuryr_pool.drivers.projects import PROJECT_ANNOTATION, DefaultProject
from kuryr_pool.drivers.security_groups import DefaultGroups
from kuryr_pool.drivers.selection import Choice
from kuryr_pool.model import API_GROUP
from kuryr_pool.model.choices import GROUPS_ANNOTATION
from kuryr_pool.model.cluster import Namespace, Pod
from kuryr_pool.model.near_misses import WRITTEN_ON_PODS, meant_by
from kuryr_pool.model.spelling import is_meant_for_us, nearest_name
from kuryr_pool.model.trouble import TroubleError
from kuryr_pool.policy.coverage import MODE_ANNOTATION
from kuryr_pool.pools.dependencies import Dependencies
from kuryr_pool.teams.directory import Directory

_OF_NAMESPACES = (GROUPS_ANNOTATION, MODE_ANNOTATION, PROJECT_ANNOTATION)
_GRACE = 1.0  # for a profile that comes in the same file


class StrayAnnotations:
    def __init__(self, deps: Dependencies, choice: Choice, directory: Directory) -> None:
        self._deps = deps
        self._directory = directory
        unread = {
            PROJECT_ANNOTATION: choice.project is DefaultProject and choice.namespace_project is DefaultProject,
            GROUPS_ANNOTATION: choice.security_groups is DefaultGroups,
        }
        self._unread = [key for key in unread if unread[key]]
        self.queue = deps.queue("annotations", self._check)
        deps.namespaces.subscribe(self._on_namespace)
        deps.pods.subscribe(self._on_pod)

    def _on_namespace(self, old: Namespace | None, new: Namespace | None) -> None:
        if new and new.annotations and (old is None or old.annotations != new.annotations):
            self.queue.add(new.name, _GRACE)

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        if new and new.host_network and GROUPS_ANNOTATION in new.choices.keys() - (old.choices if old else ()):
            message = f"{GROUPS_ANNOTATION} has no effect: a pod on the host's network has no port of its own"
            self._deps.events.warn(new, TroubleError("AnnotationIgnored", message))
        if not (new and new.stray_annotations) or (old and old.stray_annotations == new.stray_annotations):
            return
        is_new = not (new.vifs or new.addresses or new.host_network)
        for key in new.stray_annotations:
            if not (meant := meant_by(key)):
                self._deps.events.warn(new, _unknown(key, nearest_name(key, _OF_NAMESPACES), " on its namespace"))
            elif not is_new:  # or else it is refused a port, and told so
                self._deps.events.warn(new, _unknown(key, meant, ""))

    def _check(self, name: str) -> None:
        if (namespace := self._deps.namespaces.get(name)) is None:
            return
        for key in sorted(filter(is_meant_for_us, namespace.annotations.keys() - set(_OF_NAMESPACES))):
            meant = nearest_name(key, (*_OF_NAMESPACES, *WRITTEN_ON_PODS))
            self._deps.events.warn(namespace, _unknown(key, meant, "" if meant in _OF_NAMESPACES else " on each pod"))
        for key in () if self._directory.selecting(namespace) else self._unread:
            if key in namespace.annotations:
                message = f"{key} has no effect: no NetworkProfile selects this namespace, and no driver reads it"
                self._deps.events.warn(namespace, TroubleError("AnnotationIgnored", message))


def _unknown(key: str, meant: str | None, where: str) -> TroubleError:
    advice = f"did you mean {meant}{where}?" if meant else f"{API_GROUP} has no such key"
    return TroubleError("UnknownAnnotation", f"The annotation {key} has no effect: {advice}")
