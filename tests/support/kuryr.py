"""Objects as Kuryr-Kubernetes wrote them, in each of its eras."""

import json

POD_FINALIZER = "kuryr.openstack.org/pod-finalizer"
VIF_ANNOTATION = "openstack.org/kuryr-vif"
NET_ANNOTATION = "openstack.org/kuryr-net-crd"
API = "/apis/openstack.org/v1"
KINDS = {
    "KuryrPort": "Namespaced",
    "KuryrNetwork": "Namespaced",
    "KuryrLoadBalancer": "Namespaced",
    "KuryrNet": "Cluster",
}


def crd(kind):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": "openstack.org",
        "scope": KINDS[kind],
        "names": {"kind": kind, "plural": f"{kind.lower()}s"},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
    }
    return {"metadata": {"name": f"{kind.lower()}s.openstack.org"}, "spec": spec}


def versioned(name, **data):
    envelope = {"name": name, "namespace": "os_vif", "version": "1.0", "data": data, "changes": list(data)}
    return {f"versioned_object.{key}": value for key, value in envelope.items()}


def vif(port, kind="VIFOpenVSwitch", **more):
    ips = [versioned("FixedIP", address=entry["ip_address"]) for entry in port["fixed_ips"]]
    subnets = versioned("SubnetList", objects=[versioned("Subnet", ips=versioned("FixedIPList", objects=ips))])
    network = versioned("Network", id=port["network_id"], mtu=1442, subnets=subnets)
    link = f"tap{port['id'][:11]}"
    return versioned(
        kind, network=network, id=port["id"], address=port["mac_address"], active=True, vif_name=link, **more
    )


def pod_metadata(era, vifs):
    """`era` is "vif" (up to 0.4), "podstate" (up to 2.x) or "kuryrport"."""
    if era == "kuryrport":
        return {"finalizers": [POD_FINALIZER]}
    extras = {f"eth{number}": one for number, one in enumerate(vifs[1:], 1)}
    stored = vifs[0] if era == "vif" else versioned("PodState", default_vif=vifs[0], additional_vifs=extras)
    return {"annotations": {VIF_ANNOTATION: json.dumps(stored), "openstack.org/kuryr-pod-label": "{}"}}


def kuryr_port(pod, vifs):
    name, uid, node = pod["metadata"]["name"], pod["metadata"]["uid"], pod["spec"]["nodeName"]
    metadata = {
        "labels": {"kuryr.openstack.org/nodeName": node},
        "finalizers": ["kuryr.openstack.org/kuryrport-finalizer"],
        "ownerReferences": [{"apiVersion": "v1", "kind": "Pod", "name": name, "uid": uid}],
    }
    listed = {f"eth{number}": {"default": number == 0, "vif": one} for number, one in enumerate(vifs)}
    return _object("KuryrPort", name, metadata, spec={"podUid": uid, "podNodeName": node}, status={"vifs": listed})


def kuryr_network(namespace, subnet):
    metadata = {"finalizers": ["kuryrnetwork.finalizers.kuryr.openstack.org"]}
    spec = {"nsName": namespace, "projectId": subnet["project_id"], "nsLabels": {}}
    return _object("KuryrNetwork", namespace, metadata, spec=spec, status=_ids(subnet))


def kuryr_net(namespace, subnet):
    return _object("KuryrNet", f"ns-{namespace}", {}, spec=_ids(subnet))


def load_balancer(name):
    return _object("KuryrLoadBalancer", name, {"finalizers": ["kuryr.openstack.org/kuryrloadbalancer-finalizers"]})


def network_names(era, namespace, uid):
    """The names of a namespace's network and subnet: "old" up to 6.0, else "new"."""
    return (f"ns/{namespace}-net", f"ns/{namespace}-subnet") if era == "old" else (f"{uid}/{namespace}",) * 2


def _ids(subnet):
    return {"netId": subnet["network_id"], "subnetId": subnet["id"], "subnetCIDR": subnet["cidr"], "populated": True}


def _object(kind, name, metadata, **parts):
    return {"apiVersion": "openstack.org/v1", "kind": kind, "metadata": {"name": name, **metadata}, **parts}
