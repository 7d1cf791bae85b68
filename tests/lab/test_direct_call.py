"""The direct call, with the real API server's tokens."""

import os
import re
from contextlib import closing

import yaml

from contrib.lab.kuryr_lab import addresses, paths
from kuryr_pool.config.loading import load
from kuryr_pool.model.annotation import parse_vifs
from kuryr_pool.model.direct import AUDIENCE
from tests.support.direct_call import Caller
from tests.support.waiting import eventually


def metric(lab, name):
    return float(re.search(rf"^kuryr_direct_call_{name} (\S+)", lab.http("node1", 9655, "/metrics"), re.M)[1])


def token(lab, account="kuryr-cni", node="node2", audience=AUDIENCE):
    spec = {
        "audiences": [audience] if audience else None,
        "boundObjectRef": {"apiVersion": "v1", "kind": "Node", "name": node} if node else None,
    }
    reply = lab.kube.post(f"/api/v1/namespaces/kube-system/serviceaccounts/{account}/token", {"spec": spec})
    return reply["status"]["token"]


def call():
    return closing(Caller((addresses.CONTROL, 8084), paths.ETC / "direct-call.crt"))


def test_the_leader_tells_each_daemon_of_its_own_pods(lab, namespace, make_sandbox, control_network):
    # Without a pool, ADD is sure to begin before the pod has its port.
    lab.configure(direct_call__enabled=True, kubernetes__vif_pool_driver="noop")
    eventually(lambda: metric(lab, "connected"))
    lab.stop("kubelet@node1")
    answers = metric(lab, "answers_total")
    lab.pause("neutron")
    pod, other = namespace.pod("asked", "node1", wait=False), namespace.pod("other", "node2", wait=False)
    sandbox = make_sandbox(pod)
    lab.resume("neutron")
    sandbox.add()
    assert metric(lab, "answers_total") == answers + 1
    assert sandbox.can_ping(other.wait_until_ready().ip)

    for wrong in ({"account": "kuryr-controller"}, {"node": None}, {"audience": None}):
        with call() as caller:
            assert "refused" in caller.greet(token(lab, **wrong))
    lab.stop("daemon@node2")  # a node has one call at a time
    uids = [one.read()["metadata"]["uid"] for one in (pod, other)]
    with call() as caller:
        assert caller.greet(token(lab)) == {"node": "node2"}
        for uid in uids:
            caller.say(pod=uid)
        assert parse_vifs(uids[1], caller.hear()["vifs"]) == other.vifs


def test_pods_start_when_the_call_fails(lab, namespace):
    lab.configure(direct_call__enabled=True, direct_call__ca_file=paths.CERTIFICATE)
    assert namespace.pod("a", "node1").can_ping(namespace.pod("b", "node2").ip)
    assert (metric(lab, "connected"), metric(lab, "answers_total")) == (0, 0)
    assert "CERTIFICATE_VERIFY_FAILED" in lab.log("daemon@node1")


def test_the_chart_gives_the_key_to_the_controller_alone(lab, tmp_path, monkeypatch):
    values = ["image.repository=kuryr-pool", "config.neutron_defaults.project=pods", "directCall.secret=tls"]
    command = ["helm", "template", "kuryr-pool", paths.CHECKOUT / "contrib/helm", "--kube-version=1.30.0"]
    rendered = lab.control.run(*command, f"--set={','.join(values)}").stdout
    objects = {one["kind"]: one for one in yaml.safe_load_all(rendered) if one}
    controller, daemon = (objects[kind]["spec"]["template"]["spec"] for kind in ("Deployment", "DaemonSet"))
    [variable] = controller["containers"][0]["env"]
    monkeypatch.setenv(variable["name"], "192.0.2.1")
    (tmp_path / "kuryr.conf").write_text(objects["ConfigMap"]["data"]["kuryr.conf"])
    options = load("test", [f"--config-file={tmp_path}/kuryr.conf"]).settings.direct_call

    assert (options.enabled, options.address) == (True, "192.0.2.1")
    for pod, file in ((controller, options.key_file), (daemon, options.token_file)):
        mounts = {mount["name"]: mount["mountPath"] for mount in pod["containers"][0]["volumeMounts"]}
        assert mounts["direct-call"] == os.path.dirname(file)
    assert daemon["volumes"][0]["projected"]["sources"] == [
        {"secret": {"name": "tls", "items": [{"key": "ca.crt", "path": os.path.basename(options.ca_file)}]}},
        {"serviceAccountToken": {"audience": AUDIENCE, "path": os.path.basename(options.token_file)}},
    ]
