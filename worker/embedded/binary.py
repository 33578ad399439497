"""Finds the `temporal` program, and installs conda-forge's build if there is none."""

import asyncio
import fcntl
import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import platformdirs

from mulligan.activities.store.drafts import sync_to_disk
from mulligan.engine.errors import UnavailableError

VERSION = "1.7.0"


async def temporal_program(tell: Callable[[str], None]) -> str:
    if found := shutil.which("temporal"):
        return found
    program = platformdirs.user_cache_path("mulligan") / f"temporal-{VERSION}"
    if not program.exists():
        tell(f"Installing Temporal CLI {VERSION} from conda-forge into {program.parent}. This happens once.")
        # The installer's threads outlive its work, so it gets a process of its own.
        installer = await asyncio.create_subprocess_exec(
            sys.executable,
            "-P",
            "-m",
            __name__,
            program,
            stdout=asyncio.subprocess.DEVNULL,
            stderr=asyncio.subprocess.PIPE,
        )
        _, errors = await installer.communicate()
        if not program.exists():
            cause = errors.decode(errors="replace").strip().rpartition("\n")[2]
            raise UnavailableError(
                f"could not install Temporal ({cause}). Install the Temporal CLI and put it on PATH."
            )
    return str(program)


async def install_from_conda_forge(prefix: str, *packages: str) -> None:
    from rattler import VirtualPackage, install, solve

    records = await solve(["conda-forge"], packages, virtual_packages=VirtualPackage.detect())
    await install(records, target_prefix=prefix, show_progress=False)


async def _install(program: Path) -> None:
    with tempfile.TemporaryDirectory(dir=program.parent) as prefix:
        await install_from_conda_forge(prefix, f"temporalio-cli =={VERSION}")
        # A power cut must not leave half a program, which would pass for installed.
        sync_to_disk(installed := Path(prefix, "bin", "temporal"))
        installed.replace(program)


if __name__ == "__main__":
    target = Path(sys.argv[1])
    target.parent.mkdir(parents=True, exist_ok=True)
    with (target.parent / "install.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not target.exists():
            asyncio.run(_install(target))
