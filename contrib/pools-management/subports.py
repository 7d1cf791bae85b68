#!/usr/bin/env python3
"""Manage pools with the commands and flags of Kuryr's script of this name. Needs only the standard library."""

import argparse
import configparser
import http.client
import json
import os
import socket
import sys

DEFAULT_CONFIG_FILE = "/etc/kuryr/kuryr.conf"
DEFAULT_SOCKET = "/run/kuryr/kuryr_manage.sock"


def parse_arguments() -> argparse.Namespace:
    common = argparse.ArgumentParser(add_help=False)
    common.add_argument("-t", "--timeout", type=int, default=180, help="seconds to wait for the reply (180)")
    common.add_argument("--config-file", default=os.environ.get("KURYR_CONFIG_FILE"), help="names the socket")
    parser = argparse.ArgumentParser(description="Manage the pools of the controller on this machine.")
    commands = parser.add_subparsers(dest="command", required=True)

    create = commands.add_parser("create", parents=[common], help="add ports to the pool of each node")
    create.add_argument("--trunks", nargs="+", required=True, metavar="IP", help="the nodes' addresses")
    create.add_argument("-n", "--num-ports", type=int, default=1, help="for each node (1)")
    free = commands.add_parser("free", parents=[common], help="delete the ports that no pod holds")
    free.add_argument("--trunks", nargs="+", metavar="IP", help="the nodes' addresses; default: all")
    commands.add_parser("list", parents=[common], help="count each pool's available ports")
    show = commands.add_parser("show", parents=[common], help="list a pool's available ports")
    show.add_argument("--trunk", required=True, metavar="IP", help="the node's address")
    show.add_argument("-p", "--project-id", required=True, metavar="ID")
    show.add_argument("--sg", nargs="+", required=True, metavar="ID", help="the pool's security groups")
    return parser.parse_args()


def request_for(arguments: argparse.Namespace) -> tuple[str, str, dict[str, object]]:
    if arguments.command == "create":
        return "POST", "/populatePool", {"trunks": arguments.trunks, "num_ports": arguments.num_ports}
    if arguments.command == "free":
        return "POST", "/freePool", {"trunks": arguments.trunks}
    if arguments.command == "show":
        return "GET", "/showPool", {"pool_key": [arguments.trunk, arguments.project_id, arguments.sg]}
    return "GET", "/listPools", {}


def socket_path(config_file: str | None) -> str:
    config = configparser.ConfigParser(interpolation=None, strict=False)
    try:
        found = config.read(config_file or DEFAULT_CONFIG_FILE, encoding="utf-8")
    except (configparser.Error, UnicodeDecodeError):
        # The error quotes a line, which may hold a password.
        sys.exit(f"{config_file or DEFAULT_CONFIG_FILE} is not an INI file in UTF-8")
    if config_file and not found:
        sys.exit(f"{config_file} cannot be read")
    paths = [config[name].get("sock_file", "") for name in config.sections() if name.lower() == "pool_manager"]
    return (paths[-1].strip("\"'") if paths else "") or DEFAULT_SOCKET


def main() -> int:
    arguments = parse_arguments()
    path, (method, route, body) = socket_path(arguments.config_file), request_for(arguments)
    connection = http.client.HTTPConnection("localhost")
    try:
        connection.sock = socket.socket(socket.AF_UNIX)
        connection.sock.settimeout(arguments.timeout)
        connection.sock.connect(path)
        connection.request(method, f"http://localhost{route}", json.dumps(body), {"Content-Type": "application/json"})
        response = connection.getresponse()
        reply = response.read().decode()
    except (OSError, ValueError, http.client.HTTPException) as error:
        sys.exit(f"No answer from the controller at {path}: {error}")
    failed = response.status != http.HTTPStatus.OK
    print(reply, file=sys.stderr if failed else sys.stdout)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
