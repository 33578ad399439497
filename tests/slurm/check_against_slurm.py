"""Each case of `cases.sh` gives the same output, files and exit status on a real Slurm and on Mulligan.

Those of `differences.toml` differ, and just as it says.
"""

import os
import re
import shutil
import stat
import subprocess
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support.lab import lab
from support.real_slurm import cgroups_for_slurm, start_slurm
from support.slurm_site import AS_OPERATOR, WITH_OUR_COMMANDS, let_alice_in_by_ssh, start_mulligan
from support.waiting import until

HERE = Path(__file__).parent
CASES = dict(re.findall(r"^## (.*)\n((?:(?!## ).*\n)*)", (HERE / "cases.sh").read_text(), re.MULTILINE))
LISTED = tomllib.loads((HERE / "differences.toml").read_text())["difference"]
DIFFERENCES = {each["what"]: each for each in LISTED if "case" in each}
UNCOMPARED = "|".join(name for each in LISTED for name in each.get("variables", "").split())
REWORDED = [rule for each in LISTED for rule in each.get("reworded", ())]
SIDES = {"real": "", "ours": WITH_OUR_COMMANDS}
AT_ONCE = 3

pytestmark = [
    pytest.mark.skipif(os.geteuid() != 0, reason="only root can make accounts and machines"),
    pytest.mark.skipif(not shutil.which("slurmdbd"), reason="`make test-slurm` installs Slurm"),
    pytest.mark.timeout(900),
]


def comparable(text, side):
    """Hide what no two runs share: the folder, ids and times."""
    text = re.sub(r"\b[0-9]{8,10}(?![0-9])|(?<=_)[0-9]{8,10}\b", "ID", text.replace(f"/srv/{side}", "/srv"))
    text = re.sub(r"[0-9]{4}-[0-9-]{5}T[0-9:]{8}", "TIME", text)
    for pattern, replacement in REWORDED:
        text = re.sub(pattern, replacement, text)
    return text


def outcome_of(head, side, number, case):
    (srv := head.folder.parent / "srv").joinpath(f"{side}-{number}.sh").write_text(case)
    folder = f"{side}/{number}"
    enter = f"mkdir -p /srv/{folder}; cd /srv/{folder}; export UNCOMPARED='{UNCOMPARED}'; . /srv/helpers.sh"
    command = head.command("alice", f"{SIDES[side]} {enter}; . /srv/{side}-{number}.sh")
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=400)
    assert "Traceback" not in done.stderr and "gave up" not in done.stdout, f"{side}: {done}"
    files = sorted(
        comparable(
            f"--- {path.relative_to(srv / folder)} {stat.filemode(path.stat().st_mode)}\n{path.read_text()}",
            side,
        )
        for path in (srv / folder).rglob("*")
        if path.is_file()
    )
    return comparable(done.stdout, side) + f"--- exit {done.returncode}\n" + "".join(files), done.stderr


@pytest.fixture(scope="module")
def outcomes(request):
    """Runs the selected cases a few at a time on each side, and those that say so alone."""
    selected = {
        each.callspec.params["name"] for each in request.session.items if "outcomes" in each.fixturenames
    }
    cases = CASES | {name: each["case"] for name, each in DIFFERENCES.items()}
    with cgroups_for_slurm() as cgroups, lab() as machines:
        head = machines[0]
        start_slurm(machines, cgroups)
        start_mulligan(machines)
        let_alice_in_by_ssh(machines)
        shutil.copy(HERE / "helpers.sh", srv := head.folder.parent / "srv")
        for flavour in ("openmpi", "mpich"):
            subprocess.run([f"mpicc.{flavour}", HERE / "ranks.c", "-o", srv / f"ranks.{flavour}"], check=True)
        found = {}
        # Those that wait for a time limit begin first, and need no turn of their own.
        slow = [name for name in cases if "time limit" in name]
        alone = [
            name for name in cases if name.startswith("alone: ") or DIFFERENCES.get(name, {}).get("alone")
        ]
        rest = [name for name in cases if name not in (*slow, *alone)]
        for stage in ([(slow, len(slow)), (rest, AT_ONCE)], [(alone, 1)]):
            pools = []
            for side in SIDES:
                for names, at_once in stage:
                    pools.append(pool := ThreadPoolExecutor(at_once))
                    for name in (each for each in names if each in selected):
                        found[name, side] = pool.submit(
                            outcome_of, head, side, list(cases).index(name), cases[name]
                        )
            for pool in pools:
                pool.shutdown()
            for commands in SIDES.values():
                head("alice", f"{commands} scancel -u alice")
                until(lambda: not head("alice", f"{commands} squeue -h").stdout)  # noqa: B023
        yield found
        head("root", f"{AS_OPERATOR} mulligan down")


@pytest.mark.parametrize("name", CASES)
def test_both_give_the_same(outcomes, name):
    (real, _), (ours, said) = (outcomes[name, side].result() for side in SIDES)
    assert ours == real, said


@pytest.mark.parametrize("name", DIFFERENCES)
def test_each_difference_is_as_listed(outcomes, name):
    (real, _), (ours, _) = (outcomes[name, side].result() for side in SIDES)
    printed = [each.partition("--- exit")[0].strip() for each in (real, ours)]
    assert printed == DIFFERENCES[name]["prints"] and printed[0] != printed[1]
