"""The job that runs a Python call, or the array that runs many."""

import posixpath
import re
import shlex
from collections.abc import Sequence

from mulligan.engine.errors import InputError
from mulligan.engine.spec.job import Command, JobSpec, argv
from mulligan.engine.spec.script import script_in

NODE_PYTHON = '"${MULLIGAN_PYTHON:-python3}"'
NOT_FOR_CALLS = {
    "command": "The call is the command. To choose its interpreter, give `python`.",
    "array": "Use `map`.",
    "matrix": "Use `map`.",
    "after": "Wait for the other futures first.",
    "after_any": "Wait for the other futures first.",
    "after_failure": "Wait for the other futures first.",
    "after_each": "Wait for the other futures first.",
    "schedule": "A call runs once.",
    "cache": "A call's value is for its own future alone.",
    "max_failures": "Cancel the other futures instead.",
    "client_id": "Each call is a new job.",
}


def interpreter_command(python: str | Sequence[str] | None) -> str:
    """Return the command that starts Python, quoted for a shell."""
    return NODE_PYTHON if python is None else python if isinstance(python, str) else shlex.join(python)


def with_shell_command(spec: JobSpec, command: str, folder_variable: str, reply_file: str) -> JobSpec:
    """Give a call with a store its command, which starts in scratch and goes to `workingDir` itself.

    Inputs arrive in the scratch folder, and calls that share a working directory must not share a reply.
    """
    folder = posixpath.join(spec.caller_dir or "", spec.working_dir or "")
    if folder and spec.outputs:
        raise InputError(
            "outputs: a call with a working directory cannot have them. Return the data instead."
        )
    enter = f"cd {shlex.quote(_as_path(folder))} && " if folder else ""
    if spec.image and folder.startswith("/"):
        # A container sees only the folders that it is given.
        spec = spec.but(named_dir=spec.caller_dir or folder)
    return spec.but(
        command=f'export {folder_variable}="$PWD" && {enter}{command}',
        init=tuple(enter + _for_shell(each) if enter else each for each in spec.init),
        working_dir=None,
        caller_dir=None,
        outputs=(*spec.outputs, reply_file),
    )


def for_calls(spec: JobSpec, count: int | None) -> JobSpec:
    """Make a spec an array of `count` calls, or a single job if `count` is None."""
    if count is None:
        return spec.but(array=None, pack=None, max_parallel=None)
    return spec.but(array=count, pack=spec.pack or ("auto" if spec.replicas == 1 else None))


def job_name(function: object) -> str:
    """Name a job after its function, since the pool learns memory and pack sizes by name."""
    named = getattr(function, "func", function)
    name = str(getattr(named, "__name__", type(named).__name__))
    return re.sub(r"[^\w.-]", "", name)[:50] or "call"


def _for_shell(command: Command) -> str:
    if not (script := script_in(command)):
        return f"exec {shlex.join(argv(command))}"
    # The result's folder is the job's to write in, and holds no outputs.
    file = '"$MULLIGAN_RESULT_FILE.script"'
    return f"printf %s {shlex.quote(script.text)} >{file} && exec {shlex.join(script.interpreter)} {file}"


def _as_path(folder: str) -> str:
    """Put `./` before a relative folder, which `cd` might take for an option or look for in CDPATH."""
    return folder if folder.startswith("/") else f"./{folder}"
