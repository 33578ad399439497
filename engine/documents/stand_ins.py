"""What is sound in a document that has errors.

Checks across fields and documents go on with it, so that one error neither hides others nor causes them.
"""

from collections.abc import Sequence
from typing import Any

from mulligan.engine.spec.base import Spec, nearest, written_names
from mulligan.engine.spec.job import JobSpec
from mulligan.engine.spec.source import Problem

# A job's fields that would be errors without another.
_RESTING_ON = {"array": ("maxParallel", "pack"), "matrix": ("maxParallel", "pack")}


def without_faults(
    model: type[Spec], fields: dict[str, Any], problems: Sequence[Problem]
) -> dict[str, Any] | None:
    """None if a field that is required would be missing."""
    written = {str(problem.path[0]) for problem in problems if problem.path}
    known = written_names(model)
    meant = {name if name in known else nearest(name, known) for name in written}
    if any(field.is_required() and field.alias in meant for field in model.model_fields.values()):
        return None
    gone = written.union(*(_RESTING_ON.get(str(name), ()) for name in meant))
    rest = {name: value for name, value in fields.items() if name not in gone}
    lacks_a_command = meant & {"command", "image"} or not all(problem.path for problem in problems)
    return {"command": "true"} | rest if model is JobSpec and lacks_a_command else rest
