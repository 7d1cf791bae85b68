"""The parts into which `lab test` divides the tests."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Part:
    # What pytest is given to choose its tests.
    paths: tuple[str, ...]
    marks: str
    # The options of `lab up`; None if it needs no lab.
    lab: tuple[str, ...] | None = None


_LAB, _UNIT, _CLI, _BENCH = "tests/lab", "tests/unit", "tests/unit/cli", "tests/lab/test_bench.py"
_WITH_VM = ("--vms=1",)
_CHAOS = "tests/lab/test_chaos.py"
_BUT_CHAOS = (_LAB, f"--ignore={_CHAOS}")
_ON_OVS = "every_backend or ovs"

PARTS = {
    "first-lab": Part((_LAB,), "not (long or vm or second_lab or third_lab)", lab=()),
    "second-lab": Part((_LAB,), "second_lab and not (long or vm)", lab=()),
    "third-lab": Part((_LAB,), "third_lab and not (long or vm)", lab=()),
    "vm": Part((_LAB,), "vm and not long", _WITH_VM),
    "unit": Part((_UNIT, f"--ignore={_CLI}"), "not long"),
    "cli": Part((_CLI,), "not long"),
    "node": Part(("tests", f"--ignore={_LAB}", f"--ignore={_UNIT}"), "not long"),
    "long-unit": Part(("tests", f"--ignore={_LAB}"), "long"),
    "long-lab": Part((_LAB, f"--ignore={_BENCH}"), "long and not (vm or systemd)", lab=()),
    "long-vm": Part((_LAB,), "long and vm or any_node", _WITH_VM),
    "systemd": Part((_LAB,), "systemd", ("--nodes=1", "--no-product")),  # which each file replaces with its own
    "ovs": Part(_BUT_CHAOS, _ON_OVS, ("--backend=ovs", *_WITH_VM)),
    "ovs-hybrid": Part(_BUT_CHAOS, _ON_OVS, ("--backend=ovs-hybrid",)),
    "ovs-dvr": Part(_BUT_CHAOS, f"({_ON_OVS}) and not vm", ("--backend=ovs-dvr",)),
    "ovs-chaos": Part((_CHAOS,), "ovs", ("--backend=ovs",)),
    "bench": Part((_BENCH,), "long and not vm", lab=()),
}

# What plain `lab test` runs, side by side. A lab's tests keep about one core busy, and the third lane's mostly wait.
# An emulated VM takes a core for itself, and so has a lab that no other test shares.
FIRST_LANE = ("first-lab",)
OTHER_LANES = {"second": ("vm", "second-lab", "node", "unit"), "third": ("third-lab", "cli")}
IN_LANES = (*FIRST_LANE, *(name for lane in OTHER_LANES.values() for name in lane))
