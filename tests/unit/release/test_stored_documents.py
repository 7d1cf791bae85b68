"""What the release 593a0ab stored on the lab opens whole. The files are never edited."""

import json
from pathlib import Path

import pytest

from kuryr_pool.management.operations import OperationRequest
from kuryr_pool.management.protocol import SUCCEEDED, parse_body, unpack
from kuryr_pool.management.stored_requests import StoredRequest
from kuryr_pool.model.annotation import VIFS_ANNOTATION, dump_vifs
from kuryr_pool.model.cluster import Pod
from kuryr_pool.model.inventory_format import dump_inventory, dump_status, parse_inventory
from kuryr_pool.neutron.mark import Mark

STORED = Path(__file__).with_name("593a0ab")
CLUSTER_ID = "8e98e630-d502-4c20-974c-2a2ff00b3316"


def stored(name):
    return json.loads((STORED / name).read_text())


def test_a_ports_mark_is_still_its_clusters_and_no_others():
    description = stored("port.json")["description"]
    assert Mark(CLUSTER_ID).description == description
    assert Mark("another").is_another_clusters(description)


def test_a_pods_annotation_is_written_back_as_it_was():
    document = stored("pod.json")
    pod = Pod.from_json(document)
    assert pod.port_ids == (stored("port.json")["id"],)
    assert dump_vifs(pod.uid, pod.vifs) == document["metadata"]["annotations"][VIFS_ANNOTATION]


@pytest.mark.parametrize("name", sorted(path.name for path in STORED.glob("inventory-*.json")))
def test_an_inventory_is_written_back_as_it_was(name):
    document = stored(name)
    inventory = parse_inventory(document)
    written = dump_inventory(inventory.node, inventory.spec, None)["spec"]
    assert written.pop("summary")["ports"] == len(inventory.spec.ports)
    assert written == document["spec"]
    assert dump_status(inventory.status) == document["status"]


def test_a_request_keeps_its_arguments_and_its_answer():
    document = stored("request.json")
    opened = StoredRequest.from_json(document)
    request = OperationRequest.from_json(parse_body(opened.spec))
    assert (opened.phase, opened.runner) == (SUCCEEDED, document["status"]["runner"])
    assert (request.name, request.arguments) == ("pools.create", {"count": 2, "namespace": "shop", "nodes": ("node2",)})
    assert unpack(document["status"]["result"])["created"] == 2
