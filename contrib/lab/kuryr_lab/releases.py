"""Earlier commits of the product, installed beside the checkout, and which part of the lab runs which."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

from . import paths
from .files import write_json
from .state import State
from .tasks import LabError, run

# Run in the release's contrib/lab. It knows no lab by name, and its State lacks the fields that were added since.
_WRITE_CONFIGURATION = """
import dataclasses, json, pathlib, sys
sys.path.insert(0, sys.argv[1])
from kuryr_lab import paths
run = paths.RUN
for name, path in list(vars(paths).items()):
    if isinstance(path, pathlib.Path) and path.is_relative_to(run):
        setattr(paths, name, sys.argv[2] / path.relative_to(run))
from kuryr_lab import product, state
given, known = json.load(sys.stdin), {field.name for field in dataclasses.fields(state.State)}
product.write_configuration(state.State(**{name: given[name] for name in known & given.keys()}))
"""


@dataclass(frozen=True)
class Release:
    commit: str  # the whole hash

    @classmethod
    def named(cls, revision: str) -> "Release":
        def git(*words: str) -> str:
            return run(["git", "-C", paths.CHECKOUT, *words], check=False).stdout.strip()

        commit = git("rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}")
        if not commit:
            raise LabError(
                f"{paths.CHECKOUT} has no commit {revision!r}; a shallow clone needs `git fetch --unshallow`"
            )
        if not git("ls-tree", commit, "contrib/lab/kuryr_lab/product.py"):
            raise LabError(f"{revision} is from before the lab could run the product")
        return cls(commit)

    @property
    def folder(self) -> Path:
        return paths.RELEASES / self.commit

    @property
    def source(self) -> Path:
        return self.folder / "source"

    @property
    def venv(self) -> Path:
        return self.folder / "venv"

    @property
    def routes_pods(self) -> bool:
        return (self.source / "kuryr_pool/daemon/links/routed.py").exists()

    def write_configuration(self, state: State) -> None:
        """Write kuryr.conf as the release's own lab does."""
        python, lab = self.venv / "bin/python", self.source / "contrib/lab"
        run([python, "-I", "-c", _WRITE_CONFIGURATION, lab, paths.RUN], stdin=json.dumps(asdict(state)))


def in_use() -> dict[str, Release]:
    """By part, "controller" or "daemon". A part that is not named runs the lab's own product."""
    if not paths.RELEASES_IN_USE.exists():
        return {}
    return {part: Release(commit) for part, commit in json.loads(paths.RELEASES_IN_USE.read_text()).items()}


def use(by_part: Mapping[str, Release | None]) -> None:
    """This is no field of State, so that a release's own `lab` can still read that."""
    chosen = {**in_use(), **by_part}
    write_json(paths.RELEASES_IN_USE, {part: release.commit for part, release in chosen.items() if release})
