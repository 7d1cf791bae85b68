"""The stored formats. The JSON files here are version 1 as clusters store it: never edit them."""

import contextlib
import copy
import json
from dataclasses import replace
from ipaddress import ip_address, ip_network
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kuryr_pool.model.annotation import MAX_INTERFACES, MAX_LENGTH, VIFS_ANNOTATION, Vif, dump_vifs, parse_vifs
from kuryr_pool.model.cluster import Pod
from kuryr_pool.model.inventory import Entry, Gateway, Inventory, Spec, Status
from kuryr_pool.model.inventory_format import MAX_PORTS, dump_inventory, dump_status, parse_inventory
from kuryr_pool.model.port import Address, BridgePlug, PoolKey, Port, Profile, Route, Subnet, Trunk, VlanPlug
from kuryr_pool.model.reading import FormatError

ETCD_LIMIT = 1_500_000


def an_id(number):
    return f"{number:08x}-0000-4000-8000-000000000000"


V4 = Subnet(
    an_id(1),
    an_id(3),
    ip_network("10.0.0.0/16"),
    ip_address("10.0.0.1"),
    1442,
    (Route(ip_network("192.0.2.0/24"), ip_address("10.0.0.9")),),
    (ip_address("10.0.0.2"),),
)
V6 = Subnet(an_id(2), an_id(3), ip_network("fd00::/64"), namespace_uid="namespace-uid")
POOL = PoolKey("node1", "neutron-vif", Profile("project", (an_id(5), an_id(4)), (V4.id, V6.id)))
NESTED_POOL = PoolKey("node1", "nested-vlan", Profile("project", (), (V4.id,)))


def a_port(number, plug, active=False):
    addresses = (
        Address(ip_address(f"10.0.{number >> 8}.{number & 255}"), V4),
        Address(ip_address(f"fd00::{number:x}"), V6),
    )
    return Port(an_id(number), f"fa:16:3e:00:{number >> 8:02x}:{number & 255:02x}", addresses, plug, active)


PLUGGED, SUBPORT = a_port(10, BridgePlug("br-int", hybrid=True, netdev=True), active=True), a_port(11, VlanPlug(4094))
VIFS = (Vif.on(PLUGGED, "eth0"), Vif.on(SUBPORT, "net1"))
SPEC = Spec(
    ports={PLUGGED.id: Entry(PLUGGED, POOL, release="token"), SUBPORT.id: Entry(SUBPORT, NESTED_POOL)},
    trunk=Trunk(an_id(6), "fa:16:3e:00:00:06"),
    services=True,
    gateway=Gateway(
        a_port(12, BridgePlug("br-int")),
        (ip_network("10.96.0.0/16"),),
        (ip_network("172.30.0.0/24"),),
        (ip_network("10.128.0.0/14"),),
    ),
    draining=True,
    retired=frozenset({an_id(13)}),
    prefilled=frozenset({NESTED_POOL}),
)
STATUS = Status(
    {PLUGGED.id: "token"}, {SUBPORT.id: "no link"}, {SUBPORT.id: "uid"}, True, (ip_network("172.30.0.0/24"),), True
)
STORED_VIFS = json.loads(Path(__file__).with_name("vifs-v1.json").read_text())
STORED_INVENTORY = json.loads(Path(__file__).with_name("inventory-v1.json").read_text())


def unchecked(*vifs):
    interfaces = [{"name": vif.name, "portID": vif.port_id, "mac": vif.mac} for vif in vifs]
    return json.dumps(STORED_VIFS | {"interfaces": interfaces})


def places(document):
    """Yield each container in a document with each of its keys."""
    if isinstance(document, dict | list):
        for key in list(document) if isinstance(document, dict) else range(len(document)):
            yield document, key
            yield from places(document[key])


ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.sampled_from(["\0", "\ud800", "::%1"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=5), inner, max_size=3),
    max_leaves=4,
)


@st.composite
def damaged(draw, original):
    document = copy.deepcopy(original)
    for _ in range(draw(st.integers(1, 2))):
        spots = list(places(document))
        container, key = spots[draw(st.integers(0, len(spots) - 1))]
        container[key] = draw(ANY_JSON)
    return document


fuzzing = settings(derandomize=True, database=None, deadline=None, max_examples=150)


def test_version_1_of_the_annotation_is_read_and_written():
    assert parse_vifs("uid", json.dumps(STORED_VIFS)) == VIFS
    assert json.loads(dump_vifs("uid", VIFS)) == STORED_VIFS


def test_version_1_of_the_inventory_is_read_and_written():
    assert parse_inventory(STORED_INVENTORY) == Inventory("node1", "7", SPEC, STATUS)
    written = dump_inventory("node1", SPEC, "7") | {"status": dump_status(STATUS)}
    del written["spec"]["summary"]  # for kubectl's columns, and never read
    assert written == STORED_INVENTORY


def test_an_empty_inventory_and_status_survive_a_round_trip():
    stored = dump_inventory("node1", Spec(), "1")
    assert parse_inventory(stored) == Inventory("node1", "1", Spec(), None)
    assert parse_inventory(stored | {"status": dump_status(Status())}).status == Status()


def test_fields_of_a_later_release_are_ignored():
    vifs, inventory = copy.deepcopy((STORED_VIFS, STORED_INVENTORY))
    for container, _ in [*places(vifs), *places(inventory["spec"]), (inventory["status"], None)]:
        if isinstance(container, dict):
            container["later"] = [{"field": 1}]
    assert parse_vifs("uid", json.dumps(vifs)) == VIFS
    assert parse_inventory(inventory) == parse_inventory(STORED_INVENTORY)


def test_a_later_version_is_refused_by_number():
    with pytest.raises(FormatError, match="format version 2"):
        parse_vifs("uid", json.dumps(STORED_VIFS | {"version": 2}))
    with pytest.raises(FormatError, match="format version 2"):
        parse_inventory(STORED_INVENTORY | {"spec": {"version": 2}})


def test_a_bad_status_is_named_and_spoils_no_spec():
    inventory = parse_inventory(STORED_INVENTORY | {"status": {"version": 1, "free": ["not", "a", "table"]}})
    assert (inventory.spec, inventory.status) == (SPEC, None)
    assert "$.free" in inventory.status_fault


def test_an_annotation_copied_from_another_pod_counts_as_absent():
    def pod(uid):
        annotations = {VIFS_ANNOTATION: json.dumps(STORED_VIFS)}
        metadata = {"namespace": "shop", "name": "web", "uid": uid, "resourceVersion": "1", "annotations": annotations}
        return Pod.from_json({"metadata": metadata, "spec": {}})

    assert (pod("uid").vifs, pod("restored").vifs) == (VIFS, ())


@pytest.mark.parametrize("name", ["", "lo", "..", "a/b", "a b", "eth%d", "eth0:1", "sixteen-letters-", "é", "eth0\n"])
def test_a_name_that_the_kernel_would_change_or_refuse_is_refused(name):
    with pytest.raises(FormatError, match="name of an interface"):
        parse_vifs("uid", unchecked(Vif.on(PLUGGED, name)))
    with pytest.raises(FormatError, match="name of an interface"):
        dump_vifs("uid", (Vif.on(PLUGGED, name),))


def test_an_annotation_is_read_up_to_its_limits_and_refused_past_them():
    most = tuple(Vif.on(a_port(number, VlanPlug(1)), f"eth{number}") for number in range(MAX_INTERFACES))
    assert parse_vifs("uid", dump_vifs("uid", most).ljust(MAX_LENGTH)) == most
    for annotation, cause in (
        (dump_vifs("uid", most).ljust(MAX_LENGTH + 1), "longer than"),
        (unchecked(*most, Vif.on(a_port(99, VlanPlug(1)), "extra")), "1 to 16"),
        (unchecked(), "1 to 16"),
        (unchecked(VIFS[0], Vif.on(PLUGGED, "again")), "twice"),
        ("[" * MAX_LENGTH, "not a JSON object"),
        ('{"version": ' + "9" * 5000 + "}", "not a JSON object"),
    ):
        with pytest.raises(FormatError, match=cause):
            parse_vifs("uid", annotation)


def test_the_fullest_inventory_fits_etcd_and_a_fuller_one_is_refused():
    ports = (a_port(number, PLUGGED.plug, active=True) for number in range(MAX_PORTS))
    stored = dump_inventory("node1", Spec({port.id: Entry(port, POOL, "0123456789abcdef") for port in ports}), "1")
    assert len(json.dumps(stored, separators=(",", ":"))) < ETCD_LIMIT
    assert len(parse_inventory(stored).spec.ports) == MAX_PORTS
    stored["spec"]["ports"].append({})
    with pytest.raises(FormatError, match="at most"):
        parse_inventory(stored)


@fuzzing
@given(damaged(STORED_VIFS).map(json.dumps) | st.text())
def test_a_damaged_annotation_is_refused_or_read_faithfully(annotation):
    with contextlib.suppress(FormatError):
        vifs = parse_vifs("uid", annotation)
        assert parse_vifs("uid", dump_vifs("uid", vifs)) == vifs


@fuzzing
@given(damaged(STORED_INVENTORY))
def test_a_damaged_inventory_is_refused_or_read_faithfully(document):
    try:
        inventory = parse_inventory(document)
    except FormatError:
        return
    assert parse_inventory(dump_inventory(inventory.node, inventory.spec, "1")).spec == replace(
        inventory.spec, unreadable_ports={}
    )
