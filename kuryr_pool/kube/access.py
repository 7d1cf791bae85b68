"""Where an API server is and how to log in there, whether a kubeconfig or kuryr.conf says it."""

from dataclasses import dataclass, field

from kuryr_pool.runtime.files import Content


@dataclass(frozen=True)
class Plugin:
    """A program that prints an ExecCredential."""

    key: str
    api_version: str
    command: str
    arguments: tuple[str, ...] = field(repr=False)
    environment: dict[str, str] = field(repr=False)
    interactive: bool
    cluster: dict[str, object] | None = field(repr=False)


@dataclass(frozen=True)
class Access:
    server: str
    verify: bool = True
    authority: Content | None = None
    server_name: str = ""
    proxy: Content | None = None
    certificate: Content | None = None
    key: Content | None = None
    token: Content | None = None
    plugin: Plugin | None = None
    headers: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    kubeconfigs: tuple[str, ...] = ()
    context: str = ""

    @property
    def tls_files(self) -> list[str]:
        return [part.path for part in (self.authority, self.certificate, self.key) if part and part.path]
