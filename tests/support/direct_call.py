"""A daemon's end of the direct call, line by line."""

import json
import socket
import ssl

from kuryr_pool.model.direct import SERVER_NAME


class Caller:
    def __init__(self, address, ca_file):
        plain = socket.create_connection(address, timeout=20)
        self.socket = ssl.create_default_context(cafile=ca_file).wrap_socket(plain, server_hostname=SERVER_NAME)
        self._lines = self.socket.makefile("rb")

    def say(self, **fields):
        self.socket.sendall(json.dumps(fields).encode() + b"\n")

    def hear(self):
        """The next line, or None once the controller has hung up."""
        try:
            return json.loads(self._lines.readline() or "null")
        except ConnectionError:
            return None

    def greet(self, token):
        self.say(version=1, token=token)
        return self.hear()

    def close(self):
        self._lines.close()
        self.socket.close()
