"""Slurm's batch scripts among the files of `submit` and `run -f`."""

import os
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic.alias_generators import to_snake

from mulligan.activities.current_folder import current_folder
from mulligan.adapters.slurm.script.batch_script import BatchScript
from mulligan.cli.args import command_job
from mulligan.cli.render.terminal import warn
from mulligan.client.internal.files.yaml_files import gather_files
from mulligan.client.internal.pool.client import PoolClient
from mulligan.engine.documents.bundle import Bundle
from mulligan.engine.documents.python_job import spec_of
from mulligan.engine.errors import InputError
from mulligan.engine.pool.layout import layout_of
from mulligan.engine.spec.job import JobSpec
from mulligan.engine.spec.source import Origin
from mulligan.worker.host import with_machine_defaults

# The other flags would make a script's `SLURM_*` variables untrue.
_FLAGS_FOR_SCRIPTS = (
    "retryPolicy",
    "queue",
    "priority",
    "preemptible",
    "timeLimit",
    "startWindow",
    "notBefore",
    "nodeSelector",
    "tolerations",
    "env",
    "memory",
)


@dataclass(frozen=True, kw_only=True)
class _ScriptOrigin(Origin):
    script: BatchScript
    flags: dict[str, Any] = field(default_factory=dict)

    def place(self, *steps: str | int) -> str:
        return self.file

    def spec(self) -> JobSpec:
        """Return the script's spec, in which a flag wins over the script's own line."""
        job = self.script.job
        merged: dict[str, Any] = {
            name: {**(getattr(job, name) or {}), **value} if isinstance(value, dict) else value
            for name, value in ((to_snake(flag), value) for flag, value in self.flags.items())
        }
        return spec_of(replace(job, **merged))


def gather_with_scripts(files: list[str], fields: dict[str, Any]) -> Bundle:
    """Read files of jobs and batch scripts into a bundle. `fields` are the flags that describe a job."""
    flags = {name: value for name, value in fields.items() if name != "resources"} | fields.get(
        "resources", {}
    )

    scripts: list[str] = []

    def add_script(bundle: Bundle, file: str, content: bytes) -> None:
        scripts.append(file)
        for name, value in flags.items():
            if name not in _FLAGS_FOR_SCRIPTS:
                written = {name: value} if name in fields else {"resources": {name: value}}
                command_job.refuse_flags(written, "With a script, write an #SBATCH line.")
        # A flag's mistake is told as the flag's.
        command_job.bundle_of(["true"], fields)
        try:
            script = BatchScript(file, content, os.environ, current_folder(), more_variables=flags.get("env"))
            if "test-only" in script.options:
                raise InputError(f"{file}: --test-only: this would really submit it. Use `sbatch`.")
            if "wait" in script.options:
                script.options.warn("wait", "that is for `sbatch`. Here `run` waits, and `submit` does not.")
            origin = _ScriptOrigin(file, script=script, flags=flags)
            bundle.jobs.append((origin.spec(), origin))
        except InputError as error:
            for line in str(error).split("\n"):
                bundle.errors.add_text(file, 0, line)

    bundle = gather_files(files, add_script)
    if not scripts or not all(isinstance(origin, _ScriptOrigin) for _, origin in bundle.jobs):
        command_job.refuse_flags(fields)
    return bundle


async def place_scripts(bundle: Bundle, pool: PoolClient) -> None:
    """Fit scripts' accounts, partitions and constraints to the pool as it is with the bundle applied."""
    from mulligan.client import Client

    layout, warnings = None, list[str | None]()
    for position, (_, origin) in enumerate(bundle.jobs):
        if not isinstance(origin, _ScriptOrigin):
            continue
        if layout or origin.script.needs_layout or await pool.has_worker():
            config = (await pool.config()).merged(bundle.change)
            layout = layout or layout_of(
                config, [*await pool.nodes_and_groups(), *map(with_machine_defaults, bundle.nodes)]
            )
            origin.script.place(layout)
        await origin.script.find_predecessors(Client(pool.client, pool=pool.name))
        bundle.jobs[position] = origin.spec(), origin
        warnings += origin.script.take_warnings()
        warnings.append(origin.script.secrets_warning)
    for warning in dict.fromkeys(filter(None, warnings)):
        warn(warning)
