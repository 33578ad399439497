"""Submits, watches and stops jobs from Python. Only the names here are public."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mulligan.client._async_client import Client
    from mulligan.client._blocking_client import BlockingClient
    from mulligan.client._executor import Executor
    from mulligan.client._plugin import MulliganPlugin
    from mulligan.client.internal.jobs.owners import this_person
    from mulligan.client.internal.jobs.selection import Listing
    from mulligan.client.internal.pool.client import DatedDecision, Overview
    from mulligan.client.internal.pool.keys import seals_variables
    from mulligan.client.internal.views.overview import RunningJob, TopView
    from mulligan.client.internal.views.sweeps import Sweep
    from mulligan.engine.attempt.use_curve import CurrentUse, UseCurve, UsePoint
    from mulligan.engine.documents.python_job import Job
    from mulligan.engine.errors import InputError, MulliganError, UnavailableError, WaitTimeoutError
    from mulligan.engine.job.record import ArrayRecord, Attempt, JobFailedError, JobRecord
    from mulligan.engine.job.state import State
    from mulligan.engine.pilots.status import GroupStatus
    from mulligan.engine.pool.layout import PoolLayout
    from mulligan.engine.pool.status import NodeStatus, QueueStatus
    from mulligan.engine.reports.accounts import Account, UsageReport
    from mulligan.engine.reports.events import Event
    from mulligan.engine.reports.spec_details import JobDetails, SpecDetails
    from mulligan.engine.reports.why import Explanation, JobReason
    from mulligan.engine.spec.files import Outputs

__all__ = [
    "Account",
    "ArrayRecord",
    "Attempt",
    "BlockingClient",
    "Client",
    "CurrentUse",
    "DatedDecision",
    "Event",
    "Executor",
    "Explanation",
    "GroupStatus",
    "InputError",
    "Job",
    "JobDetails",
    "JobFailedError",
    "JobReason",
    "JobRecord",
    "Listing",
    "MulliganError",
    "MulliganPlugin",
    "NodeStatus",
    "Outputs",
    "Overview",
    "PoolLayout",
    "QueueStatus",
    "RunningJob",
    "SpecDetails",
    "State",
    "Sweep",
    "TopView",
    "UnavailableError",
    "UsageReport",
    "UseCurve",
    "UsePoint",
    "WaitTimeoutError",
    "seals_variables",
    "this_person",
]

_EXPORTS = {
    "client._async_client": ["Client"],
    "client._blocking_client": ["BlockingClient"],
    "client._executor": ["Executor"],
    "client._plugin": ["MulliganPlugin"],
    "client.internal.jobs.owners": ["this_person"],
    "client.internal.jobs.selection": ["Listing"],
    "client.internal.pool.client": ["DatedDecision", "Overview"],
    "client.internal.pool.keys": ["seals_variables"],
    "client.internal.views.overview": ["RunningJob", "TopView"],
    "client.internal.views.sweeps": ["Sweep"],
    "engine.attempt.use_curve": ["CurrentUse", "UseCurve", "UsePoint"],
    "engine.documents.python_job": ["Job"],
    "engine.errors": ["InputError", "MulliganError", "UnavailableError", "WaitTimeoutError"],
    "engine.job.record": ["ArrayRecord", "Attempt", "JobFailedError", "JobRecord"],
    "engine.job.state": ["State"],
    "engine.pilots.status": ["GroupStatus"],
    "engine.pool.layout": ["PoolLayout"],
    "engine.pool.status": ["NodeStatus", "QueueStatus"],
    "engine.reports.accounts": ["Account", "UsageReport"],
    "engine.reports.events": ["Event"],
    "engine.reports.spec_details": ["JobDetails", "SpecDetails"],
    "engine.reports.why": ["Explanation", "JobReason"],
    "engine.spec.files": ["Outputs"],
}

# Hidden from type checkers, which would otherwise accept any name.
if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Import a name at its first use. Every command imports this package, and needs little of it."""
        for module, exported in _EXPORTS.items():
            if name in exported:
                globals()[name] = getattr(import_module(f"mulligan.{module}"), name)
                return globals()[name]
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
