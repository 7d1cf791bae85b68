"""A test's handle on a pod."""

from kuryr_pool.kube import paths
from kuryr_pool.model.cluster import Pod


class PodHandle:
    def __init__(self, world, document):
        self._world = world
        self._created = Pod.from_json(document)
        self.name, self.uid, self.key = self._created.name, self._created.uid, self._created.key
        self.namespace, self.node = self._created.namespace, self._created.node
        self.path = paths.pod(self.namespace, self.name)

    def __repr__(self):
        return f"pod {self._created}"

    @property
    def document(self):
        return self._world.kube.admin("GET", self.path)

    @property
    def vifs(self):
        return Pod.from_json(self.document).vifs

    @property
    def port_id(self):
        return self.vifs[0].port_id

    @property
    def port(self):
        return self._world.neutron.store.ports[self.port_id]

    @property
    def ip(self):
        return self.vifs[0].addresses[0].partition("/")[0]

    @property
    def sandbox(self):
        node = self._world.nodes.get(self.node)
        return node and node.sandboxes.get(self.key)

    @property
    def running(self):
        return self.sandbox is not None

    @property
    def events(self):
        return self._world.events(self.uid)

    @property
    def floating_ip(self):
        """The address in its annotation."""
        return self.document["metadata"].get("annotations", {}).get("pool.kuryr.openstack.org/floating-ip-address")

    def annotate(self, annotations):
        self._world.kube.admin("PATCH", self.path, {"metadata": {"annotations": annotations}})

    def label(self, **labels):
        self._world.kube.admin("PATCH", self.path, {"metadata": {"labels": labels}})

    def finish(self, phase="Succeeded"):
        self._world.kube.admin("PATCH", f"{self.path}/status", {"status": {"phase": phase}})

    def delete(self, lingers=0.0):
        """With `lingers`, it is a forced deletion: the sandbox lives on for that many seconds."""
        if self.sandbox:
            self.sandbox.lingers = lingers
        self._world.kube.admin("DELETE", self.path)
