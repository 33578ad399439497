"""Makes a `Job` of a rule's job, or of a group of them."""

import os
import shlex
from collections.abc import Callable, Mapping
from pathlib import Path

from snakemake_interface_executor_plugins.jobs import GroupJobExecutorInterface, JobExecutorInterface

from mulligan.activities.process_limits import own_ulimits, own_umask
from mulligan.adapters.environment import exported
from mulligan.client import InputError, Job, seals_variables
from mulligan.engine.documents.python_job import start_window_from
from mulligan.engine.spec.base import as_name
from mulligan.engine.spec.quantities import parse_memory
from snakemake_executor_plugin_mulligan.settings import ExecutorSettings
from snakemake_executor_plugin_mulligan.wrapper import MISSING_INPUT_RESULT

_BYTES_PER_MB = 1_000_000


class RuleJobs:
    def __init__(
        self, settings: ExecutorSettings, declared: Mapping[str, str], warn: Callable[[str], None]
    ) -> None:
        """Check the settings. `declared` are the variables that the pipeline names in `envvars`."""
        self._settings = settings
        try:
            self._wrapper_bytes = parse_memory(settings.wrapper_memory)
        except ValueError as error:
            raise InputError(f"--mulligan-wrapper-memory: {error}") from None
        self._start_window = start_window_from("--mulligan-start-window", settings.start_window)
        self._environment = exported(os.environ, declared, is_sealed=seals_variables())
        if warning := self._environment.warning("Name one after --envvars to send it anyway."):
            warn(warning)

    def job_of(self, job: JobExecutorInterface, command: str) -> Job:
        try:
            megabytes, minutes = _amount(job, "mem_mb"), _amount(job, "runtime")
            return Job(
                self._under_a_shell(_in_folder(Path.cwd(), command)),
                name=_name_of(job),
                queue=self._settings.queue,
                retry_policy=self._settings.retry_policy,
                cpu=job.threads or None,
                memory=int(megabytes * _BYTES_PER_MB) + self._wrapper_bytes if megabytes else None,
                gpu=int(_amount(job, "gpu") or _amount(job, "nvidia_gpu")),
                time_limit=minutes * 60 or None,
                start_window=self._start_window,
                fail_fast=_updates_in_place(job),
                working_dir="/",
                umask=own_umask(),
                ulimits=own_ulimits(),
                env=self._environment.variables,
            )
        except InputError as error:
            raise InputError(f"rule {job.name}: {error}") from None

    def _under_a_shell(self, command: str) -> str | list[str]:
        """Choose bash where the submitter exports functions, such as `module`, since dash would drop them."""
        has_functions = any(name.startswith("BASH_FUNC_") for name in self._environment.variables)
        return ["bash", "-c", command] if has_functions else command


def _in_folder(folder: Path, command: str) -> str:
    """Have a command enter the pipeline's folder itself, so that a node without it passes the job on."""
    give_up = f'echo {shlex.quote(MISSING_INPUT_RESULT)} >"$MULLIGAN_RESULT_FILE"; exit 1'
    return f"cd {shlex.quote(str(folder))} || {{ {give_up}; }}; {command}"


def _members(job: JobExecutorInterface) -> list[JobExecutorInterface]:
    return list(job.jobs) if isinstance(job, GroupJobExecutorInterface) else [job]  # type: ignore[arg-type]


def _name_of(job: JobExecutorInterface) -> str:
    """Name a job by its rules. A group's own name may be new in each run, so nothing could be learned."""
    return as_name("+".join(sorted({each.name for each in _members(job)})))


def _amount(job: JobExecutorInterface, resource: str) -> float:
    try:
        return float(written := job.resources.get(resource) or 0)
    except ValueError:
        raise InputError(f"{resource}: found {written!r}. Write a number.") from None


def _updates_in_place(job: JobExecutorInterface) -> bool:
    """Whether a job updates a file in place. Only Snakemake's own retry restores a half-updated file."""
    return any("update" in getattr(output, "flags", ()) for each in _members(job) for output in each.output)
