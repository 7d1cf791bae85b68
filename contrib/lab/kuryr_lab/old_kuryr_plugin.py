#!/usr/bin/python3 -IS
"""Stands in for Kuryr's plugin: the one on PyPI takes a second to start, and its image has one written in Go."""

import http.client
import json
import os
import sys
from typing import Any

VERSION = {"cniVersion": "0.3.1"}


def fields(versioned: Any) -> Any:
    return versioned["versioned_object.data"]


def result_of(vif: Any) -> dict[str, Any]:
    [subnet] = map(fields, fields(fields(fields(vif)["network"])["subnets"])["objects"])
    [fixed] = map(fields, fields(subnet["ips"])["objects"])
    address = {"version": "4", "address": f"{fixed['address']}/{subnet['cidr'].partition('/')[2]}", "interface": 0}
    return {"interfaces": [{"name": os.environ["CNI_IFNAME"], "sandbox": os.environ["CNI_NETNS"]}], "ips": [address]}


def answer(command: str) -> dict[str, Any] | None:
    if command == "VERSION":
        return {"supportedVersions": list(VERSION.values())}
    call = {name: value for name, value in os.environ.items() if name.startswith("CNI_")}
    body = json.dumps({**call, "config_kuryr": json.load(sys.stdin)})
    daemon = http.client.HTTPConnection("127.0.0.1", 5036)
    daemon.request("POST", f"/{command.lower()}Network", body, {"Content-Type": "application/json"})
    reply = daemon.getresponse()
    if reply.status >= 300:
        return {"code": 100, "msg": f"Kuryr's daemon answered {reply.status}"}
    return result_of(json.load(reply)) if command == "ADD" else None


if __name__ == "__main__" and (document := answer(os.environ["CNI_COMMAND"])):
    print(json.dumps(VERSION | document))
    sys.exit("code" in document)
