"""A port's states, as the table moves it through them."""

from ipaddress import ip_address, ip_network

import pytest

from kuryr_pool.daemon.guard.occupants import Occupant, Origin
from kuryr_pool.daemon.kernel.children import Parent
from kuryr_pool.daemon.links.direct import DirectLinks
from kuryr_pool.daemon.links.plan import LowerLink, PodInterface
from kuryr_pool.daemon.names import Sandbox
from kuryr_pool.daemon.state.attachment import Attachment
from kuryr_pool.daemon.state.port import PortState
from kuryr_pool.daemon.state.ports import PortTable
from kuryr_pool.daemon.state.records import History
from kuryr_pool.model.inventory import Entry, Spec
from kuryr_pool.model.port import Address, PoolKey, Port, Profile, Subnet, VlanPlug


def subport(port_id, vlan=7):
    address = Address(ip_address("10.10.0.2"), Subnet("subnet", "network", ip_network("10.10.0.0/24")))
    return Port(port_id, "fa:16:3e:00:00:01", (address,), VlanPlug(vlan))


def listing(*ports):
    return Spec({port.id: Entry(port, PoolKey("node", "nested-vlan", Profile("project", (), ()))) for port in ports})


def plan(port):
    return DirectLinks().plan(PodInterface(port, LowerLink(Parent(None, 2, port.plug.vlan), 1500), "eth1"))


def attachment(port):
    return Attachment(Sandbox("id", "eth0"), "kuryr", "pod", "default/pod", "/netns", 1, (plan(port).link,))


@pytest.fixture
def table():
    """Port a is parked."""
    table = PortTable()
    table.apply(listing(port := subport("a")))
    table.begin_work("a")
    table.was_reset("a", History(), unplugged=False)
    table.was_plugged(plan(port))
    table.end_work(None)
    return table


def test_no_add_takes_a_port_that_is_being_worked_on_or_whose_work_failed(table):
    assert table.obstacle("a", "pod") is None

    table.begin_work("a")
    assert table.obstacle("a", "pod") == "to be plugged"
    table.end_work(OSError("no luck"))

    assert (table.by_id["a"].state, table.obstacle("a", "pod")) == (PortState.CLEAN, "to be plugged: no luck")


def test_work_that_began_before_the_holder_left_does_not_spare_the_port_its_reset(table):
    table.hold(holder := attachment(port := subport("a")))
    table.begin_work("a")

    table.let_go(holder, ["a"])
    table.was_plugged(plan(port))
    table.end_work(None)

    assert table.by_id["a"].state is PortState.USED
    assert table.by_id["a"].history == History(last_pod="pod", open_connections=True)


def test_a_plug_for_what_the_inventory_no_longer_says_parks_nothing(table):
    table.begin_work("a")

    table.apply(listing(subport("a", vlan=8)))
    table.was_plugged(plan(subport("a")))
    table.end_work(None)

    assert (table.by_id["a"].state, table.by_id["a"].lower) == (PortState.CLEAN, None)


def test_a_new_subport_on_a_running_pods_vlan_id_is_held_until_that_pod_ends(table):
    table.hold(holder := attachment(subport("a")))

    table.apply(listing(subport("b")))
    table.found_occupied("b", Occupant(Origin.STRANGER, "the link eth0"), None, History())

    assert table.by_id["b"].holder is holder
    assert table.let_go(holder, []) == ["a", "b"]
    assert (table.by_id["b"].state, table.by_id["b"].owner) == (PortState.USED, None)
