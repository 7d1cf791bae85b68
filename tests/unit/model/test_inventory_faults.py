"""What is written reads back equal, and what is malformed harms only what needs it."""

import copy
import json
from dataclasses import replace
from ipaddress import ip_address, ip_network

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kuryr_pool.model.annotation import VIFS_ANNOTATION, Vif, dump_vifs, parse_vifs
from kuryr_pool.model.cluster import Pod
from kuryr_pool.model.inventory import Entry, Gateway, Inventory, Spec, Status
from kuryr_pool.model.inventory_format import MAX_PORTS, dump_inventory, dump_status, parse_inventory
from kuryr_pool.model.port import Address, BridgePlug, PoolKey, Port, Profile, Route, Subnet, Trunk, VlanPlug
from kuryr_pool.model.reading import FormatError
from tests.unit.model.test_formats import PLUGGED, POOL, SPEC, STORED_INVENTORY, SUBPORT, V4, a_port, an_id

GATEWAY = SPEC.gateway.port


def few(elements, least=0):
    return st.lists(elements, min_size=least, max_size=3).map(tuple)


IDS, WORDS, IPS, FLAGS = st.uuids().map(str), st.text(min_size=1, max_size=8), st.ip_addresses(), st.booleans()
MAYBE, TABLES = st.none() | WORDS, st.dictionaries(WORDS, WORDS, max_size=2)
MACS = st.binary(min_size=6, max_size=6).map(lambda mac: mac.hex(":"))
RANGES = st.builds(lambda ip, length: ip_network((ip, length), strict=False), IPS, st.integers(0, 32))
ROUTES = few(st.builds(Route, RANGES, IPS))
SUBNETS = st.builds(Subnet, IDS, IDS, RANGES, st.none() | IPS, st.integers(0, 9000), ROUTES, few(IPS), MAYBE)
PLUGS = st.builds(BridgePlug, WORDS, FLAGS, FLAGS) | st.builds(VlanPlug, st.integers(1, 4094))
POOLS = st.builds(PoolKey, st.just("node1"), WORDS, st.builds(Profile, st.text(max_size=3), few(WORDS), few(IDS)))
STATUSES = st.builds(
    Status, TABLES, TABLES, TABLES, FLAGS, few(RANGES), FLAGS, MAYBE, few(st.integers(1, 4094)), *[few(WORDS)] * 3
)


@st.composite
def specs(draw):
    subnets = st.sampled_from(draw(few(SUBNETS, 1)))
    ports = st.builds(Port, IDS, MACS, few(st.builds(Address, IPS, subnets), 1), PLUGS, FLAGS)
    return Spec(
        ports={entry.port.id: entry for entry in draw(few(st.builds(Entry, ports, POOLS, MAYBE)))},
        trunk=draw(st.none() | st.builds(Trunk, IDS, MACS)),
        gateway=draw(st.none() | st.builds(Gateway, ports, *[few(RANGES)] * 3)),
        retired=frozenset(draw(few(IDS))),
        prefilled=frozenset(draw(few(POOLS))),
        approved=draw(TABLES),
        **{name: draw(FLAGS) for name in ("services", "draining")},
        **{name: draw(MAYBE) for name in ("signing_key", "challenge", "cluster_id")},
    )


def holding(*ports, pool=POOL):
    return Spec({port.id: Entry(port, pool) for port in ports})


def with_subnet(port, subnet):
    return replace(port, addresses=(Address(port.addresses[0].ip, subnet),))


@settings(derandomize=True, database=None, deadline=None, max_examples=100)
@given(specs(), STATUSES)
def test_whatever_is_written_reads_back_equal(spec, status):
    stored = json.dumps(dump_inventory("node1", spec, "1") | {"status": dump_status(status)})
    assert parse_inventory(json.loads(stored)) == Inventory("node1", "1", spec, status)
    if vifs := tuple(Vif.on(entry.port, f"eth{number}") for number, entry in enumerate(spec.ports.values())):
        assert parse_vifs("uid", dump_vifs("uid", vifs, spec.signing_key)) == vifs


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        (holding(PLUGGED, with_subnet(SUBPORT, replace(V4, dns=(ip_address("10.0.0.3"),)))), "two versions of subnet"),
        (holding(*(a_port(number, PLUGGED.plug) for number in range(MAX_PORTS + 1))), "at most 4096 ports"),
        (replace(SPEC, approved={an_id(number): "p" * 64 for number in range(15_000)}), "fit etcd"),
        (holding(PLUGGED, pool=replace(POOL, node="node2")), "another node's pool"),
        (holding(replace(PLUGGED, mac="fa:16:3e")), "mac"),
        (holding(replace(PLUGGED, addresses=())), "addresses"),
        (holding(replace(PLUGGED, plug=VlanPlug(4095))), "vlan"),
        (holding(replace(PLUGGED, plug=BridgePlug(""))), "neither a bridge"),
    ],
)
def test_the_writer_refuses_what_would_not_read_back(spec, cause):
    with pytest.raises(FormatError, match=cause):
        dump_inventory("node1", spec, None)


@pytest.mark.parametrize(
    ("place", "value", "spoilt"),
    [
        (("ports", 0, "mac"), "not a MAC", [PLUGGED]),
        (("ports", 0, "mac"), PLUGGED.mac + "\n", [PLUGGED]),
        (("ports", 0, "addresses", 0, "ip"), "10.0.0.256", [PLUGGED]),
        (("ports", 0, "addresses", 1, "subnet"), an_id(99), [PLUGGED]),
        (("ports", 0, "pool"), 7, [PLUGGED]),
        (("ports", 0, "pool"), True, [PLUGGED]),
        (("ports", 1, "vlan"), 0, [SUBPORT]),
        (("pools", 0), "a pool", [SUBPORT]),
        (("trunk", "parentMAC"), 5, [SUBPORT]),
        (("gateway", "serviceRanges", 0), "10.96.0.1/16", [GATEWAY]),
        (("gateway", "nodeRanges", 0), "fd30::%eth0/64", [GATEWAY]),
        (("subnets", 0, "cidr"), "10.0.0.0/33", [PLUGGED, SUBPORT, GATEWAY]),
        (("retired", 0), "no id", []),
    ],
)
def test_a_malformed_part_spoils_only_the_ports_that_need_it(place, value, spoilt):
    document = copy.deepcopy(STORED_INVENTORY)
    container = document["spec"]
    for step in place[:-1]:
        container = container[step]
    container[place[-1]] = value

    spec = parse_inventory(document).spec

    assert set(spec.unreadable_ports) == {port.id for port in spoilt}
    assert spec.ports == {port_id: entry for port_id, entry in SPEC.ports.items() if entry.port not in spoilt}
    assert spec.gateway == (None if GATEWAY in spoilt else SPEC.gateway)


def test_a_status_of_a_later_release_is_told_from_none():
    later = parse_inventory(STORED_INVENTORY | {"status": {"version": 2, "free": []}})
    assert (later.status, "format version 2" in later.status_fault) == (None, True)
    assert parse_inventory(STORED_INVENTORY | {"status": {}}).status_fault is None


@pytest.mark.parametrize(
    ("annotation", "port_ids"),
    [
        ({"version": 2, "podUID": an_id(1), "links": {"eth0": PLUGGED.id}}, (PLUGGED.id,)),
        ({"version": 2, "ports": [an_id(n) for n in range(2, 2000)]}, tuple(an_id(n) for n in range(2, 130))),
        ({"version": 2, "podUID": "of-the-copied-pod", "links": {"eth0": PLUGGED.id}}, None),
        ({"version": 1, "podUID": an_id(1), "interfaces": PLUGGED.id}, None),
    ],
)
def test_a_pods_own_annotation_of_a_later_release_is_marked_with_the_ids_in_it(annotation, port_ids):
    metadata = {"namespace": "shop", "name": "web", "uid": an_id(1), "resourceVersion": "1"}
    pod = Pod.from_json({"metadata": metadata | {"annotations": {VIFS_ANNOTATION: json.dumps(annotation)}}, "spec": {}})
    assert (pod.vifs, pod.newer_annotation, pod.newer_port_ids) == ((), port_ids is not None, port_ids or ())
