"""`srun` inside a script: it waits for room among the job's cpus and GPUs, and runs a step there."""

import fcntl
import json
import math
import os
import shlex
import socket
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from mulligan.activities.node.files import terminals
from mulligan.adapters.slurm import times
from mulligan.adapters.slurm.export_lists import export_list
from mulligan.adapters.slurm.host_lists import compress_counts, expand_hosts
from mulligan.adapters.slurm.in_job import open_mpi
from mulligan.adapters.slurm.in_job.pmix import start_stand_ins
from mulligan.adapters.slurm.in_job.script_variables import OF_A_LOGIN, OF_THE_JOB
from mulligan.adapters.slurm.in_job.srun_flags import read_srun
from mulligan.adapters.slurm.in_job.step import RunningStep, say
from mulligan.adapters.slurm.in_job.step_folder import StepFolder, is_in_this_job
from mulligan.adapters.slurm.in_job.step_plan import Hold, JobNodes, StepPlan, count_in
from mulligan.adapters.slurm.in_job.step_streams import StepOutput, inputs_of
from mulligan.adapters.slurm.in_job.tasks import StepLaunch, Task, soft_limits
from mulligan.engine.errors import InputError
from mulligan.engine.spec.own_settings import own_settings
from mulligan.engine.spec.thread_counts import narrowed_to

_LOOK_INTERVAL, _NOTED_WAIT = 0.1, 60.0


def main(words: list[str]) -> None:
    given, command = read_srun(words, os.environ)
    if given.get("mpi") == "list":
        print("MPI plugin types are...\n\tnone\n\tpmi2\n\tpmix")
        return
    allocation = (folder := StepFolder()).allocation()
    job = JobNodes.of([each["host"] for each in allocation["members"]], allocation["env"])
    if not command:
        raise InputError("No command given to execute.")
    if given.get("jobid", own := job.env["SLURM_JOB_ID"]) != own:
        raise InputError("--jobid: a script can start steps only in its own job.")
    try:
        time_limit = times.minutes(given.get("time", "0")) * 60 or math.inf
    except ValueError as error:
        raise InputError(f"--time: {error}") from None
    has_terminal = "pty" in given and _lends_terminal(given)
    plan = StepPlan(job, given, os.environ)
    if "quiet" not in given:
        for warning in plan.warnings:
            say(f"Warning: {warning}")
    commands = _commands_in(command, plan.tasks) if "multi-prog" in given else [command] * plan.tasks
    cwd = Path(given.get("chdir", "")).absolute()
    launcher = open_mpi.launcher_for(commands, given.get("mpi", ""), cwd) if plan.tasks > 1 else None
    number, holds = _take_room(folder, plan, given)
    env = _exported(given, job.env) | _of_step(job, plan, holds, number, given)
    tasks = _tasks(job, plan, holds, commands, env)
    in_order = sorted((task for here in tasks.values() for task in here), key=lambda task: task["number"])
    envs = [env | task["env"] for task in in_order]
    if has_terminal:
        in_order[0]["window"] = terminals.window(0)
    inputs = inputs_of(given, envs)
    output, pmix_server = StepOutput(given, envs, allocation), None
    if launcher:
        pmix_server, stand_ins = start_stand_ins(launcher, [each["SLURMD_NODENAME"] for each in envs], env)
        for task in in_order:
            task["stand_in"] = stand_ins[task["number"]]
    os.umask(umask := os.umask(0o077))
    launches = {
        node: StepLaunch(
            tasks=here,
            env=env,
            cwd=str(cwd),
            umask=umask,
            limits=soft_limits(),
            readers=[[task["number"] for task in here if task["number"] in each] for each in inputs.values()],
            has_pmi=plan.tasks > 1 and not launcher and given.get("mpi") != "none",
            is_remote=node != allocation["rank"],
        )
        for node, here in tasks.items()
    }
    code = RunningStep(f"{own}.{number}", launches, output, folder, pmix_server).run(
        list(inputs),
        time_limit=time_limit,
        patience=count_in(given, "wait", 0) or math.inf,
        ends_on_failure=given.get("kill-on-bad-exit", "0") != "0",
        has_terminal=has_terminal,
    )
    sys.stdout.flush()
    # A thread may still wait for input.
    os._exit(code)


def _lends_terminal(given: dict[str, str]) -> bool:
    """Return whether there is a terminal for the first task. If so, keep the step's streams to that task."""
    if named := [name for name in ("input", "output", "error") if name in given]:
        raise InputError(f"--{named[0]}: it does not go with --pty. Remove one.")
    if not os.isatty(0):
        say("error: Not using a pseudo-terminal, disregarding --pty option")
        return False
    given |= dict.fromkeys(("input", "output", "error"), "0") | {"unbuffered": ""}
    given.pop("label", None)
    return True


def _take_room(folder: StepFolder, plan: StepPlan, given: Mapping[str, str]) -> tuple[int, list[Hold]]:
    """Wait until the step fits beside the job's others, as in Slurm. Return its number and what it holds."""
    # A step that a task starts would wait for that task.
    overlaps = "overlap" in given or "SLURM_STEP_ID" in os.environ
    patience = (
        count_in({"immediate": given["immediate"] or "1"}, "immediate") if "immediate" in given else None
    )
    note_at, give_up = time.monotonic() + _NOTED_WAIT, time.monotonic() + (patience or math.inf)
    while True:
        with folder.steps.open("a+") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            file.seek(0)
            number, steps = json.loads(file.read() or "[0, []]")
            steps = [(pid, holds) for pid, holds in steps if is_in_this_job(pid)]
            if holds := plan.place([] if overlaps else [hold for _, held in steps for hold in held]):
                file.truncate(0)
                json.dump([number + 1, [*steps, (os.getpid(), [] if overlaps else holds)]], file)
                return number, holds
        if time.monotonic() > give_up:
            raise InputError("Unable to create step: Requested nodes are busy")
        if time.monotonic() > note_at:
            note_at = math.inf
            say("the step waits for cpus or GPUs that other steps hold. With --overlap it would not.")
        time.sleep(_LOOK_INTERVAL)


def _exported(given: Mapping[str, str], of_job: Mapping[str, str]) -> dict[str, str]:
    """Return the step's variables. With ALL, the caller's value wins here, as it does not in `sbatch`."""
    sends_all, named = export_list(given.get("export", ""), os.environ)
    kept = {*OF_A_LOGIN, *own_settings(os.environ)}
    env = {
        name: value
        for name, value in os.environ.items()
        if (sends_all or name in kept or name.startswith(OF_THE_JOB)) and not name.startswith("PMI_")
    }
    return {name: value for name, value in of_job.items() if name.startswith(OF_THE_JOB)} | (
        named | env if sends_all else env | named
    )


def _of_step(
    job: JobNodes, plan: StepPlan, holds: list[Hold], number: int, given: Mapping[str, str]
) -> dict[str, str]:
    counts, hosts = (
        compress_counts(each["tasks"] for each in holds),
        [job.hosts[each["node"]] for each in holds],
    )
    variables: dict[str, object] = {
        **dict.fromkeys(("SLURM_STEP_ID", "SLURM_STEPID"), number),
        **dict.fromkeys(("SLURM_LAUNCH_NODE_IPADDR", "SLURM_SRUN_COMM_HOST"), _own_address(job.env)),
        "SLURM_STEP_NODELIST": ",".join(hosts),
        "SLURM_STEP_NUM_NODES": len(holds),
        "SLURM_STEP_NUM_TASKS": plan.tasks,
        "SLURM_STEP_TASKS_PER_NODE": counts,
    }
    if "preserve-env" not in given:
        variables |= dict.fromkeys(("SLURM_NTASKS", "SLURM_NPROCS"), plan.tasks)
        variables |= {"SLURM_NNODES": len(holds), "SLURM_TASKS_PER_NODE": counts}
    if name := given.get("job-name"):
        variables["SLURM_JOB_NAME"] = name
    if plan.cpus_per_task:
        variables["SLURM_CPUS_PER_TASK"] = plan.cpus_per_task
    return {name: str(value) for name, value in variables.items()}


def _own_address(of_job: Mapping[str, str]) -> str:
    with suppress(OSError):
        found = socket.gethostbyname(of_job["MULLIGAN_NODE_ADDRESS"])
        # A host's own name may stand for loopback, which is no use to the job's other nodes.
        if not found.startswith("127."):
            return found
    return of_job["MULLIGAN_NODE_ADDRESS"]


def _tasks(
    job: JobNodes, plan: StepPlan, holds: list[Hold], commands: list[list[str]], env: Mapping[str, str]
) -> dict[int, list[Task]]:
    tasks: dict[int, list[Task]] = {}
    for place, (hold, numbers) in enumerate(zip(holds, plan.numbers(holds), strict=True)):
        node, each = hold["node"], plan.gpus_per_task
        of_node = narrowed_to(str(plan.share(node, len(numbers))), env) | {
            "SLURMD_NODENAME": job.hosts[node],
            "SLURM_NODEID": str(place),
            "SLURM_GTIDS": ",".join(map(str, numbers)),
            "SLURM_CPUS_ON_NODE": str(hold["cpus"] if plan.cpus_per_task else job.cpus[node]),
        }
        tasks[node] = [
            Task(
                number=number,
                command=commands[number],
                env=of_node | {"SLURM_PROCID": str(number), "SLURM_LOCALID": str(local)},
                gpus=hold["gpus"][local * each : (local + 1) * each]
                if each
                else hold["gpus"]
                if plan.names_gpus
                else None,
            )
            for local, number in enumerate(numbers)
        ]
    return tasks


def _commands_in(words: list[str], tasks: int) -> list[list[str]]:
    """Read the file of `--multi-prog`. A line has tasks' numbers, or `*` for the rest, and a command."""
    commands: dict[int, list[str]] = {}
    for place, line in enumerate(Path(words[0]).read_text(errors="surrogateescape").splitlines(), 1):
        try:
            ranks, *command = shlex.split(line, comments=True) or [""]
            numbers = range(tasks) if ranks == "*" else list(map(int, expand_hosts(ranks and f"[{ranks}]")))
        except (ValueError, InputError):
            raise InputError(
                f"{words[0]}:{place}: write tasks and a command, such as `0-3 ./worker %t`."
            ) from None
        for offset, number in enumerate(each for each in numbers if each not in commands and command):
            filled = [word.replace("%t", str(number)).replace("%o", str(offset)) for word in command]
            commands[number] = [*filled, *words[1:]]
    if lacking := set(range(tasks)) - commands.keys():
        raise InputError(f"{words[0]}: task {min(lacking)} has no command. Add a line for it.")
    return [commands[number] for number in range(tasks)]
