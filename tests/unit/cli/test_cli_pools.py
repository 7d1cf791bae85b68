"""pools, status and explain, and how the command meets its user."""

import json
import subprocess
import sys

import pytest

from kuryr_pool.model.choices import GROUPS_ANNOTATION
from tests.support.fault_rules import refuse


def counts(cli, *words):
    return [(pool["node"], pool["available"], pool["held"]) for pool in cli.ask("pools", "list", *words)["pools"]]


def test_create_makes_just_the_ports_asked_for_on_each_kind_of_node(either_way, world):
    vm = world.add_vm()
    either_way.start(ports_pool_min=1, ports_pool_batch=2, ports_pool_max=2)

    outcome = either_way.run("pools", "create", "node1", "vm1", "-n", "3")

    assert (outcome.status, outcome.out.splitlines()[1]) == (0, "Added 3 ports to the pool on vm1.")
    world.run(300)
    assert counts(either_way) == [("node1", 3, 0), ("vm1", 3, 0)]
    assert world.port_ids("vm1") <= world.neutron.vlans(vm.trunk).keys()
    shown = either_way.ask("pools", "show", "vm1")["pools"][0]["ports"]
    assert {port["id"]: port["vlan"] for port in shown}.items() <= world.neutron.vlans(vm.trunk).items()


def test_a_long_create_shows_its_progress_apart_from_its_result(cli):
    cli.start()
    outcome = cli.run("-o", "json", "pools", "create", "node1", "-n", "45")
    assert (outcome.json["created"], outcome.err.splitlines()[0]) == (45, "Made 0 of 45 ports")


def test_a_create_beyond_the_quota_says_how_far_it_came_and_orders_no_more(either_way, world):
    either_way.start()
    world.neutron.leave_quota(3)

    outcome = either_way.run("pools", "create", "node1", "-n", "8")

    assert (outcome.status, outcome.out) == (1, "")
    assert "Made 3 of 8 ports. NeutronQuotaExceeded" in outcome.err
    world.neutron.leave_quota(None)
    world.run(300)
    assert (len(world.ports()), either_way.ask("pools", "list")["pools"][0]["trouble"]) == (3, None)


def test_create_refuses_a_pool_that_no_pod_could_use_and_takes_a_namespaces(cli, world):
    group = world.neutron.add_group()
    cli.start(pod_security_groups_driver="annotation")
    assert "No pod could use" in cli.run("pools", "create", "node1", "--sg", group).err
    assert world.ports() == []

    world.add_namespace("shop", {GROUPS_ANNOTATION: group})
    world.run(1)
    cli.ask("pools", "create", "node1", "--namespace", "shop")

    assert [port["security_groups"] for port in world.ports()] == [[group]]
    assert (counts(cli, "--namespace", "shop"), counts(cli, "--namespace", "default")) == ([("node1", 1, 0)], [])


def test_free_deletes_the_idle_ports_of_one_node_until_its_next_pod(either_way, world):
    either_way.start()
    pod, _ = world.start_pod("node1"), world.start_pod("node2")
    idle, others = world.idle_ports("node1"), world.port_ids("node2")

    result = either_way.ask("pools", "free", "node1")

    assert (result["freed"], result["held"]) == (len(idle), 1)
    world.run(300)
    assert (world.port_ids("node1"), world.port_ids("node2")) == ({pod.port_id}, others)
    world.start_pod("node1")
    assert world.idle_ports("node1")


def test_free_waits_for_a_sandbox_that_outlives_its_pod(cli, world):
    cli.start()
    pod = world.start_pod()
    pod.delete(lingers=60)
    world.run(1)
    began = world.now

    cli.ask("pools", "free")  # the judge fails a delete under a live sandbox

    assert (world.ports(), world.now - began > 55) == ([], True)


def test_a_wait_with_no_progress_ends_with_what_it_waited_for(cli, world):
    cli.start()
    world.start_pod()
    world.nodes["node1"].daemon_up = False
    cli.transport = "kubernetes"

    outcome = cli.run("pools", "free", "--timeout", "0.2")

    assert outcome.status == 1
    assert "the daemon on node1" in outcome.err.splitlines()[-1]


@pytest.mark.parametrize("spelling", [["NODE1"], [" node1 "], ["--node", "node1,"], ["node1", "--trunk", "node1"]])
def test_a_node_may_be_typed_loosely(cli, spelling):
    cli.start()
    assert cli.ask("pools", "create", *spelling)["created"] == 1


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["pools", "free", "node9"], 1, "No node has the name or address node9; the nodes are node1, node2"),
        (["pools", "free", ""], 1, "is not a name"),
        (["pools", "free", "--node", ""], 2, "it is empty"),
        (["pools", "free", "--namespace", ""], 1, "is not a name"),
        (["pools", "free", "--namespace", "nowhere"], 1, "There is no namespace nowhere"),
        (["pools", "create", "-n", "0"], 2, "from 1 to 1000"),
        (["pools", "create", "-n", "1001"], 2, "from 1 to 1000"),
        (["pools", "list", "--timeout", "nan"], 2, "not a number of seconds"),
        (["pools", "list", "--config-file", "missing.conf"], 2, "missing.conf"),
        (["explain", "default/../nodes"], 1, "is not NAMESPACE/POD"),
        (["explain", "default/nobody"], 1, "There is no pod default/nobody"),
        (["explain", "192.0.2.1"], 1, "No pool has 192.0.2.1"),
    ],
)
def test_bad_input_gets_a_plain_message_and_changes_nothing(cli, world, words, status, message):
    cli.start()
    world.start_pod()
    before = world.port_ids()

    outcome = cli.run(*words)

    assert (outcome.status, outcome.out) == (status, "")
    assert message in outcome.err
    world.run(60)
    assert world.port_ids() == before


def test_a_controller_that_does_not_lead_is_passed_over_for_the_kubeconfig(cli, world, monkeypatch):
    outcome = cli.run("pools", "list")
    assert (outcome.status, "does not lead; and there is no kubeconfig" in outcome.err) == (3, True)

    monkeypatch.setenv("KUBECONFIG", str(cli.kubeconfig))
    cli.while_waiting = lambda: world.leader or cli.start()
    assert cli.ask("pools", "list") == {"pools": []}


def test_help_imports_no_client_library():
    script = "import sys, kuryr_pool.cli.main; print(*{name.partition('.')[0] for name in sys.modules})"
    imported = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert {
        "kubernetes",
        "openstack",
        "oslo_config",
        "flask",
        "urllib3",
        "argcomplete",
        "prettytable",
        "yaml",
    }.isdisjoint(imported)


def test_status_draws_each_pool_and_says_what_is_wrong(cli, world):
    cli.start(ports_pool_min=2, ports_pool_batch=6)
    world.start_pods(3)[0].delete()
    world.neutron.faults.on("POST /ports", refuse(403), 99)
    world.create_pod("node2")
    world.run(1)

    lines = cli.run("status").out.splitlines()

    assert lines[2].split()[3:] == ["2", "3", "1", "0", "[##===~]"]
    assert lines[-2].startswith("! NeutronForbidden")
    assert lines[-1].startswith("? Not checked: The daemon on node1, node2")


def test_status_watch_prints_each_change(cli, world):
    cli.start()
    command = [sys.executable, "-c", "from kuryr_pool.cli.main import main; main()", "status", "--watch", "-o", "json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as watcher:
        try:
            assert json.loads(watcher.stdout.readline())["pools"] == []
            world.start_pod()
            assert json.loads(watcher.stdout.readline())["pools"][0]["node"] == "node1"
        finally:
            watcher.kill()


def test_explain_finds_a_port_by_pod_address_mac_and_id_with_its_previous_holder(either_way, world):
    either_way.start(ports_pool_min=0, ports_pool_batch=1, ports_pool_update_frequency=1)
    first = world.start_pod(name="first")
    port = first.port
    first.delete()
    world.run(10)
    assert either_way.ask("explain", "first")["ports"][0]["id"] == port["id"]
    world.start_pod(name="second")

    for subject in ("default/second", port["fixed_ips"][0]["ip_address"], port["mac_address"].upper(), port["id"]):
        answer = either_way.ask("explain", subject)
        (shown,) = answer["ports"]
        assert (answer["node"], shown["id"]) == ("node1", port["id"])
        assert (shown["pod"], shown["previous_pod"]) == ("default/second", "default/first")
    assert "Previous: default/first" in either_way.run("explain", "second").out


def test_explain_says_what_a_pod_waits_for(cli, world):
    world.add_namespace("shop", {GROUPS_ANNOTATION: "web"})
    world.add_node("node3").daemon_up = False
    cli.start(pod_security_groups_driver="annotation")
    silent = world.create_pod("node3")
    world.run(5)
    world.neutron.store.hosts.discard("node2")
    waits = {
        silent: "kuryr-daemon, which has never answered on node3",
        world.create_pod("node2"): "PortBindingFailed",
        world.create_pod(None): "waiting for the scheduler",
        world.create_pod(hostNetwork=True): "needs no port",
        world.create_pod(namespace="shop"): "InvalidSecurityGroups",
    }
    world.run(5)

    for pod, cause in waits.items():
        assert cause in cli.run("explain", f"{pod.namespace}/{pod.name}").out


def test_explain_knows_the_addresses_that_are_in_no_pool(cli, world):
    cli.start()
    world.start_pod()
    stranger = world.neutron.add_port(device_owner="compute:\x1b[2Jnova")
    gateway = str(world.nodes["node1"].inventory.spec.gateway.port.addresses[0].ip)

    assert "the gateway port of node1" in cli.run("explain", gateway).out
    answer = cli.run("explain", stranger["fixed_ips"][0]["ip_address"]).out
    assert f"port {stranger['id']} (compute:\\x1b[2Jnova" in answer


def test_a_namespaces_pools_include_those_of_its_pods_extra_interfaces(cli, world):
    storage = world.neutron.add_subnet("10.30.0.0/24")
    world.add_namespace("shop")
    world.define_network("storage", storage, "shop")
    cli.start(multi_vif_drivers=("npwg_multiple_interfaces",), allowed_networks=("*",))
    world.start_pod(namespace="shop", annotations={"k8s.v1.cni.cncf.io/networks": "storage"})

    def subnets(*words):
        return {subnet for pool in cli.ask("pools", "list", *words)["pools"] for subnet in pool["subnets"]}

    assert subnets("--namespace", "shop") == {world.neutron.subnet, storage}
    assert subnets("--namespace", "shop", "--link", "direct") == {storage}
    assert subnets("--namespace", "default") == {world.neutron.subnet}


@pytest.mark.parametrize("valid", [True, False])
def test_a_namespaces_pools_include_those_from_before_its_groups_were_changed(cli, world, valid):
    old, new = world.neutron.add_group(), world.neutron.add_group()
    world.add_namespace("shop", {GROUPS_ANNOTATION: old})
    cli.start(pod_security_groups_driver="annotation")
    world.start_pods(5, "node1", "shop")
    world.start_pod()

    changed = {"metadata": {"annotations": {GROUPS_ANNOTATION: new if valid else "nonsense"}}}
    world.kube.admin("PATCH", "/api/v1/namespaces/shop", changed)
    world.run(5)

    pools = cli.ask("pools", "list", "-n", "shop")["pools"]
    assert [(pool["security_groups"], pool["held"]) for pool in pools] == [([old], 5)]
