"""Find a port's node with no search through the books."""

from collections.abc import Iterator

from kuryr_pool.model.port import Port


class PortIndex:
    """The books' `RecordTable` keep it."""

    def __init__(self) -> None:
        self._nodes: dict[str, str] = {}  # by port id, of retired ports too
        # Networks may overlap, so several ports can have one address.
        self._ids: dict[object, tuple[str, ...]] = {}

    def __len__(self) -> int:
        return len(self._nodes)

    def node_of(self, port_id: str) -> str | None:
        return self._nodes.get(port_id)

    def find(self, key: object) -> list[tuple[str, str]]:
        """Return the node and the id of each port with this id, MAC, IP address or claim."""
        port_ids = (key,) if isinstance(key, str) and key in self._nodes else self._ids.get(key, ())
        return [(self._nodes[port_id], port_id) for port_id in port_ids if port_id in self._nodes]

    def add(self, node: str, port_id: str, port: Port | None = None) -> None:
        self._nodes[port_id] = node
        for key in _keys(port):
            self.add_key(key, port_id)

    def remove(self, node: str, port_id: str, port: Port | None = None) -> None:
        if self._nodes.get(port_id) == node:
            del self._nodes[port_id]
        for key in _keys(port):
            self.remove_key(key, port_id)

    def add_key(self, key: object, port_id: str) -> None:
        self._ids[key] = (*self._ids.get(key, ()), port_id)

    def remove_key(self, key: object, port_id: str) -> None:
        if others := tuple(one for one in self._ids.pop(key, ()) if one != port_id):
            self._ids[key] = others


def _keys(port: Port | None) -> Iterator[object]:
    if port:
        yield port.mac
        yield from (address.ip for address in port.addresses)
