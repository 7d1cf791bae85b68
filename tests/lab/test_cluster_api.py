"""A machine's life under Cluster API, with real ports and trunks. The test answers for its kubelet and its daemon."""

from kuryr_pool.kube import paths
from tests.support.pools import BRISK
from tests.support.waiting import eventually


def answer_for(lab, machine):
    """As node1's daemon does, with no port of its own."""
    eventually(lambda: machine.name in lab.inventories())
    status = lab.kube.get(paths.named(paths.INVENTORIES, "node1"))["status"]
    told = {key: status[key] for key in ("version", "features")}
    lab.kube.patch(f"{paths.named(paths.INVENTORIES, machine.name)}/status", {"status": told})


def wait_for_gateway(lab, machine):
    def is_on_its_trunk():
        spec = lab.inventories()[machine.name].spec
        return spec.gateway and spec.trunk.id == machine.trunk and spec.gateway.port.id in machine.subports()

    eventually(is_on_its_trunk, interval=0.3)


def set_of_nodes(lab):
    return {one.partition("/")[0] for one in lab.kube.get(paths.named(paths.ADDRESS_SETS, "nodes"))["spec"]["ranges"]}


def test_a_machine_is_served_before_it_has_an_address_and_leaves_nothing_when_it_is_replaced(lab, make_machine):
    nested = {"vif_pool.vif_pool_mapping": "nested-vlan:nested"}
    lab.configure(BRISK | nested, pod_vif_nested__worker_nodes_subnets=lab.info["vm_subnet_id"])
    nodes = set_of_nodes(lab)
    old = make_machine("machine")
    old.register(pod_vif="nested-vlan", cordoned=True)  # so that it gets only its gateway
    answer_for(lab, old)
    wait_for_gateway(lab, old)

    assert old.initialize()
    eventually(lambda: set_of_nodes(lab) == nodes | {old.address})

    with lab.stopped("controller"):
        old.delete()
        lab.kube.delete(old.path)
        new = make_machine(old.name, address=old.address)
        new.register("openstack://RegionOne/{}", pod_vif="nested-vlan", cordoned=True)
    wait_for_gateway(lab, new)

    new.delete()
    lab.kube.delete(new.path)
    eventually(lambda: new.name not in lab.inventories() and set_of_nodes(lab) == nodes)
    eventually(lambda: not lab.ports(name=f"gateway:{new.name}"))
    lab.check_invariants()
