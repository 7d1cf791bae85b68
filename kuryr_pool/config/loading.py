"""Read kuryr.conf into Settings."""

import dataclasses
import difflib
import importlib.metadata
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from oslo_config import cfg
from oslo_log import log as oslo_log

from kuryr_pool.config import kuryr
from kuryr_pool.config.controller import VifPool
from kuryr_pool.config.declaring import ConfigError, options_of
from kuryr_pool.config.files import Files, Line, Sections, read_files, section_name, variable_for
from kuryr_pool.config.options import list_options
from kuryr_pool.config.settings import Settings

_COMMENT_FIX = "give the comment its own line, or put a value with # or ; in quotes"

_Known = Mapping[str, Mapping[str, cfg.Opt]]  # by section, then by each name that an option has or once had


@dataclass(frozen=True)
class Loaded:
    settings: Settings
    warnings: tuple[str, ...]
    conf: cfg.ConfigOpts  # for oslo.log, which reads its own options
    files: Files


def load(program: str, arguments: Sequence[str], *, logs_in: bool = True) -> Loaded:
    """Read the files that --config-file and --config-dir name, or else the default one. Raises ConfigError.

    Only a program that `logs_in` to OpenStack reads the options for that.
    """
    files, other_arguments = read_files(program, arguments)
    try:
        return _interpret(_configure(program, other_arguments, files), files, logs_in)
    except ConfigError as error:
        raise ConfigError(files.locate(error)) from None


def _configure(program: str, arguments: list[str], files: Files) -> cfg.ConfigOpts:
    conf = cfg.ConfigOpts()
    oslo_log.register_options(conf)
    for section, options in list_options():
        conf.register_opts(options, section)
    version = importlib.metadata.version("kuryr-pool")
    try:
        conf(arguments, project="kuryr", prog=program, version=version, default_config_files=[], default_config_dirs=[])
    except cfg.Error as error:
        raise ConfigError(f"The command line is not valid: {error}") from None
    namespace: Any = conf._namespace  # oslo.config has no public way to be given a file's content
    for path, sections in files.by_path.items():
        values = {section: {name: [one.value] for name, one in lines.items()} for section, lines in sections.items()}
        namespace._add_parsed_config_file(path, values, values)
    conf.clear_override("debug")  # this empties its cache
    return conf


def _interpret(conf: cfg.ConfigOpts, files: Files, logs_in: bool) -> Loaded:
    written = files.merged
    values = {section: {name: one.value for name, one in entries.items()} for section, entries in written.items()}
    _refuse_comments(_known(conf), written)
    for option in _known(conf)["DEFAULT"].values():
        _value(conf, "DEFAULT", option, written)
    sections = {field.name: _section(conf, field.name, field.type, written) for field in dataclasses.fields(Settings)}
    kuryr.refuse_what_would_lose_isolation(values, sections["network_policy"].enabled)
    settings, login_options = Settings(**sections), set[str]()
    if logs_in:
        settings, login_options = _with_login(conf, settings, written)
    else:
        written = _without_login(written)
    warnings = (*kuryr.warnings(values), *_warnings(_known(conf), written, login_options))
    return Loaded(settings, warnings, conf, files)


def _known(conf: cfg.ConfigOpts) -> _Known:
    known: dict[str, dict[str, cfg.Opt]] = {}
    for entry, group in conf._all_opt_infos():
        option, section = entry["opt"], group.name.lower() if group else "DEFAULT"
        known.setdefault(section, {})[option.dest] = option
        for old in option.deprecated_opts:
            known.setdefault(old.group or section, {}).setdefault((old.name or option.dest).replace("-", "_"), option)
    return known


def _refuse_comments(known: _Known, written: Sections) -> None:
    for section, entries in written.items():
        for name, entry in entries.items():
            option = known.get(section, {}).get(name)
            if option and entry.has_comment and not option.secret:
                raise ConfigError(f"[{section}] {name} has a comment in its value: {_COMMENT_FIX}")


def _value(conf: cfg.ConfigOpts, section: str, option: cfg.Opt, written: Sections) -> Any:
    """None for `option =`, which leaves a number or a flag at its default."""
    name, entry = option.dest, written.get(section, {}).get(option.dest)
    try:
        return conf[name] if section == "DEFAULT" else conf[section][name]
    except (cfg.NoSuchOptError, cfg.NoSuchGroupError, cfg.TemplateSubstitutionError, RecursionError):
        raise ConfigError(f"[{section}] {name} has a $ in its value: write each $ as $$") from None
    except (cfg.Error, ValueError) as error:
        if entry and not entry.value and section != "DEFAULT":
            return None
        if option.secret:
            raise ConfigError(f"[{section}] {name} is not valid") from None
        in_file = entry and variable_for(section, name) not in os.environ
        given = f" = {' '.join(entry.value.split()):.80}" if entry and in_file else ""
        cause = " ".join(str(error).rpartition(" is not valid: ")[2].split())
        raise ConfigError(f"[{section}] {name}{given} is not valid: {cause:.200}") from None


def _section(conf: cfg.ConfigOpts, section: str, kind: Any, written: Sections) -> Any:
    values = {}
    for option in options_of(kind):
        value = _value(conf, section, option, written)
        source = None if value is None else conf.get_location(option.dest, section)
        if source and source.location is not cfg.Locations.opt_default:
            values[option.dest] = tuple(value) if isinstance(value, list) else value
    if kind is VifPool and (most := values.get("ports_pool_max")):
        # A default never contradicts what was asked for.
        values = {name: min(getattr(VifPool(), name), most) for name in ("ports_pool_min", "ports_pool_batch")} | values
    return kind(**values)


def _with_login(conf: cfg.ConfigOpts, settings: Settings, written: Sections) -> tuple[Settings, set[str]]:
    """Also return the options that the usual kinds of login take."""
    from kuryr_pool.config import login

    def read(section: str, options: Sequence[cfg.Opt]) -> dict[str, Any]:
        conf.register_opts(options, None if section == "DEFAULT" else section)
        _refuse_comments(_known(conf), written)
        return {option.dest: value for option in options if (value := _value(conf, section, option, written))}

    neutron = dataclasses.replace(settings.neutron, credentials=login.credentials(read, bool(conf.neutron.cloud)))
    return dataclasses.replace(settings, neutron=neutron), login.usual_options()


def _without_login(written: Sections) -> Sections:
    named = written.get("neutron", {}).get("auth_section")
    of_login = {"neutron", section_name(named.value) if named else "neutron"}
    return {section: entries for section, entries in written.items() if section not in of_login}


def _warnings(known: _Known, written: Sections, login_options: set[str]) -> Iterator[str]:
    for section, entries in written.items():
        for name, entry in entries.items():
            if name not in known.get(section, ()):
                if not kuryr.knows(section, name):
                    yield _unknown(known, section, name, entry, login_options)
            elif entry.has_comment:  # a secret, which may hold anything
                yield f"{entry.place}: all of [{section}] {name} is taken as the secret: {_COMMENT_FIX}"


def _unknown(known: _Known, section: str, name: str, entry: Line, login_options: set[str]) -> str:
    word, here = name.lower().replace("-", "_"), known.get(section, {})
    places = {other: f"[{place}] {other}" for place in (*known, section) for other in known.get(place, ())}
    longer = sorted((other for other in here if f"_{word}_" in f"_{other}_"), key=len)
    close = [word] if word in places else longer or difflib.get_close_matches(word, places, n=1, cutoff=0.75)
    fix = f"did you mean {places[close[0]]}?" if close else "remove it"
    if section == "neutron" and word not in here and word in login_options:
        fix = "set the auth_type that takes it"
    # What does not look like an option's name may be a password that has lost its own.
    shown = name if re.fullmatch(r"[a-z_-]+\d?", name) or word in places else "has a line that"
    return f"{entry.place}: [{section}] {shown} is not an option, and is ignored: {fix}"
