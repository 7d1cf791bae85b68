"""Every option, by section. Also the entry point for oslo.config's own tools."""

import dataclasses

from oslo_config import cfg

from kuryr_pool.config.declaring import options_of
from kuryr_pool.config.settings import Settings


def list_options() -> list[tuple[str, list[cfg.Opt]]]:
    return [(section.name, list(options_of(section.type))) for section in dataclasses.fields(Settings)]
