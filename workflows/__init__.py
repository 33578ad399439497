"""Durable shells: they wait, call the engine, and do what it says. Only `run_job` is public."""

from mulligan.workflows.child_job import run_job

__all__ = ["run_job"]
