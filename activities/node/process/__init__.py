"""Runs attempts as supervised processes on this machine."""
