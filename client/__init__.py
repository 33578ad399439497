"""Submits, watches and stops jobs from Python. Only the names here are public."""

from mulligan.client._async_client import Client
from mulligan.client._blocking_client import BlockingClient
from mulligan.client._executor import Executor
from mulligan.client._plugin import MulliganPlugin
from mulligan.client.internal.jobs.selection import Listing
from mulligan.engine.attempt.messages import Outputs
from mulligan.engine.documents.python_job import Job
from mulligan.engine.errors import InputError, MulliganError, UnavailableError, WaitTimeoutError
from mulligan.engine.job.record import ArrayRecord, Attempt, JobFailedError, JobRecord
from mulligan.engine.job.state import State
from mulligan.engine.pool.layout import PoolLayout
from mulligan.engine.reports.events import Event

__all__ = [
    "ArrayRecord",
    "Attempt",
    "BlockingClient",
    "Client",
    "Event",
    "Executor",
    "InputError",
    "Job",
    "JobFailedError",
    "JobRecord",
    "Listing",
    "MulliganError",
    "MulliganPlugin",
    "Outputs",
    "PoolLayout",
    "State",
    "UnavailableError",
    "WaitTimeoutError",
]
