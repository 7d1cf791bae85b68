"""Show the cloud's ids to people."""

import re
from collections.abc import Mapping

# Neutron's or Keystone's, where it stands as a word: in a path or a request's id, a name would only mislead.
ID = re.compile(r"(?<![\w/-])(?:[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{32})(?![\w/-])")


def with_names(text: str, names: Mapping[str, str]) -> str:
    """The id stays, since names need not be unique."""
    return ID.sub(lambda found: f"{names[found[0]]} ({found[0]})" if found[0] in names else found[0], text)
