"""Which floating IPs each pod and claim has, as Neutron last showed them. It does no I/O."""

import threading
from collections.abc import Iterable

from kuryr_pool.neutron.floating_ips import FloatingIp


class Register:
    """Holders are known by their UIDs."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._held: dict[str, dict[str, FloatingIp]] = {}
        self._doubted: set[str] = set()

    def of(self, uid: str) -> list[FloatingIp]:
        with self._lock:
            return list(self._held.get(uid, {}).values())

    def holders(self) -> list[str]:
        return list(self._held)

    def is_doubted(self, uid: str) -> bool:
        return uid in self._doubted

    def doubt(self, uid: str) -> None:
        self._doubted.add(uid)

    def listed(self, floating_ips: Iterable[FloatingIp]) -> set[str]:
        """Return the holders of which a whole list has news. It may be older than what we know, so it only adds."""
        found: dict[str, dict[str, FloatingIp]] = {}
        for one in floating_ips:
            if one.holder:
                found.setdefault(one.holder.uid, {})[one.id] = one
        with self._lock:
            differing = {uid for uid, held in self._held.items() if _gist(held) != _gist(found.get(uid, {}))}
            news = differing | (found.keys() - self._held.keys())
            self._doubted |= differing
            for uid in news:
                self._held[uid] = found.get(uid, {}) | self._held.get(uid, {})
        return news

    def was_read(self, uid: str, asked: Iterable[str], found: Iterable[FloatingIp]) -> None:
        with self._lock:
            self._doubted.discard(uid)
            self._change(uid, asked, [one for one in found if one.is_for(uid)])

    def reserve(self, uid: str, floating_ip: FloatingIp) -> bool:
        """Of two that want the same at once, one gets it."""
        with self._lock:
            if any(floating_ip.id in held for other, held in self._held.items() if other != uid):
                return False
            self._change(uid, (), [floating_ip])
        return True

    def put(self, uid: str, floating_ip: FloatingIp) -> None:
        with self._lock:
            self._change(uid, (), [floating_ip])

    def remove(self, uid: str, floating_ip: FloatingIp) -> None:
        with self._lock:
            self._change(uid, [floating_ip.id], ())

    def _change(self, uid: str, gone: Iterable[str], new: Iterable[FloatingIp]) -> None:
        held = self._held.setdefault(uid, {})
        for one in gone:
            held.pop(one, None)
        held.update((one.id, one) for one in new)
        if not held:
            del self._held[uid]


def _gist(held: dict[str, FloatingIp]) -> set[object]:
    return {(one.id, one.port_id, one.forwarded) for one in held.values()}
