"""Validates documents and jobs, and keeps all that is to be said of them."""

from collections.abc import Sequence
from typing import Any, TypeVar

from pydantic import ValidationError

from mulligan.engine.documents.field_edits import Remarks
from mulligan.engine.errors import InputError
from mulligan.engine.spec.base import AS_WRITTEN, Spec, nearest, non_text_in, problems_of, written_names
from mulligan.engine.spec.job import JobSpec
from mulligan.engine.spec.source import Origin, Path, Problem, line_of
from mulligan.engine.words import shortened

SET_FIELDS = ("queue", "jobSetId")
_MOST_VALIDATIONS = 4

S = TypeVar("S", bound=Spec)
# A job's fields that would be errors without another.
_RESTING_ON = dict.fromkeys(("array", "matrix"), ("maxParallel", "pack", "maxFailures"))
MOST_ERRORS_SHOWN = 20
_MOST_ERROR_BYTES = 2000


class ErrorList:
    def __init__(self) -> None:
        self._files: dict[str, int] = {}
        # Each error's file number and line, by the error's text.
        self._places: dict[str, tuple[int, int]] = {}

    def __bool__(self) -> bool:
        return bool(self._places)

    @property
    def is_full(self) -> bool:
        """Whether no further error would be shown, so that none is worth a search."""
        return len(self._places) > MOST_ERRORS_SHOWN

    def start_file(self, file: str) -> int:
        return self._files.setdefault(file, len(self._files))

    def add(self, origin: Origin, *problems: Problem) -> None:
        for problem in problems:
            self.add_text(origin.file, line_of(origin.tree, problem.path), origin.explain(problem))

    def add_text(self, file: str, line: int, text: str) -> None:
        self._places.setdefault(text, (self.start_file(file), line))

    def raise_any(self) -> None:
        if errors := sorted(self._places, key=self._places.__getitem__):
            shown = [shortened(each, _MOST_ERROR_BYTES) for each in errors[:MOST_ERRORS_SHOWN]]
            if more := len(errors) - len(shown):
                shown.append(f"and {more} more")
            raise InputError("\n".join(shown))


class Checker:
    def __init__(self) -> None:
        self.errors = ErrorList()
        self.warnings: dict[Path, str] = {}
        # The files with a part that was not understood. What seems to be missing may be in that part.
        self.partly_read_files: set[str] = set()

    def validate(self, model: type[S], fields: object, origin: Origin) -> S | None:
        """Validate the fields, and note each error. After an error, return a placeholder if possible."""
        # A file's text was checked as it was parsed.
        if not origin.file and (problems := list(non_text_in(fields))):
            self.give_up(origin, *problems)
            return None
        for _ in range(_MOST_VALIDATIONS):
            try:
                return model.model_validate(fields, context=AS_WRITTEN)
            except ValidationError as failure:
                problems = list(problems_of(failure))
            for problem in problems:
                (self.fail_job if model is JobSpec else self.errors.add)(origin, problem)
            if self.errors.is_full or not isinstance(fields, dict):
                break
            fields = without_faults(model, fields, problems)
            if fields is None:
                break
        self.give_up(origin)
        return None

    def give_up(self, origin: Origin, *problems: Problem) -> None:
        self.errors.add(origin, *problems)
        self.partly_read_files.add(origin.file)

    def fail_job(self, origin: Origin, problem: Problem) -> None:
        written_on_the_set = bool(problem.path) and problem.path[0] in SET_FIELDS
        self.errors.add((origin.document or origin) if written_on_the_set else origin, problem)

    def heed(self, origin: Origin, remarks: Remarks) -> None:
        """Take in a job's errors and warnings. A field is warned of once, however many jobs have it."""
        self.errors.add(origin, *remarks.errors)
        for warning in remarks.warnings:
            name = tuple(step for step in warning.path if isinstance(step, str))
            if name not in self.warnings:
                self.warnings[name] = origin.explain(warning)


def without_faults(
    model: type[Spec], fields: dict[str, Any], problems: Sequence[Problem]
) -> dict[str, Any] | None:
    """Return what is sound in a document, for later checks. None if it lacks a required field."""
    written = {str(problem.path[0]) for problem in problems if problem.path}
    known = written_names(model)
    meant = {name if name in known else nearest(name, known) for name in written}
    if any(field.is_required() and field.alias in meant for field in model.model_fields.values()):
        return None
    gone = written.union(*(_RESTING_ON.get(str(name), ()) for name in meant))
    rest = {name: value for name, value in fields.items() if name not in gone}
    lacks_a_command = meant & {"command", "image"} or not all(problem.path for problem in problems)
    return {"command": "true"} | rest if model is JobSpec and lacks_a_command else rest
