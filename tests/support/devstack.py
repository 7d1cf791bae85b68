"""Running the DevStack plugin without DevStack."""

import getpass
import sys
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
STACK = CHECKOUT / "tests/support/stack.sh"


def devstack_variables(folder):
    """What DevStack defines before it sources a plugin, for one that keeps all its files in `folder`."""
    return {
        "KURYR_HOME": str(CHECKOUT),
        "KURYR_CONFIG_DIR": str(folder / "etc"),
        "DATA_DIR": str(folder),
        "PYTHON": sys.executable,
        "KURYR_VENV": sys.prefix,
        "OFFLINE": "True",
        "STACK_USER": getpass.getuser(),
        "ENABLE_DEBUG_LOG_LEVEL": "False",
    }
