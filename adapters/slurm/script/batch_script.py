"""Makes a `Job` of a batch script."""

import json
import os
import re
import socket
import time
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import partial
from pathlib import Path

from mulligan.activities.process_limits import own_ulimits, own_umask
from mulligan.adapters.environment import exported
from mulligan.adapters.slurm import times
from mulligan.adapters.slurm.client_settings import settings_to_send
from mulligan.adapters.slurm.export_lists import export_list
from mulligan.adapters.slurm.in_job.step_folder import StepFolder
from mulligan.adapters.slurm.in_job.step_settings import FIRST_LINE, SETTINGS_VARIABLE, StepSettings
from mulligan.adapters.slurm.script import placement, values
from mulligan.adapters.slurm.script.allocation import allocation_of
from mulligan.adapters.slurm.script.options import Options
from mulligan.adapters.slurm.script.predecessors import predecessors
from mulligan.adapters.slurm.script.wrappers import exit_file_of
from mulligan.client import Client, InputError, Job, PoolLayout, seals_variables, this_person
from mulligan.engine.errors import is_text
from mulligan.engine.job.people import user_of
from mulligan.engine.spec.base import as_name
from mulligan.engine.spec.default_template import default_template, nextflow_process
from mulligan.engine.spec.index_ranges import WrittenArray, parse_array
from mulligan.engine.spec.interactive import INTERACTIVE_VARIABLE
from mulligan.engine.spec.job import MOST_SPEC_BYTES
from mulligan.engine.spec.script import InlineScript, script_in

# Slurm's own time from SIGTERM to SIGKILL.
_GRACE_SECONDS = 30
# What stands for a file, when a script has none.
WRAPPED, PIPED = "wrap", "sbatch"


class BatchScript:
    """A script, whose job is ready once it is fitted. A fault raises `InputError`, with files and lines."""

    def __init__(
        self,
        file: str,
        content: bytes,
        environ: Mapping[str, str],
        here: Path,
        flags: Sequence[tuple[str, str]] = (),
        arguments: Sequence[str] = (),
        more_variables: Mapping[str, str] | None = None,
        *,
        interactive: tuple[str, str] | None = None,
    ) -> None:
        """`interactive` has the program that was called in place of `sbatch`, and the job's default name.

        Such a job runs its arguments as they are, once, on its submitter's streams.
        """
        program, name = interactive or ("sbatch", Path(file).name)
        self._file = name if interactive else file
        self._script = script = _as_script(self._file, content)
        self.options = options = Options()
        if not interactive:
            options.add_directives(file, script.text)
        options.add_variables(environ, program)
        options.add(flags)
        options.judge_unread()
        self.placement = placement.ScriptPlacement(
            allocation_of(options), options.text("partition") or "default"
        )
        sends_all, named = export_list(options.text("export"), environ)
        is_sealed = seals_variables()
        sent = exported(
            _as_outside(environ) if sends_all else {},
            {**named, **(more_variables or {})},
            is_sealed=is_sealed,
        )
        self.secrets_warning = sent.warning("Name one in --export=ALL,NAME to send it anyway.")
        self._name = as_name(options.text("job-name") or name)
        self._array = options.parsed("array", parse_array)
        self._waits = options.parsed("dependency", values.dependencies) or {}
        self._minutes, self._priority = (
            options.parsed("time", times.minutes),
            options.parsed("nice", values.nice),
        )
        self.begin = options.parsed("begin", partial(times.moment, now=datetime.now(), is_to_come=True))
        self._propagated = options.parsed("propagate", values.limit_names)
        options.parsed("constraint", placement.features)
        self._working_dir = here / options.text("chdir")
        self._settings = _step_settings(script, options, arguments) | {
            "only_exports": list(sent.variables),
            "exports_all": sends_all,
            "client": settings_to_send(environ, with_credentials=is_sealed and sends_all),
        }
        if file not in (WRAPPED, PIPED) and is_text(str(here / file)):
            self._settings["script"] = str(here / file)
        if exit_file := exit_file_of(here / file, self._name, script.text, self._working_dir):
            self._settings["exit_file"] = exit_file
        self._variables = sent.variables | _variables(self._name, here, options, self._array)
        if interactive:
            self._settings["interactive"] = program
            self._variables[INTERACTIVE_VARIABLE] = "1"
        if not sends_all:
            self._variables["SLURM_EXPORT_ENV"] = ",".join(named) or "NONE"
        self._template = _template(self._name, options, [str(self._working_dir), script.text, *arguments])
        self._raise_errors()
        self.job = self._job()

    @property
    def needs_layout(self) -> bool:
        """Whether the job depends on the pool's layout. If not, placing it mostly adds warnings."""
        return placement.needs_layout(self.options, self.placement.allocation)

    def place(self, layout: PoolLayout) -> None:
        self.placement = placement.place(self.options, self.placement.allocation, layout)
        if lack := self.placement.lack:
            self.options.warnings.append(f"{self._file}: {lack}. It fails, unless the pool waits for nodes.")
        self._raise_errors()
        self.job = self._job()

    @property
    def is_singleton(self) -> bool:
        return "singleton" in self.options.text("dependency").lower()

    async def find_predecessors(self, client: Client) -> None:
        self._waits = await predecessors(client, self._waits, self._name, is_array=bool(self._array))
        self.job = self._job()

    def take_warnings(self) -> list[str]:
        taken, self.options.warnings = self.options.warnings, []
        return list(dict.fromkeys(taken))

    def _job(self) -> Job:
        placed, allocation, array = self.placement, self.placement.allocation, self._array
        settings = self._settings | ({"gang_key": os.urandom(32).hex()} if allocation.nodes > 1 else {})
        variables = allocation.variables | {
            SETTINGS_VARIABLE: json.dumps(settings),
            "SLURM_JOB_PARTITION": placed.partition.partition(",")[0],
            "SLURM_JOB_ACCOUNT": self.options.text("account") or "default",
        }
        limits = {
            name: most
            for name, most in own_ulimits().items()
            if self._propagated is None or name in self._propagated
        }
        try:
            return Job(
                FIRST_LINE + self._script.text,
                name=self._name,
                template=self._template,
                numeric_id=True,
                job_set_id=placement.new_job_set(placed.partition) if "partition" in self.options else None,
                queue=placed.queue,
                replicas=allocation.nodes,
                one_per_node=placed.one_per_node,
                cpu=allocation.cpus,
                memory=f"{allocation.mebibytes}Mi" if allocation.mebibytes else None,
                gpu=allocation.gpus,
                resources=placed.resources,
                node_selector=placed.selector,
                nodes=placed.nodes,
                exclude_nodes=placed.excluded,
                time_limit=f"{self._minutes}m" if self._minutes else None,
                grace_period=_GRACE_SECONDS,
                not_before=self.begin,
                priority=self._priority,
                # The limit is always written, since one number alone would be a size.
                array=array and f"{array.indices}%{array.max_parallel or 0}",
                after=self._waits.get("afterok"),
                after_any=self._waits.get("afterany"),
                after_failure=self._waits.get("afternotok"),
                after_each=self._waits.get("aftercorr") if array else None,
                fail_fast="no-requeue" in self.options or "interactive" in settings,
                working_dir=self._working_dir,
                umask=own_umask(),
                ulimits=limits,
                env=self._variables | {name: str(value) for name, value in variables.items()},
            )
        except InputError as error:
            raise InputError(f"{self._file}: {error}") from None

    def _raise_errors(self) -> None:
        if self.options.errors:
            raise InputError("\n".join(list(dict.fromkeys(self.options.errors))[:20]))


def _as_outside(environ: Mapping[str, str]) -> dict[str, str]:
    """Take the commands of the script that submits out of PATH, since they go with its attempt."""
    own = str(StepFolder().commands)
    path = (
        {"PATH": ":".join(each for each in environ["PATH"].split(":") if each != own)}
        if "PATH" in environ
        else {}
    )
    return {**environ, **path}


def _template(name: str, options: Options, work: list[str]) -> str | None:
    if process := nextflow_process(name):
        return process
    return None if options.text("job-name") else default_template(name, work)


def _as_script(file: str, content: bytes) -> InlineScript:
    if len(content) > MOST_SPEC_BYTES:
        raise InputError(f"{file}: a script may take {MOST_SPEC_BYTES >> 10} KiB. Move data to files.")
    if re.match(rb"[^\n]*?\r[^\r\n]", content):
        # It was saved with the line ends of old Macs.
        content = re.sub(rb"\r\n?", b"\n", content)
    try:
        script = script_in(content.decode())
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(f"{file}:{line}: this is not UTF-8 text. Save the script as UTF-8.") from None
    if not script:
        raise InputError(f"{file}:1: a batch script starts with its interpreter, such as #!/bin/bash.")
    return script


def _step_settings(script: InlineScript, options: Options, arguments: Sequence[str]) -> StepSettings:
    settings = StepSettings(interpreter=list(script.interpreter), submitted_at=time.time())
    if comment := options.text("comment"):
        settings["comment"] = comment
    if arguments:
        settings["arguments"] = list(arguments)
    for stream in ("input", "output", "error"):
        if pattern := options.text(stream):
            settings[stream] = pattern
    if options.parsed("open-mode", values.appends):
        settings["appends"] = True
    if time_signal := options.parsed("signal", values.time_signal):
        settings["signal"] = time_signal
    return settings


def _variables(name: str, here: Path, options: Options, array: WrittenArray | None) -> dict[str, str]:
    variables: dict[str, object] = {
        "SLURM_JOB_NAME": name,
        "SLURM_JOB_USER": user_of(this_person()),
        "SLURM_JOB_QOS": options.text("qos") or "normal",
        "SLURM_CLUSTER_NAME": "mulligan",
        "SLURM_SUBMIT_DIR": here,
        "SLURM_SUBMIT_HOST": socket.gethostname(),
    }
    if dependency := options.text("dependency"):
        variables["SLURM_JOB_DEPENDENCY"] = dependency
    if options.parsed("open-mode", values.appends):
        variables["SLURM_OPEN_MODE"] = "a"
    if array:
        indices = array.indices
        step = re.fullmatch("[0-9]+-[0-9]+:([0-9]+)", str(indices))
        variables |= {
            "SLURM_ARRAY_TASK_COUNT": len(indices),
            "SLURM_ARRAY_TASK_MIN": indices[0],
            "SLURM_ARRAY_TASK_MAX": indices[len(indices) - 1],
            "SLURM_ARRAY_TASK_STEP": step[1] if step else 1,
        }
    return {name: str(value) for name, value in variables.items()}
