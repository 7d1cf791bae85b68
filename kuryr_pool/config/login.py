"""keystoneauth's options in kuryr.conf. Apart from the rest, since the daemon loads neither them nor the library."""

from collections.abc import Callable, Sequence
from typing import Any

from keystoneauth1 import exceptions as keystone_errors
from keystoneauth1 import loading as keystone
from oslo_config import cfg

from kuryr_pool.config.declaring import ConfigError
from kuryr_pool.config.files import section_name

_TLS_OPTIONS = {"cafile": "cacert", "certfile": "cert", "keyfile": "key", "insecure": "insecure"}


def credentials(read: Callable[[str, Sequence[cfg.Opt]], dict[str, Any]], has_cloud: bool) -> dict[str, Any]:
    """Return the clouds.yaml entry that means the same. `read` gives those of a section's options that are set."""
    tls = read("neutron", [option for option in keystone.get_session_conf_options() if option.dest in _TLS_OPTIONS])
    entry = {_TLS_OPTIONS[name]: value for name, value in tls.items()}
    section = section_name(read("neutron", keystone.get_auth_common_conf_options()).get("auth_section", "neutron"))
    if auth_type := read(section, keystone.get_auth_common_conf_options()).get("auth_type", "").lower():
        try:
            options = keystone.get_auth_plugin_conf_options(auth_type)
        except keystone_errors.NoMatchingPlugin:
            raise ConfigError(
                f"[{section}] auth_type = {auth_type!r:.80} is unknown: use password or v3applicationcredential"
            ) from None
        entry |= {"auth_type": auth_type, "auth": read(section, options)}
    elif section != "neutron" and not has_cloud:
        raise ConfigError(f"[neutron] auth_section names [{section:.80}], which has no auth_type: correct the name")
    return entry


def usual_options() -> set[str]:
    plugins = ("password", "v3applicationcredential")
    return {option.dest for plugin in plugins for option in keystone.get_auth_plugin_conf_options(plugin)}
