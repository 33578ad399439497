"""The sandbox of Mulligan's own workflows.

Temporal's sandbox guards a module by importing it again for each workflow, which would add about two fifths
to a control worker's cpu time for a job. That buys a check on what the module imports, such as `time`. So the
workflows skip it only for as long as none of them imports anything that could need the check.
"""

import asyncio
import sys
from datetime import timedelta
from types import ModuleType

from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner, SandboxRestrictions

_WORKFLOWS = "mulligan.workflows"
# The engine has no clock or I/O, which import-linter holds. Of the activities, workflows use only the types.
_BENEATH_WORKFLOWS = ("mulligan.engine", "mulligan.activities")
_DETERMINISTIC = {
    *("mulligan", "temporalio", "builtins", "collections", "contextlib", "dataclasses", "enum", "functools"),
    *("itertools", "logging", "types", "typing"),
}


def sandbox() -> SandboxedWorkflowRunner:
    """Call it once the workflows have been imported."""
    modules = [module for name, module in list(sys.modules.items()) if name.startswith(_WORKFLOWS)]
    held = (value for module in modules for name, value in vars(module).items() if not name.startswith("__"))
    passed = (*_BENEATH_WORKFLOWS, _WORKFLOWS) if all(map(_is_deterministic, held)) else _BENEATH_WORKFLOWS
    return SandboxedWorkflowRunner(SandboxRestrictions.default.with_passthrough_modules(*passed))


def _is_deterministic(value: object) -> bool:
    if value is asyncio or value is timedelta or isinstance(value, timedelta):
        return True
    if isinstance(value, ModuleType):
        origin = value.__name__
    else:
        origin = getattr(value if callable(value) else type(value), "__module__", None) or ""
    return origin.partition(".")[0] in _DETERMINISTIC
