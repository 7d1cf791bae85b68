"""Write the part of the chart's values.schema.json that describes `config`, from the declared options."""

import json
from pathlib import Path
from typing import Any

from oslo_config import types

from kuryr_pool.config import kuryr
from kuryr_pool.config.options import list_options

FILE = Path(__file__).resolve().parents[1] / "helm" / "values.schema.json"
Schema = dict[str, Any]
_WIDTH = 120


def _any_case(words: list[str]) -> str:
    """Draft 7's patterns have no flags."""
    spelt = ("".join(f"[{one.upper()}{one}]" if one.isalpha() else one for one in word) for word in words)
    return f"^ *({'|'.join(spelt)})? *$"


# A value may be written as kuryr.conf has it, since `--set-string` and some tools give only text.
_DEFINITIONS: dict[str, Schema] = {
    "anything": {
        "type": ["string", "integer", "boolean", "array", "object", "null"],
        "pattern": "^[^\\r\\n]*$",
        **{key: {"$ref": "#/definitions/item"} for key in ("items", "propertyNames", "additionalProperties")},
    },
    "text": {"type": ["string", "integer", "null"], "pattern": "^[^\\r\\n]*$"},
    "flag": {
        "type": ["boolean", "string", "null"],
        "pattern": _any_case(["true", "false", "yes", "no", "on", "off", "1", "0"]),
    },
    "list": {"type": ["array", "string", "null"], "pattern": "^[^\\r\\n]*$", "items": {"$ref": "#/definitions/item"}},
    "section": {
        "type": "object",
        "propertyNames": {"pattern": "^[a-z0-9_]+$"},
        "additionalProperties": {"$ref": "#/definitions/anything"},
    },
}


def _reference(name: str) -> Schema:
    return {"$ref": f"#/definitions/{name}"}


def _of_type(kind: Any) -> Schema:
    match kind:
        case types.Boolean():
            return _reference("flag")
        case types.Integer():
            limits = {key: limit for key, limit in (("minimum", kind.min), ("maximum", kind.max)) if limit is not None}
            return {"type": ["integer", "string", "null"], "pattern": "^ *[0-9]* *$", **limits}
        case types.List():
            return _reference("list")
        case types.Dict():
            return _reference("anything")
        case types.String() if words := getattr(kind, "words", None):
            return {"type": ["string", "null"], "pattern": _any_case(list(words))}
    return _reference("text")


def _config() -> Schema:
    sections: dict[str, Schema] = {}
    for section, declared in list_options():
        for option in declared:
            for place, name in [
                (section, option.dest),
                *((old.group or section, old.name) for old in option.deprecated_opts),
            ]:
                sections.setdefault(place, {})[name or option.dest] = _of_type(option.type)
    ignored = kuryr.ignored()
    for section, names in ignored.items():
        sections[section] = dict.fromkeys(names or (), _reference("anything")) | sections.get(section, {})
    closed: dict[str, Schema] = {
        section: {"type": ["object", "null"], "additionalProperties": False, "properties": options}
        for section, options in sections.items()
    }
    any_option = {section: _reference("section") for section, names in ignored.items() if names is None}
    # These two also hold the options of oslo.log and of keystoneauth's plugins, which change with their versions.
    for section in ("DEFAULT", "neutron"):
        closed[section] = _DEFINITIONS["section"] | {"properties": sections[section]}
    return {"type": "object", "additionalProperties": False, "properties": closed | any_option}


def _as_json(value: object, indent: int = 0, room: int = _WIDTH) -> str:
    """On one line where that fits."""
    if len(line := json.dumps(value)) <= room or not isinstance(value, dict):
        return line
    margin = " " * (indent + 2)
    members = (
        f'{margin}"{key}": {_as_json(one, indent + 2, _WIDTH - indent - len(key) - 7)}' for key, one in value.items()
    )
    return "{\n" + ",\n".join(members) + f"\n{' ' * indent}}}"


def text() -> str:
    schema = json.loads(FILE.read_text())
    schema["properties"]["config"] = _config()
    schema["definitions"] |= _DEFINITIONS
    return _as_json(schema) + "\n"


if __name__ == "__main__":
    FILE.write_text(text())
