"""The CRDs' schemas follow the declared formats."""

import json
from pathlib import Path

import pytest
import yaml

from contrib.manifests import schemas

RELEASE = Path(__file__).parents[1] / "release" / "593a0ab"
TYPES = {"object": dict, "array": list, "string": str, "integer": int, "boolean": bool}


def check(value, schema):
    """Every field is declared with its type, and a later release could add one beside it."""
    if "type" not in schema:
        assert schema["x-kubernetes-preserve-unknown-fields"]
        return
    assert type(value) is TYPES[schema["type"]]
    if isinstance(value, list):
        for item in value:
            check(item, schema["items"])
    elif isinstance(value, dict):
        assert schema.get("x-kubernetes-preserve-unknown-fields") or "additionalProperties" in schema
        for key, item in value.items():
            if inner := schema["properties"][key] if "properties" in schema else schema.get("additionalProperties"):
                check(item, inner)


def test_the_charts_schemas_are_what_the_types_give():
    generated = schemas.files()
    assert {path: path.read_text() for path in generated} == generated, "run contrib/manifests/schemas.py"


@pytest.mark.parametrize("name", ["inventory-node1", "inventory-recycling", "inventory-vm1", "request"])
def test_what_the_last_release_stored_fits_them(name):
    document = json.loads((RELEASE / f"{name}.json").read_text())
    for part, schema in yaml.safe_load((schemas.FOLDER / f"{name.partition('-')[0]}.yaml").read_text()).items():
        check(document[part], schema)
