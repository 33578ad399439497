"""A job as `scontrol show job` prints it, whether the pool or the job itself tells of it."""

import json
import pwd
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from mulligan.adapters.slurm.in_job.file_patterns import file_name, output_patterns
from mulligan.adapters.slurm.in_job.step_settings import SETTINGS_VARIABLE, StepSettings
from mulligan.adapters.slurm.job_ids import own_number
from mulligan.adapters.slurm.times import duration, size, stamp
from mulligan.engine.words import printable


class ShownJob(NamedTuple):
    id: str
    name: str
    user: str
    account: str
    partition: str
    state: str
    nodes: str
    node_count: int
    cpus: int
    # On each node.
    mebibytes: int
    working_dir: str
    # The job's variables, which are known only to whoever can open them.
    env: Mapping[str, str]
    time_limit: float | None
    submitted_at: float | None
    started_at: float | None
    seconds: float
    restarts: int
    ended_at: float | None = None
    reason: str = "None"
    exit_code: str = "0:0"

    @property
    def settings(self) -> StepSettings:
        with suppress(ValueError, KeyError):
            found: StepSettings = json.loads(self.env[SETTINGS_VARIABLE])
            return found
        return StepSettings(interpreter=[])

    @property
    def resources(self) -> str:
        return f"cpu={self.cpus},mem={size(self.mebibytes * self.node_count)},node={self.node_count}"

    @property
    def expected_end(self) -> float | None:
        is_bounded = self.started_at and self.time_limit
        return self.ended_at or ((self.started_at or 0) + (self.time_limit or 0) if is_bounded else None)

    def file(self, stream: str) -> str:
        if not (settings := self.settings)["interpreter"]:
            return "(null)"
        array, _, index = self.id.partition(".")
        env = {
            "SLURM_JOB_ID": own_number(self.id),
            "SLURMD_NODENAME": self.nodes.partition(",")[0] or "%N",
            "SLURM_JOB_USER": self.user,
            "SLURM_JOB_NAME": self.name,
        } | ({"SLURM_ARRAY_JOB_ID": array, "SLURM_ARRAY_TASK_ID": index} if index else {})
        output, error = output_patterns(settings, is_of_array="SLURM_ARRAY_TASK_COUNT" in self.env)
        pattern = {"input": settings.get("input", "none"), "output": output, "error": error}[stream]
        return "/dev/null" if pattern == "none" else str(Path(self.working_dir, file_name(pattern, env)))

    def text(self, *, on_one_line: bool, indices: str = "") -> str:
        array, _, index = self.id.partition(".")
        of_array = f" ArrayJobId={array} ArrayTaskId={index or indices}" if index or indices else ""
        settings, per_task = self.settings, self.env.get("SLURM_CPUS_PER_TASK", "")
        tasks = self.env.get("SLURM_NTASKS", "")
        lines = [
            f"JobId={own_number(self.id)}{of_array} JobName={self.name}",
            f"UserId={self.user}({uid_of(self.user)})",
            f"Account={self.account} QOS=normal",
            f"JobState={self.state} Reason={self.reason} Dependency={self.dependency}",
            f"Restarts={self.restarts} BatchFlag=1 ExitCode={self.exit_code}",
            f"RunTime={duration(self.seconds)} TimeLimit={duration(self.time_limit)} TimeMin=N/A",
            f"SubmitTime={stamp(self.submitted_at)}",
            f"StartTime={stamp(self.started_at)} EndTime={stamp(self.expected_end)} Deadline=N/A",
            f"Partition={self.partition}",
            f"NodeList={self.nodes}",
            *([f"BatchHost={self.nodes.partition(',')[0]}"] if self.nodes else []),
            f"NumNodes={self.node_count} NumCPUs={self.cpus} "
            f"NumTasks={tasks if tasks.isdecimal() else self.node_count} "
            f"CPUs/Task={per_task if per_task.isdecimal() else 1}",
            f"TRES={self.resources},billing={self.cpus}",
            f"MinMemoryNode={size(self.mebibytes)}",
            f"Command={' '.join((settings.get('script', '(null)'), *settings.get('arguments', ())))}",
            f"WorkDir={self.working_dir}",
            *([f"Comment={settings['comment']}"] if "comment" in settings else []),
            f"StdErr={self.file('error')}",
            f"StdIn={self.file('input')}",
            f"StdOut={self.file('output')}",
        ]
        lines = [printable(line).replace("\n", " ") for line in lines]
        return " ".join(lines) if on_one_line else "\n   ".join(lines) + "\n"

    @property
    def dependency(self) -> str:
        return self.env.get("SLURM_JOB_DEPENDENCY", "(null)") if self.reason == "Dependency" else "(null)"


def uid_of(user: str) -> str:
    with suppress(KeyError, ValueError):
        return str(pwd.getpwnam(user).pw_uid)
    return ""
