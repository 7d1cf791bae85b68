"""JSON patch and merge patch, as the Kubernetes API server applies them."""

import json


class PatchError(Exception):
    pass


def merge_patch(document, patch):
    if not isinstance(patch, dict):
        return patch
    merged = dict(document) if isinstance(document, dict) else {}
    for key, value in patch.items():
        if value is None:
            merged.pop(key, None)
        else:
            merged[key] = merge_patch(merged.get(key), value)
    return merged


def json_patch(document, operations):
    document = json.loads(json.dumps(document))
    for operation in operations:
        try:
            _apply(document, operation)
        except (LookupError, TypeError, ValueError) as error:
            raise PatchError(operation) from error
    return document


def _apply(parent, operation):
    *steps, last = (step.replace("~1", "/").replace("~0", "~") for step in operation["path"].split("/")[1:])
    for step in steps:
        parent = parent[int(step) if isinstance(parent, list) else step]
    if isinstance(parent, list):
        last = len(parent) if last == "-" else int(last)
    match operation["op"]:
        case "test":
            # Unlike the RFC, the API server lets an absent member pass for null.
            if (parent.get(last) if isinstance(parent, dict) else parent[last]) != operation["value"]:
                raise PatchError(operation)
        case "add" if isinstance(parent, list):
            parent.insert(last, operation["value"])
        case "add" | "replace":
            parent[last] = operation["value"]
        case "remove":
            del parent[last]
        case _:
            raise PatchError(operation)
