"""Writing configuration files."""

import json
from collections.abc import Mapping
from pathlib import Path


def write_text(path: Path, text: str) -> None:
    """Replace the file in one step: a running service may be reading it."""
    draft = path.with_name(f"{path.name}.new")
    draft.write_text(text)
    draft.replace(path)


def write_json(path: Path, content: object) -> None:
    """JSON is also YAML."""
    write_text(path, json.dumps(content, indent=2, default=str) + "\n")


def write_ini(path: Path, options: Mapping[str, object]) -> None:
    """Write options whose keys are `section.option`."""
    sections: dict[str, str] = {}
    for key, value in options.items():
        section, option = key.split(".", 1)
        sections[section] = sections.get(section, f"[{section}]\n") + f"{option} = {value}\n"
    write_text(path, "\n".join(sections.values()))
