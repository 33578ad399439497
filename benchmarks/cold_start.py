"""Short commands beside release 0.4.0's, by turns: `run` from nothing, and `ls` and `sbatch` on a stack."""

import asyncio
import json
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from pathlib import Path
from typing import NamedTuple

import rigs
from rigs import timed

BASELINE = "0.4.0"
COLD_STARTS, CALLS = 9, 15
LISTED_JOBS = 10


class Release(NamedTuple):
    name: str
    python: Path

    def command(self, *words):
        return [self.python, "-c", "from mulligan.cli.main import main; main()", *words]


@contextmanager
def releases():
    """The baseline gets an interpreter of its own, since the shims ignore PYTHONPATH."""
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    from support.releases import past_release

    with tempfile.TemporaryDirectory(prefix="mulligan-bench-") as folder:
        site, venv = past_release(BASELINE, Path(folder)), Path(folder, "venv")
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
        dependencies = [each for each in sys.path if Path(each).name == "site-packages"]
        [own] = venv.glob("lib/*/site-packages")
        (own / "baseline.pth").write_text("\n".join([site, *dependencies]))
        yield Release("baseline", venv / "bin" / "python"), Release("current", Path(sys.executable))


def environment(home):
    plain = rigs.plain_environment()
    plain.pop("PYTHONDONTWRITEBYTECODE", None)
    return plain | {"MULLIGAN_HOME": str(home / "home")}


async def call(command, folder):
    process = await asyncio.create_subprocess_exec(
        *command,
        cwd=folder,
        env=environment(folder),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    )
    printed, said = await process.communicate()
    assert process.returncode == 0, said
    return printed.decode()


def compared(seconds):
    """The first turn only fills the caches."""
    baseline, current = seconds["baseline"][1:], seconds["current"][1:]
    return {
        "baselineSeconds": statistics.median(baseline),
        "seconds": statistics.median(current),
        "overBaseline": statistics.median(new / old for new, old in zip(current, baseline, strict=True)),
    }


async def measure():
    """`mulligan run -- true`, each time in a new home."""
    seconds = defaultdict(list)
    with releases() as both:
        for _ in range(1 + COLD_STARTS):
            for release in both:
                with rigs.new_rig() as rig:
                    seconds[release.name].append(
                        await timed(call(release.command("run", "--", "true"), rig.folder))
                    )
    return compared(seconds)


async def until_all_succeeded(release, folder, count):
    async def have_succeeded():
        jobs = json.loads(await call(release.command("ls", "--json"), folder))["jobs"]
        return [each["state"] for each in jobs] == ["Succeeded"] * count

    await rigs.until(have_succeeded)


@asynccontextmanager
async def stack_of(release):
    """Yield the folder of a running stack, which has the shims and some jobs that have ended."""
    with rigs.new_rig() as rig:
        with (log := rig.folder / "up.log").open("w") as said:
            up = await asyncio.create_subprocess_exec(
                *release.command("up"), cwd=rig.folder, env=environment(rig.folder), stdout=said, stderr=said
            )

        async def is_ready():
            assert up.returncode is None, log.read_text()
            return "Ready" in log.read_text()

        try:
            await rigs.until(is_ready)
            await call(release.command("slurm", "shims"), rig.folder)
            for _ in range(LISTED_JOBS):
                await call(sbatch_in(rig.folder), rig.folder)
            await until_all_succeeded(release, rig.folder, LISTED_JOBS)
            yield rig.folder
        finally:
            if up.returncode is None:
                up.terminate()
            await up.wait()


def sbatch_in(folder):
    return [folder / "shims" / "sbatch", "--output", "/dev/null", "--wrap", "true"]


async def commands():
    """`mulligan ls` of ten jobs, and `sbatch`, each on an idle stack of its own release."""
    ls, sbatch = defaultdict(list), defaultdict(list)
    with releases() as both:
        async with AsyncExitStack() as running:
            folders = {each: await running.enter_async_context(stack_of(each)) for each in both}
            for _ in range(1 + CALLS):
                for release, folder in folders.items():
                    ls[release.name].append(await timed(call(release.command("ls"), folder)))
            for turn in range(1 + CALLS):
                for release, folder in folders.items():
                    sbatch[release.name].append(await timed(call(sbatch_in(folder), folder)))
                    await until_all_succeeded(release, folder, LISTED_JOBS + turn + 1)
    return {"ls": compared(ls), "sbatch": compared(sbatch)}
