"""Reads memory traces, for `mulligan simulate`."""
