"""Read kubeconfigs by kubectl's rules.

The Python client's reader lets the last file win, drops impersonation, goes on anonymously when a plugin fails,
and quotes secrets in its errors.
"""

import base64
import dataclasses
import json
import os
import re
import shutil
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar
from urllib.parse import quote

from kuryr_pool.config.declaring import ConfigError
from kuryr_pool.kube.access import Access, Plugin
from kuryr_pool.model.reading import Json
from kuryr_pool.runtime.files import Content, service_url

T = TypeVar("T")

_KINDS: dict[type, str] = {str: "text: put it in quotes", bool: "true or false", list: "a list", dict: "a mapping"}
_PLUGIN_VERSIONS = ("client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1")
_PLUGIN_EXTENSION = "client.authentication.k8s.io/exec"


@dataclass(frozen=True)
class _Entry:
    """A mapping in a file. `place` is the way to it, such as `users.ann.`."""

    file: str
    place: str
    values: Json = field(repr=False)

    def name(self, key: str) -> str:
        return f"{self.file}: {self.place}{key}"

    def error(self, key: str, cause: str) -> ConfigError:
        return ConfigError(f"{self.name(key)} {cause}")

    def get(self, key: str, kind: type[T]) -> T:
        value = self.values.get(key)
        if value is None:
            # kubectl would ignore it, and so act as another user or through no proxy.
            if misspelt := [other for other in self.values if other != key and _letters(other) == _letters(key)]:
                raise self.error(misspelt[0], f"is not a key: write {key}")
            return kind()
        if not isinstance(value, kind):
            raise self.error(key, f"must be {_KINDS[kind]}")
        return value

    def text(self, key: str) -> str:
        return self.get(key, str)

    def required(self, key: str) -> str:
        if not self.text(key):
            raise self.error(key, "is missing")
        return self.text(key)

    def each(self, key: str, kind: type[T]) -> list[T]:
        items: list[Any] = self.get(key, list)
        if not all(isinstance(item, kind) for item in items):
            raise self.error(key, f"has an item that must be {_KINDS[kind]}")
        return items

    def child(self, key: str) -> "_Entry":
        return _Entry(self.file, f"{self.place}{key}.", self.get(key, dict))

    def children(self, key: str) -> list["_Entry"]:
        return [_Entry(self.file, f"{self.place}{key}.{n}.", item) for n, item in enumerate(self.each(key, dict))]

    def path(self, key: str) -> str:
        """A relative one starts at the file that holds it."""
        return self.text(key) and os.path.join(os.path.dirname(os.path.abspath(self.file)), self.text(key))

    def content(self, key: str) -> Content | None:
        """Return the file that `key` names, or what `key`-data holds."""
        inline = f"{key}-data"
        if not self.text(inline):
            return Content(self.name(key), self.path(key)) if self.text(key) else None
        if self.text(key):
            raise self.error(key, f"and {inline} are both set: keep one")
        try:
            return Content(self.name(inline), data=base64.b64decode("".join(self.text(inline).split()), validate=True))
        except ValueError:
            raise self.error(inline, "is not base64") from None


def _letters(key: object) -> str:
    return re.sub("[-_ ]", "", str(key).lower())


class Kubeconfig:
    """Files, merged: the first to set current-context wins, and so does the first to define a name.

    Everything raises ConfigError.
    """

    def __init__(self, paths: Sequence[str], source: str, context: str = "") -> None:
        """`source` is the setting that names the files. `context` is used in place of the current one."""
        from kuryr_pool.runtime.yaml_files import parse_yaml  # A daemon in a pod has no use for the library.

        self._paths = tuple(paths)
        self._names = os.pathsep.join(paths)
        self._entries: dict[str, dict[str, _Entry]] = {"cluster": {}, "user": {}, "context": {}}
        self.context = self._asked_for = context
        # Some may be missing, but not all.
        for path in [path for path in paths if os.path.exists(path)] or paths:
            self._merge(_Entry(path, "", parse_yaml(path, Content(source, path).read())))

    @classmethod
    def of_user(cls, context: str = "") -> "Kubeconfig | None":
        """Return what kubectl would read, or None if that is nothing or is empty."""
        paths = [path for path in os.environ.get("KUBECONFIG", "").split(os.pathsep) if path]
        home = os.path.expanduser("~/.kube/config")
        if not paths and not os.path.exists(home):
            return None
        found = cls(paths, "$KUBECONFIG", context) if paths else cls([home], "the kubeconfig", context)
        return found if found.context or any(found._entries.values()) else None

    @property
    def contexts(self) -> list[str]:
        return sorted(self._entries["context"])

    @property
    def namespace(self) -> str:
        """The context's, if it has one."""
        return self._context().text("namespace")

    @property
    def server(self) -> str:
        cluster = self._chosen("cluster")
        return service_url(cluster.name("server"), cluster.required("server"))

    def access(self) -> Access:
        cluster, proxy = self._chosen("cluster"), None
        if url := cluster.text("proxy-url"):
            proxy = Content(cluster.name("proxy-url"), data=url.encode())
        access = Access(self.server, proxy=proxy, kubeconfigs=self._paths, context=self.context)
        if access.server.startswith("http://"):  # kubectl sends no credentials in the clear
            user = self._entries["user"].get(self._context().text("user"))
            return dataclasses.replace(access, headers=tuple(_impersonation(user)) if user else ())
        authority, insecure = cluster.content("certificate-authority"), cluster.get("insecure-skip-tls-verify", bool)
        if authority and insecure:
            raise cluster.error("insecure-skip-tls-verify", "and a certificate-authority are both set: keep one")
        name = cluster.text("tls-server-name")
        access = dataclasses.replace(access, verify=not insecure, authority=authority, server_name=name)
        return _with_login(access, self._chosen("user"), cluster)

    def _merge(self, file: _Entry) -> None:
        if file.text("kind") not in ("", "Config"):
            raise file.error("kind", "is not Config, so this is no kubeconfig")
        self.context = self.context or file.text("current-context")
        for kind, merged in self._entries.items():
            own: dict[str, _Entry] = {}
            for item in file.children(f"{kind}s"):
                name = item.text("name")
                if name in own:
                    raise file.error(f"{kind}s", f"has the name {name!r} twice: keep one")
                own[name] = _Entry(file.file, f"{kind}s.{name}.", item.get(kind, dict))
                merged.setdefault(name, own[name])

    def _context(self) -> _Entry:
        if not self.context:
            raise ConfigError(f"{self._names}: current-context is missing: choose one with kubectl config use-context")
        if self.context not in self._entries["context"]:
            if self._asked_for:
                known = ", ".join(self.contexts) or "none"
                raise ConfigError(f"{self._names}: there is no context {self.context!r}; the contexts are {known}")
            raise ConfigError(f"{self._names}: current-context is {self.context!r}, which contexts does not list")
        return self._entries["context"][self.context]

    def _chosen(self, kind: str) -> _Entry:
        context = self._context()
        name = context.required(kind)
        if name not in self._entries[kind]:
            raise context.error(kind, f"is {name!r}, which {kind}s does not list")
        return self._entries[kind][name]


def _with_login(access: Access, user: _Entry, cluster: _Entry) -> Access:
    headers = list(_impersonation(user))
    certificate, key, token = user.content("client-certificate"), user.content("client-key"), _token(user)
    if certificate and not key:
        raise user.error("client-key", "is missing, and the client certificate needs it")
    if basic := user.text("username"):
        if token:
            raise user.error("username", "and a token are both set: keep one")
        login = base64.b64encode(f"{basic}:{user.text('password')}".encode()).decode()
        headers.append(("Authorization", f"Basic {login}"))
    plugin = None
    if not (token or certificate or basic):
        if not user.get("exec", dict):
            raise user.error("token", "is missing, and so are tokenFile, client-certificate and exec: set one")
        plugin = _plugin(user.child("exec"), cluster, access)
    return dataclasses.replace(
        access, certificate=certificate, key=key, token=token, plugin=plugin, headers=tuple(headers)
    )


def _token(user: _Entry) -> Content | None:
    path, inline = user.path("tokenFile"), user.text("token")
    if path and (not inline or os.access(path, os.R_OK)):
        return Content(user.name("tokenFile"), path)
    if inline:
        return Content(user.name("token"), data=inline.encode())
    return _id_token(user.child("auth-provider")) if user.get("auth-provider", dict) else None


def _id_token(provider: _Entry) -> Content:
    """Renewing it is left to kubectl: that can spend the refresh token, and so must rewrite the file."""
    if provider.text("name") != "oidc":
        raise provider.error("name", "is not oidc, the only provider that kubectl has: use an exec plugin")
    config, fix = provider.child("config"), "run any kubectl command to renew it, or use an exec plugin"
    if not (token := config.text("id-token")):
        raise config.error("id-token", f"is missing: {fix}")
    try:
        expired = json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))["exp"] < time.time()
    except (ValueError, LookupError, TypeError):
        raise config.error("id-token", "is not a JSON web token with an expiry") from None
    if expired:
        raise config.error("id-token", f"has expired: {fix}")
    return Content(config.name("id-token"), data=token.encode())


def _impersonation(user: _Entry) -> Iterator[tuple[str, str]]:
    extra = user.child("as-user-extra")
    headers = [
        *(("as", "User", name) for name in [user.text("as")] if name),
        *(("as-uid", "Uid", uid) for uid in [user.text("as-uid")] if uid),
        *(("as-groups", "Group", group) for group in user.each("as-groups", str)),
        *(
            ("as-user-extra", f"Extra-{quote(str(name), safe='')}", value)
            for name in extra.values
            for value in extra.each(name, str)
        ),
    ]
    for key, header, value in headers:
        if not user.text("as"):
            raise user.error(key, "needs a user to act as: set as")
        if not value.isprintable():
            raise user.error(key, "has a control character")
        yield f"Impersonate-{header}", value.encode().decode("latin-1")  # http.client sends Latin-1


def _plugin(entry: _Entry, cluster: _Entry, access: Access) -> Plugin:
    if (version := entry.required("apiVersion")) not in _PLUGIN_VERSIONS:
        raise entry.error("apiVersion", f"must be {' or '.join(_PLUGIN_VERSIONS)}")
    command = entry.path("command") if os.sep in entry.required("command") else entry.text("command")
    if "\0" in command or not shutil.which(command):
        hint = " ".join(entry.text("installHint").split()) or "install it, and put its arguments in args"
        raise entry.error("command", f"names no program that can be run ({command.partition(' ')[0]!r}): {hint}")
    mode, terminal = entry.text("interactiveMode") or "IfAvailable", bool(sys.stdin and sys.stdin.isatty())
    if mode not in ("Never", "IfAvailable", "Always"):
        raise entry.error("interactiveMode", "must be Never, IfAvailable or Always")
    if mode == "Always" and not terminal:
        raise entry.error("interactiveMode", "is Always, but standard input is not a terminal")
    return Plugin(
        entry.name("command"),
        version,
        command,
        tuple(entry.each("args", str)),
        {variable.required("name"): variable.text("value") for variable in entry.children("env")},
        interactive=terminal and mode != "Never",
        cluster=_cluster_info(cluster, access) if entry.get("provideClusterInfo", bool) else None,
    )


def _cluster_info(cluster: _Entry, access: Access) -> Json:
    keys = ("server", "tls-server-name", "insecure-skip-tls-verify", "proxy-url", "disable-compression")
    info = {key: cluster.values[key] for key in keys if cluster.values.get(key)}
    if access.authority:
        info["certificate-authority-data"] = base64.b64encode(access.authority.read()).decode()
    extensions = {item.text("name"): item.values.get("extension") for item in cluster.children("extensions")}
    return {**info, "config": extensions.get(_PLUGIN_EXTENSION)}
