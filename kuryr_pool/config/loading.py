"""Read kuryr.conf into Settings."""

import dataclasses
import difflib
import importlib.metadata
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from keystoneauth1 import exceptions as keystone_errors
from keystoneauth1 import loading as keystone
from oslo_config import cfg
from oslo_log import log as oslo_log

from kuryr_pool.config import kuryr
from kuryr_pool.config.declaring import ConfigError
from kuryr_pool.config.options import list_options
from kuryr_pool.config.settings import Settings

DEFAULT_FILE = "/etc/kuryr/kuryr.conf"
_TLS_OPTIONS = {"cafile": "cacert", "certfile": "cert", "keyfile": "key", "insecure": "insecure"}

# What the files say, as they say it: section, then option, then the last value given.
Written = Mapping[str, Mapping[str, str]]


@dataclass(frozen=True)
class Loaded:
    settings: Settings
    warnings: tuple[str, ...]
    conf: cfg.ConfigOpts  # for oslo.log, which reads its own options


def load(program: str, arguments: Sequence[str]) -> Loaded:
    """Read the files that --config-file and --config-dir name, or else the default one. Raises ConfigError."""
    conf = cfg.ConfigOpts()
    oslo_log.register_options(conf)
    for section, options in list_options():
        conf.register_opts(options, section)
    try:
        conf(
            list(arguments),
            project="kuryr",
            prog=program,
            version=importlib.metadata.version("kuryr-pool"),
            default_config_files=[DEFAULT_FILE] if os.path.exists(DEFAULT_FILE) else [],
            default_config_dirs=[],
        )
    except cfg.ConfigFileParseError as error:
        # The message goes on to quote the line, which may hold a password.
        raise ConfigError(f"{str(error).partition(', ')[0]}: write option = value, under a [section]") from None
    except UnicodeDecodeError:
        raise ConfigError("a configuration file is not UTF-8 text: save it as UTF-8") from None
    except (cfg.Error, OSError) as error:
        raise ConfigError(str(error)) from None
    written = _written(conf)
    kuryr.refuse_what_would_lose_isolation(written)
    sections = {field.name: _section(conf, field.name, field.type, written) for field in dataclasses.fields(Settings)}
    sections["neutron"] = dataclasses.replace(sections["neutron"], credentials=_credentials(conf))
    warnings = (*kuryr.warnings(written), *_unknown_options(conf, written))
    return Loaded(Settings(**sections), warnings, conf)


def _written(conf: cfg.ConfigOpts) -> Written:
    written: dict[str, dict[str, str]] = {}
    namespace: Any = conf._namespace  # oslo.config has no public view of options that nobody registered
    for sections in reversed(namespace._normalized):
        for section, options in sections.items():
            for name, values in options.items():
                if re.search(r"\n[\w-]+ *(=|: )", values[-1]):
                    raise ConfigError(
                        f"[{section}] {name} is followed by an indented option, which reads as part of its "
                        "value: start that line in the first column"
                    )
                written.setdefault(section, {})[name] = values[-1]
    return written


def _section(conf: cfg.ConfigOpts, section: str, kind: Any, written: Written) -> Any:
    values = {}
    for field in dataclasses.fields(kind):
        if "option" not in field.metadata:
            continue
        given = " ".join(written.get(section, {}).get(field.name, "").split())
        if re.search(r"(^| )[#;]", given):
            raise ConfigError(f"[{section}] {field.name} has a comment in its value: give the comment its own line")
        try:
            value = conf[section][field.name]
        except cfg.NoSuchOptError:
            raise ConfigError(f"[{section}] {field.name} has a $ in its value: write each $ as $$") from None
        except (cfg.Error, ValueError) as error:
            if written.get(section, {}).get(field.name) == "":
                continue
            cause = " ".join(str(error).rpartition(" is not valid: ")[2].split())
            raise ConfigError(f"[{section}] {field.name} = {given:.80} is not valid: {cause}") from None
        # `option =` leaves a number or a flag at its default.
        if value is not None:
            values[field.name] = tuple(value) if isinstance(value, list) else value
    return kind(**values)


def _credentials(conf: cfg.ConfigOpts) -> dict[str, Any]:
    """Return keystoneauth's options as the clouds.yaml entry that means the same."""
    keystone.register_auth_conf_options(conf, "neutron")
    tls = [option for option in keystone.get_session_conf_options() if option.dest in _TLS_OPTIONS]
    conf.register_opts(tls, "neutron")
    section = conf.neutron.auth_section or "neutron"
    keystone.register_auth_conf_options(conf, section)
    try:
        entry = {ours: conf.neutron[theirs] for theirs, ours in _TLS_OPTIONS.items() if conf.neutron[theirs]}
        if auth_type := conf[section].auth_type:
            options = keystone.get_auth_plugin_conf_options(auth_type.lower())
            conf.register_opts(options, section)
            auth = {option.dest: conf[section][option.dest] for option in options}
            entry |= {
                "auth_type": auth_type.lower(),
                "auth": {key: value for key, value in auth.items() if value},
            }
    except keystone_errors.NoMatchingPlugin as error:
        raise ConfigError(
            f"[{section}] auth_type = {error.name} is unknown: use password or v3applicationcredential"
        ) from None
    except cfg.NoSuchOptError:
        raise ConfigError(f"[{section}] has a value with a $ in it: write each $ as $$") from None
    except (cfg.Error, ValueError) as error:
        raise ConfigError(f"[{section}] {error}") from None
    return entry


def _unknown_options(conf: cfg.ConfigOpts, written: Written) -> Iterator[str]:
    known: dict[str, set[str]] = {}
    for entry, group in conf._all_opt_infos():
        option, section = entry["opt"], group.name.lower() if group else "DEFAULT"
        known.setdefault(section, set()).add(option.dest)
        for old in option.deprecated_opts:
            known.setdefault(old.group or section, set()).add((old.name or option.dest).replace("-", "_"))
    for section, options in written.items():
        for name in options:
            if name in known.get(section, ()) or kuryr.knows(section, name):
                continue
            places = {other: f"[{place}] {other}" for place in (*known, section) for other in known.get(place, ())}
            close = difflib.get_close_matches(name.lower(), places, n=1, cutoff=0.75)
            fix = f"did you mean {places[close[0]]}?" if close else "remove it"
            yield f"[{section}] {name} is not an option, and is ignored: {fix}"
