"""The job that flags and the words after `--` describe."""

from pathlib import Path
from typing import Any

from mulligan.client.internal.files.yaml_files import FILE_ENDINGS, read_files
from mulligan.engine.documents.bundle import Bundle, from_fields
from mulligan.engine.errors import InputError
from mulligan.engine.spec.job import JobSpec
from mulligan.engine.spec.source import Origin, Problem

# Any other field gives its flag's name by itself.
_FLAG_NAMES: dict[str | int, str] = {"nodeSelector": "selector", "workingDir": "workdir", "jobSetId": "set"}


class _Flags(Origin):
    def explain(self, problem: Problem) -> str:
        path = [_FLAG_NAMES.get(step, step) for step in problem.path[:1]]
        return super().explain(Problem((*path, *problem.path[1:]), problem.message))


_ORIGIN = _Flags(names_flags=True)


def bundle_of(words: list[str], fields: dict[str, Any]) -> Bundle:
    return Bundle(jobs=[(from_fields(JobSpec, fields | {"command": words or None}, _ORIGIN), _ORIGIN)])


def refuse_flags(fields: dict[str, Any], fix: str = "With a file of jobs, write it in the file.") -> None:
    for field, value in fields.items():
        path = (field, next(iter(value))) if field == "resources" else (field,)
        message = f"this is for a command after `--`. {fix}"
        raise InputError(_ORIGIN.explain(Problem(path, message)))


def refuse_command(words: list[str]) -> None:
    """Refuse words beside `-f` that are a command, and not more files."""
    if words and not (_is_file_of_jobs(words[0]) or Path(words[0]).exists()):
        raise InputError(
            f"{words[0]}: there is no such file, and -f does not go with a command. Write the command "
            "as a job in the file, or leave -f out."
        )


def are_files(words: list[str]) -> bool:
    """Whether the words are all files of jobs, before which `--` just ends the flags."""
    return all(map(_is_file_of_jobs, words))


def _is_file_of_jobs(word: str) -> bool:
    if word == "-" or word.lower().endswith(FILE_ENDINGS):
        return True
    try:
        if not (path := Path(word)).exists() or path.is_dir():
            return False
        # Some file systems mark every file as a program.
        return not (path.is_file() and path.stat().st_mode & 0o111) or bool(read_files([word]).jobs)
    except (InputError, OSError):
        return False
