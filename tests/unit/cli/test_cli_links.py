"""What doctor, explain, pools and purge say of the two links, and of what the routed one needs."""

import pytest

from kuryr_pool.kube import paths
from kuryr_pool.model.choices import GROUPS_ANNOTATION
from kuryr_pool.model.cluster import KURYR_VIF_ANNOTATION, NETWORKS_ANNOTATION
from kuryr_pool.model.inventory import ROUTED_LINK


@pytest.fixture(autouse=True)
def new_daemons(world):
    for node in world.nodes.values():
        node.features = (ROUTED_LINK,)


def findings(cli, check):
    report = cli.run("doctor", "-o", "json").json["findings"]
    return [(one["level"], one["message"]) for one in report if one["check"] == check]


def test_pods_with_the_direct_link_are_named_until_the_last_has_gone(cli, world):
    world.run_old_daemons("node2")
    cli.start()
    old, new, of_old_daemon = world.start_pod(name="old"), world.start_pod(name="new"), world.start_pod("node2")
    port_id = old.port_id
    world.nodes["node1"].direct_ports = (port_id,)
    world.run(5)

    daemon, first, second = (message for _, message in findings(cli, "links"))
    assert "daemon on node2 is an earlier release's" in daemon
    assert (first.endswith("node1: default/old"), second.endswith(f"node2: default/{of_old_daemon.name}")) == (
        True,
    ) * 2
    assert [cli.ask("explain", pod.name)["link"] for pod in (old, new, of_old_daemon)] == ["direct", "routed", "direct"]
    assert "Its link is direct; recreate it" in cli.run("explain", "old").out

    old.delete()
    world.nodes["node2"].features = (ROUTED_LINK,)
    world.run(5)
    assert [port_id in message for _, message in findings(cli, "links")] == [True]
    world.nodes["node1"].direct_ports = ()
    world.run(5)
    assert findings(cli, "links") == [("ok", "Every pod's main interface is routed")]


def test_a_pod_that_was_not_taken_over_from_kuryr_has_the_direct_link(cli, world):
    world.nodes["node1"].daemon_up = False
    pod = world.create_pod(name="kuryrs", annotations={KURYR_VIF_ANNOTATION: "{}"})
    world.kube.admin("PATCH", f"{pod.path}/status", {"status": {"podIPs": [{"ip": "10.10.9.9"}]}})
    cli.start()
    assert findings(cli, "links") == [("note", "The links of the pods on node1 are not known")]
    world.nodes["node1"].daemon_up = True
    world.run(5)
    assert [message.endswith("default/kuryrs") for _, message in findings(cli, "links")] == [True]
    assert cli.ask("explain", "kuryrs")["link"] == "direct"


@pytest.mark.parametrize(
    ("sources", "warned"),
    [
        (["the gateways' group"], True),
        (["a gateway's address", "the office"], True),
        (["the default group, which no pod is in"], True),
        (["the gateways' group", "itself"], False),
        (["the gateways' group", "everybody"], False),
        (["the pod subnet"], False),
        (["the office"], False),
    ],
)
def test_a_group_that_admits_only_the_gateways_is_named(cli, world, sources, warned):
    neutron, group = world.neutron, world.neutron.add_group()
    world.add_namespace("shop", {GROUPS_ANNOTATION: group})
    cli.start(pod_security_groups_driver="annotation")
    world.start_pod(namespace="shop")
    gateway = neutron.store.ports[world.nodes["node2"].inventory.spec.gateway.port.id]
    [gateways] = set(gateway["security_groups"]) - {neutron.group}
    rules = {
        "the gateways' group": {"remote_group_id": gateways},
        "the default group, which no pod is in": {"remote_group_id": neutron.group},
        "itself": {"remote_group_id": group},
        "a gateway's address": {"remote_ip_prefix": f"{gateway['fixed_ips'][0]['ip_address']}/32"},
        "the pod subnet": {"remote_ip_prefix": "10.10.0.0/16"},
        "the office": {"remote_ip_prefix": "192.0.2.0/24"},
        "everybody": {},
    }
    neutron.create("security_group_rule", security_group_id=group, direction="egress")
    for source in sources:
        neutron.create("security_group_rule", security_group_id=group, direction="ingress", **rules[source])

    [(level, message)] = [one for one in findings(cli, "admitted clients") if one[0] != "note"]

    assert (level, group in message) == (("warning", True) if warned else ("ok", False))


def test_doctor_misses_the_crd_of_the_address_sets(cli, world):
    cli.start()
    world.kube.absent.add("addresssets")
    assert findings(cli, "address sets") == [("error", "The CRD of AddressSets is not installed")]


def test_doctor_names_a_node_whose_address_is_in_the_pod_ranges(cli, world):
    world.add_node("node3", "10.10.200.1")
    cli.start()
    [(level, message)] = findings(cli, "address sets")
    assert (level, message.startswith("No address of node3 is")) == ("warning", True)


def test_pools_of_either_kind_are_filled_listed_and_freed(cli, world):
    storage = world.neutron.add_subnet("10.30.0.0/24")
    world.define_network("storage", storage)
    world.define_network("twin", world.neutron.subnet)
    cli.start(multi_vif_drivers=("npwg_multiple_interfaces",), allowed_networks=("*",), ports_pool_min=0)

    def links(*words):
        return [pool["link"] for pool in cli.ask("pools", *words, "node1")["pools"]]

    assert links("create") == ["routed"]
    assert links("create", "--link", "direct") == links("create", "--subnet", storage) == ["direct"]
    assert "No pod could use routed ports" in cli.run("pools", "create", "--subnet", storage, "--link", "routed").err
    assert sorted(links("list")) == ["direct", "direct", "routed"]
    assert cli.run("pools", "list").out.count("node1/direct") == 2
    made = world.port_ids()
    pod = world.start_pod(annotations={NETWORKS_ANNOTATION: "storage,twin"})
    assert {vif.port_id for vif in pod.vifs} == made
    assert links("free", "--link", "direct") == ["direct", "direct"]


def test_a_purge_deletes_our_address_sets_and_its_cancellation_brings_them_back(cli, world):
    def names():
        return sorted(name for _, name in world.kube.objects["addresssets"])

    cli.start()
    world.kube.admin("PATCH", paths.named(paths.ADDRESS_SETS, "cloud"), {"spec": {"version": 2}})
    cli.ask("purge", "--yes")
    cli.start()
    world.run(70)
    assert names() == ["cloud"]
    cli.ask("purge", "--cancel")
    world.run(5)
    assert names() == ["cloud", "nodes"]
