"""The section of the direct call, which both the controller and the daemon read."""

from dataclasses import dataclass

from kuryr_pool.config.declaring import FLAG, PORT, TEXT, ConfigError, option


@dataclass(frozen=True)
class DirectCall:
    enabled: bool = option(FLAG, False, "At ADD, also ask the leading controller for the pod's ports, over TLS.")
    address: str = option(TEXT, "", "Controller: its own IP address, on which it listens while it leads.")
    port: int = option(PORT, 8084, "Controller: the port that it listens on.")
    cert_file: str = option(TEXT, "", "Controller: its certificate, for the DNS name kuryr-controller.")
    key_file: str = option(TEXT, "", "Controller: the key of that certificate.")
    ca_file: str = option(TEXT, "", "Daemon: the only CA that it trusts for that certificate.")
    token_file: str = option(
        TEXT, "", "Daemon: a token of kuryr-cni for the audience pool.kuryr.openstack.org, bound to its pod or Node."
    )

    def require(self, *names: str) -> None:
        """Raises ConfigError."""
        for name in names:
            if not getattr(self, name):
                raise ConfigError(f"[direct_call] {name} is missing: set it, or set enabled = false")
