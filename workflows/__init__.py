"""Durable shells: they wait, call the engine, and do what it says. Only the names here are public."""

from mulligan.workflows.child_job import array_results, run_job

__all__ = ["array_results", "run_job"]
