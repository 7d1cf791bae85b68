"""Playing the container runtime on a node or a VM of the lab."""

import json
import uuid

from tests.support.workloads import Peer


class CniError(Exception):
    def __init__(self, reply):
        super().__init__(reply)
        self.code, self.message = reply["code"], reply["msg"]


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
        self._uid = document["metadata"]["uid"]
        conflist = json.loads(self.host.run("cat", self.pod.lab.info["conflist"]).stdout)
        self._config = {"cniVersion": conflist["cniVersion"], "name": conflist["name"], **conflist["plugins"][0]}
        self.host.run("ip", "netns", "add", self._netns_name)
        return self

    def add(self):
        self.result = self.call("ADD")
        return self.result

    def delete(self):
        self.call("DEL")

    def call(self, command, **config):
        """Run the conflist's first plugin, and return its reply or raise CniError."""
        pod = f"K8S_POD_NAMESPACE={self.pod.namespace};K8S_POD_NAME={self.pod.name};K8S_POD_UID={self._uid}"
        env = {
            "CNI_COMMAND": command,
            "CNI_CONTAINERID": self.id,
            "CNI_NETNS": self.netns,
            "CNI_IFNAME": "eth0",
            "CNI_PATH": "/opt/cni/bin",
            "CNI_ARGS": f"IgnoreUnknown=1;{pod};K8S_POD_INFRA_CONTAINER_ID={self.id}",
        }
        previous = {"prevResult": self.result} if self.result and command != "ADD" else {}
        stdin = json.dumps(self._config | previous | config)
        reply = self.host.run(f"/opt/cni/bin/{self._config['type']}", env=env, stdin=stdin, check=False)
        if reply.returncode:
            assert reply.stdout, reply.stderr
            raise CniError(json.loads(reply.stdout))
        return json.loads(reply.stdout) if reply.stdout.strip() else None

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
