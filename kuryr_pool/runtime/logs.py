"""Set up oslo.log, turn its failures into the name of an option, and keep the last lines for a report."""

import logging
from collections import deque

from oslo_config import cfg
from oslo_log import log as oslo_log

from kuryr_pool.config.declaring import ConfigError

_RECENT_LINES, _LONGEST_LINE = 1000, 4000


class _Recent(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.lines: deque[str] = deque(maxlen=_RECENT_LINES)
        self.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(name)s %(message)s"))

    def emit(self, record: logging.LogRecord) -> None:
        # A library's debug output may hold what it sent.
        if record.levelno >= logging.INFO or record.name.startswith("kuryr_pool"):
            self.lines.append(self.format(record)[:_LONGEST_LINE])


def recent() -> str:
    """This process's last lines, wherever else they have gone."""
    kept = (handler.lines.copy() for handler in logging.getLogger().handlers if isinstance(handler, _Recent))
    return "".join(f"{line}\n" for lines in kept for line in lines)


def set_up(conf: cfg.ConfigOpts, program: str) -> None:
    """Raises ConfigError."""
    for pair in conf.default_log_levels:
        level = pair.partition("=")[2]
        if not level.isdecimal() and level not in logging.getLevelNamesMapping():
            raise ConfigError(f"[DEFAULT] default_log_levels has {pair!r:.80}: write LOGGER=LEVEL, as in urllib3=WARN")
    try:
        # eventlet is not monkey-patched in, so its fix for logging locks would only do harm.
        oslo_log.setup(conf, program, fix_eventlet=False)
    except Exception as error:  # log_config_append is a program of its own, and may raise anything
        raise _unusable(_option_behind(error, conf), error) from None
    if not conf.log_config_append:
        _try_formats()
    logging.getLogger().addHandler(_Recent())


def _option_behind(error: Exception, conf: cfg.ConfigOpts) -> str:
    if conf.log_config_append:
        return "log_config_append"
    match error:
        case OSError() | UnicodeError():
            return "log_dir" if conf.log_dir else "log_file"
        case ImportError():
            return "publish_errors"
        case RuntimeError():
            return "use_journal"
        case TypeError():
            return "syslog_log_facility"
        case _:
            return "log_rotate_interval"


def _try_formats() -> None:
    """A wrong format would otherwise turn every line of the log into a traceback."""
    samples = {
        "logging_default_format_string": (logging.INFO, None),
        "logging_debug_format_suffix": (logging.DEBUG, None),
        "logging_exception_prefix": (logging.ERROR, (Exception, Exception(), None)),
    }
    for option, (level, failure) in samples.items():
        for handler in logging.getLogger().handlers:
            try:
                handler.format(logging.LogRecord(__name__, level, __file__, 0, "", (), failure))
            except (KeyError, TypeError, ValueError) as error:
                raise _unusable(option, error) from None


def _unusable(option: str, error: Exception) -> ConfigError:
    cause = str(error).partition("\n")[0]
    return ConfigError(f"[DEFAULT] {option} cannot be used: {cause:.200}; correct it, or leave it out")
