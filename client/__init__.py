"""Submits, watches and stops jobs from Python. Only the names here are public."""

from mulligan.client._async_client import Client
from mulligan.client._blocking_client import BlockingClient
from mulligan.client._executor import Executor
from mulligan.client._plugin import MulliganPlugin
from mulligan.client.internal.selection import Listing
from mulligan.engine.documents.python_job import Job
from mulligan.engine.errors import (
    InputError,
    JobFailedError,
    MulliganError,
    UnavailableError,
    WaitTimeoutError,
)
from mulligan.engine.job.events import Event
from mulligan.engine.job.record import ArrayRecord, Attempt, JobRecord, Outputs
from mulligan.engine.job.state import State
from mulligan.engine.pool.layout import PoolLayout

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
