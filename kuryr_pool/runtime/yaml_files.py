"""YAML files that hold secrets. No message quotes what a file says."""

import yaml

from kuryr_pool.config.declaring import ConfigError
from kuryr_pool.model.reading import Json


class _Loader(yaml.CSafeLoader):
    """Leaves what looks like a number or a date as it was typed: YAML would turn the password 0123456 into 42798."""


for _kind in ("int", "float", "timestamp", "value"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_kind}", lambda _, node: node.value)


def parse_yaml(path: str, data: bytes) -> Json:
    """Return the mapping in a YAML or JSON file. An empty file has an empty one."""
    try:
        documents = [document for document in yaml.load_all(data, _Loader) if document is not None]
    except yaml.MarkedYAMLError as error:
        raise ConfigError(f"{path} is not valid YAML: {_yaml_fault(error, data)}") from None
    except yaml.YAMLError:
        raise ConfigError(f"{path} is not text, or has a control character: save it as UTF-8") from None
    except (KeyError, ValueError):
        raise ConfigError(f"{path} is not valid YAML: a value does not fit its !! tag") from None
    if len(documents) > 1:
        raise ConfigError(f"{path} holds {len(documents)} YAML documents: merge them into one")
    if documents and not isinstance(documents[0], dict):
        raise ConfigError(f"{path} is not a YAML mapping: write its entries as key: value")
    return documents[0] if documents else {}


def _yaml_fault(error: yaml.MarkedYAMLError, data: bytes) -> str:
    line = error.problem_mark.line if error.problem_mark else 0
    if b"\t" in b"".join(data.splitlines()[line : line + 1]):
        return f"line {line + 1} has a tab; indent with spaces"
    # libyaml words these two without a piece of the file.
    if isinstance(error, yaml.scanner.ScannerError | yaml.parser.ParserError):
        return f"line {line + 1}: {error.problem}; check the indentation, and quote a value with special characters"
    return f"line {line + 1} has a value that starts with a special character; put it in quotes"
