"""The commands of the install guide, or of another page, run as it writes them."""

import re

from contrib.lab.kuryr_lab.paths import CHECKOUT

GUIDE = CHECKOUT / "docs/install.md"
CREATE_SECRET = r"create secret generic kuryr-cloud --from-file=\S+$"
ROTATE_SECRET = r"create secret generic kuryr-cloud .*--dry-run"
REMOVE_COPY = r"last-applied-configuration"


def commands(page):
    return commands_in(page.read_text())


def commands_in(text):
    """A line that ends in a backslash or a pipe goes on."""
    return re.findall(r"^ *\$ ((?:.*[\\|]\n)*.*)", text, re.MULTILINE)


def command(pattern, page=GUIDE):
    (found,) = (one for one in commands(page) if re.search(pattern, one))
    return found


def section(heading):
    """The commands under a heading of the guide, in order."""
    return commands_in(GUIDE.read_text().partition(f"\n## {heading}\n")[2].partition("\n## ")[0])


def follow(lab, pattern, folder, more=""):
    return lab.control.run("sh", "-c", f'cd "$0" && {command(pattern)} {more}', folder)


def follow_page(lab, page, pattern, folder="/", check=True, **placeholders):
    """Run a command of docs/PAGE.md, with values for the words that it has in capitals."""
    words = re.sub(
        r"\b[A-Z_]{3,}\b", lambda word: placeholders.get(word[0], word[0]), command(pattern, GUIDE.with_stem(page))
    )
    return lab.run("sh", "-c", f'cd "$0" && {words}', folder, check=check)
