"""The commands of docs/install.md, run as it writes them."""

import re

from contrib.lab.kuryr_lab.paths import CHECKOUT

GUIDE = CHECKOUT / "docs/install.md"
CREATE_SECRET = r"create secret generic kuryr-cloud --from-file=\S+$"
ROTATE_SECRET = r"create secret generic kuryr-cloud .*--dry-run"
REMOVE_COPY = r"last-applied-configuration"


def command(pattern):
    """The one command that matches. A line that ends in a backslash or a pipe goes on."""
    commands = re.findall(r"^ *\$ ((?:.*[\\|]\n)*.*)", GUIDE.read_text(), re.MULTILINE)
    (found,) = (one for one in commands if re.search(pattern, one))
    return found


def follow(lab, pattern, folder, more=""):
    return lab.control.run("sh", "-c", f'cd "$0" && {command(pattern)} {more}', folder)
