"""Another lab for a while, in place of the running one."""

from contextlib import contextmanager

from contrib.lab.kuryr_lab.state import State


def without_product(lab):
    return replaced(lab, "--no-product")


@contextmanager
def replaced(lab, *arguments, unless=False):
    """Replace the lab by that of `lab up ARGUMENTS`, and afterwards by one like the first."""
    if unless:
        yield
        return
    with started_anew_afterwards(lab):
        lab.restart_with(*arguments)
        yield


@contextmanager
def started_anew_afterwards(lab):
    first = State.load()
    shape = [f"--nodes={len(first.nodes)}", f"--vms={len(first.vms)}", f"--proxy-mode={first.proxy_mode}"]
    shape += [f"--systemd={first.systemd}"] if first.systemd else []
    product = [f"--product={first.product}"] if first.product else []
    try:
        yield
    finally:
        lab.restart_with(*shape, *(product if first.running_from else ["--no-product"]))
