"""Many connections at once between network namespaces, each from a socket of the test's own."""

import json
import select
import socket
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from kuryr_pool.daemon.kernel import netns

_KINDS = {
    "TCP": (socket.SOCK_STREAM, 0),
    "UDP": (socket.SOCK_DGRAM, 0),
    "SCTP": (socket.SOCK_STREAM, socket.IPPROTO_SCTP),
}


def _open(path, family, protocol):
    kind, number = _KINDS[protocol]
    with netns.entered(path):
        return socket.socket(family, kind | socket.SOCK_NONBLOCK, number)


class Probes(ExitStack):
    """A server answers on each port, for as long as this is open."""

    def __init__(self):
        super().__init__()
        self._servers = {}

    def listen(self, path, protocol, port):
        server = self.enter_context(_open(path, socket.AF_INET6, protocol))
        server.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        server.bind(("::", port))
        if protocol != "UDP":
            server.listen(1024)
        self._servers[server.fileno()] = server

    def answered(self, calls, expected=(), *, silence=0.15, patience=15.0):
        """Return those of the calls, each (namespace's path, address, protocol, port), that get an answer.

        It waits until the expected ones have, asking again now and then, and then for `silence` more.
        """
        answered, began = set(), time.monotonic()
        with ExitStack() as stack:
            poller, clients = stack.enter_context(select.epoll()), {}
            for number in self._servers:
                poller.register(number, select.EPOLLIN)

            def send(call):
                path, address, protocol, port = call
                family = socket.AF_INET6 if ":" in address else socket.AF_INET
                client = stack.enter_context(_open(path, family, protocol))
                client.connect_ex((address, port))
                if protocol == "UDP":
                    client.send(b"?")
                clients[client.fileno()] = client, call
                poller.register(
                    client, select.EPOLLONESHOT | (select.EPOLLIN if protocol == "UDP" else select.EPOLLOUT)
                )

            def serve(seconds):
                for number, events in poller.poll(seconds):
                    if number in self._servers:
                        _answer(self._servers[number])
                    elif not events & select.EPOLLERR:
                        answered.add(clients[number][1])
                    yield

            for call in calls:
                send(call)
                list(serve(0))
            again = time.monotonic() + 0.5
            while (missing := set(expected) - answered) and time.monotonic() < began + patience:
                list(serve(0.05))
                if time.monotonic() > again:
                    again = time.monotonic() + 1
                    for call in missing:
                        send(call)
            while list(serve(silence)):
                pass
        return answered


def _answer(server):
    if server.type == socket.SOCK_STREAM:
        server.accept()[0].close()
    else:
        server.sendto(*server.recvfrom(16))


def namespace_of(address, folder="/run/netns"):
    """The path of the sandbox that has the address."""
    for path in Path(folder).iterdir():
        with suppress(OSError), _open(path, socket.AF_INET6 if ":" in address else socket.AF_INET, "UDP") as trial:
            trial.bind((address, 0))
            return str(path)
    raise LookupError(f"no sandbox has {address}")


if __name__ == "__main__":  # In a VM, whose namespaces the tests cannot enter. A pod is given by its address.
    client, server, targets, expected = json.load(sys.stdin)
    with Probes() as probes:
        for protocol, port in {(protocol, port) for _, protocol, port in targets}:
            probes.listen(namespace_of(server), protocol, port)
        calls, wanted = ([(namespace_of(client), *one) for one in listed] for listed in (targets, expected))
        print(json.dumps(sorted(call[1:] for call in probes.answered(calls, wanted, silence=2, patience=60))))
