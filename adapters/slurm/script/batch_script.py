"""Makes a `Job` of a batch script."""

import getpass
import json
import re
import shlex
import socket
from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from mulligan.activities.process_limits import own_ulimits, own_umask
from mulligan.adapters.environment import Exported, exported
from mulligan.adapters.slurm.in_job.srun_flags import read_srun
from mulligan.adapters.slurm.in_job.step_settings import FIRST_LINE, SETTINGS_VARIABLE, StepSettings
from mulligan.adapters.slurm.script import placement, values
from mulligan.adapters.slurm.script.allocation import allocation_of
from mulligan.adapters.slurm.script.options import Options
from mulligan.client import InputError, Job, PoolLayout, seals_variables
from mulligan.engine.spec.base import as_name
from mulligan.engine.spec.default_template import default_template
from mulligan.engine.spec.index_ranges import WrittenArray, parse_array
from mulligan.engine.spec.job import MOST_SPEC_BYTES
from mulligan.engine.spec.script import InlineScript, script_in

# Nextflow names a task `nf-PROCESS_(TAG)`, and the tasks of one process are alike.
_NEXTFLOW_TAG = re.compile(r"(?<=.)_\(.*\)$")
# A comma parts variables, except in quotes.
_ENTRY = re.compile(r"""(?:"[^"]*"|'[^']*'|[^,])+""")
_CALL = re.compile(r"^[ \t]*(?:(?:time|exec|do|then|else)[ \t]+)*srun[ \t]+((?:.*\\\n)*.*)", re.MULTILINE)
# A here-document, and branches that may never be taken.
_MAY_NOT_RUN = re.compile(
    r"(?<!<)<<-?[ \t]*['\"\\]?(\w+)(?s:.*?)(?:^\t*\1$|\Z)|^[ \t]*(?:if|case)\s(?s:.*?)(?:\b(?:fi|esac)\b|\Z)",
    re.MULTILINE,
)


class Exports(NamedTuple):
    sent: Exported
    sends_all: bool


def exports_of(options: Options, environ: Mapping[str, str]) -> Exports:
    entries: list[str] = _ENTRY.findall(options.text("export") or "ALL")
    sends_all = "ALL" in map(str.upper, entries)
    named: dict[str, str] = {}
    for entry in (each for each in entries if each.upper() not in ("ALL", "NONE", "NIL")):
        name, has_value, value = entry.partition("=")
        value = value[1:-1] if len(value) > 1 and value[0] == value[-1] in "\"'" else value
        if sends_all and has_value and environ.get(name, value) != value:
            options.warn("export", f"with ALL, your own {name} wins over this one, as sbatch's manual says.")
            named[name] = environ[name]
        elif has_value or name in environ:
            named[name] = value if has_value else environ[name]
    return Exports(exported(environ if sends_all else {}, named, is_sealed=seals_variables()), sends_all)


class BatchScript:
    """A script, whose `job` is ready once it is placed. A fault raises `InputError`, with files and lines."""

    def __init__(
        self,
        file: str,
        content: bytes,
        environ: Mapping[str, str],
        here: Path,
        flags: Sequence[tuple[str, str]] = (),
        arguments: Sequence[str] = (),
    ) -> None:
        self._file, script = file, _as_script(file, content)
        self.options = options = Options()
        options.add_directives(file, script.text)
        options.add_variables(environ)
        options.add(flags)
        options.judge_unread()
        self._allocation = allocation = allocation_of(options)
        options.errors += (
            f"{file}:{line}: {why}" for line, why in refused_calls(script.text, allocation.tasks)
        )
        exports = exports_of(options, environ)
        self.secrets_warning = exports.sent.warning("Name one in --export=ALL,NAME to send it anyway.")
        name = as_name(options.text("job-name") or Path(file).name)
        array, waits = options.parsed("array", parse_array), options.parsed("dependency", values.dependencies)
        minutes, priority = options.parsed("time", values.minutes), options.parsed("nice", values.nice)
        options.parsed("constraint", placement.features)
        propagated = options.parsed("propagate", values.limit_names)
        settings = _step_settings(script, options, exports, arguments)
        self._raise_errors()
        variables = allocation.variables | _variables(name, here, options, array, settings)
        working_dir = here / options.text("chdir")
        try:
            self.job = Job(
                FIRST_LINE + script.text,
                name=name,
                template=_template(name, options, [str(working_dir), script.text, *arguments]),
                numeric_id=True,
                cpu=allocation.cpus,
                memory=allocation.mebibytes and f"{allocation.mebibytes}Mi",
                gpu=allocation.gpus,
                time_limit=f"{minutes}m" if minutes else None,
                priority=priority,
                # The limit is always written, since one number alone would be a size.
                array=array and f"{array.indices}%{array.max_parallel or 0}",
                after=(waits and waits["afterok"]) or None,
                after_any=(waits and waits["afterany"]) or None,
                fail_fast="no-requeue" in options,
                working_dir=working_dir,
                umask=own_umask(),
                ulimits={
                    each: limit
                    for each, limit in own_ulimits().items()
                    if propagated is None or each in propagated
                },
                env=exports.sent.variables | {name: str(value) for name, value in variables.items()},
            )
        except InputError as error:
            raise InputError(f"{file}: {error}") from None

    @property
    def needs_layout(self) -> bool:
        """Whether the job depends on the pool's layout. If not, placing it only adds warnings."""
        return placement.needs_layout(self.options, self._allocation)

    def place(self, layout: PoolLayout) -> None:
        self.job = placement.placed(self.job, self.options, self._allocation, layout)
        if too_much := placement.excess(self._allocation, layout):
            self.options.warnings.append(
                f"{self._file}: no node has {too_much}. It fails, unless the pool waits for nodes."
            )
        self._raise_errors()

    def take_warnings(self) -> list[str]:
        taken, self.options.warnings = self.options.warnings, []
        return taken

    def _raise_errors(self) -> None:
        if self.options.errors:
            raise InputError("\n".join(self.options.errors[:20]))


def _template(name: str, options: Options, work: list[str]) -> str | None:
    if name.startswith("nf-"):
        return _NEXTFLOW_TAG.sub("", name)
    return None if options.text("job-name") else default_template(name, work)


def _as_script(file: str, content: bytes) -> InlineScript:
    if len(content) > MOST_SPEC_BYTES:
        raise InputError(f"{file}: a script may take {MOST_SPEC_BYTES >> 10} KiB. Move data to files.")
    try:
        script = script_in(content.decode())
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(f"{file}:{line}: this is not UTF-8 text. Save the script as UTF-8.") from None
    if not script:
        raise InputError(f"{file}:1: a batch script starts with its interpreter, such as #!/bin/bash.")
    return script


def _step_settings(
    script: InlineScript, options: Options, exports: Exports, arguments: Sequence[str]
) -> StepSettings:
    settings = StepSettings(interpreter=list(script.interpreter))
    if arguments:
        settings["arguments"] = list(arguments)
    for stream in ("input", "output", "error"):
        if pattern := options.text(stream):
            settings[stream] = pattern
    if options.parsed("open-mode", values.appends):
        settings["appends"] = True
    if not exports.sends_all:
        settings["only_exports"] = list(exports.sent.variables)
    if time_signal := options.parsed("signal", values.time_signal):
        settings["signal"] = time_signal
    return settings


def _variables(
    name: str, here: Path, options: Options, array: WrittenArray | None, settings: StepSettings
) -> dict[str, object]:
    variables: dict[str, object] = {
        SETTINGS_VARIABLE: json.dumps(settings),
        "SLURM_JOB_NAME": name,
        "SLURM_JOB_USER": getpass.getuser(),
        "SLURM_JOB_PARTITION": options.text("partition").partition(",")[0] or "default",
        "SLURM_CLUSTER_NAME": "mulligan",
        "SLURM_SUBMIT_DIR": here,
        "SLURM_SUBMIT_HOST": socket.gethostname(),
    }
    for option in filter(options.text, ("account", "dependency", "qos")):
        variables[f"SLURM_JOB_{option.upper()}"] = options.text(option)
    if settings.get("appends"):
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
    return variables


def refused_calls(script: str, tasks: int) -> Iterator[tuple[int, str]]:
    """Yield the line and cause of each `srun` that surely runs, has plain flags, and would be refused."""
    script = _MAY_NOT_RUN.sub(lambda part: "\n" * part[0].count("\n"), script)
    for call in _CALL.finditer(script):
        try:
            words = shlex.split(call[1].replace("\\\n", " "), comments=True)
        except ValueError:
            continue
        plain = list(takewhile(lambda word: not re.search("[$`]", word), words))
        try:
            read_srun(plain, str(tasks))
        except InputError as error:
            if plain == words or _has_command(plain):
                yield script.count("\n", 0, call.start()) + 1, f"srun: {error}"


def _has_command(words: list[str]) -> bool:
    """Whether the flags of an `srun` call surely end within these words."""
    before = ["--=", *words]
    return any(
        not word.startswith("-") and not _may_take_a_value(flag)
        for flag, word in zip(before, words, strict=False)
    )


def _may_take_a_value(word: str) -> bool:
    return bool(re.fullmatch(r"--[\w-]+|-\w", word))
