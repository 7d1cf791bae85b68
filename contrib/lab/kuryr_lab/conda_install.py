"""Install conda-forge packages: conda_install.py PREFIX SPEC...

Run as a script, by an environment that has py-rattler.
"""

import asyncio
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import rattler


async def install(prefix: Path, specs: list[str]) -> None:
    with TemporaryDirectory(dir=prefix.parent) as cache:
        records = await rattler.solve(
            ["conda-forge"],
            specs,
            gateway=rattler.Gateway(cache_dir=Path(cache)),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, prefix, cache_dir=Path(cache), show_progress=False)


if __name__ == "__main__":
    asyncio.run(install(Path(sys.argv[1]), sys.argv[2:]))
