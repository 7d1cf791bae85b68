"""Write a pod's annotation, and tell a write that came too late from one that the API server will not have."""

from dataclasses import dataclass

from kuryr_pool.kube import paths
from kuryr_pool.kube.client import KubeClient, KubeError
from kuryr_pool.kube.writer import Unchanged, Writer
from kuryr_pool.model.annotation import VIFS_ANNOTATION
from kuryr_pool.model.cluster import Pod
from kuryr_pool.model.reading import Json
from kuryr_pool.model.trouble import TroubleError

_ABOUT_THE_POD = (400, 413, 422)  # as for annotations that are too long, or an admission policy


class AnnotationRefusedError(TroubleError):
    def __init__(self, error: KubeError) -> None:
        super().__init__("AnnotationRefused", f"The API server will not store the annotation with its ports: {error}")


@dataclass
class _Refusal:
    annotations: dict[str, str]
    times: int = 0


class Annotator:
    """One thread at a time works on a pod."""

    def __init__(self, kube: KubeClient, writer: Writer) -> None:
        self._kube = kube
        self._writer = writer
        self._refused: dict[str, _Refusal] = {}  # by the pod's key

    def write(self, pod: Pod, annotations: dict[str, str]) -> Json:
        """Raises KubeError, or AnnotationRefusedError once it is certain that nothing was stored."""
        try:
            answer = annotate(self._writer, pod, annotations)
        except KubeError as error:
            if self._is_refusal(pod, error):
                refusal = self._refused.setdefault(pod.key, _Refusal(annotations))
                refusal.times += 1
                if refusal.times > 1:  # One is not believed.
                    raise AnnotationRefusedError(error) from None
            raise
        self.forget(pod.key)
        return answer

    def require_accepted(self, pod: Pod) -> None:
        """Before a pod that was refused is given ports again, try the write dry. Raises as `write` does."""
        if (refusal := self._refused.get(pod.key)) and refusal.times > 1:
            try:
                annotate(self._writer, pod, refusal.annotations, dry_run=True)
            except KubeError as error:
                raise AnnotationRefusedError(error) if self._is_refusal(pod, error) else error from None
            self.forget(pod.key)

    def forget(self, pod_key: str) -> None:
        self._refused.pop(pod_key, None)

    def _is_refusal(self, pod: Pod, error: KubeError) -> bool:
        """A failed test of the patch has the same status, but only for a pod that has changed."""
        if error.status not in _ABOUT_THE_POD:
            return False
        stored = self._kube.find(paths.pod(pod.namespace, pod.name))
        return stored is not None and stored["metadata"]["resourceVersion"] == pod.version


def annotate(writer: Writer, pod: Pod, annotations: dict[str, str], dry_run: bool = False) -> Json:
    """Raises KubeError unless the pod is the one that we saw, with the VIFs that we saw."""
    table = "/metadata/annotations"
    pointers = {name: f"{table}/{name.replace('/', '~1')}" for name in annotations}
    operations: list[Json]
    if pod.annotated:
        operations = [{"op": "test", "path": pointers[VIFS_ANNOTATION], "value": pod.vifs_text}]
        operations += [{"op": "add", "path": pointers[name], "value": value} for name, value in annotations.items()]
    else:
        operations = [{"op": "test", "path": table, "value": None}, {"op": "add", "path": table, "value": annotations}]
    return writer.patch(paths.pod_status(pod.namespace, pod.name), operations, Unchanged(pod.uid), dry_run)
