"""Playing the container runtime on a node or a VM of the lab."""

import uuid

from contrib.lab.kuryr_lab import cni
from tests.support.workloads import Peer


class Sandbox(Peer):
    """A network namespace for a pod. Stop the node's kubelet first, or it makes one too."""

    def __init__(self, pod):
        self.pod = pod
        self.id = uuid.uuid4().hex
        self.netns = f"/run/netns/test-{self.id[:12]}"
        self.result = None

    def create(self):
        document = self.pod.read()
        self.host = self.pod.lab.host(document["spec"]["nodeName"])
        pod = self.pod.namespace, self.pod.name, document["metadata"]["uid"]
        self._variables = cni.sandbox_variables(self.id, self.netns, *pod)
        self._plugin = cni.Plugin.first_of(self.host.run("cat", self.pod.lab.info["conflist"]).stdout, self.host)
        self.host.run("ip", "netns", "add", self._netns_name)
        return self

    def add(self):
        self.result = self.call("ADD")
        return self.result

    def delete(self):
        self.call("DEL")

    def call(self, command, **config):
        """Run the conflist's first plugin, and return its reply or raise PluginError."""
        previous = {"prevResult": self.result} if self.result and command != "ADD" else {}
        return self._plugin.call(command, self._variables, previous | config)

    @property
    def ips(self):
        return [entry["address"].partition("/")[0] for entry in self.result["ips"]]

    @property
    def ip(self):
        return self.ips[0]

    def run(self, *words, **options):
        """Run one of the machine's programs in the sandbox's network."""
        program = ["busybox"] if words[0] in ("ping", "timeout", "wget") else []
        return self.host.run("nsenter", f"--net={self.netns}", *program, *words, **options)

    def remove_netns(self):
        self.host.run("ip", "netns", "delete", self._netns_name, check=False)

    @property
    def _netns_name(self):
        return self.netns.rpartition("/")[2]
