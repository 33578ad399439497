"""Becomes the script, with Slurm's variables and output files. On a job's other nodes, it waits for tasks.

A companion process copies the script's output to the job's log. So the script is the
job's own command, and its exit code and signals need no passing on.
"""

import json
import os
import re
import shlex
import signal
import sys
from contextlib import suppress
from pathlib import Path

from mulligan.activities.node.files.attempt_dir import StopTerms, write_json
from mulligan.adapters.slurm.in_job import open_mpi
from mulligan.adapters.slurm.in_job.companion import pass_on_warnings, start_companion
from mulligan.adapters.slurm.in_job.exit_files import holding_back, told_code
from mulligan.adapters.slurm.in_job.file_patterns import (
    full_name,
    is_shared,
    is_truncated,
    output_patterns,
)
from mulligan.adapters.slurm.in_job.gang import Gang
from mulligan.adapters.slurm.in_job.script_output import ScriptOutput
from mulligan.adapters.slurm.in_job.script_variables import OF_THE_JOB, script_environment
from mulligan.adapters.slurm.in_job.step_folder import ScriptAttempt, StepFolder
from mulligan.adapters.slurm.in_job.step_settings import SETTINGS_VARIABLE, StepSettings
from mulligan.adapters.slurm.shims import write_shims
from mulligan.engine.spec.own_settings import with_own_settings
from mulligan.engine.spec.thread_counts import without_defaults_for

_OWN_STREAMS = ("/dev/stdout", "/dev/stderr")
_LOGIN_SHELL = re.compile(r"[/ ](ba|da|k|z)?sh( .*)? (--login|-[a-z]*l)")


def main(words: list[str]) -> None:
    settings: StepSettings = json.loads(os.environ[SETTINGS_VARIABLE])
    _refuse_to_run_after_its_end(settings)
    folder, gang = StepFolder(), Gang(settings.get("gang_key", ""))
    env = script_environment(os.environ, settings, [each["host"] for each in gang.members])
    of_script = env | {"SLURMD_NODENAME": gang.members[0]["host"]}
    patterns = output_patterns(settings, is_of_array="SLURM_ARRAY_TASK_ID" in env)
    if "interactive" in settings:
        patterns = "none", "none"
    # Slurm's own streams lead nowhere. Ours are the log, which gets all output anyway.
    output, error = (full_name("none" if each in _OWN_STREAMS else each, of_script) for each in patterns)
    of_job = {name: value for name, value in env.items() if name.startswith(OF_THE_JOB)}
    of_job["CUDA_VISIBLE_DEVICES"] = env.get("CUDA_VISIBLE_DEVICES", "")
    folder.keep(
        ScriptAttempt(
            settings=settings,
            members=gang.members,
            rank=gang.rank,
            env=of_job,
            working_dir=str(Path.cwd()),
            output=output,
            error=error,
        )
    )
    write_shims(folder.commands, {"MULLIGAN_RESULT_FILE": env["MULLIGAN_RESULT_FILE"]})
    if gang.rank:
        pass_on_warnings(gang, folder, script=None)
        _leave_stop_terms(folder, settings, os.getpid())
        gang.serve_until_the_end()
    _write_script(Path(words[0]), folder, settings)
    env = as_the_script_has(env, folder)
    if "interactive" in settings:
        _leave_stop_terms(folder, settings, start_companion([], gang, folder))
        if settings["interactive"] == "salloc":
            print(f"salloc: Granted job allocation {env['SLURM_JOB_ID']}", file=sys.stderr, flush=True)
        become(settings["arguments"], env)
    appends = settings.get("appends", False)
    # A file that takes both streams is standard error to the log, where a failure's cause is looked for.
    outputs = {
        name: ScriptOutput(
            name,
            log,
            truncates=is_truncated(pattern, env, appends=appends),
            is_shared=is_shared(pattern, env),
        )
        for name, (log, pattern) in {output: (1, patterns[0]), error: (2, patterns[1])}.items()
    }
    if "input" in settings:
        os.dup2(os.open(full_name(settings["input"], env), os.O_RDONLY), 0)
    _leave_stop_terms(folder, settings, start_companion(list(outputs.values()), gang, folder))
    os.dup2(outputs[output].for_script, 1)
    os.dup2(outputs[error].for_script, 2)
    become([*settings["interpreter"], str(folder.script), *settings.get("arguments", ())], env)


def as_the_script_has(env: dict[str, str], folder: StepFolder) -> dict[str, str]:
    # Only the job's first node has the script.
    with suppress(FileNotFoundError):
        env = without_defaults_for(os.fsdecode(folder.script.read_bytes()), env)
    env = with_own_settings(env, open_mpi.variables_for_shared_hosts(env, folder.script.with_name("hosts")))
    return env | {"PATH": f"{folder.commands}:{env.get('PATH', os.defpath)}"}


def _refuse_to_run_after_its_end(settings: StepSettings) -> None:
    """End as an earlier attempt did, if that has told its manager, which may be running the task anew."""
    exit_file = settings.get("exit_file")
    if exit_file and int(os.environ["MULLIGAN_RESTARTS"]) and (code := told_code(exit_file)) is not None:
        told = f"{exit_file['path']} already tells of its end, with {code}. Remove that to retry it."
        print(f"mulligan: the script is not run again: {told}", file=sys.stderr)
        sys.exit(code)


def _write_script(stored: Path, folder: StepFolder, settings: StepSettings) -> None:
    script = stored.read_bytes().partition(b"\n")[2]
    if _LOGIN_SHELL.search(" ".join(settings["interpreter"])):
        # That resets PATH. This takes the place of the `#!`, so every line keeps its number.
        path = f'PATH={shlex.quote(str(folder.commands))}:"$PATH"\n'
        script = os.fsencode(path) + script.partition(b"\n")[2]
    if exit_file := settings.get("exit_file"):
        script = holding_back(script, exit_file, folder.script.with_name("wrapper"))
    folder.script.write_bytes(script)
    # Scripts run themselves again as `$0`.
    folder.script.chmod(0o700)


def _leave_stop_terms(folder: StepFolder, settings: StepSettings, listener: int) -> None:
    terms = StopTerms(
        listener=listener,
        notice=settings["signal"]["seconds_early"] if "signal" in settings else 0,
        tells_its_end="exit_file" in settings,
        epilog=[sys.executable, "-I", "-m", "mulligan.adapters.slurm", "epilog"],
    )
    write_json(folder.attempt.stop_terms, terms)


def become(command: list[str], env: dict[str, str]) -> None:
    # Python ignores these, and a program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(command[0], command, env)
    except OSError as error:
        os.write(2, os.fsencode(f"{command[0]}: {error.strerror}\n"))
        os._exit(127 if isinstance(error, FileNotFoundError) else 126)
