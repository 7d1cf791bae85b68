"""A lab on which the product is yet to be installed."""

from contextlib import contextmanager

from contrib.lab.kuryr_lab.state import State


@contextmanager
def without_product(lab):
    """Replace the lab by a new one with two nodes, and afterwards by one like the first."""
    first = State.load()
    shape = [f"--nodes={len(first.nodes)}", f"--vms={len(first.vms)}", f"--proxy-mode={first.proxy_mode}"]
    product = [f"--product={first.product}"] if first.product else []
    try:
        lab.restart_with("--no-product")
        yield
    finally:
        lab.restart_with(*shape, *(product if first.running_from else ["--no-product"]))
