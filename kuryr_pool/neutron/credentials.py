"""Read the cloud's credentials as the openstack client does, and say what is wrong with them."""

import difflib
import os
import ssl
import warnings
from typing import Any

import keystoneauth1.exceptions
import openstack.exceptions
from openstack.config import loader
from openstack.config.cloud_region import CloudRegion

from kuryr_pool.config.controller import Neutron
from kuryr_pool.config.declaring import ConfigError
from kuryr_pool.model.reading import Json
from kuryr_pool.runtime import files
from kuryr_pool.runtime.files import Content, MemoryFile, Stamp
from kuryr_pool.runtime.yaml_files import parse_yaml

_WITH_PASSWORD = ("password", "v3password")
_INTERFACES = {None, "public", "internal", "admin", "publicURL", "internalURL", "adminURL"}
_SUFFIXES = (".yaml", ".yml", ".json")


class Credentials:
    """What the files said at one time."""

    def __init__(self, settings: Neutron, seen: dict[str, Stamp]) -> None:
        """Raises ConfigError. Either way, `seen` gains each file that was read or looked for."""
        self._settings = settings
        self._seen = seen
        self._from_options = "auth_type" in settings.credentials and not settings.cloud
        self._name: str | None = None
        self._copies: list[MemoryFile] = []
        self.origin = "[neutron]"
        try:
            self._clouds = _Clouds(settings.clouds_file, self._from_options, seen)
            if not self._from_options:
                self._choose_cloud()
            self._tls: Json = {}
            self._tls = self._copy_certificates(region := self.region())
            if endpoint := region.get_endpoint("network"):
                key = "[neutron] endpoint_override" if settings.endpoint_override else f"{self.origin} its endpoint"
                files.service_url(key, endpoint)
        except (_EntryError, keystoneauth1.exceptions.ClientException, openstack.exceptions.SDKException) as error:
            raise ConfigError(f"{self.origin} {' '.join(str(error).split())}") from None
        except (TypeError, ValueError, AttributeError, LookupError, OSError):
            # Python's own words may quote a value.
            raise ConfigError(
                f"{self.origin} a value is of the wrong kind, or has a brace that should be doubled: compare the entry "
                "with one that the openstack client accepts"
            ) from None

    def region(self) -> CloudRegion:
        """Return a new one, which remembers no answer of Keystone's."""
        settings = self._settings
        given = {
            "api_timeout": settings.timeout,
            "region_name": settings.region_name,
            "interface": settings.endpoint_type,
            "network_endpoint_override": settings.endpoint_override,
        }
        options = {
            name: value
            for name, value in settings.credentials.items()
            if self._from_options or not name.startswith("auth")
        }
        options |= {name: value for name, value in given.items() if value}
        return self._clouds.get_one(self._name, **options | self._tls)

    def _choose_cloud(self) -> None:
        clouds = self._clouds
        names = [name for name in clouds.get_cloud_names() if name != "defaults" or clouds.lists_clouds]
        self._name = self._settings.cloud or os.environ.get("OS_CLOUD") or clouds.default_cloud
        paths = " and ".join(filter(None, (clouds.config_filename, clouds.secure_config_filename)))
        if self._name in names:
            self.origin = "the OS_ variables:" if self._name == clouds.envvar_key else f"{paths}: cloud {self._name!r}:"
        elif not paths:
            raise ConfigError(
                "[neutron] has no usable credentials, as there is no clouds.yaml: set clouds_file and cloud, or set "
                "auth_type, auth_url and a login"
            )
        elif not names:
            raise ConfigError(f"{paths}: clouds is missing or empty")
        else:
            wanted = f"has no {self._name!r}" if self._name else "has several entries"
            raise ConfigError(f"{paths}: clouds {wanted}: name one of {', '.join(map(repr, names))}")

    def _copy_certificates(self, region: CloudRegion) -> Json:
        """Return options that name copies: the files are read for each connection, and may be spoilt by then."""
        with warnings.catch_warnings(action="ignore"):
            authority, certificate = region.get_requests_verify_args()
        context, options = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), {}
        if isinstance(authority, str) and not os.path.isdir(authority):
            content = self._file("cacert" if region.config.get("cacert") else "verify", authority)
            self._copies.append(files.load_authority(context, content))
            options["cacert"] = self._copies[-1].path
        if certificate:
            path, key = (certificate, None) if isinstance(certificate, str) else certificate
            parts = self._file("cert", path), self._file("key", key) if key else None
            self._copies.append(files.load_certificate(context, *parts))
            options["cert"] = options["key"] = self._copies[-1].path
        return options

    def _file(self, key: str, path: str) -> Content:
        self._seen.update(files.stamps([path]))
        option = {"cacert": "cafile", "cert": "certfile", "key": "keyfile"}.get(key)
        return Content(f"[neutron] {option}" if key in self._settings.credentials else f"{self.origin} {key}", path)


class _EntryError(Exception):
    """Something is wrong with the chosen cloud. The message starts with the key."""


class _Clouds(loader.OpenStackConfig):
    """The SDK's reader, which by itself skips a file that it cannot parse and leaves a login unchecked."""

    def __init__(self, clouds_file: str, from_options: bool, seen: dict[str, Stamp]) -> None:
        self._named = "" if from_options else clouds_file
        self._seen = seen
        self._documents: dict[tuple[str, ...], Any] = {}
        self.lists_clouds = False
        places: Json = {}
        if self._named:
            secure = [*filter(None, [os.environ.get("OS_CLIENT_SECURE_FILE")]), *self._beside("secure")]
            places = {
                "config_files": [clouds_file],
                "secure_files": [*secure, *loader.SECURE_FILES],
                "vendor_files": [*self._beside("clouds-public"), *loader.VENDOR_FILES],
            }
        # With the variables, $OS_CLIENT_CONFIG_FILE would win over the file that was named.
        super().__init__(load_yaml_config=not from_options, load_envvars=not (from_options or clouds_file), **places)

    def _beside(self, name: str) -> list[str]:
        return [os.path.join(os.path.dirname(self._named), name + suffix) for suffix in _SUFFIXES]

    def _load_yaml_json_file(self, filelist: list[str]) -> Any:
        if tuple(filelist) not in self._documents:
            self._documents[tuple(filelist)] = self._read_first(filelist)
        return self._documents[tuple(filelist)]

    def _read_first(self, paths: list[str]) -> tuple[str, Json] | tuple[None, None]:
        for path in paths:
            self._seen.update(files.stamps([path]))
            # Like the client, pass over another user's file in a standard place.
            ours = self._named and path in self._beside("secure") and os.path.exists(path)
            if path == self._named or ours or os.access(path, os.R_OK):
                key = "[neutron] clouds_file" if path == self._named else os.path.basename(path)
                return path, self._relevant(path, parse_yaml(path, Content(key, path).read()))
        return None, None

    def _relevant(self, path: str, document: Json) -> Json:
        """Leaves out `cache` and `metrics`, which are for other programs."""
        sections = {key: document[key] for key in ("clouds", "public-clouds") if document.get(key)}
        for key, clouds in sections.items():
            if not isinstance(clouds, dict):
                raise ConfigError(f"{path}: {key} must be a mapping of names to clouds")
            for name, cloud in clouds.items():
                cloud = clouds[name] = {} if cloud is None else cloud
                if not isinstance(cloud, dict):
                    raise ConfigError(f"{path}: {key}.{name} must be a mapping: check the indentation")
                if cloud.get("auth") is None:
                    cloud.pop("auth", None)
                elif not isinstance(cloud["auth"], dict):
                    raise ConfigError(f"{path}: {key}.{name}.auth must be a mapping: check the indentation")
        self.lists_clouds |= "clouds" in sections
        return sections

    def auth_config_hook(self, config: Json) -> Json:
        try:
            options = self._get_auth_loader(config).get_options()
        except keystoneauth1.exceptions.NoMatchingPlugin:
            raise _EntryError("auth_type is unknown: use password or v3applicationcredential") from None
        known = {name.replace("-", "_") for one in options for name in (one.name, *(o.name for o in one.deprecated))}
        known |= {option.dest for option in options}
        _refuse_unknown_keys(config, known)
        login = config["auth"]
        login |= {key: config[key] for key in known if config.get(key)}  # for the client, one outside auth wins
        required = [option.dest for option in options if option.required]
        if config["auth_type"] in _WITH_PASSWORD:
            required += ["password", "user_id" if "user_id" in login else "username"]
            _fill_in(login, config.get("default_domain") or "default")
        interface = config.get("network_interface") or config.get("interface")
        if not set(interface if isinstance(interface, list) else [interface]) <= _INTERFACES:
            raise _EntryError("interface must be public, internal or admin")
        _check_values({"username": login.get("user_name")} | login, required)
        return config


def _refuse_unknown_keys(config: Json, known: set[str]) -> None:
    for key, value in config["auth"].items():
        if key in known:
            continue
        if key.startswith("application_credential") and "application_credential_id" not in known:
            raise _EntryError(f"auth.{key} needs auth_type: v3applicationcredential")
        if value is None:  # The key may be the rest of a password.
            raise _EntryError("auth has an unknown key with no value: quote a value with special characters")
        close = difflib.get_close_matches(key.lower(), known, n=1, cutoff=0.8)
        fix = f"did you mean {close[0]}?" if close else "remove it, move it out of auth, or set another auth_type"
        raise _EntryError(f"auth.{key} does not go with auth_type {config['auth_type']}: {fix}")


def _check_values(login: Json, required: list[str]) -> None:
    for key in required:
        if login.get(key) in (None, ""):
            raise _EntryError(f"{key} is missing: add it to the login, in quotes if the file is YAML")
    for key, value in login.items():
        if isinstance(value, bool | dict | list | bytes) and key.endswith(
            ("password", "secret", "name", "id", "token")
        ):
            raise _EntryError(f"{key} is not read as text: put it in quotes")
    if not str(login.get("token", "")).isprintable():
        raise _EntryError("token must be one line")
    if login.get("auth_url"):
        try:
            files.service_url("auth_url", login["auth_url"])
        except ConfigError as error:
            raise _EntryError(str(error)) from None


def _fill_in(login: Json, domain: str) -> None:
    """The openstack client does this, and the SDK does not."""
    if login.get("password") in (None, ""):
        login["password"] = os.environ.get("OS_PASSWORD")
    for owner in ("user", "project"):
        if not any(login.get(f"{whose}_domain_{by}") for whose in (owner, "default") for by in ("id", "name")):
            login[f"{owner}_domain_id"] = domain
